"""`perfstream replay` beside `perf script`, on a recording of the workload and on one ten times as large."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from figures import interleave
from harness import LSEEK, PERFSTREAM, WORKLOAD, need_root, need_tool, parse_line
from measure import usage_at_exit

SAMPLES = 1_000_000


def record(bench, calls):
    """In memory where there is room, so that the figures are not a disk's."""
    place = "/dev/shm" if shutil.disk_usage("/dev/shm").free > 4 << 30 else bench.path
    path = Path(bench.cleanup.enter_context(tempfile.TemporaryDirectory(dir=place))) / "perf.data"
    bench.run("unshare", "--mount", need_tool("perf"), "record", "-q", "--no-buildid", "--no-bpf-event",
              "-m", "64M", "-e", LSEEK,
              "-o", path, WORKLOAD, "hop=10000", f"calls={calls}", timeout=600)
    return path


def measure(bench, count, *command):
    """CPU nanoseconds for each of `count` samples, and peak megabytes, with the output thrown away."""
    timed = bench.spawn(need_tool("time"), "-f", "%M", *command, stdout=subprocess.DEVNULL)
    return usage_at_exit(timed)[0] / count * 1e9, int(timed.log.read_text().split()[-1]) / 1000


def sample_count(bench, path):
    end = bench.run("sh", "-c", '"$0" replay "$1" | tail -n 1', PERFSTREAM, path, timeout=600)
    return parse_line(end.stdout)["samples"]


def bench_replay(bench):
    need_root()
    small, large = record(bench, SAMPLES), record(bench, 10 * SAMPLES)
    few, many = sample_count(bench, small), sample_count(bench, large)
    # perf script would be slow over the large file, so its pace on the small one stands for both.
    rounds = interleave(3, lambda: measure(bench, few, PERFSTREAM, "replay", small),
                        lambda: measure(bench, many, PERFSTREAM, "replay", large),
                        lambda: measure(bench, few, need_tool("perf"), "script", "-i", small))
    *ours, (peer_ns, peer_memory) = (zip(*each) for each in rounds)
    peer = f"perf script, {few:,}"
    for count, (ns, memory) in zip((few, many), ours):
        bench.report(f"replay of {count:,} samples, CPU each", ns, "ns", (peer, peer_ns), ratio_at_most=0.1)
        bench.report("its memory", memory, "MB", (peer, peer_memory), at_most=64)
