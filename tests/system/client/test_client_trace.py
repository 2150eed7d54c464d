"""`trace` and the commands around it, against a real daemon."""

import json
import os
import re
import signal

import pytest
from harness import (LSEEK, PATIENCE, PERFSTREAM, SOURCE, WORKLOAD, is_alive, need_root, need_tool, numbers,
                     of_type, parse_lines, private_mounts, validate, wait_until)
from harness.process import children

# Whatever service this host runs is out of sight here.
NO_SERVICE = private_mounts("mount -t tmpfs tmpfs /run")
TRACE = ("trace", "-e", LSEEK)


def first_sample(process):
    while b'"sample"' not in (line := process.stdout.readline()):
        assert line, process.log.read_text()


@pytest.mark.parametrize("command, status", [
    (("sh", "-c", "exit 7"), 7), (("sh", "-c", "kill -USR1 $$"), 128 + signal.SIGUSR1),
    (("no-such-command",), 127), (("/dev/null",), 126)])
def test_trace_exits_as_its_command_did(daemon, command, status):
    result = daemon.client(*TRACE, "--", *command, status=status)
    assert ("cannot run" in result.stderr) == (status in (126, 127))
    wait_until(lambda: not daemon.sessions(), "the session to go")


def test_a_commands_output_stays_out_of_the_json(daemon):
    result = daemon.client(*TRACE, "echo", "-n", "hello")
    assert result.stderr.startswith("hello") and result.lines[-1]["type"] == "end"
    path = daemon.path / "out"
    path.write_text("old\n" * 10_000)
    result = daemon.client(*TRACE, "-o", path, "sh", "-c", f"echo hello; exec {WORKLOAD} calls=3")
    assert result.text == "hello\n"
    assert numbers(parse_lines(path.read_bytes()))[-3:] == [0, 1, 2]


def test_a_command_inherits_no_descriptor_or_signal_setting(daemon, sandbox):
    command = ("sh", "-c", "ls /proc/$$/fd; grep -E '^Sig(Blk|Ign)' /proc/self/status")
    assert daemon.client(*TRACE, "--", *command).stderr == sandbox.run(*command).text


def test_a_command_does_not_run_if_the_session_cannot_start(daemon):
    result = daemon.client("trace", "-e", "sched:sched_swich", "touch", daemon.path / "mark", status=1)
    assert "sched:sched_switch" in result.stderr and not (daemon.path / "mark").exists()


def test_trace_ends_with_its_command_though_a_child_lives_on(daemon):
    result = daemon.client(*TRACE, "sh", "-c", "sleep 600 >/dev/null 2>&1 & echo $!")
    os.kill(int(result.stderr.split()[0]), signal.SIGKILL)
    assert result.lines[-1]["reason"] == "stopped"


def test_a_duration_ends_the_command_too(daemon):
    assert daemon.client(*TRACE, "--duration", "50ms", "sleep", "600").lines[-1]["reason"] == "duration"


def test_ctrl_c_drains_and_sums_up(daemon, workload):
    tracer = daemon.spawn_client(*TRACE, "-p", workload.pid, bufsize=0)
    header = tracer.stdout.readline()
    with daemon.frozen():
        workload.run("calls=1000")
        os.killpg(tracer.pid, signal.SIGINT)
    lines = parse_lines(header + tracer.communicate(timeout=PATIENCE)[0])
    assert numbers(lines) == list(range(1000)) and lines[-1]["type"] == "end"
    assert (tracer.returncode, tracer.log.read_text()) == (0, "perfstream: 1000 samples, 0 lost\n")


def test_a_signal_is_passed_on_to_the_command(daemon):
    tracer = daemon.spawn_client(*TRACE, WORKLOAD, "calls=1", "sleep=600000")
    first_sample(tracer)
    tracer.terminate()
    assert tracer.wait(PATIENCE) == 128 + signal.SIGTERM
    assert json.loads(tracer.stdout.read())["type"] == "end"


def test_head_ends_a_trace_quietly(daemon):
    tracer = daemon.spawn_client(*TRACE, WORKLOAD, "rate=20000", "calls=endless")
    first_sample(tracer)
    command, = children(tracer.pid)
    tracer.stdout.close()
    assert (tracer.wait(PATIENCE), tracer.log.read_text()) == (0, "")
    assert not is_alive(command)
    wait_until(lambda: not daemon.sessions(), "the session to go")


def test_trace_outlives_the_worker(daemon, workload):
    tracer = daemon.spawn_client(*TRACE, "-p", workload.pid, bufsize=0)
    header = tracer.stdout.readline()
    workload.run("calls=100")
    daemon.kill_worker()
    workload.run("calls=100")
    workload.exit()
    assert numbers(parse_lines(header + tracer.communicate(timeout=PATIENCE)[0])) == list(range(200))
    assert tracer.returncode == 0


def test_without_a_service_a_private_daemon_serves(sandbox):
    need_root()
    result = sandbox.run(*NO_SERVICE, PERFSTREAM, *TRACE, WORKLOAD, "calls=50")
    assert numbers(result.lines) == list(range(50))
    assert json.loads(sandbox.run(*NO_SERVICE, PERFSTREAM, "events", LSEEK).text)["name"] == LSEEK
    assert "no daemon listens" in sandbox.run(*NO_SERVICE, PERFSTREAM, "sessions", status=1).stderr


