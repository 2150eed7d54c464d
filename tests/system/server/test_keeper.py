"""perfstreamd as a process: its options, socket, privileges, and how it replaces its worker."""

import os
import pwd
import re
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest

from harness import (PATIENCE, PERFSTREAMD, SOURCE, Connection, descriptors, frozen, is_alive, need_tool,
                     numbers, of_type, wait_until)
from harness.installation import WORKER, Installation, install
from harness.process import wait_for_sleeps


def process_status(pid):
    rows = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {key: value.split() for key, _, value in (row.partition(":") for row in rows)}


@pytest.fixture
def installed(sandbox, make_daemon):
    """A daemon that runs from copies of its programs, at `.program` and `.worker_program`."""
    copy = Installation(sandbox.path)
    daemon = copy.launch(make_daemon)
    daemon.program, daemon.worker_program = copy.keeper, copy.worker
    return daemon


@pytest.mark.parametrize("arguments, status, word", [
    (["--sockets", "x"], 2, "--help"),
    (["extra"], 2, "extra"),
    (["--state-dir="], 2, "--state-dir"),
    (["--memory-budget", "lots"], 2, "512M"),
    (["--private"], 2, "--socket"),
    (["--metrics-listen", "127.0.0.1:70000"], 1, "65535"),
    (["--metrics-listen", "127.0.0.1"], 1, "HOST:PORT"),
    (["--socket", "x" * 200], 1, "107 bytes"),
])
def test_bad_options_are_named_and_leave_no_socket(sandbox, arguments, status, word):
    path = sandbox.path / "socket"
    assert word in sandbox.run(PERFSTREAMD, "--socket", path, *arguments, status=status).stderr
    assert not path.exists()


def test_package_has_the_programs_version(sandbox):
    version = sandbox.run(PERFSTREAMD, "--version").text.split()[1]
    assert (SOURCE / "debian/changelog").read_text().startswith(f"perfstream ({version})")


def test_worker_has_no_privileges_and_inherits_nothing(make_daemon, sandbox):
    sandbox.env["ROOTS_SECRET"] = "1"
    with open(sandbox.path / "leaked", "w") as leaked:
        daemon = make_daemon(pass_fds=[leaked.fileno()], extra_groups=[4242])
    status = process_status(daemon.worker_pid)
    assert pwd.getpwuid(int(status["Uid"][0])).pw_name in ("perfstream", "nobody")
    assert len(set(status["Uid"])) == len(set(status["Gid"])) == 1 and status["Gid"][0] != "0"
    assert (status["Groups"], status["NoNewPrivs"]) == ([], ["1"])
    assert {int(status[key][0], 16) for key in status if key.startswith("Cap")} == {0}
    assert leaked.name not in descriptors(daemon.worker_pid)
    assert b"ROOTS_SECRET" not in Path(f"/proc/{daemon.worker_pid}/environ").read_bytes()


def test_daemon_of_an_ordinary_user_stays_that_user(make_daemon, sandbox):
    daemon = Installation(sandbox.path).launch(make_daemon, launch=False, user=4242, group=4242,
                                               extra_groups=[])
    for path in daemon.path, daemon.state_dir:
        os.chown(path, 4242, 4242)
    daemon.launch()
    assert process_status(daemon.worker_pid)["Uid"] == ["4242"] * 4
    assert "warning" not in daemon.log


def test_live_socket_is_kept_and_a_stale_one_replaced(daemon, sandbox):
    assert "another daemon" in sandbox.run(*daemon.command, status=1).stderr
    worker = daemon.status()["worker_pid"]

    daemon.process.kill()
    daemon.process.wait()
    wait_until(lambda: not is_alive(worker), "the worker to die with its keeper")
    assert daemon.socket.exists()
    daemon.launch()
    daemon.terminate()
    assert not daemon.socket.exists()


def test_file_in_the_sockets_place_is_left_alone(sandbox):
    path = sandbox.path / "notes"
    path.write_text("precious")
    assert "not a socket" in sandbox.run(PERFSTREAMD, "--socket", path, status=1).stderr
    assert path.read_text() == "precious"


def test_state_directory_is_never_shared_or_given_away(daemon, make_daemon, sandbox):
    assert daemon.state_dir.stat().st_uid == 0
    assert "another daemon has it" in make_daemon("--state-dir", daemon.state_dir).log
    (sandbox.path / "file").touch()
    assert "Not a directory" in make_daemon("--state-dir", sandbox.path / "file").log


def test_bare_metrics_port_is_on_loopback(make_daemon):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    make_daemon("--metrics-listen", port)
    rows = map(str.split, Path("/proc/net/tcp").read_text().splitlines())
    listening = [row[1] for row in rows if row[1].endswith(f":{port:04X}") and row[3] == "0A"]
    assert listening == [f"0100007F:{port:04X}"]


def test_systemd_hears_of_each_change(make_daemon, sandbox):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(sandbox.path / "notify"))
        manager.settimeout(PATIENCE)

        def expect(word):
            while not (message := manager.recv(4096).decode()).startswith(word):
                pass
            return message

        daemon = make_daemon(env={"NOTIFY_SOCKET": manager.getsockname(), "WATCHDOG_USEC": "30000000"})
        assert "\nSTATUS=" in expect("READY=1")
        expect("WATCHDOG=1")
        daemon.reload()
        expect("RELOADING=1")
        expect("READY=1")
        daemon.terminate()
        expect("STOPPING=1")


