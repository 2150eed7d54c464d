"""The folded, flame graph and pprof exports, read by a real browser and a real pprof."""

import collections
import json
import random
import re
from xml.etree import ElementTree

import pytest

from harness.browser import Browser
from harness.exports import HOSTILE, SVG, export, folded, pprof, sample

SHOWN = "a;b <script>&amp;]]>\"'\\ \\x1b[2J\\n\\x00\\u202e\uffff é😀"
LOST = {"type": "lost", "where": "kernel", "count": 3}
TREE = [sample("main", "parse", "lex")] * 2 + [sample("main", "parse")]
TREE += [sample("main", "run", "sys_read")] * 5


def test_folded_counts_every_random_stack(sandbox):
    dice = random.Random(5)
    stacks = [[dice.choice(["a", "ab", "b", "sys_c"]) for _ in range(dice.randrange(6))] for _ in range(3000)]
    expected = collections.Counter(";".join(["app", *stack]) for stack in stacks)
    assert sorted(folded(sandbox, [sample(*stack) for stack in stacks])) == sorted(
        f"{stack} {count}" for stack, count in expected.items())


def test_frames_without_a_symbol_and_truncated_stacks_say_so(sandbox):
    lines = [sample("?", "f", stack_truncated=True), sample(stack=[{"ip": "0x1"}], comm="")]
    assert folded(sandbox, lines) == ["[unknown];[unknown] 1", "app;[truncated];[app];f 1"]


def test_different_events_are_never_added_together(sandbox):
    lines = [sample("f", period=10), sample("f", period=5), sample("f", event="sched:sched_switch")]
    assert folded(sandbox, lines) == ["cpu-clock;app;f 2", "sched:sched_switch;app;f 1"]
    assert folded(sandbox, lines, "-e", "cpu-*", "--weight", "period") == ["app;f 15"]


def test_folded_names_cannot_add_a_frame_or_a_line(sandbox):
    name = SHOWN.replace(";", ":")
    assert folded(sandbox, [sample(HOSTILE, comm=HOSTILE)]) == [f"{name};{name} 1"]


@pytest.mark.parametrize("form", ["folded", "svg", "pprof"])
def test_input_with_nothing_to_draw_is_pointed_out(sandbox, form):
    assert "has no samples" in export(sandbox, form, []).stderr
    assert "trace with -g" in export(sandbox, form, [sample()]).stderr


def test_flame_graph_is_right_without_its_script(sandbox):
    root = ElementTree.parse(export(sandbox, "svg", [*TREE, LOST]).path)
    boxes = {frame.find(SVG + "title").text: frame.find(SVG + "rect").attrib
             for frame in root.iterfind(f".//{SVG}g/{SVG}g")}
    whole, parse, run = (boxes[title] for title in
                         ("all (8 samples, 100.00%)", "parse (3 samples, 37.50%)", "run (5 samples, 62.50%)"))
    width = float(whole["width"])
    assert len(boxes) == 7 and parse["y"] == run["y"] and float(run["y"]) < float(whole["y"])
    assert float(parse["width"]) == pytest.approx(width * 3 / 8, abs=1)
    assert float(run["x"]) - float(whole["x"]) == pytest.approx(width * 3 / 8, abs=1)
    assert "lost 3 samples" in "".join(root.getroot().itertext())


def test_flame_graph_names_stay_text(sandbox):
    path = export(sandbox, "svg", [sample(HOSTILE, event=HOSTILE)], "--title", "<b>\x1b").path
    root = ElementTree.parse(path)
    assert len(root.findall(f".//{SVG}script")) == 1
    shown = SHOWN.replace("\uffff", "\\uffff")
    texts = {text.text for text in root.iterfind(f".//{SVG}text")}
    assert {shown, "<b>\\x1b", f"1 sample of {shown}"} <= texts


