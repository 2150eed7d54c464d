"""`follow` across dropped connections and its own restarts, here and through ssh."""

import datetime
import json
import os
import random
import signal
import zoneinfo

import pytest
from harness import BUILD, PATIENCE, PERFSTREAM, numbers, parse_lines, validate, wait_until
from harness.scripted import SESSION_ID, ScriptedDaemon, encode, end_line, sample_line, session_line

OTHER_ID = "00000000000000bb"
GAP = {"type": "lost", "where": "restart", "count": None}


@pytest.fixture
def scripted(sandbox):
    return ScriptedDaemon(sandbox)


def finish(process, status=0):
    output = process.communicate(timeout=PATIENCE)[0]
    assert process.returncode == status, process.log.read_text()
    return output


def test_a_cut_line_is_dropped_and_asked_for_again(scripted):
    follower = scripted.spawn_client("follow", "s", "-e", "a:*")
    missed = {"type": "lost", "where": "subscriber", "count": 3, "from_seq": 7, "to_seq": 9}
    scripted.accept().stream(sample_line(6), missed, encode(sample_line(10))[:-1], seq=5).close()
    call = scripted.accept()
    validate(call.request, "request")
    assert call.params == {"name": "s", "from": f"{SESSION_ID}:9", "earlier": True, "events": ["a:*"]}
    call.stream(sample_line(10), end_line(11), seq=9)
    assert finish(follower) == encode(session_line(), sample_line(6), missed, sample_line(10), end_line(11))
    assert "2 samples, 3 lost (subscriber: 3" in follower.log.read_text()


@pytest.mark.parametrize("restarted", [False, True])
def test_a_replaced_session_is_followed_from_its_start_behind_one_gap(scripted, restarted):
    follower = scripted.spawn_client("follow", "s")
    scripted.accept().stream(sample_line(1)).close()
    call = scripted.accept().refuse(9, id=OTHER_ID, restarted=restarted).next()
    assert call.params["from"] == "start"
    call.stream(*[GAP] * restarted, end_line(2), id=OTHER_ID, restarted=restarted)
    header = session_line(OTHER_ID, restarted=restarted)
    expected = encode(session_line(), sample_line(1), header, GAP, end_line(2))
    assert finish(follower) == expected


def test_a_foreign_cursor_from_the_user_is_a_failure(scripted):
    follower = scripted.spawn_client("follow", "s", "--from", f"{OTHER_ID}:1")
    scripted.accept().refuse(9, "another session's\x1b[2J")
    assert finish(follower, 1) == b""
    assert follower.log.read_text() == "perfstream: another session's\\x1b[2J\n"


def test_wait_outlasts_a_missing_session(scripted):
    follower = scripted.spawn_client("follow", "s", "--wait")
    scripted.accept().refuse(2)
    scripted.accept().stream(end_line(1))
    assert finish(follower) == encode(session_line(), end_line(1))


def test_a_reader_that_leaves_ends_a_quiet_follower(scripted):
    follower = scripted.spawn_client("follow", "s")
    scripted.accept().stream()
    follower.stdout.readline()
    follower.stdout.close()
    assert follower.wait(PATIENCE) == 0 and follower.log.read_text() == ""


def test_ctrl_c_while_a_trace_starts_ends_it_in_good_order(scripted):
    tracer = scripted.spawn_client("trace", "-e", "a:b")
    call = scripted.accept()
    tracer.send_signal(signal.SIGINT)
    call.answer(name="s").next().stream()
    assert scripted.accept().answer().method == "session.stop"
    call.send(sample_line(1), end_line(2))
    assert finish(tracer) == encode(session_line(), sample_line(1), end_line(2))


def test_a_full_disk_is_a_failure(scripted):
    follower = scripted.spawn_client("follow", "s", "-o", "/dev/full")
    scripted.accept().stream()
    finish(follower, 1)
    assert "cannot write /dev/full: No space left" in follower.log.read_text()


class Log:
    def __init__(self, daemon):
        self.daemon = daemon
        self.path, self.cursor = daemon.sandbox.path / "log", daemon.sandbox.path / "cursor"

    def follow(self):
        return self.daemon.spawn_client("follow", "s", "--cursor-file", self.cursor, "-o", self.path)

    def wait_for(self, seq):
        wait_until(lambda: f'{SESSION_ID}:{seq}"' in self.cursor.read_text(), f"line {seq} to be noted")


@pytest.mark.parametrize("rotation", [None, "rename", "truncate"])
def test_lines_written_after_the_last_note_are_not_repeated(scripted, rotation):
    log = Log(scripted)
    follower = log.follow()
    scripted.accept().stream(sample_line(1))
    log.wait_for(1)
    follower.kill()
    follower.wait()
    with log.path.open("wb" if rotation == "truncate" else "ab") as file:
        file.write(encode(sample_line(2)) + encode(sample_line(3))[:30])
    if rotation == "rename":
        log.path.rename(f"{log.path}.1")

    follower = log.follow()
    call = scripted.accept()
    assert call.params["from"] == f"{SESSION_ID}:2"
    call.stream(sample_line(3), end_line(4), seq=2)
    finish(follower)
    whole = [session_line(), sample_line(1), sample_line(2), sample_line(3), end_line(4)]
    expected = encode(*whole[{None: 0, "truncate": 2, "rename": 3}[rotation]:])
    assert log.path.read_bytes() == expected

    follower = log.follow()
    scripted.accept().stream(end_line(4), seq=3)
    finish(follower)
    assert log.path.read_bytes() == expected


