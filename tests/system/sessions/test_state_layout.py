"""A worker never reads shared state that was written under other versions than its own."""

import os
import struct
from pathlib import Path

from harness import numbers, wait_until


def raise_a_version(daemon):
    """A session's state is the first memory that the keeper makes for it, and starts with the versions."""
    links = [link for link in Path(f"/proc/{daemon.process.pid}/fd").iterdir()
             if os.readlink(link).startswith("/memfd:perfstream")]
    with min(links, key=lambda link: link.stat().st_ino).open("r+b") as state:
        version, = struct.unpack("I", state.read(4))
        state.seek(0)
        state.write(struct.pack("I", version + 1))


def test_session_from_another_layout_is_not_adopted(daemon, workload):
    daemon.start("web", workload)
    raise_a_version(daemon)
    daemon.kill_worker()
    wait_until(lambda: "laid out by another version" in daemon.log, "the reason in the log")
    daemon.start("other", workload)
    workload.run("calls=2")
    assert numbers(daemon.collect("other")) == [0, 1]
    assert daemon.status()["worker_restarts"] == 1