def test_a_killed_trace_leaves_no_private_daemon(sandbox, workload):
    need_root()
    tracer = sandbox.spawn(*NO_SERVICE, PERFSTREAM, *TRACE, "-p", workload.pid)
    tracer.stdout.readline()
    keeper, = children(tracer.pid)
    worker, = children(keeper)
    tracer.kill()
    wait_until(lambda: not is_alive(keeper) and not is_alive(worker), "the private daemon to end")


def test_the_death_of_a_private_daemon_is_a_failure(sandbox, workload):
    need_root()
    tracer = sandbox.spawn(*NO_SERVICE, PERFSTREAM, *TRACE, "-p", workload.pid)
    tracer.stdout.readline()
    os.kill(children(tracer.pid)[0], signal.SIGKILL)
    assert tracer.wait(PATIENCE) == 1 and "the private daemon ended" in tracer.log.read_text()


def test_stat_counts_a_command(daemon):
    lines = daemon.client("stat", "-e", LSEEK, WORKLOAD, "calls=1234").lines
    assert of_type(lines, "counter")[-1]["total"] == 1234
    assert "page-faults" in daemon.client("stat", "--table", "true").text


def test_a_named_session_from_start_to_stop(daemon, workload):
    def info(*arguments):
        result = json.loads(daemon.client(*arguments).text)
        validate(result, "reply#/$defs/session")
        return result

    name = "-my wéb.*"
    assert info("start", "-e", LSEEK, "-p", workload.pid, "--", name)["state"] == "running"
    follower = daemon.spawn_client("follow", "--", name, bufsize=0)
    header = follower.stdout.readline()
    workload.run("calls=2")
    assert info("pause", "--", name)["state"] == info("sessions")["state"] == "paused"
    workload.run("calls=2")
    assert info("resume", "--", name)["state"] == info("status", "--", name)["state"] == "running"
    workload.run("calls=2")
    table = daemon.client("sessions", "--table").text
    assert re.search(rf"NAME +STATE .*\n{re.escape(name)} +running ", table)
    assert info("stop", "--", name)["samples"] == 4
    assert numbers(parse_lines(header + follower.communicate(timeout=PATIENCE)[0])) == [0, 1, 4, 5]
    assert follower.returncode == 0 and "paused" in follower.log.read_text()
    assert daemon.client("sessions").text == ""
    assert name in daemon.client("stop", "--", name, status=1).stderr


def test_snapshot_prints_a_recorders_rings(daemon, workload):
    daemon.client("start", "s", "-e", LSEEK, "-p", workload.pid, "--recorder")
    workload.run("calls=100")
    assert numbers(daemon.client("snapshot", "s").lines) == list(range(100))
    assert daemon.client("snapshot", "s", "--list", "--table").text == "No snapshots.\n"


def test_an_event_that_is_added_to_a_recipe_is_shown(daemon):
    lines = daemon.client("trace", "--recipe", "syscall-errors", "-e", LSEEK, "--", WORKLOAD, "calls=2").lines
    assert numbers(line for line in lines if line.get("event") == LSEEK) == [0, 1]


def test_a_traced_recorder_ends_in_its_snapshot(daemon):
    lines = daemon.client(*TRACE, "--recorder", "-m", "16K", WORKLOAD, "cpu=0", "calls=10000").lines
    assert lines[0]["source"] == "snapshot" and 100 < len(numbers(lines)) < 1000
    assert numbers(lines) == list(range(10000 - len(numbers(lines)), 10000))
    lines = daemon.client(*TRACE, "--recorder", "--duration", "10ms", "sleep", "600").lines
    assert lines[-1]["type"] == "end"
    wait_until(lambda: not daemon.sessions(), "the sessions to go")


@pytest.mark.parametrize("method, params, arguments, row", [
    ("daemon.status", {}, ["status"], r"worker restarts +0"),
    ("event.list", {"glob": "sched:*"}, ["events", "sched:*"], r"tracepoint +sched:sched_switch"),
    ("event.describe", {"name": LSEEK}, ["describe", LSEEK], r"whence +\w+ +unsigned int"),
    ("recipe.list", {}, ["recipes"], r"syscall-latency +\w"),
    ("session.list", {}, ["sessions"], r"No sessions"),
])
def test_look_ups_match_their_schemas_and_make_tables(daemon, method, params, arguments, row):
    validate(daemon.call(method, **params), f"reply#/$defs/{method}")
    assert re.search(row, daemon.client(*arguments, "--table").text)


def test_doctor_tells_a_working_daemon_from_a_missing_one(daemon, sandbox):
    def findings(result):
        return {finding["check"]: finding for finding in map(json.loads, result.text.splitlines())}

    found = findings(daemon.client("doctor"))
    assert found["daemon"]["status"] == found["tracepoints"]["status"] == "ok"
    assert ("fix" in found["kprobes"]) != os.path.exists("/sys/bus/event_source/devices/kprobe")
    found = findings(sandbox.client("--socket", sandbox.path / "absent", "doctor", status=1))
    assert found["daemon"]["status"] == "blocked" and "absent" in found["daemon"]["detail"]


def test_the_socat_example_of_the_manual_runs(daemon, sandbox):
    for tool in "socat", "jq":
        need_tool(tool)
    text = (SOURCE / "docs/protocol.md").read_text()
    script, expected = re.search(r"```sh\n(.*?)```.*?```\n(.*?)```", text, re.DOTALL).groups()
    result = sandbox.run("sh", "-ec", script, env={"PERFSTREAM_SOCKET": str(daemon.socket)})
    assert result.text == expected
    assert not daemon.sessions()
