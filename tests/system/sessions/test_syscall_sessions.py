"""Sessions of `syscall:` events: their targets, losses, ends and refusals. What the lines say of a call is
tested elsewhere, and harness/combination.py crosses kinds of session with targets and troubles."""

import ctypes
import errno
import json
import os
import platform
import re
import shutil
import signal
import sys
from pathlib import Path

import pytest

from harness import (LSEEK, LSEEK_CALL, NUMBERED_FD, WORKLOAD, Code, is_alive, lanes, lost, need_linux,
                     need_tool, numbers, of_type, private_mounts, refused, samples, wait_until)
from harness.process import state

EVENTS = [{"event": LSEEK_CALL, "filter": f"fd == {NUMBERED_FD}"}]
NOBODY = 65534


@pytest.fixture(autouse=True)
def kernel_runs_the_programs():
    need_linux(5, 15)


@pytest.fixture
def set_id(sandbox):
    program = sandbox.path / "set-id"
    shutil.copy(WORKLOAD, program)
    os.chown(program, NOBODY, NOBODY)
    program.chmod(0o4755)
    return program


def loaded_by(pid):
    """The BPF programs, maps and links that a process has open, as (kind, id)."""
    text = ""
    for path in Path(f"/proc/{pid}/fd").iterdir():
        try:
            text += Path(f"/proc/{pid}/fdinfo/{path.name}").read_text()
        except FileNotFoundError:
            pass
    return {(kind, int(number)) for kind, number in re.findall(r"^(prog|map|link)_id:\s+(\d+)", text, re.M)}


def is_loaded(kind, number):
    bpf = {"x86_64": 321, "aarch64": 280}[platform.machine()]
    get_fd_by_id = {"prog": 13, "map": 14, "link": 30}[kind]
    fd = ctypes.CDLL(None, use_errno=True).syscall(bpf, get_fd_by_id, (ctypes.c_uint32 * 3)(number), 12)
    if fd >= 0:
        os.close(fd)
    return fd >= 0 or ctypes.get_errno() != errno.ENOENT


def test_each_record_gets_its_own_event_among_other_kinds(daemon, workload):
    daemon.start("s", workload, events=["syscall:write", LSEEK, LSEEK_CALL])
    workload.run("hop=1 calls=3")
    wait_until(lambda: daemon.status("s")["samples"] == 7)
    lines = samples(daemon.collect("s"))
    assert [line["event"] for line in lines] == [LSEEK, LSEEK_CALL] * 3 + ["syscall:write"]
    assert numbers(lines[:6]) == [0, 0, 1, 1, 2, 2]
    assert {(line["tid"], line["comm"]) for line in lines} == {(workload.pid, "workload")}


@pytest.mark.parametrize("target", ["process", "thread", "cgroup"])
def test_no_other_task_is_traced(daemon, make_workload, cgroup, target):
    inside, outside = make_workload(wrapper=cgroup.child("below").wrapper), make_workload()
    where = {"process": inside.target, "thread": {"tids": [inside.pid]}, "cgroup": cgroup.target}[target]
    daemon.start("s", events=["syscall:*"], **where)
    outside.run("calls=5")
    inside.run("calls=5")
    lines = samples(daemon.collect("s"))
    assert {(line["pid"], line["cgroup"]) for line in lines} == {(inside.pid, f"{cgroup.path}/below")}
    assert numbers([line for line in lines if line["event"] == LSEEK_CALL]) == list(range(5))


def test_processes_and_threads_may_be_named_together(daemon, make_workload):
    process, thread = make_workload(), make_workload()
    daemon.start("s", process, tids=[thread.pid], events=EVENTS)
    process.run("calls=1 forks=1 calls=2")
    thread.run("from=5 calls=1 forks=1 calls=3")
    assert lanes(daemon.collect("s")) == {0: [0, 5], 1: [0, 1]}


def test_only_the_named_cpus_are_traced(daemon, workload):
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        pytest.skip("this needs two CPUs")
    daemon.start("s", workload, cpus=str(cpus[1]), events=EVENTS)
    workload.run("cpu=0 calls=2 cpu=1 calls=2 cpu=0 calls=2")
    lines = daemon.collect("s")
    assert numbers(lines) == [2, 3] and not of_type(lines, "lost")


