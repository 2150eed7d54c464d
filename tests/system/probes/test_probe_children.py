"""User probes in tasks that inherit them. Tasks that take turns on one CPU may get each other's events."""

import shutil
import subprocess

import pytest

from harness import WORKLOAD, need_linux, of_type, samples

RUNS = 40
# The first child exits while the second sleeps, just before the second runs the program.
SIBLINGS = f'for i in $(seq {RUNS}); do "$0" sleep=1 & "$0" sleep=2 exec="$1"; done >/dev/null; wait'


@pytest.fixture
def probed(sandbox):
    return shutil.copy(WORKLOAD, sandbox.path / "probed")


def trace(daemon, probed, script):
    return daemon.client("trace", "-e", f"uprobe:{probed}:main", "--",
                         "taskset", "-c", "0", "sh", "-c", script, WORKLOAD, probed).lines


def test_a_child_keeps_its_probes_when_a_sibling_exits(daemon, probed):
    lines = trace(daemon, probed, SIBLINGS)
    assert (len(samples(lines)), of_type(lines, "lost")) == (RUNS, [])


def test_that_holds_for_a_process_across_a_reload(daemon, sandbox, probed):
    shell = sandbox.spawn("taskset", "-c", "0", "sh", "-c", f"echo; read -r _; {SIBLINGS}", WORKLOAD, probed,
                          stdin=subprocess.PIPE)
    shell.stdout.readline()
    daemon.start("s", pids=[shell.pid], events=[f"uprobe:{probed}:main"])
    daemon.reload()
    stream = daemon.subscribe("s")
    shell.communicate(b"\n")
    lines = stream.finish()
    assert (len(samples(lines)), of_type(lines, "lost")) == (RUNS, [])


def test_a_grandchild_keeps_its_probes(daemon, probed):
    need_linux(6, 12)
    lines = trace(daemon, probed, f"({SIBLINGS}); true")
    assert (len(samples(lines)), of_type(lines, "lost")) == (RUNS, [])
