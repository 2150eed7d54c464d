"""The command line: help, usage errors, and the spec that options turn into."""

import re
import shutil

import pytest
from harness import LSEEK, PATIENCE, PERFSTREAM, SOURCE, need_tool, validate
from harness.scripted import ScriptedDaemon

HELPERS = {"export", "forward"}


def commands(client):
    return re.findall(r"^  ([a-z]+)  +\w", client("--help").text, re.MULTILINE)


def options(client, command):
    rows = client(command, "--help").text.partition("\nOptions:\n")[2].splitlines()
    return {option for row in rows for option in re.findall(r"(?<![\w-])--?\w[\w-]*", row[:31])}


def complete(sandbox, *words):
    script = ('source "$1"; shift; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _perfstream; '
              'printf "%s\\n" "${COMPREPLY[@]}"')
    return sandbox.run("bash", "-c", script, "bash", SOURCE / "client/cli/perfstream.bash", PERFSTREAM,
                       *words).text.split()


def test_every_command_has_examples_a_manual_entry_and_completion(client, sandbox):
    manual = (SOURCE / "docs/man/perfstream.1").read_text().replace("\\-", "-")
    names = commands(client)
    assert len(names) == 20 and set(complete(sandbox, "")) == set(names)
    for name in names:
        assert re.search(rf"^\.B[IR]? {name}\b", manual, re.MULTILINE), name
    for name in set(names) - HELPERS:
        assert re.search(rf"Examples?:\n  perf.*{name}", client("help", name).text), name
        known = options(client, name)
        assert "--help" in known
        assert {option for option in known if option[1] == "-"} == set(complete(sandbox, name, "--"))
        assert [option for option in known if not re.search(rf"{option}(?![\w-])", manual)] == []


def test_help_fits_80_columns(client, sandbox):
    texts = [client(*name, "--help").text for name in [[], *([name] for name in commands(client))]]
    texts.append(sandbox.run(PERFSTREAM.with_name("perfstreamd"), "--help").text)
    assert [row for text in texts for row in text.splitlines() if len(row) > 80] == []


@pytest.mark.parametrize("words, offered", [
    (["trace", "-e", "syscalls", ":", "sys_enter_lseek", "--by", "wh"], ["whence"]),
    (["trace", "-e", "'syscalls:sys_enter_lsee*'", "--by", "comm,off"], ["comm,offset"]),
    (["trace", "-e", LSEEK, "--where", "'fd==3&&names.wh"], ["fd==3&&names.whence"]),
    (["trace", "-e", LSEEK, "-e", "sched:sched_switch", "--filter", "wh"], []),
    (["trace", "-e", "sched:sched_switch", "--filter", "next_pi"], ["next_pid"]),
    (["follow", "calls", "--sum", "off"], ["offset"]),
    (["query", "--since", "today", "calls", "--hist", "off"], ["offset"]),
    (["query", "o"], ["old"]),
    (["forget", "o"], ["old"]),
    (["trace", "-e", "cpu-clock,syscall", ":", "%n"], ["%net"]),
    (["trace", "-e", "uprobe:a:b", "--args", "path", ":", "st"], ["str"]),
    (["trace", "--args", "a"], ["auto"]),
    (["trace", "--recipe", "commands,ho"], ["commands,host"]),
    (["start", "s", "--thi"], ["--thin"]),
    (["query", "calls", "--by", "unit,previous_"], ["unit,previous_unit"]),
    (["query", "--by", "comm", "calls", "--sum", "off"], ["offset"]),
    (["export", "-f", "h"], ["html"]),
])
def test_completion_knows_fields_and_histories(sandbox, daemon, workload, words, offered):
    daemon.start("calls", workload)
    daemon.start("old", workload, history="16M")
    daemon.call("session.stop", name="old")
    assert complete(sandbox, "--socket", daemon.socket, *words) == offered


@pytest.mark.parametrize("page", ["perfstream.1", "perfstream-session.5", "perfstreamd.8"])
def test_manual_pages_format_without_warnings(sandbox, page):
    result = sandbox.run(need_tool("groff"), "-t", "-man", "-ww", "-Tutf8", SOURCE / "docs/man" / page)
    assert result.stderr == "" and "SYNOPSIS" in re.sub(r".\x08|\x1b\[\d*m", "", result.text)


