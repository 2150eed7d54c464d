"""A full or failing disk never stops the stream, and the history says what it cost."""

import os
import subprocess

import pytest
from harness import lost, numbers, of_type, wait_until
from harness.history import assert_accounted, history_files, history_lines
from harness.small_disk import SmallDiskDaemon

DISK = 512 << 10


@pytest.fixture
def daemon(sandbox, tracepoints_held):
    return SmallDiskDaemon(sandbox, DISK)


def error_of(daemon):
    return daemon.status("web")["history"].get("error")


def test_it_gives_up_old_files_to_leave_a_reserve(daemon, workload):
    daemon.start("web", workload, history="1G", backlog="1M")
    calls = workload.run("rate=100000 calls=100000").next
    assert "nearly full" in daemon.status("web")["warnings"][0]
    daemon.stop("web")
    disk, lines = os.statvfs(daemon.disk), history_lines(daemon, "web")
    assert DISK // 20 - 8192 <= disk.f_bavail * disk.f_frsize < DISK // 3
    first = next(index for index, line in enumerate(lines) if line["type"] == "sample")
    assert numbers(lines)[0] > 0
    assert_accounted(lines[first:], calls, first=numbers(lines)[0])


@pytest.mark.parametrize("backlog, loses", [("64K", True), ("2M", False)])
def test_it_recovers_from_a_full_disk_and_loses_only_what_left_the_backlog(daemon, workload, backlog, loses):
    daemon.start("web", workload, history="128K", backlog=backlog)
    daemon.fill()
    workload.run("rate=50000 calls=3000")
    assert "No space left" in wait_until(lambda: error_of(daemon), "the error")
    status = daemon.status("web")
    assert status["samples"] == 3000 and "No space left" in status["warnings"][-1]
    daemon.make_room()
    wait_until(lambda: not error_of(daemon), "the history to recover")
    workload.run("calls=10")
    status, lines = daemon.stop("web"), history_lines(daemon, "web")
    assert_accounted(lines, 3010)
    assert [line["reason"] for line in of_type(lines, "lost")] == ["the disk was full"] * loses
    assert status["history"]["lost"] == lost(lines)


def test_a_session_that_stops_on_a_full_disk_has_its_gap_marked(daemon, workload):
    daemon.start("web", workload, history="128K")
    daemon.fill()
    workload.run("calls=3000")
    assert daemon.stop("web")["history"]["lost"] == 3000
    daemon.make_room()
    wait_until(lambda: not error_of(daemon), "the history to be closed")
    [gap] = of_type(history_lines(daemon, "web"), "lost")
    assert (gap["count"], gap["from_seq"], gap["to_seq"]) == (3000, 1, 3001)


def test_subscribers_and_queries_do_not_wait_for_a_full_disk(daemon, workload):
    daemon.start("web", workload, history="128K", backlog="64K")
    live = daemon.subscribe("web")
    daemon.fill()
    for first in range(0, 1000, 100):
        workload.run("calls=100")
        assert numbers(live.take(100, "sample")) == list(range(first, first + 100))
    wait_until(lambda: error_of(daemon), "the error")
    assert_accounted(daemon.client("query", "web").lines, 1000)


def test_a_session_starts_on_a_full_disk_and_its_history_catches_up(daemon, workload):
    daemon.fill()
    assert "No space left" in daemon.start("web", workload, history="128K")["history"]["error"]
    workload.run("calls=100")
    daemon.make_room()
    wait_until(lambda: not error_of(daemon), "the history to recover")
    daemon.stop("web")
    assert numbers(history_lines(daemon, "web")) == list(range(100))


def test_it_goes_on_in_a_new_file_after_a_failed_write(make_daemon, workload):
    """A limit on file sizes stands in for a disk that fails in the middle of a write."""
    daemon = make_daemon(wrapper=["sh", "-c", 'trap "" XFSZ; exec "$@"', "sh"])
    daemon.start("web", workload, history="64M", backlog="256K")
    worker = os.stat(f"/proc/{daemon.worker_pid}/task")
    limit = ["prlimit", "--pid", str(daemon.worker_pid)]
    subprocess.run([*limit, "--fsize=1000:"], check=True, user=worker.st_uid, group=worker.st_gid)
    workload.run("rate=50000 calls=500")
    assert "too large" in wait_until(lambda: error_of(daemon), "the error")
    subprocess.run([*limit, "--fsize=unlimited:"], check=True, user=worker.st_uid, group=worker.st_gid)
    wait_until(lambda: not error_of(daemon), "the history to recover")
    daemon.stop("web")
    assert numbers(history_lines(daemon, "web")) == list(range(500)) and len(history_files(daemon, "web")) > 1
