"""A history is the stream: each line once and in order, or a `lost` line for it. zstd reads the files."""

import calendar
import dataclasses
import os
import shutil
import signal
import time

import pytest
from harness import (LSEEK, LSEEK_CALL, Code, lost, numbers, of_type, parse_lines, refused, validate,
                     wait_until)
from harness.history import SUMMARY, assert_accounted, frames, history_files, history_lines, zstdcat
from harness.made_history import read_frames, write_file
from harness.metrics import MetricsDaemon


def wall(text):
    return calendar.timegm(time.strptime(text[:19], "%Y-%m-%dT%H:%M:%S")) * 10**9 + int(text[20:29])


def run_and_stop(daemon, workload, steps, name="web", **spec):
    daemon.start(name, workload, **{"history": "8M"} | spec)
    workload.run(steps)
    return daemon.stop(name)


def test_history_is_the_stream_and_its_index_describes_it(daemon, workload):
    daemon.start("web", workload, history="512K", events=[LSEEK, "syscalls:sys_enter_openat"])
    workload.run("calls=3000 opens=1 calls=3000")
    stream = daemon.collect("web")
    stored = history_lines(daemon, "web")
    assert len(history_files(daemon, "web")) == stored.count(stream[0]) > 1
    assert [line for line in stored if line != stream[0]] == stream[1:]
    for path in history_files(daemon, "web"):
        header, *body, summary = frames(path)
        assert parse_lines(zstdcat(data=path.read_bytes()[:header.end])) == stream[:1]
        for frame in body:
            lines = parse_lines(zstdcat(data=path.read_bytes()[frame.data:frame.end]))
            times = [wall(line["time"]) for line in lines if "time" in line]
            assert [line["seq"] for line in lines] == list(range(frame.first_seq, frame.end_seq))
            assert frame.after - frame.before == len(of_type(lines, "sample"))
            assert set(frame.events) == {line["event"] for line in lines if "event" in line}
            assert lines[-1]["type"] == "end" or (frame.earliest, frame.latest) == (min(times), max(times))
        assert summary.flags & SUMMARY
        assert set(summary.events) == {name for each in body for name in each.events}
        assert (summary.first_seq, summary.end_seq) == (header.first_seq, frames(path)[-2].end_seq)


def test_a_quiet_sessions_line_reaches_the_file_by_itself(daemon, workload):
    daemon.start("web", workload, history="1M")
    workload.run("calls=1")
    wait_until(lambda: numbers(history_lines(daemon, "web")) == [0], "the line to be written")


@pytest.mark.parametrize("rounds", [4, pytest.param(60, marks=pytest.mark.long)])
def test_nothing_is_lost_or_repeated_through_worker_kills_reloads_and_rotation(daemon, workload, rounds):
    daemon.start("web", workload, history="16M", backlog="8M")
    for each in range(rounds):
        workload.begin("rate=40000 calls=5000")
        daemon.reload() if each % 3 == 2 else daemon.kill_worker()
        calls = workload.wait().next
    daemon.stop("web")
    daemon.kill_worker()
    lines = history_lines(daemon, "web")
    assert numbers(lines) == list(range(calls))
    assert not of_type(lines, "lost") and len(of_type(lines, "end")) == 1


def test_a_frame_that_a_worker_left_torn_is_written_again(daemon, workload):
    daemon.start("web", workload, history="64M")
    workload.run("calls=100")
    daemon.status("web")
    daemon.reload()
    wait_until(lambda: len(numbers(history_lines(daemon, "web"))) == 100, "the first frame")
    [path] = history_files(daemon, "web")
    os.truncate(path, path.stat().st_size - 10)
    daemon.kill_worker()
    workload.run("calls=100")
    daemon.stop("web")
    lines = history_lines(daemon, "web")
    assert numbers(lines) == list(range(200)) and not of_type(lines, "lost")


@pytest.mark.parametrize("how, places", [(signal.SIGTERM, ["restart"]),
                                         (signal.SIGKILL, ["history", "restart"])])
def test_a_restart_is_marked_and_so_is_what_a_killed_keeper_had_not_written(daemon, workload, how, places):
    daemon.start("web", workload, history="1M")
    workload.run("calls=2000")
    daemon.status("web")
    daemon.terminate(how)
    workload.run("calls=50")
    daemon.launch()
    workload.run("calls=2000")
    daemon.stop("web")
    lines = history_lines(daemon, "web")
    assert_accounted(lines, 4050)
    assert [line["where"] for line in of_type(lines, "lost")] == places
    assert numbers(lines)[-2000:] == list(range(2050, 4050))
    assert how == signal.SIGKILL or len(numbers(lines)) == 4000


