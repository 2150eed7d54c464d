"""However many clients hoard, the worker stays within its budget, serves the others, and shrinks again."""

import contextlib
import json

import pytest
from harness import LSEEK, SANITIZED, Code, memory, numbers, refused, wait_until

MIB = 1 << 20
CLIENTS = 60


def line(method, identity=1, **params):
    return json.dumps({"jsonrpc": "2.0", "id": identity, "method": method, "params": params}).encode() + b"\n"


def peak(pid):
    with open(f"/proc/{pid}/status") as status:
        return next(int(row.split()[1]) << 10 for row in status if row.startswith("VmHWM:"))


@pytest.fixture
def daemon(make_daemon):
    return make_daemon("--memory-budget", "64M")


def hoard(daemon, data):
    crowd = [daemon.connect() for _ in range(CLIENTS)]
    for connection in crowd:
        with contextlib.suppress(ConnectionError):
            connection.send(data)
    return crowd


@pytest.mark.parametrize("data", [
    b'{"x":"' + b"x" * 1000000,
    line("daemon.status", "x" * 900000),
    line("event.list", glob="syscalls:*"),
    line("event.list", "x" * 900000, glob="syscalls:*"),
], ids=["unfinished requests", "unread replies", "work on threads", "requests that wait"])
def test_hoarders_neither_grow_the_worker_nor_starve_others(daemon, workload, data):
    daemon.start("bystander", workload, ring="64K")
    stream, worker = daemon.subscribe("bystander"), daemon.worker_pid
    before = memory(worker)
    crowd = hoard(daemon, data)
    # This waits in line behind the crowd's.
    assert LSEEK in str(daemon.call("event.list", glob=LSEEK))
    large = daemon.connect()
    large.send(line("daemon.status", "y" * 900000))
    assert large.receive()["result"]["worker_pid"] == worker
    workload.run("calls=3")
    assert numbers(stream.take(3)) == [0, 1, 2]
    assert SANITIZED or peak(worker) - before < 24 * MIB
    for connection in crowd:
        connection.close()
    wait_until(lambda: SANITIZED or memory(worker) - before < 4 * MIB, "the memory to be given back")


def test_the_oldest_unfinished_request_is_told_why_it_was_dropped(daemon):
    crowd = hoard(daemon, b" " * 100000)
    error = crowd[0].receive()["error"]
    assert error["code"] == Code.LIMIT and "unfinished requests" in error["message"]
    assert crowd[-1].call("daemon.status")["pid"] == daemon.pid


def test_a_request_of_very_many_values_is_refused_before_it_is_parsed(daemon):
    before = memory(daemon.worker_pid)
    with refused(Code.LIMIT, "too many values"):
        daemon.call("session.start", events=[{}] * 250000)
    assert SANITIZED or peak(daemon.worker_pid) - before < 16 * MIB


def test_the_largest_lists_of_a_spec_are_not_too_many(daemon, workload):
    events = [{"event": "no:such_event", "filter": "fd == 1"}] * 4096
    with refused(Code.NO_EVENT):
        daemon.start("large", pids=[workload.pid] * 4096, tids=[workload.pid] * 4096, events=events)
