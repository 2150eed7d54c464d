"""Drives tests/tools/workload, whose header lists the steps."""

import collections
import selectors
import signal
import subprocess

from .environment import PATIENCE, WORKLOAD
from .process import children

LSEEK = "syscalls:sys_enter_lseek"
LSEEK_CALL = "syscall:lseek"
NUMBERED_FD = 100

Progress = collections.namedtuple("Progress", "next child ns")


class Workload:
    """A process that has run `steps`, and then makes no call until it is told to."""

    def __init__(self, sandbox, *steps, path=WORKLOAD, wrapper=()):
        self.process = sandbox.spawn(*wrapper, path, *steps, "serve", stdin=subprocess.PIPE, bufsize=0)
        self.pid = self.process.pid
        self.target = {"pids": [self.pid]}
        self.wait()

    def begin(self, steps):
        self.process.stdin.write(steps.encode() + b"\n")

    def wait(self, timeout=PATIENCE):
        """Waits for the steps that were begun. `.next` is how many calls the main thread has made."""
        with selectors.PollSelector() as selector:
            selector.register(self.process.stdout, selectors.EVENT_READ)
            assert selector.select(timeout), "the workload does not answer"
        reply = self.process.stdout.readline()
        assert reply, f"the workload ended: {self.process.log.read_text()}"
        return Progress(*map(int, reply.split()))

    def run(self, steps):
        self.begin(steps)
        return self.wait()

    def interrupt(self):
        """Ends `calls=endless` or `storm=endless`."""
        self.process.send_signal(signal.SIGUSR1)
        return self.wait()

    def open_gate(self):
        """The step `open`, for when the main thread is busy."""
        self.process.send_signal(signal.SIGUSR2)

    def descendants(self, pid=None):
        return [each for child in children(pid or self.pid) for each in (child, *self.descendants(child))]

    def exit(self):
        self.process.stdin.close()
        assert self.process.wait(PATIENCE) == 0
