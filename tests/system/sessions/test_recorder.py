"""The flight recorder, its snapshots and its triggers."""

import os
import signal
import time

import pytest

from harness import LSEEK, PATIENCE, Code, numbers, of_type, refused, samples, wait_until
from harness.metrics import total

SLEEP_ENTER, SLEEP_EXIT = "syscalls:sys_enter_clock_nanosleep", "syscalls:sys_exit_clock_nanosleep"


def snapshot(daemon, *arguments):
    return daemon.client("snapshot", *arguments).lines


def whole_part(lines):
    return [line for line in samples(lines) if line["ts"] >= lines[0]["complete_from"]]


def on_call(number, **keys):
    where = f"fields.offset == {number}"
    return {"name": f"call-{number}", "event": LSEEK, "where": where, "after": 0} | keys


def test_a_snapshot_is_the_unbroken_run_of_the_last_calls(daemon, workload):
    daemon.start("s", workload, recorder=True, ring="256K")
    workload.run("cpu=0 calls=1000000")
    lines = snapshot(daemon, "s")
    found = numbers(lines)
    assert len(found) > 2000
    assert found == list(range(1_000_000 - len(found), 1_000_000))
    assert lines[0]["complete_from"] == samples(lines)[0]["ts"]
    assert lines[-1]["samples"] == len(found)
    assert not samples(daemon.collect("s"))


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")
def test_complete_from_is_where_the_busiest_ring_begins(daemon, workload):
    daemon.start("s", workload, recorder=True, ring="16K")
    workload.run("cpu=1 calls=10 cpu=0 calls=5000 hop=7 calls=50")
    lines = snapshot(daemon, "s")
    whole = numbers(whole_part(lines))
    assert len(whole) > 100
    assert whole == list(range(5060 - len(whole), 5060))
    assert numbers(lines) == list(range(10)) + whole


def test_old_samples_keep_the_names_of_their_time(daemon, workload):
    daemon.start("s", workload, recorder=True)
    workload.run("name=early calls=1")
    workload.run("storm=3 name=child calls=1")
    workload.run("name=late calls=1")
    daemon.kill_worker()
    workload.exit()
    wait_until(lambda: daemon.status("s")["state"] == "ended")
    for _ in range(2):
        assert [line["comm"] for line in samples(snapshot(daemon, "s"))] == ["early", *["child"] * 3, "late"]


def test_snapshots_of_a_running_workload_have_no_holes_and_make_none(daemon, workload):
    daemon.start("s", workload, recorder=True, ring="32K")
    workload.begin("hop=50 calls=endless")
    for _ in range(10):
        whole = numbers(whole_part(daemon.stream("session.snapshot", name="s").finish()))
        assert all(later == earlier + 1 for earlier, later in zip(whole, whole[1:]))
    made = workload.interrupt().next
    whole = numbers(whole_part(snapshot(daemon, "s")))
    assert len(whole) > 100 and whole == list(range(made - len(whole), made))


def test_a_slow_call_fires_a_trigger_whose_snapshot_holds_its_neighbours(daemon, workload):
    daemon.start("s", workload, recorder=True, events=[LSEEK, SLEEP_ENTER, SLEEP_EXIT],
                 pairs=[{"name": "sleep", "start": SLEEP_ENTER, "end": SLEEP_EXIT, "key": "tid",
                         "threshold": 0}],
                 metrics=[{"name": "sleeps_total", "kind": "counter", "pair": "sleep"}],
                 triggers=[{"name": "slow", "pair": "sleep", "over": "50ms", "before": "400ms",
                            "after": "400ms"}])
    stream = daemon.subscribe("s")
    workload.run("calls=100")
    time.sleep(0.45)
    workload.run("calls=100 sleep=60 calls=100")
    [announced] = stream.take(1, "snapshot")
    workload.run("calls=100")

    lines = snapshot(daemon, "--fetch", announced["snapshot"])
    everything = samples(snapshot(daemon, "s"))
    assert [line["fields"].get("offset", line["event"]) for line in everything] == [
        *range(200), SLEEP_ENTER, SLEEP_EXIT, *range(200, 400)]
    # That is calls 100 to 299, unless a busy machine has pushed some of them out of the window.
    [span] = of_type(stream.lines, "span")
    inside = [line for line in everything if span["start"] - 400e6 <= line["ts"] <= span["ts"] + 400e6]
    assert [(line["ts"], line["fields"]) for line in samples(lines)] == [
        (line["ts"], line["fields"]) for line in inside]
    assert everything[200] in inside and everything[99] not in inside and everything[302] not in inside
    assert announced["trigger"] == "slow"
    assert everything[200]["ts"] < announced["ts"] < everything[202]["ts"]
    assert announced["complete_from"] == lines[0]["complete_from"] < samples(lines)[0]["ts"]
    assert announced["snapshot"] in daemon.client("snapshot", "s", "--list").text
    daemon.stop("s")
    assert total(stream.finish(), "sleeps_total") == 1
    assert not samples(stream.lines)


