"""A span has the stack of its start."""

import sys
import time
from pathlib import Path

import pytest

from call_trees import NO_FRAME_POINTERS, Paused, build, names, own
from harness import samples, wait_until
from harness.metrics import spans

READ = {"name": "read", "start": "syscalls:sys_enter_read", "end": "syscalls:sys_exit_read", "key": "tid",
        "threshold": 0, "unfinished": True}
READS = {"events": [READ["start"], READ["end"]], "pairs": [READ], "call_graph": "dwarf"}


@pytest.fixture
def program(sandbox):
    return build(sandbox.path / "waits", *NO_FRAME_POINTERS, source="waits.c")


def is_reading(paused):
    """Whether it is blocked in a call on standard input."""
    return Path(f"/proc/{paused.process.pid}/syscall").read_text().split()[1:2] == ["0x0"]


def asking(daemon, sandbox, program, *steps, **spec):
    """Returns once the daemon has read the start of the `read` in the last step."""
    paused = Paused(sandbox, program, "ask", *steps)
    daemon.start("s", paused, **READS | spec)
    paused.step()
    wait_until(lambda: is_reading(paused))
    wait_until(lambda: daemon.status("s")["samples"] >= 2, "the end of one read and the start of the next")
    return paused


def test_off_cpu_shows_where_each_long_wait_began_and_no_samples(daemon, cgroup, sandbox, program):
    daemon.start("s", cgroup, recipe="off-cpu", call_graph="auto")
    sandbox.run(*cgroup.wrapper, program, "slow=60", "quick=20")
    lines = daemon.collect("s")
    waits = [span for span in spans(lines) if "doze" in names(span)]
    assert [own(span, program) for span in waits] == [
        ["doze", place, "steps", "main", "_start"] for place in ("slow", "quick")]
    assert all(span["stack"][0]["dso"] == "[kernel]" and "stack_truncated" not in span for span in waits)
    assert not [line for line in lines if line["type"] in ("sample", "switch")]


def test_off_cpu_shows_a_wait_that_outlasts_the_session(daemon, sandbox, program):
    paused = Paused(sandbox, program, "ask", "ask")
    daemon.start("s", paused, recipe="off-cpu", call_graph="auto")
    paused.step()
    wait_until(lambda: is_reading(paused))
    time.sleep(0.02)  # the recipe's threshold is 10 ms
    span = spans(daemon.collect("s"))[-1]
    assert span["unfinished"] and own(span, program) == ["ask", "steps", "main", "_start"]


def test_slow_calls_shows_who_made_the_call(daemon, cgroup, sandbox, program):
    daemon.start("s", cgroup, recipe="slow-calls", call_graph="auto")
    paused = Paused(sandbox, *cgroup.wrapper, program, "ask")
    wait_until(lambda: is_reading(paused))
    time.sleep(0.02)  # the recipe's threshold is 10 ms
    paused.finish()
    call = [line for line in samples(daemon.collect("s")) if line["event"] == "syscall:read"][-1]
    assert own(call, program) == ["ask", "steps", "main", "_start"]


@pytest.mark.parametrize("call_graph", ["auto", "fp", "dwarf"])
@pytest.mark.parametrize("before", [False, True], ids=["begins", "attached"])
def test_slow_calls_shows_where_a_program_hangs(daemon, sandbox, program, call_graph, before):
    paused = Paused(sandbox, program, "ask", "deep=100", "ask")
    if before:
        paused.step()
        wait_until(lambda: is_reading(paused))
    daemon.start("s", paused, recipe="slow-calls", call_graph=call_graph)
    if not before:
        paused.step()
        wait_until(lambda: is_reading(paused))
    time.sleep(0.02)  # the recipe's threshold is 10 ms
    [call] = [line for line in samples(daemon.collect("s")) if line.get("unfinished")]
    assert own(call, program) == ["ask"] + ["steps"] * 102 + ["main", "_start"]
    assert "stack_truncated" not in call


