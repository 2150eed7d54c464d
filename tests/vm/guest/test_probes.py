"""Probes and stacks, from inside the service's sandbox."""

import errno
import os
import shutil
import signal
from pathlib import Path

import pytest

from harness import LSEEK, NUMBERED_FD, WORKLOAD, Workload, of_type, samples, wait_until

KPROBES = Path("/sys/kernel/tracing/kprobe_events")


@pytest.mark.smoke
def test_kprobe_has_arguments_and_return_value(daemon, workload):
    daemon.start("seek", workload, events=["kprobe:null_lseek", "kretprobe:null_lseek"])
    workload.run("from=7 calls=3")
    fields = [line["fields"] for line in samples(daemon.collect("seek"))]
    assert [(each["arg1"], each["arg2"]) for each in fields[::2]] == [(n, os.SEEK_SET) for n in (7, 8, 9)]
    assert [each["ret"] for each in fields[1::2]] == [0, 0, 0]
    wait_until(lambda: not KPROBES.read_text(), "the probes to be removed")


@pytest.mark.smoke
def test_kprobe_reads_paths(daemon):
    paths = ["/etc/passwd", "/" + "/".join(["x" * 100] * 11)]
    for args, name in {"_,path:str": "path", "auto": "filename"}.items():
        lines = daemon.client("trace", "-e", "kprobe:do_sys_openat2", "--args", args,
                              "--filter", f'{name} ~ "/etc/pass*" || {name} ~ "/xx*"',
                              "--", "sh", "-c", 'cat "$@"; true', "sh", *paths).lines
        assert [line["fields"][name] for line in samples(lines)] == paths
    assert samples(lines)[0]["fields"]["dfd"] == -100


def test_kprobe_takes_one_string(daemon):
    assert "a second string" in daemon.client("trace", "-e", "kprobe:do_sys_openat2", "--args",
                                              "_,path:str,how:str", "--", "true", status=1).stderr


@pytest.mark.smoke
def test_uprobe_reads_strings(daemon, sandbox):
    bash, values = shutil.copy("/bin/bash", sandbox.path), ["short", "x" * 1024, "x" * 4090]
    for condition in ('name == "probed"', 'name ~ "*robe*"'):
        lines = daemon.client("trace", "-e", f"uprobe:{bash}:bind_variable", "--args", "name:str,value:str",
                              "--filter", condition,
                              "--", bash, "-c", "for probed; do :; done", "-", *values).lines
        assert [(line["fields"], line.get("cut")) for line in samples(lines)] == [
            ({"name": "probed", "value": value[:1032]}, ["value"] if len(value) > 1032 else None)
            for value in values]


@pytest.mark.smoke
def test_kernel_probes_have_the_types_of_btf(daemon):
    lines = daemon.client("trace", "-e", "kretprobe:close_fd", "--filter", "ret < 0", "--",
                          "python3", "-c", "import ctypes; ctypes.CDLL(None).close(999)").lines
    assert samples(lines)[-1]["fields"] == {"ret": -errno.EBADF}


def test_unknown_kernel_symbol_is_named(daemon):
    assert "no_such_function" in daemon.client("trace", "-e", "kprobe:no_such_function", status=1).stderr


def test_probes_of_a_killed_daemon_are_removed_by_the_next(daemon, workload):
    daemon.start("seek", workload, events=["kprobe:null_lseek"])
    stale = KPROBES.read_text()
    os.kill(daemon.pid, signal.SIGKILL)
    wait_until(lambda: stale not in KPROBES.read_text(), "the stale probe to be removed")


@pytest.mark.parametrize("folder", ["/tmp", "/home", "/root"])
def test_programs_in_private_places_can_be_probed_and_named(daemon, sandbox, make_user, folder):
    """The copies belong to another user, who shares them with nobody."""
    home = Path(folder, "private place")
    home.mkdir(0o700)
    sandbox.cleanup.callback(shutil.rmtree, home)
    program = shutil.copy(WORKLOAD, home)
    shutil.chown(home, make_user("owner"))
    workload = Workload(sandbox, path=program)

    daemon.start("stacks", workload, events=[{"event": LSEEK, "filter": f"fd == {NUMBERED_FD}"}],
                 call_graph="dwarf")
    workload.run("calls=1")
    stack = daemon.subscribe("stacks").take(1)[0]["stack"]
    assert ("main", program) in [(frame.get("symbol"), frame.get("dso")) for frame in stack]

    lines = daemon.client("trace", "-e", f"uprobe:{program}:main", "--", program, "calls=1", "calls=1").lines
    assert [line["fields"]["arg0"] for line in samples(lines)] == [3]


def test_kernel_frames_have_names(daemon, workload):
    daemon.start("stacks", workload, events=["kprobe:null_lseek"], call_graph="fp")
    workload.run("calls=1")
    stack = samples(daemon.collect("stacks"))[0]["stack"]
    assert ("do_syscall_64", "[kernel]") in [(frame.get("symbol"), frame.get("dso")) for frame in stack]


def test_children_keep_user_probes_and_grandchildren_are_reported(daemon, sandbox):
    """On this kernel, which is older than 6.12."""
    probed = shutil.copy(WORKLOAD, sandbox.path / "probed")
    siblings = 'for i in $(seq 20); do "$0" sleep=20 & "$0" sleep=40 exec="$1"; done >/dev/null; wait'
    children, grandchildren = (
        daemon.client("trace", "-e", f"uprobe:{probed}:main", "--",
                      "taskset", "-c", "0", "sh", "-c", script, WORKLOAD, probed).lines
        for script in (siblings, f"({siblings}); true"))
    assert (len(samples(children)), of_type(children, "lost")) == (20, [])
    [loss] = of_type(grandchildren, "lost")
    assert loss["where"] == "target" and "cgroup" in loss["reason"]
