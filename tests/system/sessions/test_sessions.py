"""A session's life: starting, pausing, ending, and being refused without leaving anything behind."""

import os
import resource
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import (LSEEK, Code, RpcError, cpu_seconds, descriptors, lost, numbers, of_type, refused,
                     samples, wait_until)
from harness.process import wait_for_sleeps


def test_status_counts_what_the_stream_holds(daemon, workload):
    started = daemon.start("web", workload, ring="64K", backlog="1M")
    assert started.items() >= {"name": "web", "state": "running", "origin": "api", "events": [LSEEK],
                               "ring": 64 << 10, "backlog": 1 << 20, "samples": 0}.items()
    stream = daemon.subscribe("web")
    workload.run("calls=7")
    stream.take(7)
    assert daemon.sessions()["web"].items() >= {"id": started["id"], "samples": 7, "lost": 0,
                                                "subscribers": 1, "first_seq": 1, "last_seq": 7}.items()
    assert daemon.status().items() >= {"pid": daemon.pid, "worker_pid": daemon.worker_pid, "sessions": 1,
                                       "worker_restarts": 0}.items()
    assert daemon.stop("web")["samples"] == 7
    assert not daemon.sessions()


def test_sessions_on_one_process_are_independent(daemon, workload):
    daemon.start("first", workload)
    workload.run("calls=2")
    daemon.start("second", workload)
    workload.run("calls=2")
    assert numbers(daemon.collect("first")) == [0, 1, 2, 3]
    workload.run("calls=2")
    assert numbers(daemon.collect("second")) == [2, 3, 4, 5]


@pytest.mark.parametrize("name", ["a b.c*>", "..\\x", "..", "%s%n", "é" * 32, '"', "-"])
def test_any_allowed_name_survives_a_restart(daemon, workload, name):
    daemon.start(name, workload)
    daemon.terminate()
    daemon.launch()
    wait_until(lambda: name in daemon.sessions())
    assert daemon.collect(name)[0]["name"] == name


def test_name_is_taken_once_even_in_a_race(daemon, workload):
    def start(_):
        try:
            return daemon.start("one", workload)["state"]
        except RpcError as error:
            return error.code

    with ThreadPoolExecutor(8) as pool:
        outcomes = list(pool.map(start, range(8)))
    assert outcomes.count("running") == 1 and outcomes.count(Code.EXISTS) == 7


def test_unknown_session_is_named(daemon):
    for method in ("stop", "pause", "resume", "status", "subscribe", "snapshot"):
        with refused(Code.NO_SESSION, "nowhere"):
            daemon.call(f"session.{method}", name="nowhere")


def test_pause_leaves_a_marked_gap(daemon, workload):
    daemon.start("gap", workload)
    workload.run("calls=3")
    assert daemon.call("session.pause", name="gap")["state"] == "paused"
    workload.run("calls=3 threads=1 calls=3")
    workload.run("name=meanwhile chain=1 gate from=100 calls=1")
    assert daemon.call("session.resume", name="gap")["state"] == "running"
    workload.run("calls=3 open join")
    lines = daemon.collect("gap")
    assert numbers(lines) == [0, 1, 2, 6, 7, 8, 100]
    (gap,) = of_type(lines, "lost")
    assert (gap["seq"], gap["where"], gap["count"]) == (4, "paused", None)
    assert [line["comm"] for line in samples(lines)] == ["workload"] * 3 + ["meanwhile"] * 4


def test_session_stopped_while_paused_marks_the_gap(daemon, workload):
    daemon.start("gap", workload)
    daemon.call("session.pause", name="gap")
    workload.run("calls=3")
    assert [line.get("where", line["type"]) for line in daemon.collect("gap")] == ["session", "paused", "end"]


def test_duration_ends_the_stream_and_the_tracing(daemon, workload):
    before = time.monotonic()
    daemon.start("brief", workload, duration=0.3)
    assert daemon.subscribe("brief").finish()[-1]["reason"] == "duration"
    assert time.monotonic() - before >= 0.3
    workload.run("calls=3")
    with refused(Code.STATE):
        daemon.call("session.resume", name="brief")
    assert not samples(daemon.collect("brief"))


