"""The history and the backlog, read as one stream."""

import datetime
import json
import os
import signal
import socket
import time

import pytest
from harness import (LSEEK, PATIENCE, Code, lost, numbers, of_type, parse_lines, refused, samples,
                     validate, wait_until)
from harness.history import history_files, run_within_backlog as run, zstdcat

# A backlog of some 4,000 lines.
SMALL = {"history": "64M", "backlog": "1M"}


def files(daemon, name="s"):
    return history_files(daemon, name)


def restart(daemon, how=signal.SIGTERM):
    daemon.terminate(how)
    daemon.launch()
    return daemon.wait_for_session("s")


def kinds(lines):
    return [line.get("where", line["type"]) for line in lines if line["type"] != "sample"]


def assert_numbered(lines):
    """Each session's lines go on from one another, a `lost` line standing for those that it names."""
    for line in lines:
        if line["type"] == "session":
            last = 0
        elif "seq" in line or "to_seq" in line:
            assert line.get("seq", line.get("from_seq")) == last + 1, line
            last = line.get("seq", line.get("to_seq"))


def now():
    return datetime.datetime.now(datetime.timezone.utc).isoformat()


def test_start_and_cursors_reach_beyond_the_backlog(daemon, workload):
    info = daemon.start("s", workload, **SMALL)
    count = run(daemon, workload, 12000)
    assert daemon.status("s")["first_seq"] > 5000
    whole, rest = daemon.subscribe("s"), daemon.subscribe("s", f"{info['id']}:777")
    validate(whole.reply, "reply#/$defs/session.subscribe")
    assert numbers(whole.take(count)) == list(range(count))
    daemon.stop("s")
    assert kinds(whole.finish()) == ["session", "end"]
    assert numbers(rest.finish()) == list(range(777, count))


def test_a_subscriber_that_falls_out_of_the_backlog_loses_nothing(daemon, workload):
    daemon.start("s", workload, **SMALL)
    stream = daemon.subscribe("s", "now")
    for _ in range(2):
        count = run(daemon, workload, 10000)
        stream.until(lambda line: line.get("seq") == count)
    assert numbers(stream.lines) == list(range(count)) and kinds(stream.lines) == ["session"]


def test_a_stopped_sessions_history_is_read_to_its_end(daemon, workload):
    info = daemon.start("s", workload, history="8M")
    workload.run("calls=100")
    daemon.stop("s")
    stream = daemon.subscribe("s")
    assert stream.reply == {"name": "s", "id": info["id"], "seq": 0, "stopped": True}
    assert numbers(stream.finish()) == list(range(100)) and kinds(stream.lines) == ["session", "end"]
    assert kinds(daemon.subscribe("s", stream.cursor).finish()) == ["session", "end"]
    assert kinds(daemon.stream("session.subscribe", name="s", since="now").finish()) == ["session", "end"]
    with refused(Code.NO_SESSION):
        daemon.subscribe("s", "now")
    with refused(Code.NO_EVENT, "did you mean", LSEEK):
        daemon.subscribe("s", events=[LSEEK[:-1]])


def test_earlier_sessions_come_first_but_only_when_asked_for(daemon, cgroup, make_workload):
    workload = make_workload(wrapper=cgroup.wrapper)
    ids = [daemon.start("s", cgroup, history="8M")["id"]]
    workload.run("calls=10")
    ids.append(restart(daemon)["id"])
    workload.run("calls=10")
    daemon.stop("s")
    ids.append(daemon.start("s", cgroup, history="8M")["id"])
    workload.run("calls=10")

    stream = daemon.subscribe("s", f"{ids[0]}:4", earlier=True)
    assert numbers(stream.take(26)) == list(range(4, 30))
    assert kinds(stream.lines) == ["session", "session", "restart", "end", "session", "restart"]
    assert [line["id"] for line in of_type(stream.lines, "session")] == ids
    assert of_type(stream.lines, "end")[0]["continued"]

    # A client that knows of one session to a connection gets no other.
    assert daemon.subscribe("s").reply["id"] == ids[2]
    old = daemon.subscribe("s", f"{ids[0]}:4")
    assert numbers(old.finish()) == list(range(4, 10)) and kinds(old.lines) == ["session"]
    for cursor in old.cursor, f"{1:016x}:1":
        with refused(Code.CURSOR) as error:
            daemon.subscribe("s", cursor)
        assert error.value.data["id"] == ids[2]


