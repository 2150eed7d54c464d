"""The commands of docs/one-liners.md give the answers that their rows promise.

Those that trace the whole host are run by tests/vm/guest/test_tour.py.
"""

import shlex
import signal

import pytest
from harness import PATIENCE, SOURCE, need_tool, of_type, parse_line, parse_lines, samples, wait_until
from harness.manual import WHOLE_HOST, commands_in, table_rows
from harness.terminal import Terminal

ROWS = table_rows((SOURCE / "docs/one-liners.md").read_text().partition(WHOLE_HOST)[0])


def events(lines):
    return {line["event"] for line in samples(lines)}


def values(lines, field):
    return [line["fields"][field] for line in samples(lines) if field in line["fields"]]


def counts(lines, key, total="count"):
    return {row["by"][key]: row[total] for row in of_type(lines, "row")}


def callers(lines):
    return [[frame.get("symbol") for frame in line["stack"]] for line in samples(lines)]


def calls_from(lines, function, caller):
    return any(pair == (function, caller) for stack in callers(lines) for pair in zip(stack, stack[1:]))


# What programs/app.c does, as each row's lines must show it.
ANSWERS = {
    "Every system call": lambda lines: (
        events(lines) >= {"syscall:write", "syscall:connect", "syscall:execve"}),
    "Calls that take a path": lambda lines: (
        "absent" in values(lines, "filename") and "syscall:write" not in events(lines)),
    "Network calls": lambda lines: events(lines) == {"syscall:socket", "syscall:connect"},
    "All calls but one": lambda lines: (
        events(lines) & {"syscall:write", "syscall:close"} == {"syscall:close"}),
    "Calls that fail": lambda lines: "absent" in values(lines, "filename") and max(values(lines, "ret")) < 0,
    "Calls on one file": lambda lines: (
        [line["event"] for line in samples(lines)] ==
        ["syscall:openat", "syscall:write", "syscall:close"] * 2),
    "The programs that it runs": lambda lines: values(lines, "argv")[-1] == ["/bin/true", "done"],
    "Count and time for each call": lambda lines: (
        counts(lines, "event")["syscall:write"] == 2 and
        counts(lines, "event", "sum")["syscall:clock_nanosleep"] >= 50_000_000),
    "The stack of each call": lambda lines: calls_from(lines, "handle", "main"),
    "Counters": lambda lines: (
        {line["event"] for line in of_type(lines, "counter") if line["total"] > 0} ==
        {"task-clock", "page-faults"}),
    "Samples with stacks": lambda lines: calls_from(lines, "spin", "main"),
    "A tracepoint, filtered": lambda lines: values(lines, "count") == [1000],
    "Calls that take over 10 ms": lambda lines: (
        "syscall:clock_nanosleep" in events(lines) and min(values(lines, "duration")) > 10_000_000),
    "A function's arguments": lambda lines: (
        list(zip(values(lines, "path"), values(lines, "size"))) ==
        [("/dev/null", 7), ("/dev/null", 1000), ("absent", 0)]),
    "Bytes written, by descriptor": lambda lines: counts(lines, "names.fd", "sum") == {"/dev/null": 1007},
    "How long writes take": lambda lines: (
        [sum(bucket[2] for bucket in row["buckets"]) for row in of_type(lines, "row")] == [2]),
    "Calls of a function, by a string": lambda lines: counts(lines, "path") == {"/dev/null": 2, "absent": 1},
    "What a function returns": lambda lines: counts(lines, "ret") == {7: 1, 1000: 1, -1: 1},
}
RUNNING, EVENTS, FLAMES, TOP, REPLAY = OTHERS = (
    "The calls of a running process", "Which events there are", "A flame graph",
    "The hottest functions, live", "What a recording holds")


@pytest.fixture
def app(sandbox):
    sandbox.run(need_tool("cc"), "-g", "-o", sandbox.path / "app", SOURCE / "tests/system/programs/app.c")
    return sandbox.path / "app"


def arguments(title, process=None):
    [command] = commands_in(ROWS[title][-1])
    return [process.pid if word == "1234" else word for word in shlex.split(command)[1:]]


def test_every_row_is_run_and_traces_only_the_app():
    assert ROWS.keys() == {*ANSWERS, *OTHERS}
    for _, ours in ROWS.values():
        assert ours.endswith(("-- ./app`", "-p 1234`")) or ours.split()[1] in ("events", "replay")


@pytest.mark.parametrize("title", ANSWERS)
def test_one_liner(daemon, app, title):
    result = daemon.client(*arguments(title), cwd=app.parent)
    assert ANSWERS[title](result.lines), result.text[-3000:]


def test_event_list(daemon):
    names = [parse_line(line)["name"] for line in daemon.client(*arguments(EVENTS)).stdout.splitlines()]
    assert "sched:sched_switch" in names and all(name.startswith("sched:") for name in names)


def test_running_process(daemon, sandbox, app):
    process, output = sandbox.spawn(app, "again", cwd=app.parent), sandbox.path / "output"
    with output.open("wb") as file:
        trace = daemon.spawn_client(*arguments(RUNNING, process), stdout=file)
    wait_until(lambda: b"absent.sock" in output.read_bytes())
    trace.send_signal(signal.SIGINT)
    assert trace.wait(PATIENCE) == 0
    assert {line["pid"] for line in samples(parse_lines(output.read_bytes()))} == {process.pid}


def test_flame_graph(daemon, app):
    daemon.client(*arguments(FLAMES), cwd=app.parent)
    picture = (app.parent / "cpu.svg").read_text()
    assert "spin" in picture and picture.endswith("</svg>\n")


def test_top(daemon, sandbox, app):
    process = sandbox.spawn(app, "again", cwd=app.parent)
    Terminal(sandbox, "--socket", daemon.socket, *arguments(TOP, process)).wait_for(r"\d%.* spin\b")


def test_recording(daemon, sandbox, app):
    [record, _] = commands_in(ROWS["Samples with stacks"][0])
    sandbox.run(need_tool("perf"), *shlex.split(record)[1:], cwd=app.parent, stdout=None,
                env={"HOME": str(sandbox.path)})
    assert calls_from(sandbox.client(*arguments(REPLAY), cwd=app.parent).lines, "spin", "main")
