"""Facts about the tests' own processes, from /proc."""

import contextlib
import ctypes
import os
import re
import signal
import time
from pathlib import Path

from .environment import wait_until


def state(pid):
    """The letter that ps shows, or "X" for a process that is gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2][:1].decode()
    except (FileNotFoundError, ProcessLookupError):
        return "X"


def is_alive(pid):
    """Its main thread may be a zombie while another thread still holds its files and sockets."""
    try:
        return any(state(f"{pid}/task/{tid}") not in "ZX" for tid in os.listdir(f"/proc/{pid}/task"))
    except (FileNotFoundError, ProcessLookupError):
        return False


def wait_for_sleeps(pid, count):
    """Waits until the main thread has gone to sleep that many more times. A loop that spins never does."""
    def sleeps():
        return int(re.search(r"^voluntary_ctxt_switches:\s*(\d+)", Path(f"/proc/{pid}/status").read_text(),
                             re.M)[1])

    goal = sleeps() + count
    wait_until(lambda: sleeps() >= goal, f"{pid} to sleep")


def children(pid):
    found = []
    for path in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            found += map(int, path.read_text().split())
    return found


def cpu_seconds(pid):
    """CPU time of all the process's threads, past and present, to the nanosecond."""
    clock = ctypes.c_int()
    if error := ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise OSError(error, os.strerror(error))
    return time.clock_gettime(clock.value)


def memory(pid, key="Rss"):
    """A figure from smaps_rollup, such as Rss, Pss or Anonymous, in bytes."""
    rows = map(str.split, Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines())
    return next(int(row[1]) * 1024 for row in rows if row[0] == f"{key}:")


def descriptors(pid):
    """What each open descriptor refers to."""
    found = []
    for path in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            found.append(os.readlink(path))
    return sorted(found)


def mappings(pid):
    """The names of the shared mappings: rings and memory files."""
    rows = (row.split(None, 5) for row in Path(f"/proc/{pid}/maps").read_text().splitlines())
    return sorted(row[-1] for row in rows if row[1].endswith("s"))


@contextlib.contextmanager
def frozen(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        tasks = Path(f"/proc/{pid}/task")
        wait_until(lambda: all(state(task.name) in "TX" for task in tasks.iterdir()), f"{pid} to stop")
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)
