"""A cgroup of the test's own, in the version 2 hierarchy."""

import contextlib
import os
import signal
import tempfile
from pathlib import Path

from .environment import need_root, unavailable, wait_until


def _mount():
    for row in map(str.split, Path("/proc/self/mounts").read_text().splitlines()):
        if row[2] == "cgroup2" and os.access(row[1], os.W_OK):
            return Path(row[1])
    return unavailable("no writable cgroup2 hierarchy is mounted")


class Cgroup:
    """`directory` is where it lies in the file system, and `path` what /proc/PID/cgroup calls it."""

    def __init__(self, sandbox, directory=None):
        need_root()
        self.sandbox = sandbox
        self.directory = directory or Path(tempfile.mkdtemp(prefix="perfstream-test-", dir=_mount()))
        self.directory.mkdir(exist_ok=True)
        self.directory.chmod(0o755)
        self.path = f"/{self.directory.relative_to(_mount())}"
        self.target = {"cgroup": self.path}
        # Put before a command, this runs it inside.
        self.wrapper = ["sh", "-c", 'echo $$ >"$0" && exec "$@"', self.directory / "cgroup.procs"]
        sandbox.cleanup.callback(self.remove)

    def child(self, name):
        return Cgroup(self.sandbox, self.directory / name)

    def as_slice(self):
        """A new cgroup beside this one, whose children count as systemd units if they are named so.
        Its name has no dash, because to systemd a-b.slice lies inside a.slice."""
        return Cgroup(self.sandbox, self.directory.with_name(self.directory.name.replace("-", "") + ".slice"))

    def add(self, pid):
        (self.directory / "cgroup.procs").write_text(str(pid))

    def remove(self):
        """Kills what is still inside."""
        def emptied():
            for pid in (self.directory / "cgroup.procs").read_text().split():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(pid), signal.SIGKILL)
            with contextlib.suppress(OSError):
                self.directory.rmdir()
            return not self.directory.exists()

        if self.directory.exists():
            wait_until(emptied, f"{self.directory} to empty")
