"""A flood is thinned, counted exactly by event and unit, and costs the other events nothing."""

import collections
from pathlib import Path

import pytest
from harness import Workload, of_type, samples, wait_until

FLOOD = 200_000
BURST = 50  # seconds' worth of the rate


@pytest.fixture
def cgroup(cgroup):
    return cgroup.as_slice()


@pytest.fixture
def units(sandbox, cgroup):
    """Two workloads, each in a unit of its own."""
    return [Workload(sandbox, wrapper=cgroup.child(name).wrapper)
            for name in ("loud.service", "calm.service")]


def account(lines, event):
    """How many of the event each unit has as lines, and how many as counts."""
    shown, thinned = collections.Counter(), collections.Counter()
    for line in lines:
        if line.get("event") == event:
            (thinned if line["type"] == "lost" else shown)[line.get("unit")] += line.get("count", 1)
    assert {line["where"] for line in of_type(lines, "lost")} <= {"thinned"}
    return shown, thinned


def test_a_flood_stays_out_of_a_small_ring_while_the_daemon_is_stopped(daemon, cgroup, units):
    loud, calm = units
    daemon.start("s", cgroup, events=["syscall:lseek", "syscall:openat"], thin=2, ring="128K")
    with daemon.frozen():
        loud.run(f"calls={FLOOD} opens=10")
        calm.run("calls=50")
    lines = daemon.collect("s")
    shown, thinned = account(lines, "syscall:lseek")
    assert shown["calm.service"] == 50 and set(thinned) == {"loud.service"}
    assert 2 * BURST <= shown["loud.service"] < 4 * BURST
    assert shown["loud.service"] + thinned["loud.service"] == FLOOD
    assert account(lines, "syscall:openat") == ({"loud.service": 10}, {})
    assert (lines[-1]["samples"], lines[-1]["lost"]) == (len(samples(lines)), thinned["loud.service"])


def test_a_tracepoint_that_overflows_its_ring_costs_the_calls_nothing(daemon, cgroup, units):
    loud, calm = units
    daemon.start("s", cgroup, events=["syscalls:sys_enter_lseek", "syscall:openat"], thin=2, ring="128K")
    with daemon.frozen():
        loud.run("cpu=0 calls=20000")
        calm.run("cpu=0 opens=50")
    lines = daemon.collect("s")
    events = collections.Counter(line["event"] for line in samples(lines))
    assert {line["where"] for line in of_type(lines, "lost")} == {"kernel", "thinned"}
    assert events["syscall:openat"] == 50
    assert events["syscalls:sys_enter_lseek"] + lines[-1]["lost"] == 20000


def test_spans_that_overflow_their_ring_cost_the_calls_nothing(daemon, cgroup, units):
    loud, calm = units
    latency = {"recipe": "syscall-latency", "pairs": [{"name": "syscall", "threshold": 0}]}
    info = daemon.start("s", cgroup, recipe=[latency, "failed-opens"], thin=2, ring="128K")
    assert "syscall" in info["in_kernel"]
    with daemon.frozen():
        loud.run("cpu=0 calls=20000")
        calm.run("cpu=0 opens=50")
    lines = daemon.collect("s")
    assert "kernel" in {line["where"] for line in of_type(lines, "lost")}
    assert [line["event"] for line in samples(lines)] == ["syscall:openat"] * 50


def test_a_pair_of_tracepoints_stays_open_while_the_other_ring_overflows(daemon, cgroup, units):
    loud, calm = units
    daemon.start("s", cgroup, thin=2, ring="128K", stream=True,
                 events=["syscall:lseek", "syscalls:sys_e*_read"],
                 pairs=[{"name": "read", "start": "syscalls:sys_enter_read", "end": "syscalls:sys_exit_read",
                         "key": "tid", "threshold": 0}],
                 metrics=[{"name": "seeks_total", "kind": "counter", "event": "syscall:lseek"}])
    calm.run("calls=1")
    wait_until(lambda: Path(f"/proc/{calm.pid}/syscall").read_text().split()[1:2] == ["0x0"])  # reads fd 0
    with daemon.frozen():
        loud.run("cpu=0 calls=20000")
    wait_until(lambda: daemon.status("s")["lost"] > 10000)
    calm.run("calls=1")
    lines = daemon.collect("s")
    losses = [line for line in of_type(lines, "lost") if line["where"] == "kernel"]
    assert losses and [span for span in of_type(lines, "span")
                       if span["tid"] == calm.pid and span["start"] < losses[0]["ts"] < span["ts"]]


