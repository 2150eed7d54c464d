"""A session sees its target, all of it and nothing else, under the names that its tasks had at the time."""

import os
import shutil

import pytest
from harness import (LSEEK, NUMBERED_FD, PERFSTREAM, WORKLOAD, Code, lanes, need_root, need_tool, numbers,
                     of_type, private_mounts, refused, samples, wait_until)


def threads_of(workload):
    return sorted(map(int, os.listdir(f"/proc/{workload.pid}/task")))


def names(lines):
    return [line.get("comm") for line in samples(lines)]


def test_only_the_named_processes_are_traced(daemon, make_workload):
    first, second, bystander = (make_workload(f"from={start}") for start in (100, 200, 300))
    daemon.start("two", pids=[first.pid, second.pid, first.pid])
    for workload in (first, bystander, second):
        workload.run("calls=2")
    assert numbers(daemon.collect("two")) == [100, 101, 200, 201]


def test_present_and_future_threads_and_children_are_traced(daemon, workload):
    workload.run("chain=3 gate calls=10")
    wait_until(lambda: len(threads_of(workload)) == 4)
    daemon.start("all", workload)
    for steps in ("open join", "threads=2 calls=10", "forks=2 calls=10 forks=1 calls=10 threads=1 calls=10"):
        workload.run(steps)
    assert lanes(daemon.collect("all")) == {lane: list(range(10)) for lane in range(1, 12)}


def test_children_that_were_there_before_are_traced(daemon, workload):
    workload.begin("forks=2 forks=1 name=waiting gate calls=10")
    wait_until(lambda: len(workload.descendants()) == 4)
    daemon.start("family", workload)
    workload.open_gate()
    workload.wait()
    assert list(lanes(daemon.collect("family")).values()) == [list(range(10))] * 2


@pytest.mark.parametrize("attempt", range(3))
def test_threads_born_during_the_attach_are_traced_exactly_once(daemon, workload, attempt):
    workload.run("chain=150 gate calls=3")
    wait_until(lambda: len(threads_of(workload)) > 10 * attempt)
    daemon.start("race", workload)
    workload.run("open join")
    assert lanes(daemon.collect("race")) == {lane: [0, 1, 2] for lane in range(1, 151)}


@pytest.mark.parametrize("attempt", range(3))
def test_overflow_counts_each_call_of_such_a_thread_once(daemon, workload, attempt):
    workload.run("chain=150 gate calls=100")
    wait_until(lambda: len(threads_of(workload)) > 10 * attempt)
    daemon.start("race", workload, ring="4K")
    with daemon.frozen():
        workload.run("open join")
    lines = daemon.collect("race")
    assert len(samples(lines)) + sum(line["count"] for line in of_type(lines, "lost")) == 15000


def test_threads_that_die_during_the_attach_do_not_fail_it(daemon, workload):
    workload.run("chain=300 sleep=1")
    daemon.start("race", workload)
    workload.run("join calls=3")
    assert numbers(daemon.collect("race")) == [0, 1, 2]


def test_thread_target_leaves_out_its_siblings(daemon, workload):
    workload.run("chain=2 gate calls=5")
    wait_until(lambda: len(threads_of(workload)) == 3)
    tid = next(tid for tid in threads_of(workload) if tid != workload.pid)
    daemon.start("one", tids=[tid])
    workload.run("calls=5 open join")
    lines = samples(daemon.collect("one"))
    assert [(line["pid"], line["tid"]) for line in lines] == [(workload.pid, tid)] * 5


def test_naming_a_thread_too_does_not_narrow_its_process(daemon, workload):
    daemon.start("both", workload, tids=[workload.pid])
    workload.run("calls=1 threads=1 calls=1")
    assert lanes(daemon.collect("both")) == {0: [0], 1: [0]}


def test_cpu_list_narrows_a_process_target(daemon, workload):
    cpus = sorted(os.sched_getaffinity(0))
    daemon.start("last", workload, cpus=str(cpus[-1]))
    workload.run(f"cpu=0 hop=1 calls={3 * len(cpus)}")
    assert numbers(daemon.collect("last")) == list(range(len(cpus) - 1, 3 * len(cpus), len(cpus)))


def test_command_is_traced_from_its_exec_on(daemon):
    events = "syscalls:sys_enter_execve,sched:sched_process_exec"
    (line,) = samples(daemon.client("trace", "-e", events, "--", WORKLOAD).lines)
    assert (line["event"], line["comm"]) == ("sched:sched_process_exec", "workload")
    assert line["fields"]["filename"] == str(WORKLOAD)


def test_kernel_filter_belongs_to_its_event_and_reaches_children(daemon, workload):
    daemon.start("filtered", workload, events=[{"event": LSEEK, "filter": "offset >= 3 && offset < 5"},
                                               "syscalls:sys_exit_lseek"])
    workload.run("calls=10 forks=1 from=0 calls=10")
    lines = samples(daemon.collect("filtered"))
    assert numbers(line for line in lines if line["event"] == LSEEK) == [3, 4, 3, 4]
    assert len(lines) == 4 + 20


