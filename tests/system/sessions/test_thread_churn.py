"""Tasks that are born while a session starts, pauses or resumes are traced exactly once."""

import subprocess
from pathlib import Path

import pytest
from harness import LSEEK, NUMBERED_FD, SOURCE, Sandbox, need_tool, numbers, of_type, wait_until
from harness.metrics import total

EVENTS = [{"event": LSEEK, "filter": f"fd == {NUMBERED_FD}"}]
SESSIONS = {
    "stream": {"ring": "1M"},
    "group": {"ring": "1M", "events": [f"{{{LSEEK},syscalls:sys_enter_sync}}"]},
    "recorder": {"ring": "1M", "recorder": True},
    "count": {"count": True},
    "metrics": {"ring": "1M", "metrics": [{"name": "calls_total", "kind": "counter", "event": LSEEK}]},
}


@pytest.fixture(scope="module")
def program():
    with Sandbox() as box:
        path = box.path / "churn"
        box.run(need_tool("cc"), "-O1", "-pthread", "-o", path, SOURCE / "tests/system/programs/churn.c")
        yield path


class Churn:
    def __init__(self, sandbox, program, kind):
        self.process = sandbox.spawn(program, kind, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self.pid = self.process.pid

    def ask(self, command):
        self.process.stdin.write(command)
        return int(self.process.stdout.readline())

    def begin(self):
        self.ask(b"b")

    def call(self):
        return self.ask(b"c")

    def wait_for_stuck_thread(self):
        tasks = Path(f"/proc/{self.pid}/task")
        wait_until(lambda: any(") D " in path.read_text() for path in tasks.glob("*/stat")))


def start(daemon, name, churn, session):
    daemon.start(name, **{"pids": [churn.pid], "events": EVENTS, **SESSIONS[session]})


def calls_seen(daemon, name, session):
    """Stops the session. Returns how many calls it saw, and the kinds of its losses."""
    lines = daemon.stream("session.snapshot", name=name).finish() if session == "recorder" else None
    streamed = daemon.collect(name)
    counted = sum(line["value"] for line in of_type(streamed, "counter"))
    if session == "metrics":
        counted = total(streamed, "calls_total")
    return counted + len(numbers(lines or streamed)), {line["where"] for line in of_type(streamed, "lost")}


@pytest.mark.parametrize("kind", ["threads", "forks", "brief", "tree"])
@pytest.mark.parametrize("session", SESSIONS)
def test_tasks_born_during_the_start_are_traced_once(sandbox, daemon, program, session, kind):
    churn = Churn(sandbox, program, kind)
    for attempt in range(3):
        churn.begin()
        start(daemon, f"s{attempt}", churn, session)
        made = churn.call()
        assert calls_seen(daemon, f"s{attempt}", session) == (made, set())


def test_a_group_stays_whole_if_a_thread_exits_or_forks_between_its_members(sandbox, daemon, program):
    """The kernel then refuses the member, with the codes that it also has for an event that it lacks."""
    churn = Churn(sandbox, program, "brief")
    group = f"{{{LSEEK},syscalls:sys_enter_[fl][gs]etxattr}}"
    for attempt in range(10):
        churn.begin()
        info = daemon.start(f"s{attempt}", pids=[churn.pid], events=[group], ring="1M")
        made = churn.call()
        assert len(info["events"]) == 5, info["events"]
        assert calls_seen(daemon, f"s{attempt}", "group") == (made, set())


@pytest.mark.parametrize("session, kind", [
    *((session, "threads") for session in SESSIONS),
    ("stream", "tree"), ("stream", "orphan"), ("count", "orphan")])
def test_tasks_born_during_a_resume_are_traced(sandbox, daemon, program, session, kind):
    churn = Churn(sandbox, program, kind)
    start(daemon, "s", churn, session)
    made = 0
    for _ in range(15):
        daemon.call("session.pause", name="s")
        churn.begin()
        daemon.call("session.resume", name="s")
        made += churn.call()
    assert calls_seen(daemon, "s", session) == (made, {"paused"})


@pytest.mark.parametrize("session", ["stream", "count"])
def test_tasks_born_during_a_pause_are_not_traced(sandbox, daemon, program, session):
    churn = Churn(sandbox, program, "threads")
    start(daemon, "s", churn, session)
    for _ in range(15):
        daemon.call("session.resume", name="s")
        churn.begin()
        daemon.call("session.pause", name="s")
        churn.call()
    assert calls_seen(daemon, "s", session) == (0, {"paused"})


def test_threads_that_stay_in_the_kernel_are_not_taken_for_forking(sandbox, daemon, program):
    churn = Churn(sandbox, program, "kernel")
    churn.wait_for_stuck_thread()
    churn.begin()
    start(daemon, "s", churn, "count")
    made = churn.call()
    assert calls_seen(daemon, "s", "count") == (made, set())


@pytest.mark.long
def test_fork_that_never_ends_is_reported(sandbox, daemon, program):
    churn = Churn(sandbox, program, "vfork")
    churn.wait_for_stuck_thread()
    churn.begin()
    start(daemon, "s", churn, "stream")
    made = churn.call()
    assert calls_seen(daemon, "s", "stream") == (made, {"target"})


def test_gap_of_a_pause_lasts_until_every_call_is_traced(daemon, workload):
    daemon.start("s", workload, ring="16M")
    daemon.call("session.pause", name="s")
    workload.begin("rate=50000 hop=1 calls=endless")
    daemon.call("session.resume", name="s")
    stream = daemon.subscribe("s")
    stream.take(1000)
    made = workload.interrupt().next
    daemon.stop("s")
    lines = stream.finish()
    until = of_type(lines, "lost")[-1]["until"]
    before = numbers([line for line in of_type(lines, "sample") if line["ts"] <= until])
    after = numbers([line for line in of_type(lines, "sample") if line["ts"] > until])
    assert lines[1]["type"] == "lost" and after == list(range(made - len(after), made))
    assert not before or before[-1] < made - len(after)
