"""Runs a few lines of Python under a session of `syscall:` events."""

import platform
import subprocess
import sys
import textwrap

from .environment import PATIENCE, need_linux
from .lines import of_type, samples

# `untouched(data)` is the address of those bytes in a page that the process has never read. `libc` takes and
# returns addresses as `P`.
PRELUDE = """
import ctypes, mmap, os, signal, socket, sys, threading
libc, P = ctypes.CDLL(None), ctypes.c_void_p
libc.mmap.restype = P
def untouched(data):
    fd = os.memfd_create("untouched")
    os.write(fd, data)
    return P(libc.mmap(None, len(data), mmap.PROT_READ, mmap.MAP_PRIVATE, fd, 0))
def wait_for_call(tid, number):
    while not open(f"/proc/self/task/{tid}/syscall").read().startswith(f"{number} "):
        os.sched_yield()
os.write(1, b".")
os.read(0, 1)
"""

READ = {"x86_64": 0, "aarch64": 63}[platform.machine()]


class Script:
    """A Python process in the sandbox's folder that waits to run `code`."""

    def __init__(self, sandbox, code, wrapper=()):
        need_linux(5, 15)
        self.process = sandbox.spawn(*wrapper, sys.executable, "-ISc", PRELUDE + textwrap.dedent(code),
                                     stdin=subprocess.PIPE, bufsize=0, cwd=sandbox.path)
        self.pid = self.process.pid
        self.target = {"pids": [self.pid]}
        assert self.process.stdout.read(1) == b".", self.process.log.read_text()

    def go(self):
        self.process.stdin.write(b".")

    def finish(self, status=0):
        """Returns what it printed."""
        output = self.process.communicate(timeout=PATIENCE)[0]
        assert self.process.returncode == status, self.process.log.read_text()
        return output.decode()


def trace_script(daemon, code, *calls, status=0, wrapper=(), **spec):
    """Returns the samples of those calls, none of which may be lost, and the Script with its `output`."""
    script = Script(daemon.sandbox, code, wrapper)
    daemon.start("calls", script, events=[f"syscall:{name}" for name in calls], **spec)
    stream = daemon.subscribe("calls")
    script.go()
    script.output = script.finish(status)
    lines = stream.finish()
    assert not of_type(lines, "lost")
    return samples(lines), script


def fields(lines, *names):
    """Those fields of each line; None for one that is left out."""
    return [tuple(line["fields"].get(name) for name in names) for line in lines]