@pytest.mark.parametrize("damage", ["cut", "zeroed"])
def test_a_torn_last_frame_is_cut_off_at_start_up_and_counted(daemon, workload, damage):
    run_and_stop(daemon, workload, "calls=3000", history="4M")
    daemon.terminate()
    path = history_files(daemon, "web")[-1]
    last = frames(path)[-2]
    path.write_bytes(path.read_bytes()[:last.end - 20] + (bytes(20) if damage == "zeroed" else b""))
    daemon.launch()
    lines = history_lines(daemon, "web")
    [gap] = of_type(lines, "lost")
    assert (gap["where"], gap["from_seq"], gap["to_seq"]) == ("history", last.first_seq, 3001)
    assert_accounted(lines, 3000)


def test_query_accounts_for_every_call_through_kills_restarts_and_damage(daemon, workload):
    daemon.start("web", workload, history="2M")
    for trouble in (signal.SIGTERM, None, signal.SIGKILL, None):
        workload.run("calls=8000")
        daemon.status("web")
        if trouble:
            daemon.terminate(trouble)
            daemon.launch()
        else:
            daemon.kill_worker()
    before = daemon.client("query", "web").lines
    assert_accounted(before, 32000)
    assert numbers(before)[:8000] == list(range(8000)) and numbers(before)[-1] == 31999

    path = history_files(daemon, "web")[0]
    content, (_, one, two, *_) = bytearray(path.read_bytes()), frames(path)
    content[one.start + 30] ^= 1
    content[two.data + 500] ^= 1
    path.write_bytes(content)
    after = daemon.client("query", "web").lines
    assert_accounted(after, 32000)
    assert [line["count"] for line in after[1:3]] == [one.after, two.after - two.before]
    assert numbers(after) == numbers(before)[two.after:]


def test_lines_that_leave_the_backlog_unwritten_are_counted_exactly(daemon, workload):
    daemon.start("web", workload, history="8M", backlog="16K")
    with daemon.frozen():
        workload.run("calls=20000")
    status = daemon.stop("web")
    lines = history_lines(daemon, "web")
    assert_accounted(lines, 20000)
    assert status["history"]["lost"] == lost(lines, "history")


def test_the_time_between_two_sessions_of_one_name_is_marked(daemon, workload):
    run_and_stop(daemon, workload, "calls=10")
    workload.run("calls=5")
    run_and_stop(daemon, workload, "calls=10", events=[LSEEK_CALL])
    lines = history_lines(daemon, "web")
    [gap] = of_type(lines, "lost")
    assert [line["type"] for line in lines[11:14]] == ["end", "session", "lost"] and gap["count"] is None
    assert lines[10]["ts"] < gap["ts"] < gap["until"] < lines[14]["ts"]
    assert numbers(lines) == [*range(10), *range(15, 25)]


def test_a_session_that_replaces_another_goes_on_in_its_history(make_daemon, workload):
    daemon = make_daemon()
    for size in ("1M", "2M"):
        daemon.write_session_file("web.json", {"events": [LSEEK], "pids": [workload.pid], "history": size})
        daemon.reload()
        wait_until(lambda: daemon.wait_for_session("web")["spec"]["history"] == size, "the new session")
        workload.run("calls=100")
    daemon.stop("web")
    lines = history_lines(daemon, "web")
    assert sorted(set(numbers(lines))) == list(range(200)) and len(of_type(lines, "end")) == 2


def test_the_oldest_files_go_when_the_size_is_reached(daemon, workload):
    status = run_and_stop(daemon, workload, "rate=200000 calls=40000", history="128K")["history"]
    files, lines = history_files(daemon, "web"), history_lines(daemon, "web")
    assert (status["bytes"], status["files"]) == (sum(path.stat().st_size for path in files), len(files))
    assert 100 << 10 < status["bytes"] <= status["limit"] == 128 << 10
    assert numbers(lines)[0] > 0 and numbers(lines) == list(range(numbers(lines)[0], 40000))
    assert status["since"] <= lines[1]["time"] < lines[-2]["time"] <= status["until"]


def test_old_lines_go_from_a_running_session_and_are_not_written_again(daemon, workload):
    daemon.start("web", workload, history="1M", history_age="1s")
    [first] = history_files(daemon, "web")
    workload.run("calls=10")
    wait_until(lambda: not first.exists(), "the first file to go")
    daemon.kill_worker()
    workload.run("calls=1")
    daemon.terminate()
    assert set(numbers(history_lines(daemon, "web"))) <= {10}


def test_a_file_from_a_clock_that_was_ahead_goes_with_the_next(daemon, workload):
    run_and_stop(daemon, workload, "calls=10")
    daemon.terminate()
    [ahead] = history_files(daemon, "web")
    header, *rest = read_frames(ahead)
    write_file(ahead, header, [dataclasses.replace(frame, latest=frame.latest + 10**16) for frame in rest])
    daemon.launch()
    daemon.start("web", workload, history="1M", history_age="1s")
    workload.run("calls=10")
    daemon.stop("web")
    wait_until(lambda: not ahead.exists(), "the file to go")