def test_a_history_that_was_switched_off_is_not_read_again(daemon, sandbox, cgroup, make_workload):
    workload, output = make_workload(wrapper=cgroup.wrapper), sandbox.path / "lines"
    daemon.start("s", cgroup, **SMALL)
    workload.run("calls=10")
    daemon.stop("s")
    daemon.start("s", cgroup)
    daemon.spawn_client("follow", "s", "--from", "start", "-o", output)
    for last in 19, 29:
        workload.run("calls=10")
        wait_until(lambda: output.exists() and f'"offset":{last},' in output.read_text(), "the follower")
        lines = output.read_bytes()
        restart(daemon)
    assert numbers(parse_lines(lines)) == list(range(30))


@pytest.mark.parametrize("later", [
    [True], [False, True], [True, False, True], [True, False], [False] * 65 + [True]],
    ids=["on", "off-on", "on-off-on", "on-off", "often-off"])
def test_switching_a_history_repeats_no_session(daemon, sandbox, cgroup, make_workload, later):
    workload, output = make_workload(wrapper=cgroup.wrapper), sandbox.path / "lines"
    command = "follow", "s", "--cursor-file", sandbox.path / "cursor", "-o", output
    daemon.start("s", cgroup, **SMALL)
    workload.run("calls=10")
    daemon.stop("s")
    daemon.start("s", cgroup)
    workload.run("calls=10")
    follower = daemon.spawn_client(*command)
    wait_until(lambda: output.exists() and '"offset":19,' in output.read_text(), "the follower")
    follower.kill()
    follower.wait()

    expected = list(range(20))
    for place, recorded in enumerate(later, 1):
        daemon.stop("s")
        daemon.start("s", cgroup, **SMALL if recorded else {})
        end = workload.run("calls=10").next
        if recorded or place == len(later):
            expected += range(end - 10, end)
        if place == 1 and len(later) > 1:
            restart(daemon)
    daemon.spawn_client(*command)
    wait_until(lambda: f'"offset":{end - 1},' in output.read_text(), "the follower")
    assert numbers(parse_lines(output.read_bytes())) == expected


def test_a_cursor_file_outlasts_restarts_of_the_daemon(daemon, sandbox, cgroup, make_workload):
    workload, output = make_workload(wrapper=cgroup.wrapper), sandbox.path / "lines"
    command = "follow", "s", "--cursor-file", sandbox.path / "cursor", "-o", output
    daemon.start("s", cgroup, **SMALL)
    for _ in range(2):
        count = workload.run("calls=100").next
        follower = daemon.spawn_client(*command)
        wait_until(lambda: output.exists() and f'"offset":{count - 1},' in output.read_text(), "the follower")
        follower.kill()
        follower.wait()
        run(daemon, workload, 6000)
        restart(daemon)
        workload.run("calls=100")
        restart(daemon)
    count = workload.run("calls=1").next
    daemon.stop("s")
    for _ in range(2):
        daemon.client(*command)
        lines = parse_lines(output.read_bytes())
        assert numbers(lines) == list(range(count))
        assert kinds(lines) == ["session", *["session", "restart"] * 4, "end"]
        assert_numbered(lines)


@pytest.mark.parametrize("spec", [{}, SMALL], ids=["backlog", "history"])
@pytest.mark.parametrize("calls", [10, 5000], ids=["near", "far"])
def test_since_begins_at_the_first_line_of_that_time(daemon, workload, spec, calls):
    daemon.start("s", workload, **spec)
    first = run(daemon, workload, 6000)
    time.sleep(0.01)
    since = now()
    time.sleep(0.01)
    count = run(daemon, workload, calls)
    stream = daemon.stream("session.subscribe", name="s", since=since, events=["syscalls:*"])
    daemon.stop("s")
    assert numbers(stream.finish()) == list(range(first, count)) and kinds(stream.lines) == ["session", "end"]
    assert stream.lines[0]["since"].startswith(since[:19])
    if spec:
        assert parse_lines(daemon.client("follow", "s", "--since", since).stdout)[1:] == stream.lines[1:]
        assert len(samples(parse_lines(daemon.client("follow", "s", "--since", "-10m").stdout))) == count


