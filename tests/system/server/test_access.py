"""Strangers, readers and members each get exactly their rights. The accounts are only numbers, and the
groups exist only in the daemon's own view of /etc/group."""

import contextlib
import os
from pathlib import Path

import pytest
from harness import LSEEK, PERFSTREAM, Code, Stream, numbers, private_mounts, refused

UID, PLAIN, CONTROL, DASHBOARD, OTHER = range(61000, 61005)


@pytest.fixture
def daemon(sandbox, make_daemon, workload):
    groups = sandbox.path / "group"
    groups.write_text(f"root:x:0:\nnogroup:x:65534:\nperfstream:x:{CONTROL}:\ndashboard:x:{DASHBOARD}:\n"
                      f"other:x:{OTHER}:\n")
    daemon = make_daemon(wrapper=private_mounts(f"mount --bind {groups} /etc/group"))
    daemon.start("shared", workload, readers=["dashboard"])
    daemon.start("secret", workload)
    return daemon


def connect(daemon, gid, *groups, uid=UID):
    """The kernel notes a peer's credentials when it connects."""
    with contextlib.ExitStack() as undo:
        undo.callback(os.setgroups, os.getgroups())
        os.setgroups(groups)
        undo.callback(os.setegid, os.getegid())
        os.setegid(gid)
        undo.callback(os.seteuid, 0)
        os.seteuid(uid)
        return daemon.connect()


def visible_to(connection):
    listed = connection.call("session.list")
    return [info["name"] for info in listed["sessions"] + listed["stopped"]]


def test_stranger_is_told_the_group_and_nothing_else(daemon):
    for groups in ([PLAIN], [PLAIN, OTHER], [0]):
        connection = connect(daemon, *groups)
        reply = connection.receive()
        assert reply["id"] is None and reply["error"]["code"] == Code.DENIED
        assert "perfstream" in reply["error"]["message"] and "secret" not in str(reply)
        assert connection.receive() is None


def test_client_tells_a_stranger_the_group(daemon, sandbox):
    client = sandbox.path / "perfstream"
    client.write_bytes(PERFSTREAM.read_bytes())
    client.chmod(0o755)
    result = sandbox.run(client, "--socket", daemon.socket, "sessions", status=1, user=UID, group=PLAIN,
                         extra_groups=[])
    assert "group" in result.stderr and not result.stdout


@pytest.mark.parametrize("groups", [[DASHBOARD], [PLAIN, *range(62000, 62300), DASHBOARD]],
                         ids=["primary group", "one of many"])
def test_reader_may_read_its_session_and_do_nothing_else(daemon, workload, groups):
    reader = connect(daemon, *groups)
    assert visible_to(reader) == ["shared"]
    assert reader.call("session.status", {"name": "shared"})["state"] == "running"
    for method in ("stop", "pause", "resume"):
        with refused(Code.DENIED, "perfstream"):
            reader.call(f"session.{method}", {"name": "shared"})
    with refused(Code.DENIED, "perfstream"):
        reader.call("session.start", {"name": "mine", "events": [LSEEK]} | workload.target)

    def answer(method, name):
        with refused((Code.DENIED, Code.NO_SESSION)) as error:
            reader.call(f"session.{method}", {"name": name})
        return error.value.code, error.value.message.replace(name, "NAME")

    for method in ("status", "subscribe", "snapshot", "stop"):
        assert answer(method, "secret") == answer(method, "absent")
    assert "secret" not in answer("status", "secre1")[1]

    stream = Stream(reader, "session.subscribe", {"name": "shared"})
    workload.run("calls=2")
    assert numbers(stream.take(2)) == [0, 1]


def test_reader_learns_nothing_of_files(daemon, sandbox):
    reader, program = connect(daemon, DASHBOARD), sandbox.path / "private"
    program.write_bytes(PERFSTREAM.read_bytes())
    program.chmod(0o700)
    for method, key in (("event.list", "glob"), ("event.describe", "name")):
        for name in (f"uprobe:{program}:main", f"usdt:{program}:a:b", f"usdt:{program}.absent:a:b"):
            with refused(Code.DENIED, "you may only read"):
                reader.call(method, {key: name})


def test_reader_cannot_take_over_an_ephemeral_session(daemon, workload):
    spec = {"name": "theirs", "events": [LSEEK], "ephemeral": True, "readers": ["dashboard"]}
    daemon.connect().call("session.start", spec | workload.target)
    with connect(daemon, DASHBOARD) as reader, refused(Code.DENIED):
        reader.call("session.subscribe", {"name": "theirs", "own": True})
    assert daemon.status("theirs")["state"] == "running"


