"""A start whose end never comes is a hang, and a pair with "unfinished" shows it."""

import time
from pathlib import Path

import pytest
from harness import Code, refused, wait_until
from harness.faults import python
from harness.metrics import spans, total

SLEEP = {"name": "sleep", "start": "syscalls:sys_enter_clock_nanosleep",
         "end": "syscalls:sys_exit_clock_nanosleep", "key": "tid", "threshold": 0, "unfinished": True}


def hang(workload):
    """Returns a time at which the workload was in its endless sleep."""
    workload.begin("sleep=600000")
    wait_until(lambda: "nanosleep" in Path(f"/proc/{workload.pid}/wchan").read_text(), "the sleep")
    return time.monotonic_ns()


def start_pairs(daemon, workload, *pairs):
    daemon.start("s", workload, events=[SLEEP["start"], SLEEP["end"]], pairs=pairs)


def test_syscall_latency_shows_the_call_that_hangs(daemon, workload, cgroup):
    cgroup.add(workload.pid)
    daemon.start("s", cgroup, recipe="syscall-latency")
    workload.run("name=stuck")
    asleep = hang(workload)
    daemon.kill_worker()
    wait_until(lambda: time.monotonic_ns() > asleep + 10_000_000, "the recipe's threshold")
    stopping = time.monotonic_ns()
    lines = daemon.collect("s")
    [span] = [span for span in spans(lines) if "unfinished" in span]
    assert span["labels"] == {"syscall": "clock_nanosleep"}
    assert (span["tid"], span["comm"], span["cgroup"]) == (workload.pid, "stuck", cgroup.path)
    assert span["start"] < asleep and span["start"] + span["duration"] == span["ts"] > stopping
    assert total(lines, "perfstream_syscall_duration_seconds", "count", syscall="clock_nanosleep") == 0


@pytest.mark.parametrize("leaves", [False, True])
def test_a_thread_that_left_the_target_in_its_call_is_no_hang(daemon, workload, cgroup, leaves):
    target, outside = cgroup.child("target"), cgroup.child("outside")
    target.add(workload.pid)
    start_pairs(daemon, target, SLEEP)
    hang(workload)
    (outside if leaves else target.child("below")).add(workload.pid)
    assert len(spans(daemon.collect("s"))) == (0 if leaves else 1)


def test_only_pairs_that_ask_and_match_show_it(daemon, workload):
    start_pairs(daemon, workload, SLEEP | {"name": "shown", "where": "comm == 'workload'"},
                SLEEP | {"name": "unasked", "unfinished": False},
                SLEEP | {"name": "short", "threshold": "1h"},
                SLEEP | {"name": "needs-end", "where": "fields.ret == 0"})
    hang(workload)
    assert [span["name"] for span in spans(daemon.collect("s"))] == ["shown"]


def test_a_hang_that_outlasts_the_timeout_is_shown_once(daemon, workload):
    start_pairs(daemon, workload, SLEEP | {"timeout": "20ms"})
    hang(workload)
    daemon.subscribe("s").take(1, "span")
    [span] = spans(daemon.collect("s"))
    assert span["unfinished"] and span["duration"] > 20_000_000


def test_calls_that_end_their_thread_are_no_hangs(daemon):
    """The second thread's id vanishes in its exec, without a record of an exit."""
    program = python("import os, threading\n"
                     "os.system('true')\n"
                     "threading.Thread(target=os.execv, args=('/bin/sleep', ['sleep', '0.05'])).start()")
    lines = daemon.client("trace", "--recipe", "syscall-latency", "--", *program).lines
    assert spans(lines, syscall="clock_nanosleep")
    assert not [span for span in spans(lines) if "unfinished" in span]


@pytest.mark.parametrize("pair, words", [
    ({key: SLEEP[key] for key in SLEEP.keys() - {"threshold"}}, "threshold"),
    (SLEEP | {"unfinished": "yes"}, "true or false")])
def test_a_pair_that_could_not_show_it_is_refused(daemon, workload, pair, words):
    with refused(Code.PARAMS, "pairs[0].unfinished", words):
        start_pairs(daemon, workload, pair)
