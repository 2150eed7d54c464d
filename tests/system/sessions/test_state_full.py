"""A session that cannot be saved says so, and is saved once there is room."""

import json

import pytest

from harness import LSEEK, wait_until
from harness.small_disk import SmallDiskDaemon


@pytest.fixture
def daemon(sandbox, tracepoints_held):
    return SmallDiskDaemon(sandbox, 256 << 10)


def make_room_and_restart(daemon):
    daemon.make_room()
    wait_until(lambda: "warnings" not in daemon.status("s"), "the session to be saved")
    daemon.terminate()
    daemon.launch()


def test_start_says_that_the_session_will_not_survive_a_restart(daemon, workload):
    daemon.fill()
    started = daemon.client("start", "s", "-e", LSEEK, "-p", workload.pid)
    [warning] = json.loads(started.text)["warnings"]
    assert "will not survive a restart" in warning and "No space left" in warning
    assert warning in started.stderr and daemon.status("s")["warnings"] == [warning]
    make_room_and_restart(daemon)
    assert daemon.status("s")["state"] == "running"


@pytest.mark.parametrize("commands, state", [(["pause"], "paused"), (["pause", "resume"], "running")])
def test_pause_and_resume_say_that_a_restart_would_undo_them(daemon, workload, commands, state):
    daemon.start("s", workload)
    for command in commands[:-1]:
        assert not daemon.client(command, "s").stderr
    daemon.fill()
    assert "No space left" in daemon.client(commands[-1], "s").stderr
    make_room_and_restart(daemon)
    assert daemon.status("s")["state"] == state


def test_a_session_that_came_back_on_a_full_disk_stays_stopped(daemon, workload):
    daemon.start("s", workload)
    daemon.terminate()
    daemon.fill()
    daemon.launch()
    assert "will not survive" not in daemon.status("s")["warnings"][0]
    daemon.stop("s")
    daemon.terminate()
    daemon.launch()
    assert not daemon.sessions()


def test_a_daemon_that_has_no_state_directory_says_so_to_each_start(daemon, workload):
    daemon.terminate()
    daemon.state_dir = daemon.state_dir / "missing" / "too"
    daemon.launch()
    assert "will not survive a restart" in daemon.start("s", workload)["warnings"][0]
