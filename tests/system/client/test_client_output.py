"""No program reports success when its standard output has gone nowhere, or when it has nothing to show."""

import os
import re
import subprocess

import pytest

from harness import LSEEK, PATIENCE, PERFSTREAM, program
from harness.exports import SESSION, encode, sample
from recording import pipe_form, sample as record

FAULTS = {
    "full": (lambda: os.dup2(os.open("/dev/full", os.O_WRONLY), 1), "No space left on device"),
    "closed": (lambda: os.close(1), "Bad file descriptor"),
}

# Each command with arguments that make it print. They run in this order against one daemon.
COMMANDS = {
    "trace": [f"-e {LSEEK} -- true", "-e syscalls:sys_enter_exit_group --table -- true"],
    "stat": ["-e task-clock -- true"],
    "start": [f"new -e {LSEEK} -p PID"],
    "pause": ["s"],
    "resume": ["s"],
    "follow": ["s --from start"],
    "snapshot": ["recorder", "--list --table"],
    "sessions": ["", "--table"],
    "status": [""],
    "stop": ["s"],
    "replay": ["perf.data", "perf.data --table"],
    "export": ["-f folded stream", "-f svg stream", "-f pprof stream", "-f chrome -o /dev/stdout stream"],
    "query": ["--file stream", "--file stream --by comm --table", "recorder"],
    "events": [LSEEK],
    "describe": [LSEEK],
    "recipes": [""],
    "doctor": [""],
    "top": [],  # refuses anything but a terminal
    "forward": [],  # prints only its help
    "forget": [],  # needs the history of a stopped session
}


def assert_fails(sandbox, fault, *command):
    damage, cause = FAULTS[fault]
    result = sandbox.run(*command, preexec_fn=damage, cwd=sandbox.path, status=None)
    assert result.status == 1 and re.search(f"cannot write .*: {cause}", result.stderr), command


def test_the_table_has_every_command(client):
    assert set(re.findall(r"^  ([a-z]+)  +\w", client("--help").text, re.MULTILINE)) == set(COMMANDS)


@pytest.mark.parametrize("fault", FAULTS)
def test_help_and_version_fail(sandbox, fault):
    program("perfstream-forward")
    for words in [["--help"], ["--version"], ["help"], *([name, "--help"] for name in COMMANDS)]:
        assert_fails(sandbox, fault, PERFSTREAM, *words)
    assert_fails(sandbox, fault, program("perfstream-replay"), "--help")
    for words in ["--help"], ["--version"], ["--check", "--config-dir", sandbox.path]:
        assert_fails(sandbox, fault, program("perfstreamd"), *words)


@pytest.mark.parametrize("fault", FAULTS)
def test_every_command_fails(sandbox, daemon, workload, fault):
    daemon.start("s", workload)
    daemon.start("recorder", workload, recorder=True)
    (sandbox.path / "perf.data").write_bytes(pipe_form([record(1)]))
    (sandbox.path / "stream").write_bytes(encode([SESSION, sample("main")]))
    for name, uses in COMMANDS.items():
        for use in uses:
            words = use.replace("PID", str(workload.pid)).split()
            assert_fails(sandbox, fault, PERFSTREAM, "--socket", daemon.socket, name, *words)


@pytest.mark.parametrize("fault", FAULTS)
def test_bridge_fails(daemon, fault):
    damage, cause = FAULTS[fault]
    bridge = daemon.spawn_client("bridge", stdin=subprocess.PIPE, preexec_fn=damage, bufsize=0)
    bridge.stdin.write(b'{"jsonrpc":"2.0","id":1,"method":"session.list"}\n')
    assert bridge.wait(PATIENCE) == 1 and cause in bridge.log.read_text()


def test_closed_output_is_no_failure_where_nothing_is_written_to_it(sandbox, client):
    client("export", "-f", "folded", "-o", "/dev/null", input=encode([SESSION, sample("main")]),
           preexec_fn=FAULTS["closed"][0])


@pytest.mark.parametrize("form", ["--json", "--table"])
def test_trace_without_samples_says_so(daemon, form):
    result = daemon.client("trace", "-e", LSEEK, "--filter", "fd == 12345", form, "--", "true")
    assert result.stderr == "perfstream: 0 samples, 0 lost\n"