def test_ended_session_does_not_spin(daemon, workload):
    daemon.start("over", workload)
    workload.exit()
    daemon.subscribe("over").finish()
    before = cpu_seconds(daemon.worker_pid)
    wait_for_sleeps(daemon.worker_pid, 2)
    assert cpu_seconds(daemon.worker_pid) - before < 0.05


def test_ephemeral_session_goes_with_its_connection(daemon, workload):
    empty = daemon.holdings()
    with daemon.connect() as owner:
        info = owner.call("session.start", {"events": [LSEEK], "ephemeral": True} | workload.target)
        assert daemon.sessions()[info["name"]]["origin"] == "ephemeral"
    wait_until(lambda: not daemon.sessions(), "the session to go")
    daemon.wait_for_holdings(empty)


def test_client_that_leaves_before_the_reply_leaves_no_ephemeral_session(daemon, workload):
    empty = daemon.holdings()
    for _ in range(10):
        with daemon.connect() as owner:
            owner.request("session.start", {"events": [LSEEK], "ephemeral": True} | workload.target)
    daemon.start("last", workload)
    daemon.stop("last")
    wait_until(lambda: not daemon.sessions(), "the sessions to go")
    daemon.wait_for_holdings(empty)


def test_shutdown_drains_the_rings_and_ends_the_sessions_that_will_not_be_back(daemon, workload):
    daemon.start("named", workload)
    spec = {"name": "ephemeral", "events": [LSEEK], "ephemeral": True} | workload.target
    daemon.connect().call("session.start", spec)
    named, ephemeral = daemon.subscribe("named"), daemon.subscribe("ephemeral")
    workload.run("hop=10 calls=100")
    daemon.terminate()
    assert numbers(named.finish()) == numbers(ephemeral.finish()) == list(range(100))
    assert ephemeral.lines[-1]["reason"] == "shutdown" and not of_type(named.lines, "end")


def test_stuck_subscriber_holds_up_neither_stop_nor_shutdown(daemon, workload):
    daemon.start("stuck", workload)
    daemon.subscribe("stuck")
    workload.run("calls=5000")
    assert daemon.stop("stuck")["samples"] == 5000
    daemon.start("stuck", workload)
    daemon.terminate()


def test_slow_subscriber_reads_a_stopped_session_to_its_end_without_holding_its_rings(daemon, workload):
    daemon.start("slow", workload)
    stream = daemon.subscribe("slow")
    workload.run("calls=20000")
    daemon.stop("slow")
    wait_until(lambda: "anon_inode:[perf_event]" not in descriptors(daemon.pid), "the rings to be closed")
    assert numbers(stream.finish()) == list(range(20000))


