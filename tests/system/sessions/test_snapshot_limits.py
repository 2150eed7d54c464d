"""Snapshots that are larger than the budget, than their readers' patience, or than the disk."""

import json
import os
from pathlib import Path

import pytest

from harness import LSEEK, Code, numbers, of_type, refused, samples, wait_until
from harness.small_disk import SmallDiskDaemon

MIB = 1 << 20
CALLS = 12000  # some MiB of lines, which is several pieces


def trigger(number):
    return {"name": f"call-{number}", "event": LSEEK, "where": f"fields.offset == {number}", "before": "1m",
            "after": 0}


def full_daemon(make_daemon, workload, **spec):
    """A daemon whose budget the recorder "s" fills."""
    spec |= {"recorder": True, "ring": "2M", "backlog": "1M"}
    # Tables shrink with the budget, so this one must be small too.
    roomy = make_daemon("--memory-budget", "256M")
    roomy.start("s", workload, **spec)
    needed = roomy.status()["memory"]["used"]
    roomy.terminate()
    # Connections have a share too. What is left is too little for a second copy of the rings.
    daemon = make_daemon("--memory-budget", needed * 8 // 7)
    daemon.start("s", workload, **spec)
    return daemon


def snapshot(daemon):
    return daemon.stream("session.snapshot", name="s")


def pieces_in_memory(daemon):
    sizes = []
    for link in Path(f"/proc/{daemon.worker_pid}/fd").iterdir():
        try:
            if "memfd:snapshot" in os.readlink(link):
                sizes.append(link.stat().st_size)
        except FileNotFoundError:
            continue
    return sizes


def test_a_recorder_that_fills_the_budget_is_read_a_piece_at_a_time(make_daemon, workload):
    daemon = full_daemon(make_daemon, workload)
    workload.run(f"cpu=0 calls={CALLS}")
    stream = snapshot(daemon)
    assert 0 < max(pieces_in_memory(daemon)) < 2 * MIB
    assert numbers(stream.finish()) == list(range(CALLS))
    assert sum(len(json.dumps(line, separators=",:")) for line in stream.lines) > 2 * MIB
    assert [line["seq"] for line in stream.lines[1:]] == list(range(1, CALLS + 2))
    wait_until(lambda: not pieces_in_memory(daemon), "the last piece to go")


def test_a_stalled_reader_holds_up_neither_the_session_nor_its_triggers(make_daemon, workload):
    daemon = full_daemon(make_daemon, workload, triggers=[trigger(CALLS + 5)])
    workload.run(f"cpu=0 calls={CALLS}")
    stalled = snapshot(daemon)
    workload.run("name=later calls=6")
    [stored] = daemon.subscribe("s").take(1, "snapshot")
    assert numbers(daemon.client("snapshot", "--fetch", stored["snapshot"]).lines) == list(range(CALLS + 6))
    daemon.call("session.pause", name="s")
    daemon.stop("s")
    assert numbers(stalled.finish()) == list(range(CALLS))
    assert {line["comm"] for line in samples(stalled.lines)} == {"workload"}
    assert not of_type(stalled.lines, "lost")
    wait_until(lambda: daemon.status()["memory"]["used"] == 0, "the budget to be free")


def test_readers_at_the_same_time_are_charged_to_the_budget(daemon, workload):
    daemon.start("s", workload, recorder=True, ring="2M")
    workload.run(f"cpu=0 calls={CALLS}")
    alone = daemon.status()["memory"]["used"]
    first = snapshot(daemon)
    assert daemon.status()["memory"]["used"] == alone
    second = snapshot(daemon)
    assert daemon.status()["memory"]["used"] > alone + 2 * MIB
    assert numbers(second.finish()) == list(range(CALLS))
    first.close()
    wait_until(lambda: daemon.status()["memory"]["used"] == alone and not pieces_in_memory(daemon))


def test_a_stalled_reader_gives_way_where_the_budget_is_full(make_daemon, workload):
    daemon = full_daemon(make_daemon, workload)
    workload.run(f"cpu=0 calls={CALLS}")
    snapshot(daemon)
    assert numbers(snapshot(daemon).finish()) == list(range(CALLS))
    assert "cut off the slow reader" in daemon.log


def test_one_who_waits_for_a_snapshot_hears_that_the_session_was_stopped(make_daemon, workload):
    daemon = full_daemon(make_daemon, workload)
    workload.run(f"cpu=0 calls={CALLS}")
    snapshot(daemon)
    waiting = daemon.connect()
    waiting.request("session.snapshot", {"name": "s"})
    daemon.stop("s")
    assert waiting.receive()["error"]["code"] in (Code.STATE, Code.NO_SESSION)
    with refused(Code.NO_SESSION):
        snapshot(daemon)


@pytest.fixture
def small_disk(sandbox, tracepoints_held):
    return SmallDiskDaemon(sandbox, MIB)


def test_old_snapshots_make_room_before_a_new_one_is_written(small_disk, workload):
    small_disk.start("s", workload, recorder=True, triggers=[trigger(2499), trigger(2599)])
    stream = small_disk.subscribe("s")
    workload.run("calls=2500")
    [old] = stream.take(1, "snapshot")
    workload.run("calls=100")
    [new] = stream.take(1, "snapshot")
    assert old["bytes"] + new["bytes"] > MIB
    assert [each["snapshot"] for each in small_disk.call("snapshot.list")["snapshots"]] == [new["snapshot"]]
    assert numbers(small_disk.client("snapshot", "--fetch", new["snapshot"]).lines) == list(range(2600))


def test_a_snapshot_that_is_too_large_to_store_keeps_its_end(small_disk, workload):
    small_disk.start("s", workload, recorder=True, triggers=[trigger(CALLS - 1)])
    workload.run(f"calls={CALLS}")
    [stored] = small_disk.subscribe("s").take(1, "snapshot")
    lines = small_disk.client("snapshot", "--fetch", stored["snapshot"]).lines
    found = numbers(lines)
    assert MIB / 2 < stored["bytes"] <= MIB and found == list(range(CALLS - len(found), CALLS))
    began = {line["fields"]["offset"]: line["ts"] for line in samples(snapshot(small_disk).finish())}
    assert began[found[0] - 1] < lines[0]["complete_from"] == stored["complete_from"] <= began[found[0]]


def test_a_trigger_on_a_full_disk_says_so(small_disk, workload):
    small_disk.start("s", workload, recorder=True, triggers=[trigger(1)])
    small_disk.fill()
    workload.run("calls=2")
    assert "No space" in small_disk.subscribe("s").take(1, "snapshot")[0]["error"]
    assert not list(small_disk.disk.rglob(".draft*"))
