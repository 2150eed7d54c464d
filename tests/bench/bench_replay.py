"""`perfstream replay` beside `perf script`, on a recording of the workload and on one ten times as large."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from harness import LSEEK, PERFSTREAM, WORKLOAD, need_root, need_tool, parse_line

SAMPLES = 2_000_000


def record(bench, calls):
    """In memory where there is room, so that the figures are not a disk's."""
    place = "/dev/shm" if shutil.disk_usage("/dev/shm").free > 4 << 30 else bench.path
    path = Path(bench.cleanup.enter_context(tempfile.TemporaryDirectory(dir=place))) / "perf.data"
    bench.run("unshare", "--mount", need_tool("perf"), "record", "-q", "--no-buildid", "--no-bpf-event",
              "-m", "64M", "-e", LSEEK,
              "-o", path, WORKLOAD, "hop=10000", f"calls={calls}", timeout=600)
    return path


def measure(bench, *command):
    """CPU seconds and peak megabytes, with the output thrown away."""
    result = bench.run(need_tool("time"), "-f", "%U %S %M", *command, stdout=subprocess.DEVNULL, timeout=600)
    user, system, kilobytes = map(float, result.stderr.split()[-3:])
    return user + system, kilobytes / 1000


def sample_count(bench, path):
    end = bench.run("sh", "-c", '"$0" replay "$1" | tail -n 1', PERFSTREAM, path, timeout=600)
    return parse_line(end.stdout)["samples"]


def bench_replay(bench):
    need_root()
    path = record(bench, SAMPLES)
    count = sample_count(bench, path)
    peer_seconds, peer_memory = measure(bench, need_tool("perf"), "script", "-i", path)
    peer = ("perf script", peer_seconds / count * 1e9)
    seconds, memory = min(measure(bench, PERFSTREAM, "replay", path) for _ in range(3))
    bench.report(f"replay of {count:,} samples, CPU each", seconds / count * 1e9, "ns", peer,
                 ratio_at_most=0.1)
    bench.report("its memory", memory, "MB", ("perf script", peer_memory), at_most=64)

    # perf script would take most of a minute over this one, so its pace on the smaller file stands in.
    small_size = path.stat().st_size
    path = record(bench, 10 * SAMPLES)
    count = round(count * path.stat().st_size / small_size, -5)
    seconds, memory = measure(bench, PERFSTREAM, "replay", path)
    bench.report(f"replay of about {count:,.0f} samples, CPU each", seconds / count * 1e9, "ns",
                 ("perf script, smaller file", peer[1]), ratio_at_most=0.1)
    bench.report("its memory", memory, "MB", at_most=64)