def test_cgroup_is_followed_when_it_is_made_anew(daemon, make_workload, cgroup):
    target = cgroup.child("target")
    daemon.start("s", target, events=EVENTS)
    stream = daemon.subscribe("s")
    make_workload("calls=2", wrapper=target.wrapper).exit()
    target.remove()
    again = make_workload("from=10", wrapper=cgroup.child("target").wrapper)
    stream.until(lambda line: line.get("where") == "target")
    again.run("calls=2")
    daemon.stop("s")
    assert numbers(stream.finish()) == [0, 1, 10, 11]


def test_command_is_followed_through_a_set_id_program_to_its_end(daemon, workload, set_id):
    daemon.start("s", workload, on_exec=True, events=EVENTS, call_graph="dwarf")
    stream = daemon.subscribe("s")
    workload.run("calls=2")
    workload.run(f"exec={set_id} serve")
    workload.run("calls=1")
    first = stream.take(1)[0]
    assert any(frame.get("symbol") == "main" for frame in first["stack"]), first
    assert first["ip"] == first["stack"][0]["ip"]
    daemon.kill_worker()
    stream = daemon.subscribe("s")
    workload.run("forks=1 name=child calls=2")
    workload.exit()
    lines = stream.finish()
    assert [(line["comm"], number) for line, number in zip(samples(lines), numbers(lines))] == [
        ("set-id", 2), ("child", 1 << 32), ("child", 1 << 32 | 1)]
    assert not of_type(lines, "lost") and lines[-1]["reason"] == "exited"


def test_stacks_follow_an_exec_beyond_a_set_id_program(daemon, workload, set_id):
    daemon.start("s", workload, events=EVENTS, call_graph="dwarf")
    stream = daemon.subscribe("s")
    for program in set_id, WORKLOAD:
        workload.run(f"exec={program} calls=1 serve")
        frames = stream.take(1)[0]["stack"]
        assert [frame["dso"] for frame in frames if frame.get("symbol") == "main"] == [str(program.resolve())]


def test_stacks_have_the_libraries_of_a_set_id_program_that_is_slow_to_load(daemon, sandbox, make_workload,
                                                                            set_id):
    """The loader's cache is a FIFO, so the daemon sees the exec before any library is mapped."""
    workload, cache = make_workload(wrapper=private_mounts("true")), sandbox.path / "cache"
    os.mkfifo(cache)
    cache.chmod(0o644)
    sandbox.run("nsenter", "--mount", f"--target={workload.pid}", "mount", "--bind", cache,
                "/etc/ld.so.cache")
    daemon.start("s", workload, events=[*EVENTS, "syscall:execve"], call_graph="dwarf")
    stream = daemon.subscribe("s")
    workload.begin(f"exec={set_id} calls=1 serve")
    stream.take(1)
    with cache.open("wb"):
        workload.wait()
    assert "main" in [frame.get("symbol") for frame in stream.take(1)[0]["stack"]]


def test_threads_that_are_born_during_the_start_are_each_traced_once(daemon, workload):
    workload.run("chain=400 gate calls=2")
    daemon.start("s", workload, events=EVENTS)
    workload.run("open join")
    lines = daemon.collect("s")
    assert lanes(lines) == {lane: [0, 1] for lane in range(1, 401)} and not of_type(lines, "lost")


def test_received_and_lost_are_all_with_tiny_rings_and_killed_workers(daemon, workload):
    need_linux(6, 0)
    daemon.start("s", workload, events=EVENTS, ring="16K")
    with daemon.frozen():
        workload.run("hop=500 calls=2000")
    workload.begin("rate=50000 calls=endless rate=0")
    for _ in range(3):
        daemon.kill_worker()
    made = workload.interrupt().next
    lines = daemon.collect("s")
    assert numbers(lines) == sorted(set(numbers(lines)))
    assert lost(lines) > 0 and len(samples(lines)) + lost(lines) == made


