"""A string that the kernel cut short is listed in `cut`, wherever fields are shown."""

import json
import sqlite3
import sys

import pytest
from harness import Code, refused, samples
from harness.exports import export, sample

ACCESS = "syscalls:sys_enter_faccessat"
WRITE = "syscalls:sys_enter_write"
LONG = "/nowhere/" + "a" * 200


@pytest.fixture
def traced(daemon):
    """Gives the samples of the calls that name the descriptor 777, which is not open."""
    if "__filename_val" not in json.dumps(daemon.call("event.describe", name=ACCESS)):
        pytest.skip("this kernel's system call events hold no strings")

    def run(event, field, *calls):
        code = "\n".join(("import ctypes", "c = ctypes.CDLL(None)", *calls))
        return samples(daemon.client("trace", "-e", event, "--filter", f"{field} == 777",
                                     "--", sys.executable, "-c", code).lines)
    return run


def test_a_long_path_is_cut_and_one_that_ends_in_dots_is_not(traced):
    paths = LONG.encode(), b"/nowhere/...", b"", None
    lines = traced("syscalls:sys_enter_openat", "dfd", *(f"c.openat(777, {path}, 0)" for path in paths))
    assert [line.get("cut") for line in lines] == [["__filename_val"], None, None, None]
    shown = [line["fields"].get("__filename_val") for line in lines]
    assert LONG.startswith(shown[0].removesuffix("...")) and shown[1:] == ["/nowhere/...", "", None]


def test_each_of_two_strings_is_judged_by_itself(traced):
    short, long = b"/nowhere/b", LONG.encode()
    lines = traced("syscalls:sys_enter_linkat", "olddfd", f"c.linkat(777, {short}, 777, {long}, 0)",
                   f"c.linkat(777, {long}, 777, {long}, 0)")
    assert [line["cut"] for line in lines] == [["__newname_val"], ["__oldname_val", "__newname_val"]]


def test_a_buffer_is_cut_where_the_line_shows_less_than_its_count(traced):
    buffers = [b"a" * size for size in range(200)] + [b"a\0b"]
    lines = traced(WRITE, "fd", *(f"c.write(777, {each}, {len(each)})" for each in buffers))
    whole = [line["fields"]["__buf_val"].encode() == each for line, each in zip(lines, buffers)]
    assert whole == ["cut" not in line for line in lines]
    assert len(whole) == 201 and set(whole) == {True, False}


def test_a_filter_on_more_than_the_kernel_keeps_is_refused(daemon, cgroup, traced):
    with refused(Code.PARAMS, "holds only the first", '~ "/nowhere/aaa'):
        daemon.start("s", cgroup, events=[{"event": ACCESS, "filter": f'__filename_val == "{LONG}"'}])


CUT = sample(fields={"path": "/a...", "other": "b"}, cut=["path"])


def test_the_timeline_shows_it(sandbox):
    events = json.loads(export(sandbox, "chrome", [CUT]).path.read_text())["traceEvents"]
    assert [event["args"]["cut"] for event in events if "fields" in event.get("args", {})] == [["path"]]


def test_the_database_shows_it(sandbox):
    path = export(sandbox, "sqlite", [CUT]).path
    rows = sqlite3.connect(path).execute(
        "SELECT name, cut FROM fields JOIN field_names ON id = field_id").fetchall()
    assert rows == [("path", 1), ("other", 0)]