def test_a_hang_below_more_stack_than_is_copied_is_marked(daemon, sandbox, program):
    paused = Paused(sandbox, program, "deep=5000", "ask")
    wait_until(lambda: is_reading(paused))
    daemon.start("s", paused, events=["syscall:read"], call_graph="auto")
    [call] = samples(daemon.collect("s"))
    assert own(call, program)[:201] == ["ask"] + ["steps"] * 200 and call["stack_truncated"]


def test_the_stacks_of_thousands_of_hung_threads_displace_no_call(daemon, sandbox):
    script = ("import os, threading\n"
              "threading.stack_size(1 << 18)\n"
              "end = os.pipe()[0]\n"
              "for _ in range(3000): threading.Thread(target=os.readv, args=(end, [bytearray(1)]),\n"
              "                                       daemon=True).start()\n"
              "print(flush=True); input()")
    paused = Paused(sandbox, sys.executable, "-c", script)
    tasks = list(Path(f"/proc/{paused.process.pid}/task").iterdir())
    wait_until(lambda: all("pipe" in (task / "wchan").read_text() for task in tasks))
    daemon.start("s", paused, events=["syscall:readv"], call_graph="auto")
    lines = daemon.collect("s")
    assert len(samples(lines)) == 3000 and not [line for line in lines if line["type"] == "lost"]
    assert all("readv" in names(line)[0] for line in samples(lines))
    assert "stack_truncated" not in samples(lines)[0]


@pytest.mark.parametrize("call_graph", ["auto", "fp", "dwarf"])
def test_it_is_the_stack_that_the_sample_of_the_start_has(daemon, cgroup, sandbox, program, call_graph):
    daemon.start("s", cgroup, recipe="syscall-latency", call_graph=call_graph, stream=True,
                 pairs=[{"name": "syscall", "threshold": 0}])
    sandbox.run(*cgroup.wrapper, program, "deep=40", "quick=1", "exec=/bin/true")
    lines = daemon.collect("s")
    starts = {(line["tid"], line["ts"]): line for line in samples(lines)}
    assert {"execve", "clock_nanosleep"} <= {span["labels"]["syscall"] for span in spans(lines)}
    for span in spans(lines):
        start = starts[span["tid"], span["start"]]
        assert (span["stack"], span.get("stack_truncated")) == (start["stack"], start.get("stack_truncated"))


@pytest.mark.parametrize("how", ["reload", "kill_worker"])
def test_it_outlives_the_worker(daemon, sandbox, program, how):
    paused = asking(daemon, sandbox, program, "deep=100", "ask")
    getattr(daemon, how)()
    paused.finish()
    assert own(spans(daemon.collect("s"))[-1], program) == ["ask"] + ["steps"] * 102 + ["main", "_start"]


def test_a_span_that_never_ends_has_it_too(daemon, sandbox, program):
    asking(daemon, sandbox, program, "ask")
    [span] = spans(daemon.collect("s"))
    assert span["unfinished"] and own(span, program) == ["ask", "steps", "main", "_start"]


def test_a_long_wait_is_named_after_its_program_is_gone(daemon, sandbox, program):
    paused = asking(daemon, sandbox, program, "ask")
    program.unlink()
    time.sleep(2.2)  # a session keeps a file open for two seconds
    with daemon.frozen():
        paused.finish()
    assert own(spans(daemon.collect("s"))[-1], program) == ["ask", "steps", "main", "_start"]


def test_an_event_beside_the_recipe_is_streamed_alone(daemon, program):
    lines = daemon.client("trace", "--recipe", "off-cpu", "-e", "syscalls:sys_enter_clock_nanosleep", "-g",
                          "--", "sh", "-c", f"{program} quick=20 >/dev/null").lines
    assert [line["event"] for line in samples(lines)] == ["syscalls:sys_enter_clock_nanosleep"]
    assert spans(lines)[-1]["stack"] and not [line for line in lines if line["type"] == "switch"]
