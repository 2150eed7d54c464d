"""Sessions that cover the whole guest, or whole CPUs."""

import os
import time

import pytest

from guest import interrupt
from harness import LSEEK, NUMBERED_FD, WORKLOAD, lost, numbers, parse_lines, samples, wait_until

WRITES = "syscalls:sys_enter_write,syscalls:sys_enter_writev,syscalls:sys_enter_send*"
NUMBERED = f"fd == {NUMBERED_FD}"


def mark(trace):
    """Makes a write that the trace must show, and waits for it."""
    size = len(trace.path.read_bytes()) % 1000 + 70000
    with open(os.devnull, "wb", buffering=0) as null:
        null.write(bytes(size))
    wait_until(lambda: b'"count":%d' % size in trace.path.read_bytes(), "our own write to be traced")


@pytest.mark.smoke
def test_write_trace_does_not_feed_itself(daemon):
    trace = daemon.trace("-e", WRITES)
    ours = {daemon.pid, trace.pid}
    for replace in daemon.kill_worker, daemon.reload, daemon.status:
        ours.add(daemon.worker_pid)
        mark(trace)
        replace()
    time.sleep(1)
    interrupt(trace)

    lines = parse_lines(trace.path.read_bytes())
    assert len(ours) == 5
    assert [line for line in samples(lines) if line["pid"] in ours] == []
    assert len(samples(lines)) < 2000 and lost(lines) == 0


def test_other_readers_are_traced_and_their_echo_is_bounded(daemon, sandbox):
    daemon.start("writes", events=["syscalls:sys_enter_write"])
    with (sandbox.path / "followed").open("wb") as output:
        follower = daemon.spawn_client("follow", "writes", stdout=output)
    stream = daemon.subscribe("writes")
    stream.until(lambda line: line.get("pid") == follower.pid)

    start, before = time.monotonic(), daemon.status("writes")["samples"]
    time.sleep(2)
    assert (daemon.status("writes")["samples"] - before) / (time.monotonic() - start) < 500


def test_daemon_is_left_out_by_pid_and_not_by_name(daemon, workload):
    daemon.start("all", events=[{"event": LSEEK, "filter": NUMBERED}])
    workload.run("name=perfstreamd calls=5 name=perfstream calls=5")
    lines = samples(daemon.collect("all"))
    assert [line["comm"] for line in lines] == ["perfstreamd"] * 5 + ["perfstream"] * 5


@pytest.mark.smoke
def test_whole_system_is_one_time_order(daemon, sandbox):
    daemon.start("all", events=[{"event": LSEEK, "filter": NUMBERED}])
    sandbox.run(WORKLOAD, "hop=50", "calls=2000")
    lines = daemon.collect("all")
    assert numbers(lines) == list(range(2000))
    assert {line["cpu"] for line in samples(lines)} == {0, 1, 2, 3}
    assert {line["comm"] for line in samples(lines)} == {"workload"}


def test_cpu_list_takes_only_those_cpus(daemon, workload):
    trace = daemon.trace("-C", "1,3", "-e", LSEEK, "--filter", NUMBERED)
    workload.run("cpu=0 calls=10 cpu=1 calls=10 cpu=2 calls=10 cpu=3 calls=10")
    interrupt(trace)
    assert numbers(parse_lines(trace.path.read_bytes())) == [*range(10, 20), *range(30, 40)]
