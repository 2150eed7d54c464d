"""CPUs that come and go, and a wall clock that steps."""

import datetime
import os
import time

import pytest

from guest import set_online
from harness import LSEEK, NUMBERED_FD, Workload, numbers, of_type, parse_lines, samples, wait_until

EVENTS = [{"event": LSEEK, "filter": f"fd == {NUMBERED_FD}"}]


@pytest.fixture(autouse=True)
def all_cpus_afterwards():
    yield
    for cpu in 1, 2, 3:
        set_online(cpu, True)


def call_on(cpu, workload, count=1):
    os.sched_setaffinity(workload.pid, {cpu})
    return workload.run(f"calls={count}").next


def call_until_traced(daemon, cpu, workload):
    """Returns the number of calls that the workload has made in all."""
    before = daemon.status("s")["samples"]

    def traced():
        made = call_on(cpu, workload)
        return daemon.status("s")["samples"] > before and made

    return wait_until(traced, f"a sample from CPU {cpu}")


@pytest.mark.parametrize("target", [pytest.param("system", marks=pytest.mark.smoke), "process"])
@pytest.mark.parametrize("noticed", [pytest.param(True, id="slowly"), pytest.param(False, id="unseen")])
def test_cpu_goes_offline_and_comes_back(daemon, workload, target, noticed):
    daemon.start("s", workload if target == "process" else None, events=EVENTS)
    stream = daemon.subscribe("s")
    call_on(2, workload, 10)
    if noticed:
        set_online(2, False)
        call_on(1, workload, 10)
        time.sleep(1.5)
        set_online(2, True)
    else:
        call_on(1, workload, 10)
        with daemon.frozen():
            set_online(2, False)
            set_online(2, True)
    stream.take(20)
    made = call_until_traced(daemon, 2, workload)
    call_on(2, workload, 10)
    daemon.stop("s")

    lines = stream.finish()
    seen = numbers(lines)
    assert seen == [*range(20), *range(seen[20], made + 10)]
    gaps = {(line["where"], line["cpu"]) for line in of_type(lines, "lost")}
    assert gaps == {("offline", 2)} or (seen[20] == 20 and not gaps)


def test_session_starts_on_a_sparse_mask_and_takes_in_a_new_cpu(daemon, workload):
    set_online(1, False)
    daemon.start("s", events=EVENTS)
    stream = daemon.subscribe("s")
    for cpu in 0, 2, 3:
        call_on(cpu, workload)
    assert [line["cpu"] for line in stream.take(3)] == [0, 2, 3]
    set_online(1, True)
    call_until_traced(daemon, 1, workload)
    assert stream.take(1)[0]["cpu"] == 1


def test_offline_cpu_may_be_named_before_it_is_there(daemon, workload):
    set_online(3, False)
    daemon.start("s", cpus="3", events=EVENTS)
    call_on(0, workload)
    set_online(3, True)
    call_until_traced(daemon, 3, workload)
    assert {line["cpu"] for line in samples(daemon.collect("s"))} == {3}


def step_clock(seconds):
    time.clock_settime(time.CLOCK_REALTIME, time.time() + seconds)


@pytest.mark.smoke
def test_time_follows_steps_of_the_wall_clock_and_ts_does_not(daemon, sandbox):
    workload = Workload(sandbox)
    daemon.start("s", workload, duration="10min")
    stream = daemon.subscribe("s")
    for step in 0, 86400, -2 * 86400, 86400:
        step_clock(step)
        before = time.monotonic_ns(), time.time()
        workload.run("calls=1")
        after = time.monotonic_ns(), time.time()
        line = stream.take(1)[0]
        assert before[0] <= line["ts"] <= after[0]
        assert before[1] - 0.1 <= datetime.datetime.fromisoformat(line["time"]).timestamp() <= after[1] + 0.1
    assert not any(line.get("late") for line in samples(stream.lines))
    assert daemon.status("s")["state"] == "running"


@pytest.mark.parametrize("spec", [{}, {"history": "8M"}], ids=["backlog", "history"])
def test_a_window_takes_the_lines_of_its_time_wherever_the_clock_has_been(daemon, sandbox, spec):
    workload = Workload(sandbox)
    daemon.start("s", workload, **spec)
    began = time.time()
    for step in 0, 86400, -2 * 86400, 86400:
        step_clock(step)
        workload.run("calls=2")
        daemon.status("s")
    if spec:
        daemon.stop("s")

    def window(*options):
        return numbers(parse_lines(daemon.client("query", "s", *options).stdout))

    assert window("--since", f"@{began}", "--until", "+1h") == [0, 1, 6, 7]
    assert window("--since", "+1h") == [2, 3]
    assert window("--until", "1h ago") == [4, 5]
    stream = daemon.stream("session.subscribe", name="s", since="-1h")
    assert numbers(stream.take(6)) == [0, 1, 2, 3, 6, 7]