def test_socket_from_systemd_outlives_the_daemon(sandbox):
    path = sandbox.path / "socket"
    process = sandbox.spawn(need_tool("systemd-socket-activate"), "--listen", path, PERFSTREAMD,
                            "--socket", sandbox.path / "unused")
    wait_until(lambda: "Listening" in process.log.read_text(), "the socket")
    with Connection(path) as connection:
        assert connection.call("daemon.status")["pid"] == process.pid
    process.terminate()
    assert process.wait(PATIENCE) == 0
    assert path.exists() and not (sandbox.path / "unused").exists()


def test_status_and_doctor_ask_for_a_restart_when_the_keeper_is_old(installed):
    def asked():
        needed = installed.status()["restart_needed"]
        for command in ("status", "doctor"):
            assert ("systemctl restart" in installed.client(command, "--table").text) == needed
        return needed

    assert not asked()
    install(PERFSTREAMD.read_bytes(), installed.program)
    installed.reload()
    assert not asked()
    install(PERFSTREAMD.read_bytes() + b"newer", installed.program)
    assert asked()
    installed.reload()
    assert asked()
    installed.terminate()
    installed.launch()
    assert not asked()


def test_broken_upgrade_is_ridden_out(installed, workload):
    installed.start("calls", workload)
    install(b"#!/bin/sh\nexit 3\n", installed.worker_program)
    installed.process.send_signal(signal.SIGHUP)
    wait_until(lambda: installed.log.count("status 3") >= 3, "the keeper to try again")
    workload.run("calls=100")

    install(WORKER.read_bytes(), installed.worker_program)
    installed.wait_for_worker()
    assert numbers(installed.collect("calls")) == list(range(100))


def test_upgrade_to_another_state_version_restarts_in_full(installed, workload):
    before = installed.start("calls", workload)
    program, count = re.subn(b"state layout %d", b"other layout %d", WORKER.read_bytes())
    assert count
    install(program, installed.worker_program)
    status = installed.reload()
    assert (status["pid"], status["worker_restarts"]) == (installed.pid, 0)

    wait_until(lambda: installed.sessions().get("calls", {}).get("state") == "running", "the session")
    workload.run("calls=3")
    lines = installed.collect("calls")
    assert lines[0]["id"] != before["id"]
    assert ([line["where"] for line in of_type(lines, "lost")], numbers(lines)) == (["restart"], [0, 1, 2])


def test_stop_between_two_workers_is_not_missed(daemon):
    worker = daemon.worker_pid
    with frozen(daemon.pid):
        os.kill(worker, signal.SIGKILL)
        wait_until(lambda: not is_alive(worker), "the worker to die")
        daemon.process.terminate()
    assert daemon.process.wait(PATIENCE) == 0


def test_replacing_workers_leaks_nothing_in_the_keeper(daemon, workload):
    def kinds():
        names = (re.sub(r"\d+", "", name) for name in descriptors(daemon.pid))
        return [name for name in names if name != "/" and "tracing" not in name]

    daemon.start("calls", workload)
    before = kinds()
    for _ in range(10):
        daemon.kill_worker()
    wait_until(lambda: kinds() == before, "the old channels to close")
    wait_until(lambda: process_status(daemon.pid)["Threads"] == ["5"], "their threads to end")


def test_private_daemon_ends_with_its_pipe(sandbox):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("")
        listener.listen()
        process = sandbox.spawn("bash", "-c", f'exec "$0" --private 3<&{listener.fileno()}', PERFSTREAMD,
                                stdin=subprocess.PIPE, pass_fds=[listener.fileno()])
        with Connection(listener.getsockname().decode()) as connection:
            worker = connection.call("daemon.status")["worker_pid"]
    process.stdin.close()
    assert process.wait(PATIENCE) == 0 and not is_alive(worker)


@pytest.mark.long
def test_stopped_worker_is_killed_and_nothing_is_lost(daemon, workload):
    daemon.start("calls", workload)
    worker = daemon.worker_pid
    os.kill(worker, signal.SIGSTOP)
    workload.run("calls=100")
    daemon.wait_for_worker(other_than=worker)
    assert "SIGKILL" in daemon.log and "SIGABRT" not in daemon.log
    assert numbers(daemon.collect("calls")) == list(range(100))


@pytest.mark.long
def test_silent_worker_is_aborted(installed):
    ready = 'printf "\\\\001%0255d" 0 >&3'
    install(f"#!/bin/sh\nulimit -c 0\n{ready}\necho silent worker >&2\nexec sleep 600\n".encode(),
            installed.worker_program)
    installed.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "silent worker" in installed.log, "it")
    install(WORKER.read_bytes(), installed.worker_program)
    installed.wait_for_worker()
    assert "SIGABRT" in installed.log


@pytest.mark.long
def test_time_that_both_were_frozen_is_not_held_against_the_worker(daemon):
    worker = daemon.worker_pid
    with frozen(daemon.pid):
        os.kill(worker, signal.SIGSTOP)
        time.sleep(13)
    # Between two sleeps the keeper has looked at its watchdog, with the worker still silent.
    wait_for_sleeps(daemon.pid, 2)
    os.kill(worker, signal.SIGCONT)
    assert daemon.status()["worker_pid"] == worker
