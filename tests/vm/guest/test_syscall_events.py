"""`syscall:` events under the packaged unit, on the targets that only a guest may trace."""

import json
from pathlib import Path

import pytest

from guest import run, set_online, systemctl, unit_property
from harness import (LSEEK_CALL, NUMBERED_FD, WORKLOAD, Code, lost, numbers, of_type, refused, samples,
                     wait_until)

EVENTS = [{"event": LSEEK_CALL, "filter": f"fd == {NUMBERED_FD}"}]
UNIT = "calls.service"


@pytest.mark.smoke
def test_whole_system_is_traced_but_for_the_daemon(daemon, sandbox, workload):
    daemon.start("all", events=["syscall:openat", "syscall:sendmsg", "syscall:epoll_wait", *EVENTS])
    workload.run("hop=1 calls=8")
    absent = str(sandbox.path / "absent")
    run("cat", absent, check=False)
    own = {daemon.pid, daemon.worker_pid}
    daemon.kill_worker()
    own.add(daemon.worker_pid)
    lines = daemon.collect("all")

    assert numbers([line for line in lines if line.get("event") == LSEEK_CALL]) == list(range(8))
    failed = [line for line in samples(lines) if line["fields"].get("filename") == absent]
    assert [(line["comm"], line["names"]["ret"]) for line in failed] == [("cat", "ENOENT")]
    assert not own & {line["pid"] for line in samples(lines)} and not of_type(lines, "lost")
    assert any(line["pid"] == 1 and line.get("unfinished") for line in samples(lines))


def test_cpus_are_a_target(daemon, workload):
    daemon.start("s", cpus="1,3", events=EVENTS)
    workload.run("cpu=0 calls=1 cpu=1 calls=1 cpu=2 calls=1 cpu=3 calls=1")
    lines = daemon.collect("s")
    assert numbers(lines) == [1, 3] and not of_type(lines, "lost")


def test_unit_is_traced_before_it_runs_and_across_its_restarts(daemon, workload):
    path = Path("/run/systemd/system", UNIT)
    path.write_text(f"[Service]\nType=exec\nExecStart={WORKLOAD} rate=50 calls=endless\n")
    systemctl("daemon-reload")
    daemon.start("unit", unit=UNIT, events=EVENTS)
    stream, pids = daemon.subscribe("unit"), []
    try:
        for verb in "start", "restart":
            systemctl(verb, UNIT)
            pids.append(int(unit_property(UNIT, "MainPID")))
            stream.until(lambda line: line.get("pid") == pids[-1])
            workload.run("calls=5")
            stream.take(5)
    finally:
        systemctl("stop", UNIT)
        path.unlink()
    daemon.stop("unit")
    assert {(line["pid"], line["unit"]) for line in samples(stream.finish())} == {(pid, UNIT) for pid in pids}


@pytest.mark.parametrize("target", ["system", "process"])
def test_calls_on_a_cpu_that_came_back_are_traced_or_counted(daemon, workload, target):
    daemon.start("s", workload if target == "process" else None, events=EVENTS)
    with daemon.frozen():
        set_online(2, False)
        set_online(2, True)
        workload.run("cpu=2 calls=10")

    def traced():
        workload.run("cpu=2 calls=1")
        return daemon.status("s")["samples"]

    wait_until(traced, "the CPU to be traced again")
    made = workload.run("calls=10").next
    lines = daemon.collect("s")
    assert numbers(lines) == list(range(lost(lines, "kernel"), made)) and lost(lines, "kernel") >= 10


def test_doctor_finds_that_the_unit_allows_bpf(daemon):
    findings = map(json.loads, daemon.client("doctor").text.splitlines())
    assert [each["status"] for each in findings if each["check"] == "system calls"] == ["ok"]


def test_lockdown_is_named(daemon, workload, sandbox):
    """A real lockdown lasts until the next boot, so the service is shown a file that tells of one."""
    modes = sandbox.path / "lockdown"
    modes.write_text("none integrity [confidentiality]\n")
    daemon.status()
    inside = "nsenter", "--mount", f"--target={daemon.pid}"
    run(*inside, "mount", "--bind", modes, "/sys/kernel/security/lockdown")
    try:
        with refused(Code.UNSUPPORTED, "lockdown", "syscalls:sys_enter_lseek"):
            daemon.start("s", workload, events=EVENTS)
    finally:
        run(*inside, "umount", "/sys/kernel/security/lockdown")