def test_stuck_subscribers_of_stopped_sessions_cannot_use_up_the_budget(make_daemon, workload):
    daemon = make_daemon("--memory-budget", f"{64 + 4 * os.cpu_count()}M")
    streams = []
    for _ in range(8 + os.cpu_count() // 4):
        daemon.start("stuck", workload, ring="1M", backlog="16M")
        streams.append(daemon.subscribe("stuck"))
        workload.run("calls=10000")
        daemon.stop("stuck")
    lines = streams[0].finish()
    assert lost(lines, "subscriber") > 0 and len(samples(lines)) + lost(lines) == 10000
    assert lines[-1]["type"] == "end"


def test_flooding_session_costs_its_neighbours_nothing(daemon, make_workload):
    flood, calm = make_workload(), make_workload()
    daemon.start("flood", flood, backlog="1M")
    for index in range(8):
        daemon.start(f"calm-{index}", calm)
    flood.begin("calls=endless")
    calm.run("rate=2000 calls=500")
    for index in range(8):
        lines = daemon.collect(f"calm-{index}")
        assert numbers(lines) == list(range(500)) and not lost(lines)
    produced = flood.interrupt().next
    info = daemon.stop("flood")
    assert info["samples"] + info["lost"] == produced


@pytest.mark.parametrize("spec, code, words", [
    ({"events": [LSEEK, "sched:sched_swich"]}, Code.NO_EVENT, ["sched:sched_swich", "sched:sched_switch"]),
    ({"events": ["nothing:like_*"]}, Code.NO_EVENT, ["nothing:like_*"]),
    ({"events": [LSEEK, {"event": "syscalls:sys_exit_lseek", "filter": "rte == 1"}]}, Code.PARAMS,
     ["filter", "rte", "sys_exit_lseek"]),
    ({"events": [{"event": LSEEK, "filter": "offset >"}]}, Code.PARAMS, ["filter", "offset >"]),
    ({"events": []}, Code.PARAMS, ["event"]),
    ({"baclog": "1M"}, Code.PARAMS, ['"baclog"', '"backlog"']),
    ({"backlog": "5G"}, (Code.PARAMS, Code.LIMIT), ["backlog", "4"]),
    ({"ring": "4K", "call_graph": "dwarf"}, Code.PARAMS, ["ring", "-m"]),
    ({"cpus": "4000"}, (Code.PARAMS, Code.NO_TARGET), ["4000"]),
    ({"records": ["mmapp"]}, Code.PARAMS, ["mmapp"]),
    ({"readers": ["no-such-group"]}, Code.PARAMS, ["no-such-group"]),
], ids=["misspelt event", "empty glob", "unknown field", "broken filter", "no events", "misspelt key",
        "huge backlog", "ring smaller than a sample", "absent CPU", "unknown record", "unknown group"])
def test_refusal_names_its_cause_and_leaves_nothing_open(daemon, workload, spec, code, words):
    empty = daemon.holdings()
    with refused(code, *words):
        daemon.start("bad", workload, **spec)
    assert not daemon.sessions()
    daemon.wait_for_holdings(empty)
    assert daemon.start("bad", workload)["state"] == "running"


def test_memory_budget_is_checked_before_anything_opens(daemon, workload):
    empty = daemon.holdings()
    budget = daemon.status()["memory"]["budget"]
    with refused(Code.LIMIT, "memory", "backlog"):
        for index in range(budget // (4 << 30) + 1):
            daemon.start(f"big-{index}", workload, backlog="4G")
    assert daemon.status()["memory"]["used"] <= budget
    for name in daemon.sessions():
        daemon.stop(name)
    daemon.wait_for_holdings(empty)


def test_locked_memory_limit_is_named_with_its_remedy(make_daemon, workload):
    daemon = make_daemon(wrapper=["prlimit", "--memlock=65536", "setpriv", "--bounding-set=-ipc_lock"])
    empty = daemon.holdings()
    with refused(Code.LIMIT, "locked", "64 KiB", "-m", "LimitMEMLOCK"):
        daemon.start("big", workload, ring="16M")
    daemon.wait_for_holdings(empty)


def test_descriptor_limit_is_named_with_its_remedy(make_daemon, make_workload):
    limit = 128 + 8 * os.cpu_count()
    daemon = make_daemon(wrapper=["prlimit", f"--nofile={limit}", "setpriv", "--bounding-set=-sys_resource"])
    crowd = make_workload()
    crowd.run("chain=200 gate")
    wait_until(lambda: len(os.listdir(f"/proc/{crowd.pid}/task")) == 201)
    empty = daemon.holdings()
    with refused(Code.LIMIT, "descriptor", "LimitNOFILE"):
        daemon.start("crowd", crowd)
    daemon.wait_for_holdings(empty)


@pytest.mark.long
def test_session_limit_is_enforced(make_daemon, workload):
    daemon = make_daemon("--memory-budget", "64G")
    limit = daemon.status()["limits"]["sessions"]
    if resource.getrlimit(resource.RLIMIT_NOFILE)[1] < 8 * limit * os.cpu_count():
        pytest.skip("the descriptor limit would be reached first")
    small = {"ring": "4K", "backlog": "16K"}
    for index in range(limit):
        daemon.start(f"s{index}", workload, **small)
    with refused(Code.LIMIT, str(limit), "sessions"):
        daemon.start("one more", workload, **small)
    daemon.stop("s0")
    daemon.start("one more", workload, **small)
    workload.run("calls=2")
    assert numbers(daemon.collect("one more")) == numbers(daemon.collect("s1")) == [0, 1]


def test_stopped_tracepoints_are_all_closed_in_the_end(daemon, workload):
    info = daemon.start("many", workload, events=["syscalls:sys_enter_sched_*"])
    daemon.start("other", workload)
    assert len(info["events"]) >= 10
    daemon.stop("many")
    workload.run("calls=1")
    assert numbers(daemon.collect("other")) == [0]
    wait_until(lambda: "anon_inode:[perf_event]" not in descriptors(daemon.pid), "the events to be closed")