def test_software_event_and_tracepoint_share_a_session(daemon, workload):
    daemon.start("mixed", workload, events=[LSEEK, "context-switches"], period=1)
    workload.run("calls=1 sleep=5 calls=1")
    events = " ".join(line["event"] for line in samples(daemon.collect("mixed")))
    assert events.count(LSEEK) == 2 and "context-switches" in events.split(LSEEK)[1]


def test_stream_ends_when_the_last_descendant_has_exited(daemon, make_workload):
    first, second = make_workload(), make_workload("from=10")
    daemon.start("short", pids=[first.pid, second.pid])
    stream = daemon.subscribe("short")
    first.run("calls=2")
    first.exit()
    stream.take(2)
    second.run("detach sleep=100 from=10 calls=2")
    second.exit()
    lines = stream.finish()
    assert numbers(lines) == [0, 1, 10, 11] and lines[-1]["reason"] == "exited"
    assert daemon.status("short")["state"] == "ended"
    assert daemon.subscribe("short").finish() == lines


@pytest.mark.parametrize("reaped", [True, False], ids=["gone", "zombie"])
def test_dead_pid_is_refused_by_number(daemon, make_workload, reaped):
    living, dead = make_workload(), make_workload()
    dead.process.kill()
    os.waitid(os.P_PID, dead.pid, os.WEXITED | os.WNOWAIT)
    if reaped:
        dead.process.wait()
    with refused(Code.NO_TARGET, str(dead.pid)):
        daemon.start("dead", pids=[living.pid, dead.pid])
    assert not daemon.sessions()


def test_name_follows_rename_fork_and_exec(daemon, sandbox, make_workload):
    other = shutil.copy(WORKLOAD, sandbox.path / "other-program")
    workload = make_workload("name=before")
    daemon.start("names", workload, events=[{"event": LSEEK, "filter": f"fd == {NUMBERED_FD}"}])
    # Nothing is read until all is over, so /proc cannot be where the names come from.
    with daemon.frozen():
        workload.run("hop=1 calls=1 name=renamed calls=1")
        workload.run("threads=1 calls=1 name=thread calls=1")
        workload.run(f"forks=1 calls=1 name=child calls=1 exec={other} calls=1")
        workload.run(f"calls=1 threads=1 exec={other} calls=1 serve")
        workload.exit()
    assert names(daemon.collect("names")) == ["before", "renamed", "renamed", "thread", "renamed", "child",
                                              "other-program", "renamed", "other-program"]


def test_reused_pid_does_not_keep_its_former_name(daemon, workload):
    daemon.start("reuse", workload)
    with daemon.frozen():
        pid = workload.run("name=parent forks=1 name=first calls=1").child
        workload.run(f"name=parent-later child={pid} calls=1 name=second calls=1")
    lines = samples(daemon.collect("reuse"))
    assert [line["pid"] for line in lines] == [pid] * 3
    assert names(lines) == ["first", "parent-later", "second"]


def test_names_are_right_throughout_a_fork_storm(daemon, workload):
    daemon.start("storm", workload)
    workload.run("name=parent storm=300 cpu=0 calls=1 name=child cpu=1 calls=1")
    assert names(daemon.collect("storm")) == ["parent", "child"] * 300


def test_name_is_not_stale_after_its_record_was_lost(daemon, workload):
    daemon.start("renames", workload)
    with daemon.frozen():
        for _ in range(400):
            workload.run("cpu=0" + " name=stale" * 60)
        workload.run("name=fresh calls=1")
    stream = daemon.subscribe("renames")
    assert names(stream.take(1)) == ["fresh"]
    workload.run("calls=1")
    assert names(stream.take(1)) == ["fresh"]


def test_a_client_in_another_pid_namespace_may_name_cgroups_but_no_tasks(daemon, sandbox, workload, cgroup):
    start = ("unshare", "--pid", "--fork", PERFSTREAM, "--socket", daemon.socket, "start", "s", "-e", LSEEK)
    assert "another pid namespace" in sandbox.run(*start, "-p", workload.pid, status=1).stderr
    sandbox.run(*start, "--cgroup", cgroup.target["cgroup"])


def test_tracing_works_inside_a_pid_namespace(sandbox):
    need_root()
    lines = sandbox.run(need_tool("unshare"), "--pid", "--fork", "--kill-child", "--mount-proc", PERFSTREAM,
                        "trace", "-e", LSEEK, "--filter", f"fd == {NUMBERED_FD}", "--",
                        WORKLOAD, "calls=1", "forks=1", "name=inner", "calls=1").lines
    assert names(lines) == ["workload", "inner"]
    assert all(line["pid"] < 50 for line in samples(lines))


def test_tracing_works_where_tracefs_is_not_mounted(make_daemon, workload):
    daemon = make_daemon(wrapper=private_mounts("umount -q -a -t tracefs,debugfs"))
    daemon.start("bare", workload)
    workload.run("calls=2")
    assert numbers(daemon.collect("bare")) == [0, 1]