def test_bad_times_are_refused(daemon, workload):
    daemon.start("s", workload)
    for since, words in ("02:00", "offset from UTC"), ("+1h", "still to come"), ("soon", "not a time"):
        with refused(Code.PARAMS, "since", words):
            daemon.stream("session.subscribe", name="s", since=since)
    assert "no day 30" in daemon.client("follow", "s", "--since", "2026-02-30", status=2).stderr
    assert "not both" in daemon.client("follow", "s", "--since", "now", "--from", "start", status=2).stderr


def test_events_are_selected_from_the_files_as_from_the_backlog(daemon, workload):
    daemon.start("s", workload, events=[LSEEK, "syscalls:sys_exit_lseek"], **SMALL)
    count = run(daemon, workload, 6000)
    stream = daemon.subscribe("s", events=["*enter*"])
    daemon.stop("s")
    assert numbers(stream.finish()) == list(range(count)) and kinds(stream.lines) == ["session", "end"]
    assert stream.lines[0]["selected"] == ["*enter*"]


@pytest.mark.long
def test_what_was_pruned_is_counted_exactly(daemon, workload):
    daemon.start("s", workload, history="1M")
    first = files(daemon)[0]
    while first.exists():
        count = workload.run("rate=200000 calls=10000").next
    daemon.stop("s")
    late = [json.loads(line) for line in daemon.subscribe("s").connection.file]
    assert late[1]["where"] == "subscriber" and late[1]["from_seq"] == 1
    assert len(samples(late)) + lost(late) == count
    assert_numbered(late)


def test_a_stalled_reader_is_told_of_the_files_that_went(daemon, workload):
    daemon.start("s", workload, history="1M", backlog="4M")
    run(daemon, workload, 30000)
    stream = daemon.subscribe("s")
    stream.take(1)
    passed = files(daemon)[-1].name
    while files(daemon)[0].name <= passed:
        count = workload.run("rate=200000 calls=10000").next
    daemon.stop("s")
    raw = stream.connection.file.read().splitlines()
    gaps = [json.loads(line) for line in raw if line.startswith(b'{"type":"lost"')]
    assert gaps and 1 + sum(line.startswith(b'{"type":"sample"') for line in raw) + lost(gaps) == count