def test_two_sessions_and_perf_record_each_see_everything(daemon, sandbox, workload):
    data, control, done = (sandbox.path / name for name in ("perf.data", "control", "done"))
    os.mkfifo(control)
    os.mkfifo(done)
    perf = sandbox.spawn(need_tool("perf"), "record", "--no-buildid", "--no-bpf-event", "-e", LSEEK, "-p",
                         workload.pid, "-o", data, "--delay=-1", f"--control=fifo:{control},{done}")
    control.write_text("enable\n")
    with done.open() as answer:
        assert answer.readline().startswith("ack")
    for name in "ab":
        daemon.start(name, workload, events=EVENTS)
    workload.run("hop=100 calls=1000")
    for name in "ab":
        assert numbers(daemon.collect(name)) == list(range(1000))
    perf.send_signal(signal.SIGINT)
    perf.wait()
    assert sorted(set(numbers(sandbox.client("replay", data).lines))) == list(range(1000))


def test_counts_of_calls_and_of_other_events_go_together(daemon, workload):
    daemon.start("s", workload, count=True, events=[LSEEK, {"event": LSEEK_CALL, "filter": "offset >= 4"}])
    workload.run("hop=1 calls=10")
    counts = of_type(daemon.collect("s"), "counter")
    assert {line["event"]: line["total"] for line in counts} == {LSEEK: 10, LSEEK_CALL: 6}
    assert len(counts) % 2 == 0 and counts[-1]["enabled"] > 0


def test_count_with_a_filter_on_a_string_is_refused(daemon, workload):
    with refused(Code.UNSUPPORTED, "syscall:openat", "counter metric"):
        daemon.start("s", workload, count=True,
                     events=[{"event": "syscall:openat", "filter": 'filename == "x"'}])


def test_trigger_takes_a_snapshot_of_calls(daemon, workload):
    trigger = {"name": "t", "event": LSEEK_CALL, "where": "fields.offset == 7", "before": "10s", "after": 0}
    daemon.start("s", workload, events=EVENTS, recorder=True, triggers=[trigger])
    stream = daemon.subscribe("s")
    workload.run("calls=8")
    taken = stream.take(1, "snapshot")[0]["snapshot"]
    assert numbers(daemon.client("snapshot", "--fetch", taken).lines) == list(range(8))


def test_cpu_budget_pauses_the_programs(daemon, workload):
    daemon.start("s", workload, events=EVENTS, cpu_budget=0.5)
    stream = daemon.subscribe("s")
    workload.begin("rate=50000 calls=endless rate=0")
    gap = stream.until(lambda line: line.get("where") == "budget")
    after = stream.take(1)[0]
    workload.interrupt()
    seen = numbers(stream.lines)
    assert gap["count"] is None and after["ts"] > gap["ts"] and len(seen) < seen[-1]


@pytest.mark.parametrize("trouble", ["none", "killed worker"])
def test_blocked_calls_get_their_lines_at_the_end(daemon, sandbox, cgroup, trouble):
    def block(name):
        """A process that waits in `open` for the other end of a FIFO."""
        os.mkfifo(sandbox.path / name)
        process = sandbox.spawn(*cgroup.wrapper, sys.executable, "-c",
                                "import os, sys; os.write(1, b'.'); os.open(sys.argv[1], 0)",
                                sandbox.path / name)
        process.stdout.read(1)
        wait_until(lambda: state(process.pid) == "S", "the call to block")
        return process.pid

    need_linux(5, 18)
    before = block("before")
    daemon.start("s", cgroup, events=["syscall:openat"], call_graph="fp")
    during = block("during")
    if trouble != "none":
        daemon.kill_worker()
    lines = daemon.collect("s")
    blocked = [line for line in samples(lines) if line.get("unfinished")]
    assert blocked == lines[-3:-1] and not of_type(lines, "lost")
    assert {line["pid"]: (line["fields"]["filename"], line["cgroup"]) for line in blocked} == {
        before: (str(sandbox.path / "before"), cgroup.path),
        during: (str(sandbox.path / "during"), cgroup.path)}
    assert all("ret" not in line["fields"] and "stack" in line for line in blocked)


