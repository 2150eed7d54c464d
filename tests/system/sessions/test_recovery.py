"""A dead or replaced worker costs nothing, a full restart is marked, and nothing leaks."""

import json
import os
import random
import signal
import statistics
import time

import pytest
from harness import (LSEEK, PATIENCE, SANITIZED, WORKLOAD, Code, frozen, lost, memory, numbers, of_type,
                     parse_line, parse_lines, private_mounts, refused, samples, wait_until)


@pytest.mark.parametrize("kills", [8, pytest.param(100, marks=pytest.mark.long)])
def test_follower_sees_every_event_once_across_worker_kills(daemon, sandbox, workload, kills):
    ring = "64M" if os.cpu_count() <= 4 else "16M"
    daemon.start("busy", workload, ring=ring, backlog="512M")
    output = sandbox.path / "stream"
    with output.open("wb") as file:
        follower = daemon.spawn_client("follow", "busy", "--from", "start", stdout=file)
    wait_until(lambda: daemon.status("busy")["subscribers"])
    workload.begin("rate=100000 hop=5000 calls=endless")
    moments = random.Random(kills)
    for _ in range(kills):
        time.sleep(moments.uniform(0, 0.06))
        os.kill(pid := daemon.worker_pid, signal.SIGKILL)
        wait_until(lambda: daemon.worker_pid != pid)
    produced = workload.interrupt().next
    assert daemon.wait_for_worker()["worker_restarts"] == kills
    workload.exit()
    assert follower.wait(PATIENCE) == 0

    with output.open("rb") as file:
        lines = map(parse_line, file)
        assert next(lines)["type"] == "session"
        for number, line in zip(range(produced), lines):
            if (line["type"], line["seq"]) != ("sample", number + 1) or line["fields"]["offset"] != number:
                pytest.fail(f"call {number} should be here: {line}")
        assert [(line["type"], line["samples"], line["lost"]) for line in lines] == [("end", produced, 0)]


@pytest.mark.parametrize("how", ["kill_worker", "reload"])
def test_trace_carries_on_under_the_next_worker(daemon, how):
    trace = daemon.spawn_client("trace", "-e", LSEEK, "--", WORKLOAD, "rate=2000", "calls=1000")
    wait_until(lambda: any(info.get("samples") for info in daemon.sessions().values()))
    getattr(daemon, how)()
    lines = parse_lines(trace.communicate(timeout=PATIENCE)[0])
    assert trace.returncode == 0 and numbers(lines) == list(range(1000)) and not of_type(lines, "lost")
    wait_until(lambda: not daemon.sessions())


def test_names_are_right_after_a_kill(daemon, make_workload):
    workload = make_workload("name=at-start")
    daemon.start("names", workload)
    workload.run("name=drained calls=1")
    daemon.subscribe("names").take(1)
    os.kill(daemon.worker_pid, signal.SIGSTOP)
    workload.run("calls=1 forks=1 calls=1 name=gone-child calls=1")
    workload.run("name=in-the-ring calls=1 name=in-proc-now")
    daemon.kill_worker()
    assert [line["comm"] for line in samples(daemon.collect("names"))] == [
        "drained", "drained", "drained", "gone-child", "in-the-ring"]


def test_loss_is_counted_once_across_kills(daemon, workload):
    daemon.start("tiny", workload, ring="4K")
    for total in (1000, 2000):
        os.kill(daemon.worker_pid, signal.SIGSTOP)
        workload.run("calls=1000")
        daemon.kill_worker()
        wait_until(lambda: (info := daemon.status("tiny"))["samples"] + info["lost"] >= total)
        daemon.kill_worker()
    workload.run("calls=1")
    lines = daemon.collect("tiny")
    assert len(samples(lines)) + lost(lines) == 2001


def test_each_state_outlives_the_worker(daemon, make_workload):
    living, ended, dying = make_workload(), make_workload(), make_workload()
    for name, target in (("paused", living), ("stopped", living), ("ended", ended), ("dying", dying)):
        daemon.start(name, target)
    daemon.start("timed", living, duration=1)
    daemon.call("session.pause", name="paused")
    daemon.stop("stopped")
    ended.run("calls=2")
    ended.exit()
    before = daemon.subscribe("ended").finish()
    os.kill(daemon.worker_pid, signal.SIGSTOP)
    dying.run("calls=3")
    dying.exit()
    daemon.kill_worker()

    assert daemon.sessions().keys() == {"paused", "ended", "dying", "timed"}
    assert daemon.subscribe("ended").finish() == before
    assert numbers(daemon.subscribe("dying").finish()) == [0, 1, 2]
    living.run("calls=1")
    assert daemon.status("paused")["state"] == "paused"
    daemon.call("session.resume", name="paused")
    living.run("calls=1")
    assert numbers(daemon.collect("paused")) == [1]
    assert daemon.subscribe("timed").finish()[-1]["reason"] == "duration"


def test_kill_during_a_start_leaves_a_whole_session_or_none(daemon, workload):
    empty, moments = daemon.holdings(), random.Random(1)
    for _ in range(12):
        with daemon.connect() as connection:
            connection.request("session.start", {"name": "half", "events": [LSEEK]} | workload.target)
            time.sleep(moments.uniform(0, 0.004))
            daemon.kill_worker()
        if "half" in daemon.sessions():
            wait_until(lambda: daemon.status("half")["state"] == "running")
            workload.run("from=5 calls=1")
            assert numbers(daemon.collect("half")) == [5]
    daemon.wait_for_holdings(empty)


