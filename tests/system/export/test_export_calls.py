"""System calls in the exports."""

import contextlib
import json
import sqlite3

from harness import parse_line
from harness.exports import HOSTILE, export, sample


def call(name, ts=9000, **keys):
    return sample(event=f"syscall:{name}", ts=ts, **keys)


def timeline(sandbox, lines):
    events = parse_line(export(sandbox, "chrome", lines).path.read_bytes())["traceEvents"]
    return [event for event in events if event.get("name", "").startswith("syscall:")]


def test_a_call_is_a_slice_that_ends_at_its_return(sandbox):
    fields = {"filename": HOSTILE, "ret": -2, "duration": 2500}
    events = timeline(sandbox, [call("openat", fields=fields),
                                call("read", 20000, fields={"duration": 4000}, unfinished=True),
                                call("getpid", 21000, fields={"ret": -1}),
                                call("exited", 22000, fields={"status": 0, "duration": 20000})])
    assert [(event["ph"], event["tid"], event["ts"], event.get("dur")) for event in events] == [
        ("X", 7, 6.5, 2.5), ("X", 7, 16, 4), ("i", 7, 21, None), ("i", 7, 22, None)]
    assert events[0]["args"]["fields"] == fields
    assert events[1]["args"]["unfinished"]


def test_a_call_that_sleeps_does_not_cross_the_time_slices_of_its_track(sandbox):
    switches = [{"type": "switch", "cpu": 0, "pid": 7, "tid": 7, "comm": "app", "ts": ts, "out": out}
                for ts, out in ((1000, False), (5000, True), (8000, False))]
    events = timeline(sandbox, [*switches, call("read", fields={"ret": 1, "duration": 6000})])
    assert [(event["ph"], event["ts"]) for event in events] == [("b", 3), ("e", 9)]


def test_the_database_has_words_descriptors_and_unfinished_calls(sandbox):
    lines = [call("execve", fields={"argv": ["sh", HOSTILE], "ret": 0, "duration": 1}),
             call("read", fields={"fd": 3, "ret": 1, "duration": 2}, names={"fd": "/a"}),
             call("read", fields={"fd": 3, "duration": 3}, names={"fd": "/b"}, cut=["names.fd"],
                  unfinished=True)]
    with contextlib.closing(sqlite3.connect(export(sandbox, "sqlite", lines).path)) as database:
        (argv,), = database.execute('SELECT argv FROM "syscall:execve"')
        assert json.loads(argv) == ["sh", HOSTILE]
        reads = database.execute('SELECT fd_name, ret FROM "syscall:read"').fetchall()
        assert reads == [("/a", 1), ("/b", None)]
        assert database.execute("SELECT symbolic FROM fields WHERE cut").fetchall() == [("/b",)]