def test_reader_loses_its_rights_with_the_session(daemon, workload):
    reader = connect(daemon, DASHBOARD)
    reader.call("session.list")
    daemon.stop("shared")
    daemon.start("shared", workload)
    with refused((Code.DENIED, Code.NO_SESSION)):
        reader.call("session.subscribe", {"name": "shared"})


def test_rights_are_the_same_under_the_next_worker(daemon):
    daemon.kill_worker()
    assert visible_to(connect(daemon, DASHBOARD)) == ["shared"]
    assert connect(daemon, OTHER).receive()["error"]["code"] == Code.DENIED


def test_member_controls_every_session(daemon, workload):
    member = connect(daemon, PLAIN, CONTROL)
    member.call("session.start", {"name": "mine", "events": [LSEEK]} | workload.target)
    member.call("session.stop", {"name": "secret"})
    assert daemon.sessions().keys() == {"shared", "mine"}


def test_the_workers_own_account_is_a_stranger(daemon):
    account = Path(f"/proc/{daemon.worker_pid}/status").read_text().split("\nUid:")[1].split()[0]
    assert connect(daemon, PLAIN, uid=int(account)).receive()["error"]["code"] == Code.DENIED


@pytest.mark.parametrize("group", [PLAIN, DASHBOARD], ids=["strangers", "readers"])
def test_others_cannot_use_up_the_connections(daemon, group):
    for index in range(daemon.status()["limits"]["connections"] + 10):
        connect(daemon, group, uid=UID + index)
    assert daemon.status()["sessions"] == 2


def test_root_without_capabilities_is_told_which_it_lacks(make_daemon, workload):
    if int(Path("/proc/sys/kernel/perf_event_paranoid").read_text()) < 2:
        pytest.skip("this kernel lets anyone trace a process of their own")
    daemon = make_daemon(wrapper=["setpriv", "--bounding-set=-sys_admin,-perfmon"])
    with refused(Code.DENIED, "CAP_SYS_ADMIN") as error:
        daemon.start("s", workload, events=["cs"])
    assert "as root" not in error.value.message


def test_reader_gets_only_the_part_of_a_history_that_was_written_for_it(daemon, workload):
    private = daemon.start("kept", workload, history="8M")
    workload.run("calls=3")
    daemon.stop("kept")
    for method, params in ("history.open", {}), ("session.subscribe", {"from": "start"}):
        with refused(Code.NO_SESSION, "that you may read"):
            connect(daemon, DASHBOARD).call(method, {"name": "kept"} | params)
    daemon.start("kept", workload, history="8M", readers=["dashboard"])
    workload.run("calls=2")
    for name in "kept", "shared":
        daemon.stop(name)
    stream = Stream(connect(daemon, DASHBOARD), "session.subscribe", {"name": "kept", "since": "@0"})
    assert numbers(stream.finish()) == [3, 4]
    with refused(Code.CURSOR):
        connect(daemon, DASHBOARD).call("session.subscribe", {"name": "kept", "from": f"{private['id']}:0"})
    every, own = (connection.call("history.open", {"name": "kept"})["files"]
                  for connection in (daemon.connect(), connect(daemon, DASHBOARD)))
    assert len(every) == 2 and own == every[1:]


def test_a_history_keeps_its_readers_across_a_restart_until_a_session_drops_them(daemon, workload):
    def numbers_for(group):
        params = {"name": "kept", "since": "@0"}
        return numbers(Stream(connect(daemon, group), "session.subscribe", params).finish())

    for readers in ({}, {"readers": ["dashboard"]}, {"readers": ["other", "dashboard"]}):
        daemon.start("kept", workload, history="1M", **readers)
        workload.run("calls=2")
        daemon.stop("kept")
    daemon.terminate()
    daemon.launch()
    assert visible_to(connect(daemon, OTHER)) == ["kept"]
    assert numbers_for(DASHBOARD) == [2, 3, 4, 5] and numbers_for(OTHER) == [4, 5]
    with refused(Code.DENIED):
        connect(daemon, OTHER).call("history.forget", {"name": "kept"})
    daemon.start("kept", workload, history="1M")
    daemon.stop("kept")
    assert visible_to(connect(daemon, DASHBOARD)) == ["shared"]
    with refused(Code.NO_SESSION):
        numbers_for(DASHBOARD)
