"""The scheduler's recipes across the whole system, in the kernel and through the rings at once."""

import re
from pathlib import Path

import pytest

from harness import Cgroup, Daemon, Workload, lost, wait_until
from harness.metrics import spans, total

BY_UNIT = "perfstream_runqueue_wait_by_unit_seconds_total"


def switches(workload):
    """How often it has left a CPU, once it is blocked in reading its next steps."""
    folder = Path(f"/proc/{workload.pid}")
    wait_until(lambda: (folder / "syscall").read_text().split()[1:2] == ["0x0"])
    return sum(map(int, re.findall(r"ctxt_switches:\s+(\d+)", (folder / "status").read_text())))


def test_both_paths_name_the_noisy_neighbour_alike(daemon, sandbox, cgroup):
    parent = Cgroup(sandbox, cgroup.directory.with_name("neighbours.slice"))
    victim, noisy = (Workload(sandbox, "cpu=1", f"name={name}",
                              wrapper=parent.child(f"{name}.service").wrapper)
                     for name in ("victim", "noisy"))
    daemons = daemon, Daemon(sandbox, "--no-bpf")
    before = switches(victim)
    for each in daemons:
        each.call("session.start", name="s", recipe="runqueue-latency", ring="8M",
                  pairs=[{"name": "runqueue", "threshold": "1ms"}],
                  metrics=[{"name": "waits_total", "kind": "counter", "pair": "runqueue",
                            "labels": {"comm": "comm"}}])
    noisy.begin("spin=20000")
    victim.run("spin=300")
    made = switches(victim) - before
    kernel, rings = (each.collect("s") for each in daemons)
    assert lost(kernel) == lost(rings) == 0
    assert kernel[-1]["samples"] <= len(spans(kernel))
    assert total(kernel, "waits_total", comm="victim") == total(rings, "waits_total", comm="victim") == made
    ours, theirs = (total(lines, BY_UNIT, unit="victim.service", previous_unit="noisy.service")
                    for lines in (kernel, rings))
    assert 0.1 < ours == pytest.approx(theirs, rel=0.1)
    ours, theirs = (max((span for span in spans(lines, previous="noisy") if span["comm"] == "victim"),
                        key=lambda span: span["duration"]) for lines in (kernel, rings))
    assert ours.keys() == theirs.keys()
    assert {key for key in ours if ours[key] != theirs[key]} <= {"seq", "ts", "time", "start", "duration"}


def test_off_cpu_takes_a_stack_only_for_a_long_wait(daemon, workload):
    """This kernel has no tracepoint at the end of a switch, so another hook takes the stack."""
    daemon.start("s", workload, recipe="off-cpu", call_graph="auto",
                 pairs=[{"name": "off-cpu", "threshold": "1s"}])
    workload.run("rallies=100 sleep=1100")
    lines = daemon.collect("s")
    symbols = [frame.get("symbol") for frame in spans(lines)[-1]["stack"]]
    assert symbols[0] == "schedule" and {"do_nanosleep", "main"} <= set(symbols)
    assert lines[-1]["samples"] <= len(spans(lines))
