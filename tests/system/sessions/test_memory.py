"""What sessions are charged, and how much of it they keep resident."""

import contextlib
import os
from pathlib import Path

import pytest
from harness import LSEEK, LSEEK_CALL, lost, memory, numbers, wait_until

MIB = 1 << 20
# Half of what the kernel leaves of 512 MiB.
SMALL_BUDGET = "230M"
RECIPES = ["profile", "syscall-latency", "off-cpu", "commands", "failed-opens"]
BURST = 20_000  # about 4 MB of lines, which a default ring holds as records


@pytest.fixture
def daemon(make_daemon):
    """Its default rings and backlog hold a BURST, whatever the memory of this host."""
    return make_daemon("--memory-budget", "1G")


def small_daemon(make_daemon):
    """In a guest that was booted with mem=512M, the default budget is tested."""
    is_small = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") <= 512 * MIB
    return make_daemon() if is_small else make_daemon("--memory-budget", SMALL_BUDGET)


def bpf_bytes(pid):
    """What the kernel says that the process's programs and maps take."""
    rows = []
    for path in Path(f"/proc/{pid}/fdinfo").iterdir():
        # The keeper closes the events of an earlier session in the background.
        with contextlib.suppress(FileNotFoundError):
            rows += path.read_text().splitlines()
    return sum(int(row.split()[1]) for row in rows if row.startswith("memlock:"))


def test_five_recipes_run_together_on_a_host_of_512_mib(make_daemon, workload):
    daemon = small_daemon(make_daemon)
    before = memory(daemon.worker_pid)
    for name in RECIPES:
        daemon.start(name, workload, recipe=name)
    workload.run("rate=5000 opens=2000 sleep=50")
    workload.run("rate=0 calls=1000")
    used = memory(daemon.worker_pid) - before + bpf_bytes(daemon.pid)
    assert used < daemon.status()["memory"]["used"]
    totals = {name: daemon.stop(name) for name in RECIPES}
    assert totals["failed-opens"]["samples"] == 2000
    assert not any(each["lost"] for each in totals.values()), totals


def test_a_session_is_charged_for_its_programs_and_maps(make_daemon, workload):
    daemon, charges = small_daemon(make_daemon), []
    for event in (LSEEK, LSEEK_CALL):
        daemon.start("s", workload, events=[event])
        charges.append(daemon.status()["memory"]["used"])
        taken = bpf_bytes(daemon.pid)
        daemon.stop("s")
        wait_until(lambda: not daemon.status()["memory"]["used"])
    assert 0 < taken < charges[1] - charges[0]


def read_bursts(workload, stream, count):
    for _ in range(count):
        last = workload.run(f"calls={BURST}").next - 1
        stream.until(lambda line: line["type"] == "sample" and line["fields"]["offset"] == last)


def test_a_late_reader_gets_the_whole_backlog_though_another_has_read_it(daemon, workload):
    daemon.start("s", workload)
    read_bursts(workload, daemon.subscribe("s"), 2)
    assert numbers(daemon.collect("s")) == list(range(2 * BURST))


def test_lines_that_the_history_holds_leave_the_backlog_early(daemon, workload):
    daemon.start("s", workload, history="64M")
    wait_until(lambda: workload.run("calls=2000") and daemon.status("s")["first_seq"] > 1)
    count = workload.run("calls=1").next
    assert count < 5 * BURST
    assert numbers(daemon.collect("s")) == list(range(count))


def test_an_ephemeral_session_keeps_only_what_its_owner_has_not_read(daemon, workload):
    owner = daemon.connect()
    owner.call("session.start", {"name": "s", "ephemeral": True, "events": [LSEEK]} | workload.target)
    stream = daemon.subscribe("s")
    workload.run(f"calls={BURST}")
    wait_until(lambda: daemon.status("s")["samples"] == BURST)
    read_bursts(workload, stream, 2)
    assert daemon.status("s")["first_seq"] > BURST
    daemon.stop("s")
    lines = stream.finish()
    assert numbers(lines) == list(range(3 * BURST)) and not lost(lines)
