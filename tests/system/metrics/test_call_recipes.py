"""The recipes that are made of `syscall:` events, on real programs and on each kind of target."""

import fcntl
import os
import re
import socket
import subprocess
import time
from pathlib import Path

import pytest
from harness import PATIENCE, need_tool, samples, wait_until
from harness.faults import python
from harness.made_history import time_ns
from harness.metrics import free_port

RECIPES = ["commands", "failed-opens", "connections", "slow-calls"]


def trace(daemon, recipe, *command, **options):
    return daemon.client("trace", "--recipe", recipe, "--", *command, **options).lines


def table(daemon, recipe, *command, **options):
    return daemon.client("trace", "--recipe", recipe, "--table", "--", *command, **options).text


def calls(lines, *names):
    return [line for line in samples(lines) if line["event"].removeprefix("syscall:") in names]


def result(line):
    return line.get("names", {}).get("ret", "ok")


def wait_until_blocked(pid, where):
    """Waits until the process has slept in such a kernel function for longer than slow-calls tolerates."""
    wait_until(lambda: where in Path(f"/proc/{pid}/wchan").read_text(), f"a wait for a {where}")
    slow_from = time.monotonic() + 0.011
    wait_until(lambda: time.monotonic() > slow_from)


@pytest.fixture
def server():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]


def test_commands_tells_who_ran_what_and_how_it_ended(daemon):
    script = ("cd /usr; /bin/sh -c 'exit 3'; /bin/sh -c 'kill -USR1 $$'; "
              "exec /usr/bin/setpriv --reuid 65534 /bin/true 'a b'")
    lines = trace(daemon, "commands", "/bin/sh", "-c", script)
    shell, exiting, killed, _, unprivileged = calls(lines, "execve")
    assert exiting["fields"].items() >= {"argv": ["/bin/sh", "-c", "exit 3"], "ppid": shell["pid"], "uid": 0,
                                         "cwd": "/usr"}.items()
    assert unprivileged["fields"].items() >= {"argv": ["/bin/true", "a b"], "uid": 65534}.items()
    assert [(line["pid"], line["fields"]["status"], line.get("names", {}).get("signal"))
            for line in calls(lines, "exited")] == [
        (exiting["pid"], 3, None), (killed["pid"], 0, "SIGUSR1"), (shell["pid"], 0, None)]
    text = table(daemon, "commands", "/bin/sh", "-c", script)
    assert re.search(r'execve\("/bin/sh", \["/bin/sh", "-c", "exit 3"\].*\) = 0 .* uid=0 cwd="/usr"\n', text)
    assert "exited with status 3" in text and "killed by SIGUSR1" in text


@pytest.mark.parametrize("command", [["/bin/true"], python(
    "import ctypes, threading\n"
    "threading.Thread(target=threading.Event().wait, args=[0.05]).start()\n"
    "ctypes.CDLL(None).pthread_exit(None)")], ids=["first thread", "later thread"])
def test_a_command_s_age_leaves_out_its_wait_for_the_session(daemon, command):
    lines = trace(daemon, "commands", *command)
    [start], [end] = calls(lines, "execve"), calls(lines, "exited")
    age = end["fields"]["duration"]
    assert start["fields"]["duration"] < age <= time_ns(end["time"]) - time_ns(lines[0]["started"])


def test_commands_shows_a_failed_exec_but_no_search_along_the_path(daemon):
    lines = trace(daemon, "commands", "/bin/sh", "-c",
                  "PATH=/absent/bin:/bin /usr/bin/env true; /absent/bin/x; /etc/passwd", status=126)
    assert [(line["fields"]["filename"], result(line)) for line in calls(lines, "execve")][2:] == [
        ("/bin/true", "ok"), ("/absent/bin/x", "ENOENT"), ("/etc/passwd", "EACCES")]


def test_failed_opens_names_the_file_and_the_error(daemon):
    command = ("sh", "-c", "cat /etc/passwd /absent /etc/passwd/x >/dev/null; echo >/usr; :")
    lines = trace(daemon, "failed-opens", *command, env={"LC_ALL": "C", "LD_LIBRARY_PATH": ""})
    assert [(line["fields"]["filename"], result(line)) for line in samples(lines)] == [
        ("/absent", "ENOENT"), ("/etc/passwd/x", "ENOTDIR"), ("/usr", "EISDIR")]
    assert re.search(r'cat +openat\(AT_FDCWD, "/absent", O_RDONLY\) = ENOENT  [\d.]+ [num]?s\n',
                     table(daemon, "failed-opens", *command))


