"""`query NAME` against a real daemon: each place where a session's past may lie."""

import re
import time

import pytest
from harness import LSEEK_CALL
from harness.lines import numbers, of_type
from harness.made_history import time_text


def query(daemon, *options):
    return daemon.client("query", "web", *options)


@pytest.mark.parametrize("spec", [{}, {"history": "8M"}, {"recorder": True}],
                         ids=["backlog", "history", "recorder"])
def test_a_window_of_a_running_session(sandbox, daemon, workload, spec):
    before = time_text(time.time_ns())
    daemon.start("web", workload, events=[LSEEK_CALL], **spec)
    workload.run("calls=100")
    since = time_text(time.time_ns())
    workload.run("calls=50")
    until = time_text(time.time_ns())
    workload.run("calls=10")
    assert numbers(query(daemon).lines) == list(range(160))
    result = query(daemon, "--since", since, "--until", until)
    assert numbers(result.lines) == list(range(100, 150)) and not of_type(result.lines, "gap")
    assert "incomplete" not in sandbox.client("export", "--format", "chrome", input=result.stdout).stderr
    assert [gap["since"] for gap in of_type(query(daemon, "--since", before).lines, "gap")] == [before]


def test_the_time_after_a_stop_is_not_on_record(daemon, workload):
    daemon.start("web", workload, events=[LSEEK_CALL], history="8M")
    workload.run("calls=100")
    idle = time_text(time.time_ns())
    daemon.stop("web")
    stopped = time_text(time.time_ns())
    lines = query(daemon, "--since", idle, "--by", "comm").lines
    gap, = of_type(lines, "gap")
    assert idle < gap["since"] < stopped < gap["until"] and not of_type(lines, "row")
    assert of_type(query(daemon, "--by", "pid").lines, "row")[0]["count"] == 100


def test_the_restart_of_a_quiet_session_is_its_only_gap(daemon, workload):
    daemon.start("web", workload, events=[LSEEK_CALL], history="8M")
    workload.run("calls=3")
    before = time_text(time.time_ns())
    daemon.terminate()
    daemon.launch()
    daemon.wait_for_session("web")
    stopped = daemon.client("stop", "web", "--table").text
    after = time_text(time.time_ns())
    gap, = of_type(query(daemon, "--by", "comm").lines, "gap")
    assert gap["where"] == "restart" and before < gap["since"] < gap["until"] < after
    assert re.search(r"; 0 samples since [-\d]+ [:\d]+, some may be lost\n"
                     r"its history stays: [\d.]+ (B|KiB) since [-\d]+ [:\d]+\n", stopped)
