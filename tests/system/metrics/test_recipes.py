"""Recipes find planted faults. Those that need the whole system or a memory limit do so in the guest."""

import json
import signal

import pytest

from harness import (SOURCE, WORKLOAD, Code, of_type, private_mounts, refused, samples, validate,
                     wait_until)
from harness.faults import FAILING_SEEKS, python
from harness.metrics import spans, total

RECIPES = sorted((SOURCE / "daemon/recipes").glob("*.json"))
MS = 1_000_000


def trace(daemon, recipe, *command, **options):
    return daemon.client("trace", "--recipe", recipe, "--", *command, **options).lines


def test_every_recipe_file_is_listed_and_fits_the_schema(daemon):
    listed = {recipe["name"]: recipe for recipe in daemon.call("recipe.list")["recipes"]}
    assert sorted(listed) == sorted(path.stem for path in RECIPES)
    shown = daemon.client("recipes").text
    for path in RECIPES:
        recipe = json.loads(path.read_text())
        validate(recipe, "spec")
        assert listed[path.stem]["description"] == recipe["description"]
        assert path.stem in shown


def test_syscall_errors_counts_5000_failed_seeks(daemon):
    lines = trace(daemon, "syscall-errors", *FAILING_SEEKS)
    assert total(lines, "perfstream_syscall_errors_total", syscall="lseek", errno="EBADF") == 5000
    assert not samples(lines)


def assert_ten_sleeps(found, elapsed_ns):
    """On a busy machine a sleep may last much longer, but all of them fit into the time that they took."""
    assert len(found) == 10
    assert min(span["duration"] for span in found) > 15 * MS
    assert 190 * MS < sum(span["duration"] for span in found) <= elapsed_ns


def test_syscall_latency_shows_ten_sleeps(daemon, workload):
    daemon.start("s", workload, recipe="syscall-latency")
    elapsed = workload.run("calls=77" + " sleep=20" * 10).ns
    lines = daemon.collect("s")
    found = spans(lines, syscall="clock_nanosleep")
    assert_ten_sleeps(found, elapsed)
    assert {(span["tid"], span["comm"]) for span in found} == {(workload.pid, "workload")}
    name = "perfstream_syscall_duration_seconds"
    assert total(lines, name, "count", syscall="lseek") == 77
    assert total(lines, name, "sum", syscall="clock_nanosleep") == pytest.approx(
        sum(span["duration"] for span in found) / 1e9)


def test_syscall_latency_gives_a_reused_pid_nothing_of_the_dead(daemon, workload):
    daemon.start("s", workload, recipe="syscall-latency")
    pid = workload.run("forks=1").child
    workload.run(f"child={pid}")
    assert total(daemon.collect("s"), "perfstream_syscall_duration_seconds", "count",
                 syscall="exit_group") == 0


@pytest.mark.parametrize("target", ["pid", "cgroup"])
def test_off_cpu_shows_ten_sleeps(daemon, workload, cgroup, target):
    cgroup.add(workload.pid)
    daemon.start("s", workload if target == "pid" else cgroup, recipe="off-cpu")
    elapsed = workload.run("name=sleeper" + " sleep=20" * 10 + " name=awake").ns
    lines = daemon.collect("s")
    found = [span for span in spans(lines, state="S") if span["comm"] == "sleeper"]
    assert_ten_sleeps(found, elapsed)
    assert total(lines, "perfstream_off_cpu_seconds_total", comm="sleeper", state="S") == pytest.approx(
        sum(span["duration"] for span in found) / 1e9)
    assert not of_type(lines, "switch")


def test_exec_names_each_program(daemon):
    lines = trace(daemon, "exec", "/bin/sh", "-c", "/bin/true; /bin/true; /bin/sleep 0; exit")
    assert [line["fields"]["filename"] for line in samples(lines)][-3:] == ["/bin/true"] * 2 + ["/bin/sleep"]
    assert total(lines, "perfstream_execs_total", comm="true") == 2


def test_signals_names_the_sender(daemon):
    killer = python("import ctypes, os, subprocess\n"
                    "victim = subprocess.Popen(['sleep', '100'])\n"
                    "while open(f'/proc/{victim.pid}/comm').read() != 'sleep\\n': pass\n"
                    "ctypes.CDLL(None).prctl(15, b'killer')\n"
                    "victim.terminate()\n"
                    "victim.wait()")
    lines = trace(daemon, "signals", *killer)
    [sent] = [line for line in samples(lines)
              if line["event"] == "signal:signal_generate" and line["fields"]["sig"] == signal.SIGTERM]
    assert (sent["comm"], sent["fields"]["comm"], sent["names"]["sig"]) == ("killer", "sleep", "SIGTERM")
    assert total(lines, "perfstream_signals_total", signal="SIGTERM", sender="killer", target="sleep") == 1


@pytest.mark.parametrize("recipe", ["runqueue-latency", "block-latency", "tcp-retransmits", "tcp-connections",
                                    "memory-stalls"])
def test_a_recipe_of_the_guests_also_fits_this_kernels_formats(daemon, workload, recipe):
    info = daemon.start("s", workload, recipe=recipe, targets={"allowed": ["pid"], "reason": "a test"})
    assert info["state"] == "running"


def test_profile_finds_the_busy_loop(daemon):
    lines = trace(daemon, "profile", WORKLOAD, "name=busy", "spin=400")
    busy = [line for line in samples(lines) if line["comm"] == "busy"]
    in_program = [line for line in busy if line["stack"][0].get("dso", "").endswith("/workload")]
    assert len(in_program) > len(busy) / 2 > 2
    assert total(lines, "perfstream_profile_cpu_seconds_total", comm="busy") == pytest.approx(
        len(busy) / 99, rel=0.01)


@pytest.mark.parametrize("recipe, reason", [("block-latency", "interrupt"),
                                            ("tcp-retransmits", "timer"), ("tcp-connections", "packet"),
                                            ("signals", "sender")])
def test_a_target_that_cannot_be_attributed_is_refused(daemon, workload, recipe, reason):
    with refused(Code.PARAMS, recipe, reason, "the whole system"):
        daemon.start("s", workload, recipe=recipe)


def test_a_recipe_says_which_event_the_kernel_lacks(make_daemon, workload):
    tracefs = "/sys/kernel/tracing"
    daemon = make_daemon(wrapper=private_mounts(
        f"{{ mountpoint -q {tracefs} || mount -t tracefs none {tracefs}; }} && "
        f"mount -t tmpfs none {tracefs}/events/compaction"))
    with refused(Code.NO_EVENT, "compaction:mm_compaction_begin"):
        daemon.start("s", workload, recipe="memory-stalls")


def test_a_recipe_in_a_session_file_can_be_tuned(make_daemon, workload):
    daemon = make_daemon(launch=False)
    daemon.write_session_file("s.json", workload.target | {
        "name": "s", "recipe": "syscall-latency",
        "pairs": [{"name": "syscall", "threshold": 0, "where": "start.names.id == 'lseek'"}]})
    daemon.launch()
    daemon.wait_for_session("s")
    workload.run("calls=2")
    wait_until(lambda: daemon.status("s")["last_seq"] >= 2)
    daemon.kill_worker()
    workload.run("calls=3")
    lines = daemon.collect("s")
    assert len(spans(lines)) == total(lines, "perfstream_syscall_duration_seconds", "count") == 5
