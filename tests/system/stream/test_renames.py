"""`comm` follows a rename within 100 ms, also where the kernel writes no record of it."""

import subprocess
import sys
import time

import pytest
from harness import LSEEK, NUMBERED_FD, samples

EVENTS = [{"event": LSEEK, "filter": f"fd == {NUMBERED_FD}"}]
KINDS = pytest.mark.parametrize("spec", [{}, {"recorder": True}], ids=["stream", "recorder"])

# For each line of input, its first thread makes a call, or a second thread gives the first that name.
RENAMER = f"""import ctypes, os, sys, threading, queue
names, done = queue.Queue(), queue.Queue()
def sibling():
    done.put(threading.get_native_id())
    while True:
        with open(f"/proc/self/task/{{os.getpid()}}/comm", "w") as file:
            file.write(names.get())
        done.put(0)
threading.Thread(target=sibling, daemon=True).start()
print(done.get(), flush=True)
for line in sys.stdin:
    if line == "call\\n":
        ctypes.CDLL(None).lseek({NUMBERED_FD}, 0, 0)
    else:
        names.put(line.strip())
        done.get()
    print(flush=True)
"""


class Renamer:
    def __init__(self, sandbox):
        self.process = sandbox.spawn(sys.executable, "-c", RENAMER, stdin=subprocess.PIPE, bufsize=0)
        self.pid = self.process.pid
        self.sibling = int(self.process.stdout.readline())
        self.run("before")

    def run(self, line):
        self.process.stdin.write(line.encode() + b"\n")
        assert self.process.stdout.readline()


def allowed_delay():
    """No condition to wait for: this is the time that the manual allows."""
    time.sleep(0.1)


def names(daemon, spec):
    lines = daemon.client("snapshot", "s").lines if spec else daemon.collect("s")
    return [line.get("comm") for line in samples(lines)]


def caught_up(daemon):
    """A busy machine can hold the daemon up for longer than the delay, and then it cannot date the rename."""
    daemon.status("s")


@KINDS
def test_a_traced_thread_is_renamed_by_its_sibling(daemon, sandbox, spec):
    renamer = Renamer(sandbox)
    daemon.start("s", tids=[renamer.pid], events=EVENTS, **spec)
    for name in "first", "second":
        renamer.run("call")
        renamer.run(name)
        allowed_delay()
        caught_up(daemon)
    renamer.run("call")
    assert names(daemon, spec) == ["before", "first", "second"]


def test_a_thread_is_renamed_by_a_sibling_in_another_cgroup(daemon, sandbox, cgroup):
    renamer = Renamer(sandbox)
    cgroup.add(renamer.pid)
    inner = cgroup.directory / "inner"
    inner.mkdir()
    sandbox.cleanup.callback(inner.rmdir)
    sandbox.cleanup.callback(renamer.process.wait)
    sandbox.cleanup.callback(renamer.process.kill)
    (inner / "cgroup.type").write_text("threaded")
    (inner / "cgroup.threads").write_text(str(renamer.pid))
    daemon.start("s", cgroup=f"{cgroup.path}/inner", events=EVENTS)
    renamer.run("call")
    assert samples(daemon.subscribe("s").take(1))[0]["comm"] == "before"
    renamer.run("after")
    allowed_delay()
    renamer.run("call")
    assert names(daemon, {}) == ["before", "after"]


@KINDS
@pytest.mark.parametrize("back_to", ["the target", "a new cgroup below it"])
def test_a_task_is_renamed_outside_its_cgroup_and_comes_back(daemon, cgroup, make_workload, spec, back_to):
    inside, outside = cgroup.child("inside"), cgroup.child("outside")
    workload = make_workload("name=before")
    inside.add(workload.pid)
    daemon.start("s", inside, events=EVENTS, **spec)
    home = inside if back_to == "the target" else inside.child("new")
    workload.run("calls=1")
    outside.add(workload.pid)
    workload.run("name=after")
    allowed_delay()
    home.add(workload.pid)
    caught_up(daemon)
    workload.run("forks=1 calls=1")
    workload.run("calls=1")
    assert names(daemon, spec) == ["before", "after", "after"]


def reads(pid):
    with open(f"/proc/{pid}/io") as file:
        return int(dict(line.split(": ") for line in file)["syscr"])


def test_names_in_a_cgroup_that_nobody_joins_are_not_read_again(daemon, cgroup, workload):
    cgroup.add(workload.pid)
    daemon.start("s", cgroup, events=EVENTS)
    stream = daemon.subscribe("s")
    before = reads(daemon.worker_pid)
    workload.run("threads=500 calls=1 sleep=150 calls=1 sleep=150 calls=1")
    stream.take(1500)
    assert reads(daemon.worker_pid) - before < 500
