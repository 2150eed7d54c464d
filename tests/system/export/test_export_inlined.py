"""Inlined functions, files and lines in each format."""

import json
import re
import sqlite3

from harness.exports import boxes, export, folded, pprof, sample


def stack(file="app.c"):
    return [{"ip": "0x10", "symbol": "sell", "symbol_offset": 4, "dso": "/bin/app", "file": file, "line": 3,
             "inlined": [{"symbol": "add", "file": file, "line": 1},
                         {"symbol": "fill", "file": file, "line": 2}]},
            {"ip": "0x20", "symbol": "main", "dso": "/bin/app", "file": file, "line": 4}]


def test_folded_has_one_line_for_a_function_that_is_inlined_only_at_times(sandbox):
    assert folded(sandbox, [sample(stack=stack()), sample("main", "sell", "fill", "add")]) == [
        "app;main;sell;fill;add 2"]


def test_a_flame_graph_marks_inlined_functions(sandbox):
    titles = boxes(export(sandbox, "svg", [sample(stack=stack())]).path)
    assert {title.split()[0] for title in titles if "inlined" in title} == {"fill", "add"}


def test_pprof_lists_the_source(sandbox):
    source = sandbox.path / "app.c"
    source.write_text("the add\nthe fill\nthe sell\nthe main\n")
    path = export(sandbox, "pprof", [sample(stack=stack(str(source)))] * 3).path
    for number, (name, flat) in enumerate([("add", "3"), ("fill", "."), ("sell", "."), ("main", ".")], 1):
        listing = pprof(sandbox, path, "-list", name).text
        assert re.findall(r"(\S+) +3 +(\d+):(.*)", listing) == [(flat, str(number), f"the {name}")]
    assert re.findall(r"(\w+) \(inline\)", pprof(sandbox, path, "-traces").text) == ["add", "fill"]


def test_chrome_lists_them_in_the_stack(sandbox):
    events = json.loads(export(sandbox, "chrome", [sample(stack=stack())]).path.read_text())["traceEvents"]
    assert [event["args"]["stack"] for event in events if "stack" in event.get("args", {})] == [
        ["add", "fill", "sell", "main"]]


def test_sqlite_has_them_in_the_call_path_and_the_sample_keeps_its_symbol(sandbox):
    database = sqlite3.connect(export(sandbox, "sqlite", [sample(stack=stack())]).path)
    assert database.execute("SELECT symbol FROM call_paths_view WHERE id > 1 ORDER BY id").fetchall() == [
        ("main",), ("sell",), ("fill",), ("add",)]
    assert database.execute("SELECT symbol, sym_offset FROM samples_view WHERE id = 1").fetchall() == [
        ("sell", 4)]
