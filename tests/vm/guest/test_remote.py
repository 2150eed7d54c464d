"""-H against a real sshd on the guest's loopback, with throw-away keys."""

import os
import shutil
import signal
from pathlib import Path

import pytest

from guest import run, systemctl
from harness import LSEEK, PATIENCE, PERFSTREAM, numbers, parse_lines, wait_until
from harness.nats import Server
from harness.process import children

HOST = "remote@127.0.0.1"


@pytest.fixture(scope="module")
def keys():
    host_key, user_key = Path("/etc/ssh/ssh_host_ed25519_key"), Path("/root/.ssh/id_ed25519")
    user_key.parent.mkdir(0o700, exist_ok=True)
    for key in host_key, user_key:
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
    (user_key.parent / "known_hosts").write_text("127.0.0.1 " + host_key.with_suffix(".pub").read_text())
    (user_key.parent / "config").write_text("BatchMode yes\nKexAlgorithms curve25519-sha256\n")
    Path("/etc/ssh/sshd_config.d/test.conf").write_text("ListenAddress 127.0.0.1\n")
    systemctl("start", "ssh.service")
    yield user_key.with_suffix(".pub")
    systemctl("stop", "ssh.service")


@pytest.fixture
def remote(daemon, keys, make_user, sandbox):
    """Runs the client through ssh, as a member of the group."""
    folder = Path("/home", make_user("remote", "perfstream"), ".ssh")
    folder.mkdir()
    shutil.copy(keys, folder / "authorized_keys")
    return lambda *arguments, **options: sandbox.client("-H", HOST, *arguments, **options)


@pytest.mark.smoke
def test_session_is_controlled_through_ssh(daemon, remote, workload):
    remote("start", "calls", "-e", LSEEK, "-p", workload.pid)
    workload.run("calls=5")
    workload.exit()
    assert numbers(remote("follow", "calls", "--from", "start").lines) == list(range(5))
    remote("stop", "calls")
    assert daemon.sessions() == {}


def test_every_other_command_works_through_ssh(daemon, remote, workload):
    daemon.start("calls", workload, recorder=True)
    workload.run("calls=5")
    for command, word in [(("sessions",), "calls"), (("status", "calls"), "running"),
                          (("events", LSEEK), LSEEK),
                          (("describe", LSEEK), "whence"), (("recipes",), "description"),
                          (("snapshot", "calls"), '"offset":4'),
                          (("trace", "-e", LSEEK, "--duration", "200ms"), '"end"'),
                          (("stat", "-e", "cpu-clock", "--duration", "200ms"), "cpu-clock")]:
        assert word in remote(*command).text
    for command, state in ("pause", "paused"), ("resume", "running"):
        remote(command, "calls")
        assert daemon.status("calls")["state"] == state


def test_remote_session_is_forwarded(daemon, remote, sandbox, workload):
    server = Server(sandbox)
    daemon.start("calls", workload)
    workload.run("calls=5")
    workload.exit()
    remote("forward", "calls", "--nats", server.url)
    assert [numbers(lines) for lines in server.streams().values()] == [list(range(5))]


def test_follower_rides_out_a_dropped_connection(daemon, remote, sandbox, workload):
    daemon.start("calls", workload)
    path = sandbox.path / "followed"
    with path.open("wb") as output:
        follower = sandbox.spawn(PERFSTREAM, "-H", HOST, "follow", "calls", "--from", "start", stdout=output)
    workload.run("calls=50")
    wait_until(lambda: b'"offset":49' in path.read_bytes(), "the first calls")
    os.kill(children(follower.pid)[0], signal.SIGKILL)
    workload.run("calls=50")
    wait_until(lambda: b'"offset":99' in path.read_bytes(), "the calls after the drop")
    daemon.stop("calls")
    assert follower.wait(PATIENCE) == 0
    assert numbers(parse_lines(path.read_bytes())) == list(range(100))


def test_shell_characters_stay_text(daemon, remote, sandbox, workload):
    name = "a; touch x $(touch y) `touch z` '\""
    remote("start", name, "-e", LSEEK, "-p", workload.pid)
    assert daemon.sessions().keys() == {name}

    socket = sandbox.path / name
    socket.symlink_to(daemon.socket)
    assert "touch y" in remote("--socket", socket, "sessions").text
    assert list(Path("/home/remote").glob("[xyz]")) == []


def test_host_that_starts_with_a_dash_is_no_option(sandbox):
    trace = sandbox.path / "ran"
    result = sandbox.client("-H", f"-oProxyCommand=touch {trace}", "sessions", status=None)
    assert result.status in (1, 2) and not trace.exists()


def test_command_cannot_be_traced_remotely(sandbox):
    assert "-H" in sandbox.client("-H", HOST, "trace", "-e", LSEEK, "--", "true", status=2).stderr
