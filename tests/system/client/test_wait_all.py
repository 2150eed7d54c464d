"""What `trace` and `stat` do about processes that outlive the command that started them."""

import os
import signal

import pytest
from harness import LSEEK, PATIENCE, WORKLOAD, is_alive, numbers, of_type, parse_lines, wait_until
from harness.process import children

STILL_RUN = "processes that it started still run"
# The sleep is much longer than the time for which a trace goes on by itself.
DAEMONISING = ("sh", "-c", f"(setsid {WORKLOAD} sleep=400 from=70 calls=3 &); exit 5")
KINDS = {"sampling": ("trace",), "recorder": ("trace", "--recorder"), "counting": ("stat",)}


@pytest.mark.parametrize("event", [LSEEK, "syscall:lseek"])
@pytest.mark.parametrize("kind", KINDS)
def test_wait_all_sees_a_daemon_to_its_end(daemon, kind, event):
    result = daemon.client(*KINDS[kind], "-e", event, "--wait-all", "--", *DAEMONISING, status=5)
    if kind == "counting":
        assert of_type(result.lines, "counter")[-1]["total"] == 3
    else:
        assert numbers(result.lines) == [70, 71, 72]
    assert STILL_RUN not in result.stderr


def test_wait_all_also_times_a_trace_of_another_target(daemon, cgroup):
    lines = daemon.client("trace", "-e", LSEEK, "--cgroup", cgroup.path, "--wait-all", "--", *cgroup.wrapper,
                          *DAEMONISING, status=5).lines
    assert numbers(lines) == [70, 71, 72]


@pytest.mark.parametrize("command, status", [(("no-such-command",), 127),
                                             (("sh", "-c", "kill -USR1 $$"), 128 + signal.SIGUSR1),
                                             (("sleep", "600"), 0)])
def test_the_status_passes_through_the_adopter_of_orphans(daemon, workload, command, status):
    limit = ("--duration", "50ms") if status == 0 else ()
    daemon.client("trace", "-e", LSEEK, "-p", workload.pid, *limit, "--wait-all", *command, status=status)


@pytest.mark.parametrize("event", [LSEEK, "syscall:lseek"])
@pytest.mark.parametrize("kind", KINDS)
def test_without_it_a_message_says_whether_some_still_run(daemon, cgroup, kind, event):
    def trace(script):
        return daemon.client(*KINDS[kind], "-e", event, "--", *cgroup.wrapper, "sh", "-c", script).stderr

    assert STILL_RUN in trace("sleep 600 >/dev/null 2>&1 &")
    assert STILL_RUN not in trace("sleep 0 & wait")


def test_a_stop_tells_a_target_that_is_gone_from_one_that_runs(daemon, workload):
    daemon.start("s", workload)
    stream, connection = daemon.subscribe("s"), daemon.connect()
    workload.exit()
    connection.call("session.stop", {"name": "s"})
    assert stream.finish()[-1]["reason"] == "exited"


@pytest.mark.parametrize("other_target", [False, True])
def test_a_signal_ends_the_wait_and_spares_the_daemon(daemon, cgroup, other_target):
    target = ("--cgroup", cgroup.path) if other_target else ()
    tracer = daemon.spawn_client("trace", "-e", LSEEK, *target, "--wait-all", "--", *cgroup.wrapper,
                                 "sh", "-c", "setsid sleep 600 >/dev/null 2>&1 & echo $$ $!; exit 5")
    command, orphan = map(int, wait_until(lambda: tracer.log.read_text().split()))
    wait_until(lambda: not os.path.exists(f"/proc/{command}"), "the command to be collected")
    assert tracer.poll() is None and len(children(tracer.pid)) == other_target
    tracer.terminate()
    assert parse_lines(tracer.communicate(timeout=PATIENCE)[0])[-1]["reason"] == "stopped"
    assert tracer.returncode == 5 and is_alive(orphan)


def test_wait_all_needs_a_command(daemon, workload):
    result = daemon.client("trace", "-e", LSEEK, "-p", workload.pid, "--wait-all", status=2)
    assert "name one" in result.stderr