def test_snapshots_of_a_recorder_that_has_ended_close_with_the_blocked_calls(daemon, workload):
    wait_until(lambda: state(workload.pid) == "S", "the workload to wait for its input")
    daemon.start("s", workload, events=["syscall:read"], recorder=True, duration="1ms")
    daemon.subscribe("s").finish()
    for _ in range(2):
        lines = samples(daemon.stream("session.snapshot", name="s").finish())
        assert [(line["tid"], line["fields"]["fd"], line["unfinished"]) for line in lines] == [
            (workload.pid, 0, True)]
        daemon.kill_worker()


@pytest.mark.long
def test_each_of_thousands_of_blocked_threads_gets_one_line(daemon, sandbox):
    script = ("import os, threading; threading.stack_size(1 << 16); gate, _ = os.pipe()\n"
              "for _ in range(3000): threading.Thread(target=os.read, args=(gate, 1)).start()\n"
              "os.write(1, b'.')")
    process = sandbox.spawn(sys.executable, "-c", script)
    process.stdout.read(1)
    tids = set(map(int, os.listdir(f"/proc/{process.pid}/task"))) - {process.pid}
    wait_until(lambda: all("pipe" in Path(f"/proc/{tid}/wchan").read_text() for tid in tids), "them to block")
    daemon.start("s", pids=[process.pid], events=["syscall:read"])
    lines = daemon.collect("s")
    assert [line["tid"] for line in samples(lines)] == sorted(tids) and not of_type(lines, "lost")


@pytest.mark.parametrize("end", ["stop", "exit", "recorder's exit", "killed keeper"])
def test_nothing_stays_loaded(daemon, workload, end):
    daemon.start("s", workload, events=EVENTS, recorder=end == "recorder's exit")
    loaded = loaded_by(daemon.pid)
    assert {kind for kind, _ in loaded} == {"prog", "map", "link"}
    assert all(is_loaded(*each) for each in loaded)
    if end == "stop":
        daemon.stop("s")
    elif end == "killed keeper":
        daemon.terminate(signal.SIGKILL)
    else:
        workload.exit()
    wait_until(lambda: not any(is_loaded(*each) for each in loaded), "the kernel to unload everything")
    assert end != "stop" or is_alive(workload.pid)


def test_check_and_failed_starts_leave_nothing_loaded(daemon, workload):
    daemon.call("session.check", spec={"name": "s", "events": EVENTS} | workload.target)
    with refused((Code.UNSUPPORTED, Code.SYSTEM, Code.PARAMS)):
        daemon.start("s", workload, events=[*EVENTS, "mem:0x1001/8:w"])
    wait_until(lambda: not loaded_by(daemon.pid), "the keeper to let go")


def test_programs_are_charged_to_the_memory_budget(daemon, workload):
    def charge(event):
        before = daemon.status()["memory"]["used"]
        daemon.start(event.partition(":")[0], workload, events=[event])
        return daemon.status()["memory"]["used"] - before

    assert charge(LSEEK_CALL) > charge(LSEEK) + (1 << 20)


OBSTACLES = {
    "--no-bpf": (["--no-bpf"], "true"),
    "no BTF": ([], "mount -t tmpfs none /sys/kernel/btf"),
    "lockdown": ([], "mount -t tmpfs none /sys/kernel/security && "
                     "echo 'none integrity [confidentiality]' >/sys/kernel/security/lockdown"),
}


@pytest.mark.parametrize("cause", OBSTACLES)
def test_refusal_names_the_cause_and_a_tracepoint_as_doctor_does(make_daemon, workload, cause):
    if cause == "lockdown" and not os.path.isdir("/sys/kernel/security"):
        pytest.skip("this kernel has no securityfs")
    arguments, mounts = OBSTACLES[cause]
    daemon = make_daemon(*arguments, wrapper=private_mounts(mounts))
    with refused(Code.UNSUPPORTED, cause, "syscalls:sys_enter_openat") as refusal:
        daemon.start("s", workload, events=["syscall:openat"])
    finding = doctor_on_calls(daemon)
    assert (finding["status"], finding["detail"]) == ("limited", refusal.value.message)
    daemon.start("s", workload)


def doctor_on_calls(daemon):
    findings = map(json.loads, daemon.client("doctor").text.splitlines())
    return next(finding for finding in findings if finding["check"] == "system calls")


def test_doctor_finds_the_programs_working(daemon):
    assert doctor_on_calls(daemon)["status"] == "ok"
    assert not daemon.sessions()
