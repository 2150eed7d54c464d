"""`export --base`: what grew and what shrank since an earlier stream."""

import pytest

from harness.browser import Browser
from harness.exports import END, HOSTILE, SESSION, boxes, encode, export, folded, sample, span


def stacks(**counts):
    return [sample("main", name) for name, count in counts.items() for _ in range(count)]


BEFORE, AFTER = stacks(grew=2, same=4, shrank=8, vanished=4), stacks(grew=8, same=4, shrank=6, born=2)


def base(sandbox, lines, session=SESSION):
    path = sandbox.path / "base.jsonl"
    path.write_bytes(encode([session, *lines, END]))
    return "--base", path


def redness(box):
    return int(box["fill"][1:3], 16) - int(box["fill"][5:], 16)


def test_folded_has_both_weights_of_every_stack(sandbox):
    assert folded(sandbox, AFTER, *base(sandbox, BEFORE)) == [
        "app;main;born 0 2", "app;main;grew 2 8", "app;main;same 4 4", "app;main;shrank 8 6",
        "app;main;vanished 4 0"]


def test_the_graph_shows_growth_loss_and_what_vanished(sandbox):
    drawn = boxes(export(sandbox, "svg", AFTER, *base(sandbox, BEFORE)).path)
    in_order = [drawn[title] for title in (
        "born (2 samples, new)", "grew (8 samples, was 2 samples, +300.0%)",
        "same (4 samples, was 4 samples, +0.0%)", "shrank (6 samples, was 8 samples, -25.0%)",
        "vanished (0 samples, was 4 samples, gone)")]
    whole = drawn["all (20 samples, was 18 samples, +11.1%)"]["width"] + 1
    assert [round((box["width"] + 1) / whole * 26, 2) for box in in_order] == [2, 8, 4, 8, 4]
    born, grew, same, shrank, vanished = map(redness, in_order)
    assert born > grew > 10 > same > -10 > shrank > vanished


def test_a_browser_zooms_into_a_stack_that_vanished(sandbox):
    browser = Browser(sandbox, export(sandbox, "svg", AFTER, *base(sandbox, BEFORE)).path)
    gone, whole = (f"[...document.querySelectorAll('#frames g')].at({at}).children[1]" for at in (-1, 0))
    browser.mouse(gone, click=True)
    assert browser.box(gone)["width"] == browser.box(whole)["width"]
    assert browser.evaluate(f"{gone}.nextSibling.textContent") == "vanished"


def test_profiles_at_different_rates_are_compared_by_time(sandbox):
    before, after = [sample("f", period=1000)] * 10, [sample("f", period=10000)]
    assert folded(sandbox, after, *base(sandbox, before)) == ["app;f 10000 10000"]
    assert folded(sandbox, after, *base(sandbox, before), "--weight", "samples") == ["app;f 10 1"]
    assert folded(sandbox, [span(9, "f")], *base(sandbox, [span(2, "f")] * 2)) == ["app;f 4 9"]


def test_a_line_that_both_sides_have_counts_for_each(sandbox):
    lines = [sample("f", seq=1)]
    assert folded(sandbox, lines, *base(sandbox, lines)) == ["app;f 1 1"]


@pytest.mark.parametrize("other", [[sample("f", event="page-faults")], [span(5, "f")], [],
                                   [sample("f"), sample("f", event=HOSTILE)]],
                         ids=["event", "spans", "empty", "one-more"])
def test_a_base_of_another_event_is_refused(sandbox, other):
    result = export(sandbox, "svg", AFTER, *base(sandbox, other), status=1)
    assert "the base is a profile of" in result.stderr and "the input of cpu-clock" in result.stderr
    assert "\x1b" not in result.stderr and not result.path.exists()


def test_an_event_that_both_traced_may_vanish(sandbox):
    session = SESSION | {"events": ["syscall:fsync", "syscall:read"]}
    after = sandbox.path / "after.jsonl"
    after.write_bytes(encode([session, END]))
    before = [sample("f", event="syscall:fsync", fields={"duration": 9})]
    result = sandbox.client("export", "-f", "folded", *base(sandbox, before, session), after)
    assert result.text == "app;f 9 0\n"


def test_loss_is_told_of_the_side_that_has_it(sandbox):
    lost = {"type": "lost", "where": "kernel", "count": 3}
    assert folded(sandbox, AFTER, *base(sandbox, [*BEFORE, lost]))[-1] == (
        "[incomplete: in the base, lost 3 samples (kernel 3)] 0 0")


def test_misuse_is_refused_and_the_base_is_kept(sandbox):
    option, path = base(sandbox, BEFORE)
    assert "-diff_base" in export(sandbox, "pprof", AFTER, option, path, status=2).stderr
    assert "both the base and" in export(sandbox, "svg", AFTER, option, "-", status=2).stderr
    assert "cannot read" in export(sandbox, "svg", AFTER, option, sandbox.path / "none", status=1).stderr
    assert "is the input" in export(sandbox, "svg", AFTER, option, path, "-o", path, status=2).stderr
    assert path.read_bytes() == encode([SESSION, *BEFORE, END])


def test_runs_of_different_lengths_are_pointed_out_and_can_be_scaled(sandbox):
    def run(seconds, **counts):
        return [line | {"ts": (1 + second) * 10**9} for second in range(seconds) for line in stacks(**counts)]

    after, before = run(10, grew=3, shrank=1), base(sandbox, run(20, grew=1, shrank=3))
    assert "the base covers 19" in export(sandbox, "folded", after, *before).stderr
    scaled = export(sandbox, "folded", after, *before, "--scale")
    assert scaled.path.read_text() == "app;main;grew 10 30\napp;main;shrank 30 10\n" and not scaled.stderr
    assert "with the base scaled" in export(sandbox, "svg", after, *before, "--scale").path.read_text()
    assert not export(sandbox, "folded", after, *base(sandbox, run(10, grew=1))).stderr
    assert "--scale needs a --base" in export(sandbox, "svg", after, "--scale", status=None).stderr