@pytest.mark.parametrize("arguments, message", [
    ("trcae", 'did you mean "trace"'),
    ("trace --durration 1", "did you mean --duration"),
    ("trace -e", "-e needs a value"),
    ("trace", "say what to trace"),
    ("trace --filter x -e a", "--filter must follow"),
    ("trace -e a --filter x --filter y", "takes one --filter"),
    ("trace --unit a --unit b", "takes one --unit"),
    ("trace --recipe exec --recorder -- true", "use start"),
    ("trace -e a --recorder --records exit -- true", "use start"),
    ("trace -e a -C 0 -C 1", "with commas"),
    ("trace -e a --unit a --unit b", "takes one --unit"),
    ("trace -e a -m 3Q", '-m: expected a size such as "64M", not "3Q"'),
    (f"stat -e a -I {'0' * 62}150", "too long for a duration"),
    ("trace -e a -p 12x", '-p: "12x" is not the id of a task'),
    ("trace -e a -p ,", "-p: the list is empty"),
    ("trace -e a -p 1 -a", "-a cannot be combined"),
    ("trace -e a -F 9 -c 9", "-c: it cannot be combined with frequency"),
    ("trace -e a -F 99999999999999999999", "-F: expected a whole number"),
    ("trace -e a --call-graph lbr", "known values: none, fp, dwarf, auto"),
    ("-H host trace -e a -- true", "-H cannot be combined with a command"),
    ("start -e a", "an argument is missing"),
    ("start a/b -e a", "cannot name a session"),
    ("stop a b", 'unexpected argument "b"'),
    ("follow a --from 12", "--from: expected now, start or a cursor"),
    ("sessions --json --table", "not both"),
    ("top", "top needs a terminal"),
])
def test_a_usage_error_exits_2_before_any_daemon_is_asked(client, sandbox, arguments, message):
    result = client("--socket", sandbox.path / "absent", *arguments.split(), status=2)
    assert message in result.stderr and result.stdout == b""


def requested_spec(sandbox, *arguments, **keys):
    scripted = ScriptedDaemon(sandbox)
    process = scripted.spawn_client("start", "s", *arguments, **keys)
    call = scripted.accept().answer(name="s")
    assert process.wait(PATIENCE) == 0
    validate(call.request, "request")
    validate(call.params, "spec")
    return call.params


def test_options_become_the_keys_of_a_spec(sandbox):
    (sandbox.path / "program").touch()
    spec = requested_spec(
        sandbox, "-e", "a:b,uprobe:./program:main", "-e", "c:*", "--filter", 'x == "y"', "-p", "1,2 3", "-t4",
        "-C", "0-1", "-F99", "--call-graph=dwarf,16K", "-g", "-m", "1M,4M", "--backlog", "8m", "-I", "250",
        "--duration", "1h", "--records", "comm,exit", "--sample", "addr", "--recorder",
        "--cpu-budget", "2.5%", "--readers", "adm", cwd=sandbox.path)
    assert spec == {
        "name": "s", "pids": [1, 2, 3], "tids": [4], "cpus": "0-1", "frequency": 99, "call_graph": "dwarf",
        "events": [f"a:b,uprobe:{sandbox.path}/program:main", {"event": "c:*", "filter": 'x == "y"'}],
        "stack_size": "16K", "ring": "1M", "aux": "4M", "backlog": "8m", "interval": "250ms",
        "duration": "1h", "records": ["comm", "exit"], "sample": ["addr"], "recorder": True,
        "cpu_budget": 2.5, "readers": ["adm"]}


def test_options_override_a_spec_file(sandbox):
    path = sandbox.path / "spec.json"
    path.write_text('\ufeff// web\r\n{"events": ["a"], "unit": "u", "period": 5, "ring": "1M",}\r\n')
    assert requested_spec(sandbox, "--spec", path, "-p", "9", "-F", "10") == {
        "name": "s", "events": ["a"], "pids": [9], "frequency": 10, "ring": "1M"}


def test_a_fault_in_a_spec_file_has_its_line(client, sandbox):
    path = sandbox.path / "spec.json"
    path.write_text('{\n"events": ["a"],\n"backlg": 1}')
    result = client("--socket", sandbox.path / "absent", "start", "s", "--spec", path, status=1)
    assert result.stderr == f'perfstream: {path}:3: unknown key "backlg"; did you mean "backlog"?\n'


def test_a_named_socket_without_a_daemon_is_a_failure_that_spares_the_output(client, sandbox):
    kept, new, mark = (sandbox.path / name for name in ("kept", "new", "mark"))
    kept.write_text("precious")
    for output in kept, new:
        result = client("trace", "-e", "a", "-o", output, "touch", mark, status=1,
                        env={"PERFSTREAM_SOCKET": str(sandbox.path / "absent")})
        assert f"no daemon listens on {sandbox.path}/absent" in result.stderr
    assert kept.read_text() == "precious" and not new.exists() and not mark.exists()


def test_replay_refuses_to_overwrite_its_input(client, sandbox):
    path = sandbox.path / "perf.data"
    path.write_text("precious")
    assert "would overwrite" in client("replay", path, "-o", path, status=2).stderr
    assert path.read_text() == "precious"


def test_helpers_are_found_after_the_prefix_has_moved(sandbox):
    helper = sandbox.path / "libexec/perfstream/perfstream-forward"
    helper.parent.mkdir(parents=True)
    helper.write_text('#!/bin/sh\nprintf "%s|" "$@"\n')
    helper.chmod(0o755)
    (sandbox.path / "bin").mkdir()
    moved = shutil.copy(PERFSTREAM, sandbox.path / "bin")
    result = sandbox.run(moved, "--socket", "a b", "forward", "--nats", "u", "--", "-n")
    assert result.text == "--socket|a b|--nats|u|--|-n|"
