"""What a stranger, a reader and a member of the group perfstream may do."""

import subprocess
import sys

import pytest

from guest import SOCKET, as_user
from harness import LSEEK, PERFSTREAM, numbers, wait_until

CHANGES = [("start", "new", "-e", LSEEK), ("trace", "-e", LSEEK, "--duration", "1s"), ("pause", "shared"),
           ("resume", "shared"), ("stop", "shared")]

HOLD_CONNECTIONS = """
import resource, socket, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))
held = [socket.socket(socket.AF_UNIX) for _ in range(1100)]
for each in held:
    each.connect(sys.argv[1])
print(flush=True)
sys.stdin.read()
"""


@pytest.fixture
def run_as(daemon, workload, sandbox, make_user):
    """Runs the client as one of the three. The ended sessions "shared" and "secret" hold three calls."""
    make_user("stranger")
    make_user("reader", "dashboards")
    make_user("member", "perfstream")
    daemon.start("shared", workload, readers=["dashboards"])
    daemon.start("secret", workload)
    workload.run("calls=3")
    workload.exit()
    return lambda user, *words, status=0: sandbox.run(*as_user(user, PERFSTREAM, *words), status=status)


@pytest.mark.smoke
def test_stranger_sees_nothing_and_learns_the_group(daemon, run_as):
    for command in [("sessions",), ("status",), ("events",), ("follow", "shared"), *CHANGES]:
        result = run_as("stranger", *command, status=1)
        assert result.stdout == b"" and "group" in result.stderr and "perfstream" in result.stderr[11:]
    assert daemon.sessions().keys() == {"shared", "secret"}


@pytest.mark.smoke
def test_reader_only_reads_and_only_its_sessions(daemon, run_as):
    assert numbers(run_as("reader", "follow", "shared", "--from", "start").lines) == [0, 1, 2]
    listing = run_as("reader", "sessions").text
    assert "shared" in listing and "secret" not in listing

    hidden = run_as("reader", "follow", "secret", status=1)
    absent = run_as("reader", "follow", "sekret", status=1)
    assert (hidden.stdout, hidden.stderr) == (b"", absent.stderr.replace("sekret", "secret"))
    for command in CHANGES:
        assert "group" in run_as("reader", *command, status=1).stderr
    assert daemon.sessions().keys() == {"shared", "secret"}


@pytest.mark.smoke
def test_member_controls_every_session(daemon, run_as):
    assert numbers(run_as("member", "follow", "secret", "--from", "start").lines) == [0, 1, 2]
    for command in ("start", "new", "-e", LSEEK), ("pause", "new"), ("stop", "secret"):
        run_as("member", *command)
    states = {name: info["state"] for name, info in daemon.sessions().items()}
    assert states == {"new": "paused", "shared": "ended"}
    lines = run_as("member", "trace", "-e", "sched:sched_process_exec", "--", "/bin/true").lines
    assert lines[1]["fields"]["filename"] == "/bin/true"


@pytest.mark.parametrize("user", ["stranger", "reader"])
def test_nobody_without_control_can_use_up_the_connections(daemon, sandbox, run_as, user):
    command = as_user(user, sys.executable, "-c", HOLD_CONNECTIONS, SOCKET)
    holder = sandbox.spawn(*command, stdin=subprocess.PIPE)
    assert holder.stdout.readline(), holder.log.read_text()
    assert "secret" in run_as("member", "sessions").text
    holder.stdin.close()
    wait_until(lambda: daemon.status()["connections"] < 5, "the connections to close")