@pytest.mark.parametrize("event", ["syscall:lseek", "syscalls:sys_enter_lseek"])
def test_counts_are_exact_across_a_killed_worker(daemon, cgroup, units, event):
    daemon.start("s", cgroup, events=[event], thin=1)
    units[0].run("calls=3000")
    wait_until(lambda: daemon.status("s")["lost"], "the first count")
    units[0].begin("rate=20000 calls=4000")
    daemon.kill_worker()
    units[0].wait()
    daemon.reload()
    shown, thinned = account(daemon.collect("s"), event)
    assert shown["loud.service"] < 4 * BURST
    assert shown + thinned == {"loud.service": 7000}


def test_metrics_count_what_is_thinned_and_spans_are_thinned_too(daemon, cgroup, units):
    daemon.start("s", cgroup, thin=1, stream=True, events=["syscall:lseek", "syscalls:sys_e*_lseek"],
                 pairs=[{"name": "seek", "start": "syscalls:sys_enter_lseek",
                         "end": "syscalls:sys_exit_lseek", "key": "tid", "threshold": 0}],
                 metrics=[{"name": "seeks_total", "kind": "counter", "event": "syscall:lseek"}])
    units[0].run("calls=2000")
    lines = daemon.collect("s")
    assert [line["value"] for line in of_type(lines, "metric") if line["name"] == "seeks_total"][-1] == 2000
    counted = [line for line in of_type(lines, "lost") if line.get("name") == "seek"]
    assert {line["unit"] for line in counted} == {"loud.service"}
    assert len(of_type(lines, "span")) + sum(line["count"] for line in counted) == 2000


def test_the_bursts_that_host_allows_fit_into_its_ring(daemon, cgroup, units):
    loud, calm = units
    daemon.start("host", cgroup, recipe="host")
    with daemon.frozen():
        loud.run("cpu=0 opens=5000")
        calm.run("cpu=0 opens=200")
    shown, thinned = account(daemon.collect("host"), "syscall:openat")
    assert shown["calm.service"] == 200 and shown["loud.service"] + thinned["loud.service"] == 5000


def test_a_query_lists_what_was_thinned_only_of_the_events_that_it_selects(daemon, cgroup, units):
    daemon.start("s", cgroup, events=["syscall:lseek", "syscall:openat"], thin=1, history="1M")
    units[0].run("calls=500 opens=500")
    daemon.stop("s")
    for options, events in ((["--by", "unit"], {"syscall:lseek", "syscall:openat"}),
                            (["-e", "syscall:ls*"], {"syscall:lseek"}),
                            (["-e", "syscall:ls*", "--by", "unit"], {"syscall:lseek"}),
                            (["--where", "event == syscall:openat", "--by", "unit"], {"syscall:openat"})):
        lines = daemon.client("query", "s", *options).lines
        assert {line["event"] for line in of_type(lines, "lost")} == events
        if "--by" in options:
            assert lines[-1]["samples"] + lines[-1]["lost"] == 500 * len(events)


def test_under_host_one_error_cannot_hide_another_and_query_tells_what_is_missing(daemon, cgroup, units):
    daemon.start("host", cgroup, recipe="host", history="1M")
    units[0].run(f"opens={FLOOD}")
    daemon.sandbox.run(*cgroup.child("loud.service").wrapper,
                       "sh", "-c", "true </etc/passwd/x || true")
    daemon.stop("host")
    question = ["query", "host", "-e", "syscall:openat", "--by", "names.ret"]
    answer = daemon.client(*question).lines
    # On a busy machine an open that succeeds can be a slow call, and its result has no name.
    rows = {row["by"].get("names.ret"): row["count"] for row in of_type(answer, "row")}
    [lost] = of_type(answer, "lost")
    assert (lost["where"], lost["event"], lost["unit"]) == ("thinned", "syscall:openat", "loud.service")
    assert rows["ENOTDIR"] == 1 and rows["ENOENT"] < 3000
    assert rows["ENOENT"] + lost["count"] == FLOOD
    assert "thinned syscall:openat of loud.service: " in daemon.client(*question, "--table").text
