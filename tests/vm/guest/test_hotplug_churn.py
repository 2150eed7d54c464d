"""A process target loses nothing when CPUs come and go while it starts threads."""

import os

import pytest

from guest import set_online
from harness import lanes, of_type, wait_until

THREADS = 30


@pytest.mark.parametrize("count", [False, True], ids=["stream", "count"])
def test_threads_born_during_hotplug_are_traced_once(daemon, workload, count):
    try:
        set_online(3, False)
        workload.run(f"chain={THREADS} gate cpu=0 hop=1 calls=4")
        daemon.start("s", workload, **({"count": True} if count else {}))
        workload.run(f"chain={THREADS} gate cpu=0 hop=1 calls=4")
        set_online(2, False)
        set_online(3, True)
        daemon.call("session.pause", name="s")
        workload.run(f"chain={THREADS} gate cpu=0 hop=1 calls=4")
        daemon.call("session.resume", name="s")
        set_online(2, True)
        wait_until(lambda: len(os.listdir(f"/proc/{workload.pid}/task")) == 3 * THREADS + 1)
    finally:
        set_online(2, True)
        set_online(3, True)
    workload.run("open join")

    lines = daemon.collect("s")
    assert {line["where"] for line in of_type(lines, "lost")} == {"paused"}
    if count:
        assert of_type(lines, "counter")[-1]["total"] == 3 * THREADS * 4
    else:
        assert lanes(lines) == {lane: [0, 1, 2, 3] for lane in range(1, 3 * THREADS + 1)}
        assert {line["cpu"] for line in of_type(lines, "sample")} == {0, 1, 2, 3}
