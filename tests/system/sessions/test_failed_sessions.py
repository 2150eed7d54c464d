"""A session that the daemon cannot start by itself is in plain sight, until it is mended or stopped."""

import signal

import pytest
from harness import PATIENCE, Code, is_alive, numbers, of_type, parse_lines, refused, wait_until
from harness.metrics import MetricsDaemon

MISSPELT = "sched:sched_swich"


@pytest.fixture
def daemon(make_daemon, spec):
    """With a failed session "web"."""
    daemon = make_daemon(launch=False)
    daemon.write_session_file("web.json", spec | {"events": [MISSPELT]})
    daemon.launch()
    return daemon


def states(daemon):
    def settled():
        found = {name: info["state"] for name, info in daemon.sessions().items()}
        return "starting" not in found.values() and [found]

    return wait_until(settled, "the sessions to start or fail")[0]


def test_a_refused_file_stays_listed_with_its_reason_whatever_becomes_of_the_worker(daemon):
    for replace_worker in (daemon.kill_worker, daemon.reload, daemon.kill_worker):
        assert states(daemon) == {"web": "failed"}
        replace_worker()
    info = daemon.status("web")
    assert info["origin"] == "file" and "web.json:" in info["reason"] and MISSPELT in info["reason"]
    assert daemon.status()["config_errors"] == [info["reason"]]
    for command in (["sessions"], ["status"], ["status", "web"]):
        assert info["reason"] in daemon.client(*command, "--table").text
    for method in ("session.pause", "session.subscribe", "session.snapshot"):
        with refused(Code.NO_SESSION, MISSPELT):
            daemon.call(method, name="web")


def test_a_call_that_waits_for_its_start_finds_it_failed(daemon):
    """A request that queues up during a reload is read while the new worker tries the session again."""
    for _ in range(10):
        worker = daemon.worker_pid
        daemon.process.send_signal(signal.SIGHUP)
        wait_until(lambda: not is_alive(worker), "the worker to leave")
        assert daemon.status("web")["state"] == "failed"


def test_it_is_forgotten_once_it_is_stopped_mended_or_removed(daemon, spec):
    assert "stopped web" in daemon.client("stop", "web", "--table").text
    daemon.kill_worker()
    assert states(daemon) == {}
    daemon.reload()
    assert states(daemon) == {"web": "failed"}
    (daemon.sessions_dir / "web.json").unlink()
    daemon.reload()
    assert states(daemon) == {}

    daemon.write_session_file("web.json", "{")
    daemon.reload()
    assert states(daemon) == {"web": "failed"}
    daemon.write_session_file("web.json", spec)
    daemon.reload()
    assert states(daemon) == {"web": "running"} and "warnings" not in daemon.status("web")


def test_metrics_show_it_until_it_is_mended(sandbox, tracepoints_held, spec):
    def failed():
        return [row[1:] for row in daemon.scrape().rows if row[0] == "perfstream_session_failed"]

    daemon = MetricsDaemon(sandbox)
    daemon.write_session_file("good.json", spec)
    daemon.write_session_file('a "b".json', spec | {"events": [MISSPELT]})
    daemon.reload()
    assert wait_until(failed, "the failure") == [({"session": 'a "b"'}, 1)]
    daemon.write_session_file('a "b".json', spec)
    daemon.reload()
    wait_until(lambda: not failed(), "the failure to go")


def test_an_old_version_that_runs_on_says_so(make_daemon, spec):
    daemon = make_daemon(launch=False)
    daemon.write_session_file("file.json", spec | {"name": "web"})
    daemon.launch()
    for broken, word in (spec | {"name": "web", "events": [MISSPELT]}, MISSPELT), ("{", "file.json:1"):
        daemon.write_session_file("file.json", broken)
        daemon.reload()
        wait_until(lambda: word in str(daemon.status("web").get("warnings")), "the warning")
        assert states(daemon) == {"web": "running"}
    daemon.write_session_file("file.json", spec | {"name": "web"})
    daemon.reload()
    assert "warnings" not in daemon.status("web")


def test_a_saved_session_is_tried_again_until_it_is_stopped(make_daemon, workload, cgroup):
    daemon = make_daemon()
    for name in ("back", "gone"):
        daemon.start(name, cgroup.child(name))
    daemon.terminate()
    for name in ("back", "gone"):
        cgroup.child(name).remove()
    daemon.launch()
    daemon.kill_worker()
    assert states(daemon) == {"back": "failed", "gone": "failed"}
    assert "no cgroup" in daemon.status("gone")["reason"] and len(daemon.status()["config_errors"]) == 2

    daemon.stop("gone")
    cgroup.child("back").add(workload.pid)
    daemon.reload()
    assert states(daemon) == {"back": "running"} and not daemon.status()["config_errors"]
    workload.run("calls=2")
    lines = daemon.collect("back")
    assert [line["where"] for line in of_type(lines, "lost")] == ["restart"] and numbers(lines) == [0, 1]
    daemon.terminate()
    daemon.launch()
    assert states(daemon) == {}


def test_a_waiting_follower_says_each_reason_and_then_follows(daemon, workload, spec):
    follower = daemon.spawn_client("follow", "web", "--wait", "--from", "start")
    wait_until(lambda: MISSPELT in follower.log.read_text(), "the first reason")
    daemon.write_session_file("web.json", spec | {"ring": "lots"})
    daemon.reload()
    wait_until(lambda: "lots" in follower.log.read_text(), "the second reason")
    daemon.write_session_file("web.json", spec)
    daemon.reload()
    wait_until(lambda: daemon.status("web").get("subscribers"), "the follower")
    workload.run("calls=2")
    daemon.stop("web")
    assert numbers(parse_lines(follower.communicate(timeout=PATIENCE)[0])) == [0, 1]