@pytest.mark.long
def test_ephemeral_session_whose_owner_dies_before_it_returns_is_removed(daemon, workload):
    owner = daemon.spawn_client("trace", "-e", LSEEK, "-p", workload.pid)
    wait_until(lambda: any(info.get("subscribers") for info in daemon.sessions().values()))
    with frozen(owner.pid):
        daemon.kill_worker()
        assert daemon.sessions()
        owner.kill()
        owner.wait()
    wait_until(lambda: not daemon.sessions())


def test_starting_and_stopping_leaks_nothing(daemon, workload):
    def churn(rounds):
        for _ in range(rounds):
            daemon.start("churn", workload, ring="16K")
            abandoned, stream = daemon.subscribe("churn"), daemon.subscribe("churn", events=["*"])
            workload.run("calls=10")
            abandoned.close()
            daemon.stop("churn")
            assert len(samples(stream.finish())) == 10
            stream.close()
        daemon.wait_for_holdings(empty)
        return memory(daemon.pid, "Anonymous") + memory(daemon.worker_pid, "Anonymous")

    empty = daemon.holdings()
    # A leak shows in every stretch. A further thread, which the worker starts when it needs one, shows once.
    sizes = [churn(20) for _ in range(6)]
    growth = statistics.median(after - before for before, after in zip(sizes, sizes[1:]))
    assert SANITIZED or growth < 64 << 10  # a sanitizer hoards freed memory, and reports leaks itself


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["shutdown", "crash"])
def test_named_session_comes_back_from_a_full_restart_with_its_gap_marked(daemon, workload, how):
    old = daemon.start("web", workload, ring="64K", events=[{"event": LSEEK, "filter": "offset != 4"}])
    daemon.start("stopped", workload)
    daemon.stop("stopped")
    daemon.connect().call("session.start", {"events": [LSEEK], "ephemeral": True} | workload.target)
    daemon.terminate(how)
    workload.run("calls=3")
    daemon.launch()

    new = daemon.wait_for_session("web")
    assert daemon.sessions().keys() == {"web"} and new["spec"] == old["spec"]
    with refused(Code.CURSOR) as error:
        daemon.subscribe("web", f"{old['id']}:0")
    assert error.value.data == {"id": new["id"], "restarted": True}
    workload.run("calls=3")
    lines = daemon.collect("web")
    assert lines[1].items() >= {"type": "lost", "where": "restart", "count": None}.items()
    assert numbers(lines) == [3, 5]


def test_paused_session_comes_back_paused(daemon, workload):
    daemon.start("web", workload)
    daemon.call("session.pause", name="web")
    daemon.terminate()
    daemon.launch()
    assert daemon.wait_for_session("web")["state"] == "paused"


def test_pid_that_now_belongs_to_another_process_is_not_traced_after_a_restart(daemon, make_workload):
    former, parent = make_workload(), make_workload()
    daemon.start("former", former)
    daemon.start("witness", parent, events=["page-faults"])
    daemon.terminate()
    time.sleep(2 / os.sysconf("SC_CLK_TCK"))  # start times are that coarse
    former.exit()
    parent.begin(f"child={former.pid} gate calls=3")
    wait_until(parent.descendants)
    daemon.launch()
    daemon.wait_for_session("witness")
    parent.open_gate()
    parent.wait()
    assert "former" not in daemon.sessions() or not samples(daemon.collect("former"))


def saved_files(daemon):
    files = [path for path in daemon.state_dir.rglob("*") if path.is_file()]
    assert files
    return files


def test_pid_from_another_boot_is_not_traced(daemon, workload):
    daemon.start("web", workload)
    boot_id = daemon.subscribe("web").take(1, "session")[0]["boot_id"]
    daemon.terminate()
    for path in saved_files(daemon):
        path.write_text(path.read_text().replace(boot_id, boot_id[::-1]))
    daemon.launch()
    daemon.start("witness", workload)
    assert daemon.sessions().keys() == {"witness"}


@pytest.mark.parametrize("damage", [
    lambda text: b"",
    lambda text: text[:len(text) // 2],
    lambda text: random.Random(1).randbytes(len(text)),
    lambda text: b"[]",
    lambda text: json.dumps(dict.fromkeys(json.loads(text))).encode(),
    lambda text: json.dumps(json.loads(text) | {"version": 999}).encode(),
], ids=["empty", "cut", "noise", "array", "nulls", "future version"])
def test_damaged_state_does_not_stop_the_daemon(daemon, workload, damage):
    daemon.start("web", workload)
    daemon.terminate()
    for path in saved_files(daemon):
        path.write_bytes(damage(path.read_bytes()))
    daemon.launch()
    assert daemon.start("web", workload)["state"] == "running"
    assert daemon.status()["worker_restarts"] == 0 and daemon.log


def test_full_disk_does_not_stop_the_daemon(make_daemon, workload):
    daemon = make_daemon(launch=False)
    state = daemon.state_dir
    daemon.wrapper = private_mounts(f"mount -t tmpfs -o size=4k full {state} && fallocate -l 4096 {state}/x")
    daemon.launch()
    daemon.start("web", workload)
    workload.run("calls=2")
    assert numbers(daemon.collect("web")) == [0, 1]
    wait_until(lambda: "No space left" in daemon.log, "a word about the disk")
