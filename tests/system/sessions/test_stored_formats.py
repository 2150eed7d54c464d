"""What a release stored opens, whole, in every later one.

stored/version-1 was written by 0.1.0, and never changes. A new format version gets a folder beside it."""

import json
import shutil
import sqlite3
from pathlib import Path

import pytest
from harness import numbers, of_type, parse_lines, samples, wait_until
from harness.exports import need_sqlite
from harness.metrics import total
from harness.scripted import ScriptedDaemon

STORED = Path(__file__).parents[1] / "stored/version-1"
STREAM = STORED / "stream.jsonl"
SNAPSHOT = STORED / "data/snapshots/20261231T105300.976179Z-7388be9f.jsonl"


@pytest.fixture
def upgraded(make_daemon):
    """A daemon that starts on the earlier release's configuration and state."""
    daemon = make_daemon()
    daemon.terminate()
    data = daemon.state_dir / "data"
    worker_user = data.stat()
    shutil.copytree(STORED / "sessions.d", daemon.sessions_dir, dirs_exist_ok=True)
    shutil.copytree(STORED / "data", data, dirs_exist_ok=True)
    for path in (data, *data.rglob("*")):
        shutil.chown(path, worker_user.st_uid, worker_user.st_gid)
        path.chmod(0o700)
    daemon.launch()
    return daemon


def run_in_unit(sandbox, daemon, cgroup, workload, name):
    """Starts the session's unit, makes four calls in it, and returns the session's lines."""
    own_slice = cgroup.as_slice()
    own_slice.child(f"perfstream-stored-{name}.service").add(workload.pid)
    wait_until(lambda: workload.run("from=9 calls=1") and daemon.status(name)["samples"], "a sample")
    workload.run("from=0 calls=4")
    return daemon.collect(name)


def test_saved_session_comes_back_as_it_was(sandbox, upgraded, cgroup, workload):
    info = upgraded.wait_for_session("batch")
    assert (info["state"], info["origin"], info["ring"]) == ("paused", "api", 64 << 10)
    assert info["spec"] == json.loads((STORED / "data/sessions/batch.json").read_text())["spec"]
    upgraded.call("session.resume", name="batch")
    lines = run_in_unit(sandbox, upgraded, cgroup, workload, "batch")
    assert lines[0]["restarted"] and of_type(lines, "lost")[0]["where"] == "restart"
    assert [number for number in numbers(lines) if number != 9] == [2, 3]


def test_session_file_means_what_it_meant(sandbox, upgraded, cgroup, workload):
    info = upgraded.wait_for_session("web")
    assert (info["state"], info["origin"], info["backlog"]) == ("running", "file", 1 << 20)
    lines = run_in_unit(sandbox, upgraded, cgroup, workload, "web")
    starts = [line for line in samples(lines) if "offset" in line["fields"]]
    assert numbers(starts)[-4:] == [0, 1, 2, 3]
    assert 4 <= total(lines, "seek_seconds", "count") <= len(starts)


def test_stored_snapshot_is_listed_and_fetched(upgraded):
    (listed,) = upgraded.call("snapshot.list")["snapshots"]
    assert (listed["snapshot"], listed["session"], listed["trigger"]) == (SNAPSHOT.stem, "box", "third")
    assert upgraded.client("snapshot", "--fetch", SNAPSHOT.stem).stdout == SNAPSHOT.read_bytes()


@pytest.mark.parametrize("path, count", [(STREAM, 5), (SNAPSHOT, 4)], ids=["stream", "snapshot"])
def test_saved_lines_fit_the_schemas_and_export_whole(sandbox, path, count):
    need_sqlite()
    assert numbers(parse_lines(path.read_bytes())) == list(range(count))
    sandbox.client("export", "--format", "sqlite", "-o", sandbox.path / "out.db", path)
    with sqlite3.connect(sandbox.path / "out.db") as database:
        assert database.execute("select count(*) from samples where id").fetchone() == (count,)


def test_saved_stacks_and_losses_reach_a_profile(sandbox):
    result = sandbox.client("export", "--format", "folded", STREAM)
    assert "workload;syscall 5" in result.text.splitlines()
    assert "paused" in result.stderr


def test_cursor_file_resumes_after_its_line(sandbox):
    cursor_file = shutil.copyfile(STORED / "log.cursor", sandbox.path / "cursor")
    header, *lines = STREAM.read_bytes().splitlines(keepends=True)
    session_id = json.loads(header)["id"]
    daemon = ScriptedDaemon(sandbox)
    follower = daemon.spawn_client("follow", "log", "--cursor-file", cursor_file)
    call = daemon.accept()
    assert call.params["from"] == f"{session_id}:3"
    call.answer(name="log", id=session_id, seq=3).send(header, *lines[3:]).close()
    assert numbers(parse_lines(follower.stdout.read())) == [3, 4]
    assert json.loads(cursor_file.read_text())["cursor"] == f"{session_id}:7"