def test_connections_shows_both_ends_of_tcp_udp_and_unix(daemon, sandbox):
    path = str(sandbox.path / "unix")
    program = python("import socket as s, sys\n"
                     "s.if_nameindex()\n"
                     "for family, address in (s.AF_INET, ('127.0.0.1', 0)), (s.AF_UNIX, sys.argv[1]):\n"
                     "    server, client = s.socket(family), s.socket(family)\n"
                     "    server.bind(address); server.listen(); server.setblocking(False)\n"
                     "    try: server.accept()\n"
                     "    except BlockingIOError: server.setblocking(True)\n"
                     "    client.connect(server.getsockname())\n"
                     "    accepted = server.accept()[0]\n"
                     "    client.send(b'x'); accepted.recv(1); client.sendmsg([b'x']); accepted.recvmsg(1)\n"
                     "    if family == s.AF_INET: print(server.getsockname()[1], client.getsockname()[1])\n"
                     "server, client = (s.socket(type=s.SOCK_DGRAM) for _ in 'ab')\n"
                     "server.bind(('127.0.0.1', 0))\n"
                     "client.sendto(b'x', server.getsockname()); server.recvfrom(1)\n"
                     "client.sendmsg([b'x'], [], 0, server.getsockname()); server.recvmsg(1)\n"
                     "print(server.getsockname()[1], client.getsockname()[1])")
    done = daemon.client("trace", "--recipe", "connections", "--", *program, path)
    tcp_to, tcp_from, udp_to, udp_from = (f"127.0.0.1:{port}" for port in done.stderr.split())
    expected = [("connect", tcp_to), ("accept4", tcp_from), ("connect", path), ("accept4", path),
                ("sendto", udp_to), ("recvfrom", udp_from), ("sendmsg", udp_to), ("recvmsg", udp_from)]
    assert [line["event"] for line in samples(done.lines)] == [f"syscall:{name}" for name, _ in expected]
    for line, (_, address) in zip(samples(done.lines), expected):
        assert result(line) == "ok" and any(str(value).endswith(address) for value in
                                            (*line["fields"].values(), line["names"]["fd"])), line


def test_connections_has_the_result_of_a_connect_that_does_not_block(daemon, server):
    closed = free_port()
    for port, status, error in (server, 0, None), (closed, 1, "ECONNREFUSED"):
        lines = trace(daemon, "connections", *python(
            f"import socket; s = socket.socket(); s.settimeout(60); s.connect(('127.0.0.1', {port}))"),
            status=status)
        attempt, outcome = samples(lines)
        assert (attempt["fields"]["uservaddr"], result(attempt)) == (f"127.0.0.1:{port}", "EINPROGRESS")
        assert outcome["fields"]["fd"] == attempt["fields"]["fd"]
        assert outcome["names"].get("error") == error and bool(outcome["fields"]["error"]) == bool(error)


def test_connections_reads_well_for_a_real_client(daemon):
    need_tool("socat")
    address = f"127.0.0.1:{free_port()}"
    text = table(daemon, "connections", "socat", "-", f"TCP:{address},connect-timeout=60", status=1)
    assert re.search(rf'connect\(\d+<.*>, "{address}", 16\) = EINPROGRESS', text)
    assert "ECONNREFUSED" in text.splitlines()[-1]


def test_connections_has_it_too_where_the_program_just_reads(daemon):
    lines = trace(daemon, "connections", *python(
        "import os, select, socket; s = socket.socket(); s.setblocking(False)\n"
        f"s.connect_ex(('127.0.0.1', {free_port()})); select.select([s], [], []); os.read(s.fileno(), 1)"),
        status=1)
    assert list(map(result, samples(lines))) == ["EINPROGRESS", "ECONNREFUSED"]


def test_slow_calls_shows_a_lock_and_a_hang_and_no_idle_wait(daemon, sandbox, cgroup):
    path = sandbox.path / "lock"
    program = python("import fcntl, select, sys, threading, time\n"
                     "time.sleep(0.02); select.select([], [], [], 0.02); select.epoll().poll(0.02)\n"
                     "select.poll().poll(20); threading.Event().wait(0.02)\n"
                     "fcntl.flock(file := open(sys.argv[1]), fcntl.LOCK_EX)\n"
                     "sys.stdin.read()")
    daemon.start("s", cgroup, recipe="slow-calls")
    with path.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        process = sandbox.spawn(*cgroup.wrapper, *program, path, stdin=subprocess.PIPE)
        wait_until_blocked(process.pid, "lock")
    wait_until_blocked(process.pid, "pipe")
    lines = daemon.collect("s")
    assert all(line["fields"]["duration"] >= 10_000_000 for line in samples(lines))
    assert not [line for line in samples(lines) if re.search("sleep|select|poll|futex", line["event"])]
    assert [line["names"]["fd"] for line in calls(lines, "flock")] == [str(path)]
    assert [(line["event"], line["fields"]["fd"]) for line in samples(lines) if "unfinished" in line] == [
        ("syscall:read", 0)]


@pytest.mark.parametrize("target", ["pid", "cgroup", "some CPUs"])
def test_each_recipe_takes_each_target(daemon, sandbox, cgroup, server, target):
    shell = sandbox.spawn(*cgroup.wrapper, "bash", "-c",
                          f"echo; read; cat /absent; : </dev/tcp/127.0.0.1/{server}; : $(sleep 0.05)",
                          stdin=subprocess.PIPE)
    shell.stdout.readline()
    keys = {"pids": [shell.pid]} if target == "pid" else cgroup.target
    if target == "some CPUs":
        cpu = min(os.sched_getaffinity(0))
        os.sched_setaffinity(shell.pid, {cpu})
        keys = keys | {"cpus": str(cpu)}
    for recipe in RECIPES:
        daemon.start(recipe, recipe=recipe, **keys)
    shell.communicate(b"\n", timeout=PATIENCE)
    values = {recipe: [value for line in samples(daemon.collect(recipe))
                       for value in (line["event"], *line["fields"].values())] for recipe in RECIPES}
    assert ["cat", "/absent"] in values["commands"] and "/absent" in values["failed-opens"]
    assert f"127.0.0.1:{server}" in values["connections"] and "syscall:read" in values["slow-calls"]