def test_a_stopped_sessions_history_goes_at_its_age_also_after_a_restart(daemon, workload):
    run_and_stop(daemon, workload, "calls=10", name="kept")
    run_and_stop(daemon, workload, "calls=10", history_age="1s")
    daemon.terminate()
    daemon.launch()
    wait_until(lambda: list(daemon.sessions()) == ["kept"], "the history to expire")
    assert os.listdir(daemon.state_dir / "data/history") == ["kept"]


def test_a_history_is_listed_until_it_is_forgotten(daemon, workload):
    daemon.client("start", "web", "-e", LSEEK, "-p", workload.pid, "--history", "1M", "--history-age", "7d")
    workload.run("calls=10")
    assert "stop it first" in daemon.client("forget", "web", status=1).stderr
    stopped = daemon.stop("web")
    daemon.terminate()
    daemon.launch()
    listed = daemon.sessions()["web"]
    validate(daemon.call("session.list"), "reply#/$defs/session.list")
    assert daemon.call("session.list")["sessions"] == []
    assert listed == daemon.status("web") == {"name": "web", "id": stopped["id"], "state": "stopped",
                                              "history": stopped["history"]}
    assert listed["history"]["age"] == 7 * 86400
    heading, row = daemon.client("sessions", "--table", env={"TZ": "UTC"}).text.splitlines()
    assert "HISTORY" in heading and listed["history"]["since"][:19].replace("T", " ") in row
    assert 'did you mean "web"' in daemon.client("forget", "wbe", status=1).stderr
    daemon.client("forget", "web")
    assert not daemon.sessions() and not os.listdir(daemon.state_dir / "data/history")
    daemon.kill_worker()
    assert not daemon.sessions()


def test_a_history_that_is_deleted_by_hand_begins_again(daemon, workload):
    daemon.start("web", workload, history="1M")
    shutil.rmtree(daemon.state_dir / "data/history")
    workload.run("calls=10")
    daemon.stop("web")
    assert numbers(history_lines(daemon, "web")) == list(range(10))
    assert (daemon.state_dir / "data/history/web/history.json").exists()


def test_no_name_leads_out_of_its_folder(daemon, workload):
    folders = {"..": "%2E.", ".": "%2E", "%2E": "%252E", ".hidden": "%2Ehidden", "a b*": "a b*"}
    for name in folders:
        run_and_stop(daemon, workload, "calls=1", name=name)
    daemon.terminate()
    daemon.launch()
    assert daemon.sessions().keys() == folders.keys()
    for name, folder in folders.items():
        assert history_lines(daemon, folder)[0]["name"] == name
        daemon.call("history.forget", name=name)
    with refused(Code.NO_SESSION):
        daemon.call("history.forget", name="../sessions")
    assert not os.listdir(daemon.state_dir / "data/history") and (daemon.state_dir / "data/sessions").is_dir()
    assert not list(daemon.state_dir.rglob("*.zst"))


@pytest.mark.parametrize("spec, words", [
    ({"history": "1K"}, "history"),
    ({"history_age": "1h"}, "it needs history"),
    ({"history": "1M", "ephemeral": True}, "perfstream start"),
])
def test_a_history_that_cannot_be_is_refused(daemon, workload, spec, words):
    with refused(Code.PARAMS, words):
        daemon.start("web", workload, **spec)


def test_history_is_charged_to_the_budget_and_shown_to_prometheus(sandbox, tracepoints_held, workload):
    daemon = MetricsDaemon(sandbox)
    used = [daemon.status()["memory"]["used"]]
    for name, spec in (("plain", {}), ("web", {"history": "1M"})):
        daemon.start(name, workload, **spec)
        used.append(daemon.status()["memory"]["used"])
    assert used[2] - used[1] > used[1] - used[0] + (4 << 20)
    size = daemon.stop("web")["history"]["bytes"]
    scrape = daemon.scrape()
    assert scrape.total("perfstream_history_bytes", session="web") == size
    assert scrape.values("perfstream_history_failing") == [0]


def test_a_clean_shutdown_stores_each_recorders_snapshot(daemon, make_workload):
    running, gone = make_workload(), make_workload()
    daemon.start("running", running, recorder=True)
    daemon.start("ended", gone, recorder=True)
    running.run("calls=30")
    gone.run("calls=20")
    gone.exit()
    wait_until(lambda: daemon.status("ended")["state"] == "ended", "the session to end")
    daemon.terminate()
    daemon.launch()
    stored = {each["session"]: each for each in daemon.call("snapshot.list")["snapshots"]}
    for name, calls in (("running", 30), ("ended", 20)):
        assert stored[name]["trigger"] == "shutdown"
        lines = daemon.stream("snapshot.fetch", snapshot=stored[name]["snapshot"]).finish()
        assert numbers(lines) == list(range(calls))