def test_browser_hovers_zooms_and_searches(sandbox):
    lines = TREE + [sample("main", "lex", "lex", HOSTILE)] * 2
    browser = Browser(sandbox, export(sandbox, "svg", lines).path)

    def box(title):
        return ("[...document.querySelectorAll('#frames title')].find(title => "
                f"title.textContent.startsWith({json.dumps(title)})).nextSibling")

    def width(title):
        return browser.box(box(title))["width"]

    def text(name):
        return browser.evaluate(f"document.getElementById('{name}').textContent")

    whole = width("all")
    assert width("parse") == pytest.approx(whole * 0.3, abs=2)
    browser.mouse(box("run"))
    assert text("details") == "run (5 samples, 50.00%)"
    browser.mouse(box("parse"), click=True)
    assert (width("parse"), width("main"), width("run")) == (whole, whole, 0)
    assert width("lex (2 samples, 20.00%)") == 0  # the one below main
    browser.mouse("document.getElementById('reset')", click=True)
    assert width("run") == pytest.approx(whole * 0.5, abs=2)

    browser.keys("/LEX")
    assert text("matched") == "40.00% matched"
    assert browser.evaluate("document.querySelectorAll('.match').length") == 3
    browser.mouse(box("a;b"), click=True)
    assert browser.evaluate(box("a;b") + ".nextSibling.textContent").startswith("a;b <script>&amp;]]>")
    browser.keys(["Escape"])
    assert text("matched") == "" and width("run") > 0


def test_pprof_reads_times_stacks_labels_and_loss(sandbox):
    start = {"time": "2026-01-02T03:04:05.5Z", "period": 10_000_000}
    lines = [line | start | {"ts": (1 + number) * 10 ** 9} for number, line in enumerate(TREE)]
    lines += [sample("main", "std::map<int>::at", HOSTILE, comm="other", ts=9 * 10 ** 9, period=20_000_000),
              LOST]
    path = export(sandbox, "pprof", lines).path
    top = pprof(sandbox, path, "-top")
    rows = {name: (flat, total) for flat, total, name in
            re.findall(r"^ *(\S+) +\S+% +\S+% +(\S+) +\S+% +(.*)$", top.text, re.MULTILINE)}
    assert rows == {"sys_read": ("50ms", "50ms"), "lex": ("20ms", "20ms"), "parse": ("10ms", "30ms"),
                    "run": ("0", "50ms"), "main": ("0", "100ms"), "std::map<int>::at": ("0", "20ms"),
                    SHOWN: ("20ms", "20ms")}
    assert "Type: cpu" in top.text and "Duration: 8s" in top.text and "lost 3 samples" in top.text
    assert top.stderr == ""
    assert "Time: 2026-01-02 03:04:05.5" in pprof(sandbox, path, "-raw").text
    assert "accounting for 1, " in pprof(sandbox, path, "-top", "-sample_index=samples",
                                         "-tagfocus=comm=other").text


def test_pprof_is_headed_by_the_program_and_not_the_kernel_or_a_library(sandbox):
    line = sample("main", "deflate", "write", "sys_write")
    line["stack"][1]["dso"], line["stack"][2]["dso"] = "/lib/libc.so.6", "/lib/zlib.so"
    top = pprof(sandbox, export(sandbox, "pprof", [line]).path, "-top").text
    assert top.startswith("File: app\n") and all(frame["symbol"] in top for frame in line["stack"])


def test_pprof_makes_up_no_time_for_samples_without_a_period(sandbox):
    assert "Type: samples" in pprof(sandbox, export(sandbox, "pprof", [sample("f")]).path, "-top").text


def test_a_timeline_is_refused_for_samples_without_times(sandbox):
    line = {key: value for key, value in sample("f").items() if key != "ts"}
    assert "needs times" in export(sandbox, "chrome", [line], status=1).stderr


def test_pprof_of_several_events_counts_samples_by_a_label(sandbox):
    path = export(sandbox, "pprof", [sample("f", period=9), sample(event="a:b"), sample(event="a:b")]).path
    top = pprof(sandbox, path, "-top", "-tagfocus=event=a:b").text
    assert "Type: samples" in top and "accounting for 2, 66.67% of 3" in top