def test_a_trigger_cools_down_also_across_workers(daemon, workload):
    daemon.start("s", workload, recorder=True,
                 triggers=[on_call(5, where="fields.offset & 1", cooldown="1h"), on_call(19)])
    stream = daemon.subscribe("s")
    workload.run("calls=10")
    stream.take(1, "snapshot")
    daemon.kill_worker()
    workload.run("calls=10")
    assert [line["trigger"] for line in of_type(daemon.collect("s"), "snapshot")] == ["call-5", "call-19"]


@pytest.mark.parametrize("ending", ["stop", "exit", "killed worker"])
def test_a_snapshot_that_is_still_due_is_not_forgotten(daemon, workload, ending):
    daemon.start("s", workload, recorder=True, triggers=[on_call(3, before="1m", after="300ms")])
    workload.run("calls=5")
    wait_until(lambda: daemon.status("s")["samples"] == 5)
    {"stop": lambda: daemon.stop("s"), "exit": workload.exit, "killed worker": daemon.kill_worker}[ending]()
    [stored] = wait_until(lambda: daemon.call("snapshot.list")["snapshots"])
    assert numbers(snapshot(daemon, "--fetch", stored["snapshot"]))[:4] == [0, 1, 2, 3]


def test_a_worker_killed_as_it_stores_a_snapshot_does_not_store_it_twice(daemon, workload):
    daemon.start("s", workload, recorder=True, triggers=[on_call(3)])
    worker, folder, deadline = daemon.worker_pid, daemon.state_dir, time.monotonic() + PATIENCE
    workload.begin("calls=5")
    # The moment between the file and its announcement is too short for wait_until.
    while not any(folder.rglob("2*.jsonl")):
        assert time.monotonic() < deadline
    os.kill(worker, signal.SIGKILL)
    daemon.wait_for_worker(other_than=worker)
    [announced] = of_type(daemon.collect("s"), "snapshot")
    assert [path.stem for path in folder.rglob("*.jsonl")] == [announced["snapshot"]]


def test_stored_snapshots_outlive_the_daemon_and_give_way_oldest_first(daemon, workload):
    daemon.start("s", workload, recorder=True, triggers=[on_call(1), on_call(3), on_call(5)])
    stream = daemon.subscribe("s")
    ids = []
    for _ in range(3):
        if len(ids) == 2:
            [oldest] = daemon.state_dir.rglob(f"{ids[0]}*")
            os.truncate(oldest, 1 << 30)
        workload.run("calls=2")
        ids += [line["snapshot"] for line in stream.take(1, "snapshot")]
    daemon.stop("s")
    daemon.terminate()
    daemon.launch()
    assert [each["snapshot"] for each in daemon.call("snapshot.list", name="s")["snapshots"]] == ids[1:]
    assert sorted(path.stem for path in oldest.parent.iterdir()) == ids[1:]
    assert numbers(snapshot(daemon, "--fetch", ids[2]))[-1] == 5


def test_wrong_requests_say_what_is_wrong(daemon, workload):
    with refused(Code.PARAMS, "triggers:", '"recorder": true'):
        daemon.start("s", workload, triggers=[on_call(1)])
    daemon.start("plain", workload)
    assert "recorder" in daemon.client("snapshot", "plain", status=1).stderr
    with refused(Code.NO_SESSION, "no snapshot"):
        daemon.call("snapshot.fetch", snapshot="../sessions/plain")
