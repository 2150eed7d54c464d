"""Every reader of a session learns of every loss: each cause against each output."""

import gzip
import json
import os
import shutil
import signal
import sqlite3
import time

import pytest

from harness import (LSEEK, PATIENCE, SOURCE, WORKLOAD, lost, need_tool, of_type, program, samples,
                     wait_until)
from harness.exports import encode, export, sample
from harness.metrics import MetricsDaemon, total
from harness.nats import Server
from harness.scripted import ScriptedDaemon, end_line, sample_line

KINDS = json.loads((SOURCE / "proto/schema/line-lost.json").read_text())["properties"]["where"]["enum"]
CALLS = [{"name": "calls_total", "kind": "counter", "event": LSEEK}]
SESSIONS = {"samples": {}, "recorder": {"recorder": True}, "counters": {"count": True},
            "metrics": {"metrics": CALLS}}
SECOND = 10**9


def wheres(lines):
    return {line["where"] for line in of_type(lines, "lost")}


def wait_for_loss(daemon, name):
    with_loss = daemon.subscribe(name)
    with_loss.until(lambda line: line["type"] == "lost")
    with_loss.close()


def overflow(daemon, workload, names):
    with daemon.frozen():
        workload.run("calls=5000")


def pause(daemon, workload, names):
    for name in names:
        daemon.call("session.pause", name=name)
        daemon.call("session.resume", name=name)


def overspend(daemon, workload, names):
    workload.begin("rate=100000 calls=endless")
    for name in names:
        wait_for_loss(daemon, name)
    workload.interrupt()


def restart(daemon, workload, names):
    daemon.terminate()
    daemon.launch()


def replace_probed_file(daemon, workload, names):
    """The new file lacks the function, so the loss lasts."""
    daemon.sandbox.run(need_tool("objcopy"), "--redefine-sym=main=other", WORKLOAD, daemon.path / "new")
    os.utime(daemon.path / "new", (1, 1))
    os.rename(daemon.path / "new", daemon.path / "probed")


# Neither a recorder's rings nor counters can overflow or cost the daemon anything.
@pytest.mark.parametrize("where, cause, names, keys", [
    ("kernel", overflow, ["samples", "metrics"], {"ring": "16K"}),
    ("budget", overspend, ["samples", "metrics"], {"cpu_budget": 0.05}),
    ("paused", pause, SESSIONS, {}),
    ("restart", restart, SESSIONS, {}),
    ("target", replace_probed_file, SESSIONS, {}),
], ids=lambda value: value if isinstance(value, str) else "")
def test_every_output_of_the_daemon_tells_the_loss(sandbox, workload, where, cause, names, keys):
    daemon = MetricsDaemon(sandbox)
    other = f"uprobe:{shutil.copy(WORKLOAD, daemon.path / 'probed')}:main" if where == "target" else "dummy"
    for name in names:
        daemon.start(name, workload, events=[LSEEK, other], **SESSIONS[name], **keys)
    cause(daemon, workload, names)
    for name in names:
        wait_for_loss(daemon, name)
    wait_until(lambda: daemon.scrape().total("perfstream_session_gaps_total", session="metrics", where=where))
    for name in names:
        if name == "recorder":
            assert wheres(daemon.client("snapshot", name).lines) == {where}
        wait_until(lambda: (info := daemon.status(name))["lost"] or info["uncounted"], "the status to tell")
        filtered, late = daemon.subscribe(name, events=[other]), daemon.subscribe(name, "now")
        lines = daemon.collect(name)
        assert wheres(lines) == wheres(filtered.finish()) == {where}, name
        assert lines[-1]["lost"] or lines[-1]["uncounted"]
        # A loss that is over matters to a late subscriber only if it gets totals since the start.
        if where == "target" or name in ("counters", "metrics"):
            assert late.finish()[1]["where"] == where, name
        elif where != "budget":
            assert not wheres(late.finish()), name


def test_a_late_subscriber_can_add_up_metrics_and_losses(daemon, workload):
    daemon.start("s", workload, ring="16K", metrics=CALLS)
    overflow(daemon, workload, ["s"])
    wait_for_loss(daemon, "s")
    late = daemon.subscribe("s", "now")
    late.take(1, "metric")
    daemon.stop("s")
    assert 0 < lost(late.finish()) == 5000 - total(late.lines, "calls_total")
    twice = daemon.sandbox.client("export", "--format", "chrome", input=encode(late.lines * 2))
    assert f"lost {lost(late.lines)} samples" in twice.stderr


def test_a_subscriber_that_missed_a_gap_is_told_that_its_count_is_not_all(daemon, workload):
    daemon.start("s", workload, backlog="1M")
    pause(daemon, workload, ["s"])
    workload.run("calls=20000")
    workload.exit()
    wait_until(lambda: daemon.status("s")["state"] == "ended")
    result = daemon.client("follow", "s", "--from", "start")
    [missed] = of_type(result.lines, "lost")
    assert missed["uncounted"] and missed["count"] + len(samples(result.lines)) == 20000
    assert f"at least {missed['count']} lost" in result.stderr
    exported = daemon.sandbox.client("export", "--format", "chrome", input=result.stdout)
    assert " in 1 gap (subscriber 1)" in exported.stderr


def test_a_set_id_exec_stays_in_snapshots_after_the_rings_have_moved_on(daemon, sandbox, workload):
    set_id = shutil.copy(WORKLOAD, sandbox.path / "set-id")
    os.chown(set_id, 65534, 65534)
    os.chmod(set_id, 0o4755)
    daemon.start("s", workload, recorder=True, ring="16K")
    workload.run(f"detach exec={set_id} gate")
    wait_for_loss(daemon, "s")
    workload.run("cpu=0 calls=5000")
    daemon.kill_worker()
    lines = daemon.client("snapshot", "s").lines
    [gap] = of_type(lines, "lost")
    assert gap["where"] == "target" and "set-id" in gap["reason"] and gap["ts"] < lines[0]["complete_from"]


