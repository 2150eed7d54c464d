"""Profiles of spans and system calls, which weigh as much as they lasted."""

import sqlite3
from xml.etree import ElementTree

import pytest

from call_trees import NO_FRAME_POINTERS, build
from harness.exports import boxes, export, folded, pprof, sample, span

MS = 1_000_000
WAITS = [span(500 * MS, "main", "slow")] + [span(MS, "main", "quick")] * 20
RUNNING = [sample("main", "work", period=10 * MS)] * 3


def call(name, duration, *stack):
    return sample(*stack, event=f"syscall:{name}", fields={"duration": duration})


@pytest.mark.parametrize("what", [("--recipe", "off-cpu"), ("--recipe", "syscall-latency"),
                                  ("-e", "syscall:clock_nanosleep")], ids=lambda what: what[1])
def test_waits_of_500_and_20_ms_are_drawn_as_25_to_1(daemon, sandbox, what):
    program = build(sandbox.path / "waits", *NO_FRAME_POINTERS, source="waits.c")
    stream, graph = sandbox.path / "stream", sandbox.path / "waits.svg"
    told = daemon.client("trace", *what, "-g", "-o", stream, "--",
                         program, "slow=500", "quick=20").text
    took = {place: int(ns) for place, ns in map(str.split, told.splitlines())}
    sandbox.client("export", "-o", graph, stream)
    drawn = {title.split()[0]: box for title, box in boxes(graph).items()}
    # The program's own clock sees a little more than the wait, and being preempted shortens one off the CPU.
    for place, asked in (("slow", 500 * MS), ("quick", 20 * MS)):
        assert asked - 10 * MS <= drawn[place]["weight"] <= took[place]
    assert (drawn["slow"]["width"] + 1) / (drawn["quick"]["width"] + 1) == pytest.approx(
        drawn["slow"]["weight"] / drawn["quick"]["weight"], rel=0.01)


def test_one_long_wait_outweighs_many_short_ones(sandbox):
    assert folded(sandbox, WAITS) == [f"app;main;quick {20 * MS}", f"app;main;slow {500 * MS}"]
    assert folded(sandbox, WAITS, "--weight", "samples") == ["app;main;quick 20", "app;main;slow 1"]
    drawn = boxes(export(sandbox, "svg", WAITS).path)
    assert {"slow (500 ms, 96.15%)", "quick (20 ms, 3.85%)"} <= drawn.keys()
    top = pprof(sandbox, export(sandbox, "pprof", WAITS).path, "-top").text
    assert "Type: duration" in top and "of 520ms total" in top


def test_calls_weigh_their_duration_and_a_process_does_not_weigh_its_age(sandbox):
    lines = [call("read", 7, "f"), call("read", 5, "f"), call("fsync", 9, "g"), call("exited", 10 ** 12, "h")]
    assert folded(sandbox, lines) == ["syscall:fsync;app;g 9", "syscall:read;app;f 12"]
    assert folded(sandbox, lines[-1:]) == ["app;h 1"]


def test_spans_are_picked_by_their_name(sandbox):
    lines = [span(3, "f", name="a"), span(4, "f", name="b")]
    assert folded(sandbox, lines) == ["a;app;f 3", "b;app;f 4"]
    assert folded(sandbox, lines + RUNNING, "-e", "b") == ["app;f 4"]


def test_running_and_waiting_are_never_added_up(sandbox):
    mixed = WAITS + RUNNING + [call("read", 7, "f")]
    graph = export(sandbox, "svg", mixed)
    assert "all (3 samples, 100.00%)" in boxes(graph.path) and "--weight duration" in graph.stderr
    assert "3 samples of cpu-clock" in "".join(ElementTree.parse(graph.path).getroot().itertext())
    assert folded(sandbox, mixed, "--weight", "period") == [f"app;main;work {30 * MS}"]
    assert folded(sandbox, mixed, "--weight", "samples") == ["app;main;work 3"]
    assert folded(sandbox, WAITS + RUNNING, "--weight", "duration") == folded(sandbox, WAITS)
    assert folded(sandbox, WAITS + [sample(event="a:b")]) == folded(sandbox, WAITS)


def test_pprof_has_both_in_columns_of_their_own(sandbox):
    path = export(sandbox, "pprof", WAITS + RUNNING).path
    running, waiting = (pprof(sandbox, path, "-top", *how).text for how in ([], ["-sample_index=duration"]))
    assert "of 30ms total" in running and "slow" not in running
    assert "of 520ms total" in waiting and "work" not in waiting
    path = export(sandbox, "pprof", WAITS + RUNNING, "--weight", "duration").path
    assert "Type: duration" in pprof(sandbox, path, "-top").text


def test_what_cannot_be_weighed_is_pointed_out(sandbox):
    assert "has no spans or system calls" in export(sandbox, "svg", RUNNING, "--weight", "duration").stderr
    assert "trace with -g" in export(sandbox, "svg", [span(5)]).stderr
    assert "add up to more than" in export(sandbox, "folded", [span(2 ** 62, "f")] * 2, status=1).stderr


@pytest.mark.parametrize("form", ["folded", "chrome"])
def test_a_broken_stack_is_refused_in_a_span_and_ignored_in_an_unknown_line(sandbox, form):
    assert "a list of frames" in export(sandbox, form, [span(5, stack=[1])], status=1).stderr
    export(sandbox, form, [span(5, stack=[1], type="later")])


def test_the_database_has_a_spans_call_path(sandbox):
    database = sqlite3.connect(export(sandbox, "sqlite", WAITS).path)
    assert database.execute("SELECT symbol, sum(duration) FROM spans JOIN call_paths_view p "
                            "ON p.id = call_path_id GROUP BY 1").fetchall() == [
        ("quick", 20 * MS), ("slow", 500 * MS)]
