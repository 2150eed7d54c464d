"""Instruments for the benchmarks of the daemon."""

import collections
import contextlib
import os
import subprocess
import time
from pathlib import Path

from harness import PATIENCE, SOURCE, cpu_seconds, need_tool, private_mounts, program

# The peers need tracefs, and would leave it mounted.
TRACEFS = "/sys/kernel/tracing"
WITH_TRACEFS = private_mounts(f"mountpoint -q {TRACEFS} || mount -t tracefs tracefs {TRACEFS}")

Received = collections.namedtuple("Received", "samples p50_ms p99_ms max_ms")


class Subscribers:
    def __init__(self, daemon, name, count=1):
        self.process = daemon.sandbox.spawn(program("tests/bench/subscribers"), daemon.socket, name, count)
        assert self.process.stdout.readline() == b"ready\n"

    def result(self):
        """Once the session has been stopped."""
        samples, *microseconds = map(int, self.process.communicate(timeout=PATIENCE)[0].split())
        return Received(samples, *(each / 1000 for each in microseconds))


@contextlib.contextmanager
def empty_hooks(bench):
    """Attaches a BPF program that does nothing to each call's entry and return: the least that they cost."""
    path = bench.path / "empty_hooks"
    if not path.exists():
        bench.run(need_tool("cc"), "-o", path, SOURCE / "tests/system/programs/empty_hooks.c", "-lbpf")
    hooks = bench.spawn(path, stdin=subprocess.PIPE)
    assert hooks.stdout.readline() == b"ready\n"
    yield
    hooks.communicate()


def daemon_cpu(daemon):
    """With the worker's children that have ended, which read DWARF."""
    with open(f"/proc/{daemon.worker_pid}/stat") as file:
        children = sum(map(int, file.read().rpartition(")")[2].split()[13:15])) / os.sysconf("SC_CLK_TCK")
    return cpu_seconds(daemon.pid) + cpu_seconds(daemon.worker_pid) + children


def daemon_share(daemon, seconds):
    """The percentage of a core that the daemon takes over the next `seconds`."""
    before, start = daemon_cpu(daemon), time.monotonic()
    time.sleep(seconds)
    return 100 * (daemon_cpu(daemon) - before) / (time.monotonic() - start)


def usage_at_exit(process):
    """Waits for a process, and returns (CPU seconds, peak resident bytes)."""
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == 0, process.log.read_text()
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024


def daemon_resident(daemon):
    """Bytes resident in keeper and worker, without the rings. What both have mapped counts once."""
    sizes = collections.Counter()
    for pid in (daemon.pid, daemon.worker_pid):
        for row in map(str.split, Path(f"/proc/{pid}/smaps").read_text().splitlines()):
            if not row[0].endswith(":"):
                name, place = row[-1], (row[2], row[4])  # offset and inode
            elif row[0] == "Rss:" and "perf_event" not in name:
                resident = int(row[1]) * 1024
            elif row[0] == "Anonymous:" and "perf_event" not in name:
                sizes["anonymous"] += int(row[1]) * 1024
                sizes[place] = max(sizes[place], resident - int(row[1]) * 1024)
    return sum(sizes.values())
