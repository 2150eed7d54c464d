"""The kernel takes a task's events off when it executes a program that it may not be watched in. Every kind
of session says so, once for each such exec, and never for another."""

import os
import shutil
import struct

import pytest
from harness import LSEEK, WORKLOAD, need_root, need_tool, numbers, of_type

NOBODY = 65534
CAP_NET_RAW = 13
COUNTER = {"name": "calls_total", "kind": "counter", "event": LSEEK}


@pytest.fixture
def copy(sandbox):
    """Copies the workload, with an owner and a mode."""
    need_root()
    with open("/proc/sys/fs/suid_dumpable") as setting:
        if setting.read() == "1\n" or os.statvfs(sandbox.path).f_flag & os.ST_NOSUID:
            pytest.skip("set-id programs are ordinary ones here")
    sandbox.path.chmod(0o755)

    def make(name, mode, owner=0):
        path = shutil.copy(WORKLOAD, sandbox.path / name)
        os.chown(path, owner, owner)
        path.chmod(mode)
        return path
    return make


@pytest.fixture
def set_uid(copy):
    return copy("set-uid", 0o4755, NOBODY)


def detached(lines):
    return [line["tid"] for line in of_type(lines, "lost") if line["where"] == "target"]


@pytest.mark.parametrize("spec", [
    {}, {"count": True}, {"recorder": True}, {"metrics": [COUNTER], "events": [LSEEK]}, {"call_graph": "fp"},
], ids=["stream", "counting", "recorder", "metrics", "stacks"])
@pytest.mark.parametrize("paused", [False, True], ids=["running", "paused"])
def test_each_set_id_exec_is_told_and_no_other(daemon, workload, set_uid, spec, paused):
    daemon.start("s", workload, **spec)
    if paused:
        daemon.call("session.pause", name="s")
    children = []
    # Every child is gone before the daemon looks.
    with daemon.frozen():
        for cpu in range(10):
            children.append(workload.run(f"forks=1 cpu={cpu} exec={set_uid} calls=1").child)
            workload.run(f"forks=1 cpu={cpu} exec={WORKLOAD}")
            workload.run(f"forks=1 threads=1 exec={WORKLOAD}")
    assert detached(daemon.collect("s")) == children


@pytest.mark.parametrize("spec", [{}, {"count": True}], ids=["stream", "counting"])
def test_a_traced_thread_is_told_of(daemon, workload, set_uid, spec):
    daemon.start("s", tids=[workload.pid], **spec)
    stream = daemon.subscribe("s")
    workload.run(f"exec={set_uid} serve")
    assert detached(stream.finish()) == [workload.pid]


@pytest.mark.parametrize("kind", ["set-gid", "capabilities", "unreadable", "ordinary"])
def test_whatever_makes_the_kernel_detach_is_told(daemon, copy, kind):
    path = copy(kind, {"set-gid": 0o2755, "unreadable": 0o711}.get(kind, 0o755))
    if kind == "capabilities":
        os.setxattr(path, "security.capability", struct.pack("<5I", 0x02000001, 1 << CAP_NET_RAW, 0, 0, 0))
    # The shell drops the capabilities that setpriv still has, and with which it could read any file.
    lines = daemon.client("trace", "-e", LSEEK, "--filter", "fd == 100", "--", need_tool("setpriv"),
                          f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups",
                          "sh", "-c", f"exec {path} calls=3").lines
    assert (numbers(lines), len(detached(lines))) == (([0, 1, 2], 0) if kind == "ordinary" else ([], 1))


def test_stat_of_a_set_id_command_says_so(daemon, set_uid):
    lines = daemon.client("stat", "-e", LSEEK, "--", set_uid, "calls=3").lines
    assert len(detached(lines)) == 1


def overflow_side_band(daemon, workload, then):
    with daemon.frozen():
        for _ in range(150):
            workload.run("cpu=0 " + "name=again " * 60)
        workload.run(then)


def target_gaps(lines):
    """Those of a stream that has lost side-band records."""
    assert 0 in [line["count"] for line in of_type(lines, "lost")]
    return [(line["count"], line.get("tid")) for line in of_type(lines, "lost") if line["where"] == "target"]


@pytest.mark.parametrize("spec", [{}, {"count": True}], ids=["stream", "counting"])
def test_lost_records_that_may_hide_one_are_a_gap_of_unknown_size(daemon, workload, set_uid, spec):
    daemon.start("s", workload, ring="16K", **spec)
    for _ in range(2):
        overflow_side_band(daemon, workload, f"forks=1 exec={set_uid} calls=1")
    gaps = target_gaps(daemon.collect("s"))
    assert gaps.count((None, None)) == 1


def test_a_snapshot_has_that_gap_too(daemon, workload, set_uid):
    daemon.start("s", workload, ring="16K", recorder=True)
    overflow_side_band(daemon, workload, f"forks=1 exec={set_uid} calls=1")
    assert target_gaps(daemon.stream("session.snapshot", name="s").finish()) == [(None, None)]


def test_lost_records_hide_none_from_a_cgroup(daemon, make_workload, cgroup, set_uid):
    workload = make_workload(wrapper=cgroup.wrapper)
    daemon.start("s", ring="16K", **cgroup.target)
    overflow_side_band(daemon, workload, f"forks=1 exec={set_uid} calls=1")
    lines = daemon.collect("s")
    assert target_gaps(lines) == [] and len(numbers(lines)) == 1


def test_worker_kills_neither_hide_nor_repeat_one(daemon, workload, set_uid):
    daemon.start("s", workload)
    children = []
    for _ in range(3):
        workload.begin(f"forks=1 exec={set_uid} calls=1")
        daemon.kill_worker()
        children.append(workload.wait().child)
    assert detached(daemon.collect("s")) == children
