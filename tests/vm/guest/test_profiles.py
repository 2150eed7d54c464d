"""Plain -g on the guest's kernel, and on the whole system."""

import pytest

from harness import LSEEK, samples, wait_until


@pytest.mark.parametrize("idle", [False, True])
def test_a_profile_of_the_system_has_idle_time_only_if_asked(daemon, workload, idle):
    daemon.call("session.start", name="cpu", events=["cpu-clock"], frequency=49, call_graph="auto", idle=idle)
    workload.run("sleep=2000 spin=500")
    wait_until(lambda: daemon.status("cpu")["samples"] >= 10, "samples")
    lines = samples(daemon.collect("cpu"))
    assert any(line["tid"] == 0 for line in lines) == idle
    assert any(line["stack"][-1].get("symbol") == "_start" and "stack_truncated" not in line
               for line in lines)


@pytest.mark.parametrize("event", [LSEEK, "syscall:lseek"])
def test_rare_and_frequent_events_have_their_callers(daemon, workload, event):
    # A large ring, because the emulated daemon may read nothing until the calls are over.
    daemon.start("calls", workload, events=[event], call_graph="auto", ring="32M")
    workload.run("calls=1000")
    lines = samples(daemon.collect("calls"))
    assert len(lines) == 1000
    for line in lines:
        user = [frame for frame in line["stack"] if int(frame["ip"], 16) < 1 << 63]
        assert len(user) >= 2 and ("stack_truncated" in line) != (user[-1].get("symbol") == "_start")


@pytest.mark.smoke
def test_the_service_reads_source_lines_and_leaves_its_reader_out(daemon, workload):
    daemon.start("all", events=["syscalls:sys_enter_prctl", "syscall:prctl"])
    daemon.start("calls", workload, events=[LSEEK], call_graph="auto")
    stream = daemon.subscribe("calls")

    def has_lines():
        workload.run("calls=1")
        stack = stream.until(lambda line: line["type"] == "sample")["stack"]
        return any(frame.get("file", "").endswith("workload.c") and frame["line"] for frame in stack)

    wait_until(has_lines, "a frame with its line")
    assert not [line for line in samples(daemon.collect("all")) if line["comm"].startswith(("perfs", "exe"))]


@pytest.mark.smoke
def test_a_call_that_hangs_has_its_stack(daemon, workload):
    daemon.start("hang", workload, events=["syscall:read"], call_graph="auto")
    [call] = samples(daemon.collect("hang"))
    assert call["unfinished"] and "read" in call["stack"][0]["symbol"]
    assert call["stack"][-1]["symbol"] == "_start" and "stack_truncated" not in call