def test_a_damaged_frame_costs_that_frame_alone(daemon, workload):
    info = daemon.start("s", workload, **SMALL)
    count = run(daemon, workload, 8000)
    daemon.stop("s")
    with files(daemon)[0].open("r+b") as file:
        file.seek(os.path.getsize(file.name) // 2)
        file.write(b"\xff" * 8)
    lines = daemon.subscribe("s").finish()
    (gap,) = of_type(lines, "lost")
    assert gap["where"] == "history" and 0 < gap["count"] == count - len(samples(lines)) < 4000
    assert_numbered(lines)
    within = daemon.subscribe("s", f"{info['id']}:{gap['from_seq'] + 1}").finish()
    assert (within[1]["from_seq"], within[1]["to_seq"]) == (gap["from_seq"] + 2, gap["to_seq"])
    assert within[2:] == lines[lines.index(gap) + 1:]


def test_readers_that_never_read_hold_little_and_stall_nobody(daemon, workload):
    daemon.start("s", workload, **SMALL)
    count = run(daemon, workload, 12000)
    before = daemon.holdings()
    stalled = [daemon.subscribe("s") for _ in range(60)]
    assert numbers(daemon.subscribe("s").take(count)) == list(range(count))
    wait_until(lambda: daemon.holdings()["budget"] - before["budget"] <= 60 * (80 << 10), "the runs to end")
    for stream in stalled:
        stream.close()
    daemon.wait_for_holdings(before)


def history_open(connection, **params):
    """The result of `history.open`, and the descriptors that came with it."""
    connection.request("history.open", params)
    first, fds, *_ = socket.recv_fds(connection.socket, 1, 64)
    reply = json.loads(first + connection.read_line())
    assert "result" in reply, reply
    validate(reply["result"], "reply#/$defs/history.open")
    return reply["result"], fds


def unpacked(fd, size):
    with open(fd, "rb") as file:
        with pytest.raises(OSError):
            os.write(fd, b"x")
        data = file.read(size)
    return parse_lines(zstdcat(data=data))


def test_opened_files_and_the_cursor_are_one_stream_even_once_forgotten(daemon, workload):
    info = daemon.start("s", workload, **SMALL)
    count = run(daemon, workload, 6000)
    result, fds = history_open(daemon.connect(), name="s")
    assert result["last"] == f"{info['id']}:{count}"
    rest = daemon.subscribe("s", result["from"])
    daemon.stop("s")
    rest.finish()
    daemon.client("forget", "s")
    lines = [line for fd, file in zip(fds, result["files"], strict=True)
             for line in unpacked(fd, file["bytes"])]
    assert samples(lines) and numbers(lines + rest.lines) == list(range(count))
    assert f"history opened by uid 0 (pid {os.getpid()}" in daemon.log
    with refused(Code.NO_SESSION):
        daemon.call("history.open", name="s")


@pytest.mark.long
def test_many_files_come_in_pages(daemon, workload):
    for _ in range(33):
        daemon.start("s", workload, history="8M")
        count = workload.run("calls=1").next
        daemon.stop("s")
    assert len(files(daemon)) == 33
    assert numbers(parse_lines(daemon.client("query", "s").stdout)) == list(range(count))


def test_files_are_not_piled_up_in_a_socket_that_nobody_reads(daemon, workload):
    daemon.start("s", workload, history="8M")
    connection = daemon.connect()
    for _ in range(2):
        connection.request("history.open", {"name": "s"})
    wait_until(lambda: daemon.log.count("history opened") == 2 and daemon.status())
    assert "result" in connection.receive() and connection.receive()["error"]["code"] == Code.LIMIT


@pytest.mark.parametrize("spec", [{}, {"recorder": True}, SMALL], ids=["backlog", "recorder", "history"])
def test_a_query_gets_all_that_is_on_record_and_ends(daemon, workload, spec):
    daemon.start("s", workload, **spec)
    workload.run("calls=100")
    workload.begin("rate=1000 calls=endless")
    found = numbers(parse_lines(daemon.client("query", "s", timeout=PATIENCE).stdout))
    workload.interrupt()
    assert len(found) >= 100 and found == list(range(len(found)))


def test_a_slow_reader_finishes_from_the_history_when_its_backlog_is_needed(make_daemon, workload):
    daemon = make_daemon("--memory-budget", "64M")
    daemon.start("s", workload, history="64M", backlog="24M", ring="1M")
    stream = daemon.subscribe("s")
    count = workload.run("rate=50000 calls=6000").next
    daemon.stop("s")
    daemon.start("other", workload, backlog="24M", ring="1M")
    assert numbers(stream.finish()) == list(range(count)) and kinds(stream.lines) == ["session", "end"]


def test_a_follower_of_the_history_outlives_the_worker(daemon, workload):
    daemon.start("s", workload, **SMALL)
    count = run(daemon, workload, 10000)
    daemon.stop("s")
    follower = daemon.spawn_client("follow", "s", "--since", "-1h", bufsize=0)
    first = follower.stdout.read(1000)
    daemon.kill_worker()
    lines = parse_lines(first + follower.communicate(timeout=PATIENCE)[0])
    assert follower.returncode == 0 and numbers(lines) == list(range(count))
    assert kinds(lines) == ["session", "end"]


@pytest.mark.long
def test_a_history_that_was_cut_off_is_followed_to_its_last_line_and_no_further(daemon, workload):
    path = daemon.write_session_file("s.json", {"events": [LSEEK], "history": "8M"} | workload.target)
    daemon.reload()
    daemon.wait_for_session("s")
    workload.run("calls=3")
    daemon.terminate()
    path.unlink()
    daemon.launch()
    for since, expected in ("-1h", [0, 1, 2]), ("now", []):
        result = daemon.client("follow", "s", "--since", since, status=1)
        assert numbers(parse_lines(result.stdout)) == expected and "cut off" in result.stderr