def test_sighup_reopens_the_output_and_a_second_follower_is_refused(scripted):
    log = Log(scripted)
    follower = log.follow()
    call = scripted.accept().stream(sample_line(1))
    log.wait_for(1)
    second = log.follow()
    finish(second, 1)
    assert "another follower" in second.log.read_text()
    rotated = log.path.rename(f"{log.path}.1")
    follower.send_signal(signal.SIGHUP)
    wait_until(log.path.exists)
    call.send(end_line(2))
    finish(follower)
    assert rotated.read_bytes() == encode(session_line(), sample_line(1))
    assert log.path.read_bytes() == encode(end_line(2))


def test_another_file_is_not_taken_for_a_cursor_file(scripted):
    log = Log(scripted)
    log.cursor.write_text("precious")
    follower = log.follow()
    finish(follower, 1)
    assert "is not a cursor file" in follower.log.read_text() and log.cursor.read_text() == "precious"


def test_a_log_is_whole_after_kills_at_random_moments(daemon, workload):
    chance, log = random.Random(1), Log(daemon)
    log.path.touch()
    daemon.start("s", workload, backlog="64M")
    for _ in range(20):
        goal = log.path.stat().st_size + chance.randrange(1, 200_000)
        follower = log.follow()
        workload.run("calls=2000")
        wait_until(lambda: log.path.stat().st_size >= goal, "the log to grow")
        follower.kill()
        follower.wait()
    workload.exit()
    finish(log.follow())
    lines = parse_lines(log.path.read_bytes())
    assert numbers(lines) == list(range(40_000))
    assert [line["type"] for line in lines if line["type"] != "sample"] == ["session", "end"]


@pytest.fixture
def remote(sandbox):
    """An environment whose ssh notes its pid and arguments, and hands the command to a shell as sshd does."""
    ssh = sandbox.path / "ssh"
    ssh.write_text('#!/bin/sh\necho $$ >"$0.pid"\nprintf "%s\\n" "$@" >"$0.arguments"\n'
                   'for last; do :; done\nexec sh -c "exec $last"\n')
    ssh.chmod(0o755)
    return {"PATH": f"{sandbox.path}:{BUILD}:{os.environ['PATH']}"}


def test_a_host_and_a_socket_stay_text(sandbox, daemon, remote):
    link = sandbox.path / "it's $(touch mark); `touch mark` \"x\""
    link.symlink_to(daemon.socket)
    result = sandbox.client("-H", "-oProxyCommand=x", "--socket", link, "status", env=remote,
                            cwd=sandbox.path)
    assert json.loads(result.text)["pid"] == daemon.pid
    assert (sandbox.path / "ssh.arguments").read_text().splitlines()[-3:-1] == ["--", "-oProxyCommand=x"]
    assert not (sandbox.path / "mark").exists()


def test_the_far_side_says_why_it_cannot_connect(sandbox, remote):
    result = sandbox.client("-H", "far", "--socket", sandbox.path / "absent", "status", env=remote, status=1)
    assert f"no daemon listens on {sandbox.path}/absent" in result.stderr


def test_a_remote_follower_rides_out_a_dropped_connection(sandbox, daemon, workload, remote):
    daemon.start("s", workload)
    follower = sandbox.spawn(PERFSTREAM, "-H", "far", "--socket", daemon.socket, "follow", "s",
                             "--from", "start", env=remote, bufsize=0)
    workload.run("calls=100")
    first = follower.stdout.readline() + follower.stdout.readline()
    os.kill(int((sandbox.path / "ssh.pid").read_text()), signal.SIGKILL)
    workload.run("calls=100")
    workload.exit()
    assert numbers(parse_lines(first + finish(follower))) == list(range(200))


def test_the_past_of_another_host_is_followed_and_queried(sandbox, daemon, workload, remote):
    daemon.start("s", workload, history="1M")
    workload.run("calls=10")
    since = datetime.datetime.now(datetime.timezone.utc).astimezone(zoneinfo.ZoneInfo("Asia/Tokyo"))
    workload.run("calls=10")
    daemon.stop("s")
    for command in "follow", "query":
        for time, first in (since.strftime("%F %T.%f"), 10), ("10 min ago", 0):
            result = daemon.client("-H", "far", command, "s", "--since", time,
                                   env=remote | {"TZ": "Asia/Tokyo"})
            assert numbers(result.lines) == list(range(first, 20))


def test_a_daemon_that_knows_no_earlier_sessions_is_asked_again_without_them(scripted):
    follower = scripted.spawn_client("follow", "s", "--from", "start")
    call = scripted.accept().refuse(-32602, 'unknown key "earlier"').next()
    assert call.params == {"name": "s", "from": "start"}
    call.stream(end_line(1))
    assert finish(follower) == encode(session_line(), end_line(1))
