"""Globs that match an event which the kernel refuses, and names that leave events out."""

import platform

import pytest

from harness import LSEEK, WORKLOAD, Code, numbers, of_type, refused, samples

# The kernel lets nobody sample the second, root included.
OPENS, REFUSED = "irq_vectors:irq_work_entry", "irq_vectors:irq_work_exit"
BOTH = "irq_vectors:irq_work_*"

needs_refusal = pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 has irq_vectors")


@needs_refusal
def test_a_glob_skips_what_the_kernel_refuses_and_names_it(daemon, workload):
    started = daemon.start("s", workload, events=[BOTH, LSEEK])
    daemon.reload()
    for info in (started, daemon.status("s")):
        assert info["events"] == [OPENS, LSEEK]
        [warning] = info["warnings"]
        assert REFUSED in warning and "refuses" in warning
    assert REFUSED in daemon.log
    workload.run("calls=3")
    lines = daemon.collect("s")
    assert lines[0]["events"] == [OPENS, LSEEK]
    assert numbers([line for line in samples(lines) if line["event"] == LSEEK]) == [0, 1, 2]


@needs_refusal
def test_trace_prints_what_its_glob_skipped(daemon):
    assert REFUSED in daemon.client("trace", "-e", BOTH, "--", WORKLOAD).stderr
    assert REFUSED not in daemon.client("trace", "-e", BOTH, "-e", f"!{REFUSED}", "--", WORKLOAD).stderr


@needs_refusal
@pytest.mark.parametrize("events", [[REFUSED], [BOTH, REFUSED], [LSEEK, "irq_vectors:irq_work_ex*"]])
def test_a_refused_event_is_an_error_where_nothing_else_was_meant(daemon, workload, events):
    with refused(Code.UNSUPPORTED, REFUSED, "lets nobody sample it") as error:
        daemon.start("s", workload, events=events)
    assert "root" not in error.value.message


def test_an_event_that_is_left_out_is_not_counted(daemon):
    lines = daemon.client("stat", "-e", "!*exit*", "-e", "syscalls:sys_e*_lseek", "--", WORKLOAD).lines
    assert {line["event"] for line in of_type(lines, "counter")} == {LSEEK}