def test_a_snapshot_does_not_claim_what_only_the_metrics_lost(daemon, workload):
    daemon.start("s", workload, recorder=True, ring="16K", metrics=CALLS)
    overflow(daemon, workload, ["s"])
    wait_for_loss(daemon, "s")
    assert not wheres(daemon.client("snapshot", "s").lines)


def restart_gap(daemon):
    daemon.launch()
    gap = daemon.subscribe("s").until(lambda line: line["type"] == "lost")
    return gap, daemon.scrape().total("perfstream_session_gap_seconds_total", where="restart")


def saved_file(daemon):
    [path] = daemon.state_dir.rglob("s.json")
    return path


def test_the_gap_of_a_restart_begins_at_the_shutdown(sandbox, workload):
    daemon = MetricsDaemon(sandbox)
    daemon.start("s", workload, metrics=CALLS)
    before = time.monotonic_ns()
    daemon.terminate()
    after = time.monotonic_ns()
    gap, seconds = restart_gap(daemon)
    assert before < gap["ts"] < after < gap["until"]
    assert seconds == pytest.approx((gap["until"] - gap["ts"]) / SECOND)


@pytest.mark.parametrize("noted", [False, pytest.param(True, marks=pytest.mark.long)])
def test_the_gap_after_a_killed_keeper_begins_when_it_last_noted_the_time(sandbox, workload, noted):
    daemon = MetricsDaemon(sandbox)
    before = time.monotonic_ns()
    daemon.start("s", workload, metrics=CALLS)
    if noted:
        before, first = time.monotonic_ns(), saved_file(daemon).stat().st_mtime_ns
        wait_until(lambda: saved_file(daemon).stat().st_mtime_ns > first, "the time to be noted")
    killed = time.monotonic_ns()
    daemon.terminate(signal.SIGKILL)
    gap, seconds = restart_gap(daemon)
    assert before < gap["ts"] < killed and seconds > (gap["until"] - killed) / SECOND


def test_the_gap_of_a_reboot_has_its_length_and_no_ts_of_the_old_clock(sandbox, cgroup):
    daemon = MetricsDaemon(sandbox)
    daemon.start("s", cgroup, metrics=CALLS)
    daemon.terminate()
    path, down = saved_file(daemon), time.time() - 600
    path.write_text(json.dumps(json.loads(path.read_text()) | {"boot_id": "another"}))
    os.utime(path, (down, down))
    gap, seconds = restart_gap(daemon)
    assert "ts" not in gap and "rebooted" in gap["reason"]
    assert 600 <= seconds == pytest.approx(gap["duration"] / SECOND) and seconds < time.time() - down


def test_a_file_that_never_noted_the_time_gives_the_gap_no_start(sandbox, workload):
    daemon = MetricsDaemon(sandbox)
    daemon.start("s", workload, metrics=CALLS)
    daemon.terminate()
    saved = json.loads(saved_file(daemon).read_text())
    del saved["mtime_is_traced_until"]
    saved_file(daemon).write_text(json.dumps(saved))
    gap, seconds = restart_gap(daemon)
    assert not gap.keys() & {"ts", "duration"} and seconds == 0


# The client's outputs get every kind, also those that a test cannot cause, from a made-up stream.
def every_kind(count):
    return [{"type": "lost", "where": where, "count": count}
            | ({"from_seq": seq, "to_seq": seq} if where == "subscriber" else {"seq": seq})
            for seq, where in enumerate(KINDS, 2)]


@pytest.mark.parametrize("count", [7, None])
@pytest.mark.parametrize("first", [
    sample_line(1),
    {"type": "counter", "seq": 1, "ts": 5, "event": "a:b", "value": 1, "total": 1, "interval": 5},
], ids=["samples", "counters"])
def test_tables_and_their_summary_name_every_kind(sandbox, first, count):
    scripted = ScriptedDaemon(sandbox)
    process = scripted.spawn_client("follow", "s", "--table")
    scripted.accept().stream(first, *every_kind(count), end_line(99))
    table = process.communicate(timeout=PATIENCE)[0].decode()
    for where in KINDS:
        assert f"lost {count or 'an unknown number of'} samples: {where}" in table
        assert f"{where}: {count or 'an unknown number'}" in process.log.read_text()


@pytest.mark.parametrize("count", [7, None])
@pytest.mark.parametrize("form", ["folded", "svg", "pprof", "chrome", "sqlite"])
def test_every_export_names_every_kind(sandbox, form, count):
    result = export(sandbox, form, [sample("main"), *every_kind(count), end_line(99)])
    assert all(f"{where} {count or 1}" in result.stderr for where in KINDS)
    if form == "sqlite":
        rows = sqlite3.connect(result.path).execute("select * from losses").fetchall()
        assert all(where in row and count in row for where, row in zip(KINDS, rows, strict=True))
    elif form != "folded":  # which has no place for a remark
        data = gzip.decompress(result.path.read_bytes()) if form == "pprof" else result.path.read_bytes()
        assert all(f"{where} {count or 1}".encode() in data for where in KINDS)


def test_forward_stores_every_kind(sandbox):
    program("perfstream-forward")
    server, scripted = Server(sandbox), ScriptedDaemon(sandbox)
    process = scripted.spawn_client("forward", "s", "--nats", server.url)
    scripted.accept().stream(sample_line(1), *every_kind(None), end_line(len(KINDS) + 2))
    assert process.wait(PATIENCE) == 0, process.log.read_text()
    [lines] = server.streams().values()
    assert of_type(lines, "lost") == every_kind(None)
