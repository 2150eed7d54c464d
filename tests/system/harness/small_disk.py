"""A daemon whose state directory can fill up."""

import errno
import os
from pathlib import Path

from .daemon import Daemon


class SmallDiskDaemon(Daemon):
    """Its state is on a file system of `size` bytes, which outlives a restart. `disk` is the path to it."""

    def __init__(self, sandbox, size):
        super().__init__(sandbox, launch=False)
        # The mount is private to this process, and goes with it.
        script = f"mount -t tmpfs -o size={size} small {self.state_dir} && echo && exec sleep infinity"
        holder = sandbox.spawn("unshare", "--mount", "sh", "-c", script)
        assert holder.stdout.readline(), holder.log.read_text()
        self.wrapper = ["nsenter", "--mount", "--target", holder.pid]
        self.disk = Path(f"/proc/{holder.pid}/root{self.state_dir}")
        self.launch()

    def fill(self):
        with open(self.disk / "filler", "ab", buffering=0) as filler:
            try:
                while filler.write(bytes(4096)):
                    pass
            except OSError as error:
                assert error.errno == errno.ENOSPC

    def make_room(self):
        os.unlink(self.disk / "filler")
