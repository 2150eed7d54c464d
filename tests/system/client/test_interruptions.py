"""What interrupts a trace from outside is either ridden out or shown in the stream."""

import subprocess
import time

import pytest
from harness import (LSEEK, PERFSTREAM, WORKLOAD, lost, need_root, need_tool, numbers, of_type, parse_lines,
                     samples, wait_until)

CHDIR = "syscalls:sys_enter_chdir"


def test_exec_that_changes_privileges_leaves_a_marked_gap(daemon):
    need_root()
    # With two user ids, an exec is treated as that of a set-uid program.
    command = need_tool("setpriv"), "--euid", "65534", "sleep", "0.3"
    traced = daemon.client("trace", "-e", LSEEK, "--", *command)
    assert [(line["where"], line["count"]) for line in of_type(traced.lines, "lost")] == [("target", None)]


def test_short_programs_are_not_taken_for_that(daemon):
    traced = daemon.client("trace", "-e", LSEEK, "--", "sh", "-c", "for i in $(seq 200); do /bin/true; done")
    assert not of_type(traced.lines, "lost")


def test_an_exec_by_another_thread_than_the_first_is_not_taken_for_that(daemon):
    traced = daemon.client("trace", "-e", LSEEK, "--", WORKLOAD, "threads=1", f"exec={WORKLOAD}", "sleep=100",
                           "calls=3")
    assert len(samples(traced.lines)) == 3 and not of_type(traced.lines, "lost")


def test_filtered_reader_misses_nothing_by_the_lines_it_did_not_want(daemon, workload):
    info = daemon.start("both", workload, events=[LSEEK, CHDIR], backlog="64K")
    workload.run("calls=5000")
    assert daemon.status("both")["first_seq"] > 1
    position = {"from": f"{info['id']}:0"}
    others = daemon.stream("session.subscribe", name="both", events=[CHDIR], **position)
    seeks = daemon.stream("session.subscribe", name="both", events=[LSEEK], **position)
    daemon.stop("both")
    assert not lost(others.finish())
    lines = seeks.finish()
    assert len(samples(lines)) + lost(lines) == 5000


def test_trace_of_a_recorder_outlives_its_worker(daemon):
    trace = daemon.spawn_client("trace", "--recorder", "-e", LSEEK, "--", "sh", "-c",
                                f"read go; exec {WORKLOAD} from=7 calls=3", stdin=subprocess.PIPE)

    def followed():
        return any(session.get("subscribers") for session in daemon.call("session.list")["sessions"])

    wait_until(followed)
    daemon.kill_worker()
    wait_until(followed)
    output, _ = trace.communicate(b"\n")
    assert trace.returncode == 0 and numbers(parse_lines(output)) == [7, 8, 9]


@pytest.mark.long
def test_trace_that_was_blocked_during_a_reload_carries_on(daemon):
    trace = daemon.spawn_client("trace", "-e", LSEEK, "--", WORKLOAD, "calls=20000")
    wait_until(lambda: [each for each in daemon.call("session.list")["sessions"] if each["state"] == "ended"])
    daemon.reload()
    time.sleep(11)  # longer than a client that is gone is waited for
    output, _ = trace.communicate()
    assert trace.returncode == 0 and numbers(parse_lines(output)) == list(range(20000))


def test_reload_fails_no_command(daemon):
    loop = daemon.sandbox.spawn("sh", "-c", 'until [ -e "$0" ]; do "$@" >/dev/null || exit 1; done',
                                daemon.sandbox.path / "enough", PERFSTREAM, "--socket", daemon.socket,
                                "sessions")
    for _ in range(10):
        daemon.reload()
    (daemon.sandbox.path / "enough").touch()
    assert loop.wait() == 0


def test_thread_born_during_the_attach_is_traced_once_through_its_exec(daemon, workload):
    workload.run("chain=150 gate calls=1")
    daemon.start("race", workload, records=["exit"])
    workload.run("open join")
    workload.begin(f"threads=1 exec={WORKLOAD} from=5 calls=3")
    lines = daemon.subscribe("race").finish()
    assert numbers(lines)[150:] == [5, 6, 7]
    exits = [line["tid"] for line in of_type(lines, "exit") if line["tid"] != workload.pid]
    assert len(exits) == len(set(exits)) == 150
