"""runqueue-latency and off-cpu count in the kernel. The truth is what /proc says of the same task."""

import grp
import os
import re
import statistics
from pathlib import Path

import pytest

from harness import WORKLOAD, Code, lost, of_type, refused, wait_until
from harness.metrics import series, spans, total

QUEUED, QUEUED_SUM = "perfstream_runqueue_latency_seconds", "perfstream_runqueue_wait_seconds_total"
BY_UNIT = "perfstream_runqueue_wait_by_unit_seconds_total"
BLOCKED, BLOCKED_SUM = "perfstream_off_cpu_duration_seconds", "perfstream_off_cpu_seconds_total"
DROPPED = "perfstream_session_pairs_dropped_total"
OURS = {"victim", "noisy", "victim.service", "noisy.service"}


def without_strangers(lines):
    """Other tasks of this host may get the CPU too. No failure is to print their names."""
    for labels in (line.get("labels", {}) for line in lines):
        for key in labels.keys() & {"previous", "previous_unit"}:
            labels[key] = labels[key] if labels[key] in OURS else f"other {hash(labels[key])}"
    return lines


def collect(daemon, name="s"):
    return without_strangers(daemon.collect(name))


def at_rest(workload):
    """Waits until it is off the CPU and reads its next steps. Returns how often it has blocked, how often it
    was preempted, and for how many seconds it has waited for a CPU."""
    folder = Path(f"/proc/{workload.pid}")
    wait_until(lambda: (folder / "syscall").read_text().split()[1:2] == ["0x0"])
    blocked, preempted = map(int, re.findall(r"ctxt_switches:\s+(\d+)", (folder / "status").read_text()))
    return blocked, preempted, int((folder / "schedstat").read_text().split()[1]) / 1e9


def switches_in(workload, steps):
    before = at_rest(workload)
    workload.run(steps)
    return [now - then for now, then in zip(at_rest(workload), before)]


def blocks(lines):
    """A kernel may leave a switch untraced. Such a wait is not timed, but it is accounted for."""
    return total(lines, BLOCKED, "count") + total(lines, DROPPED, reason="gap")


def assert_queued(lines, expected):
    """The same for waits for a CPU. Only a task's first can go unnoticed, if its wake-up is untraced too."""
    assert expected - (total(lines, QUEUED, "count") + total(lines, DROPPED, reason="gap")) in (0, 1)
    assert total(lines, DROPPED) <= 3 + expected / 5


@pytest.fixture
def units(sandbox, cgroup):
    parent = cgroup.as_slice()
    return parent.child("victim.service"), parent.child("noisy.service")


@pytest.fixture
def victim(make_workload, units):
    workload = make_workload("cpu=1", "name=victim")
    units[0].add(workload.pid)
    at_rest(workload)
    return workload


@pytest.fixture
def noisy(make_workload, units):
    workload = make_workload("cpu=1", "name=noisy")
    units[1].add(workload.pid)
    workload.begin("spin=20000")
    return workload


@pytest.mark.parametrize("target", ["pid", "cgroup"])
def test_the_noisy_neighbour_is_named(daemon, units, victim, noisy, target):
    daemon.start("s", victim if target == "pid" else units[0], recipe="runqueue-latency",
                 pairs=[{"name": "runqueue", "threshold": 0}])
    blocked, preempted, waited = switches_in(victim, "spin=100")
    lines = collect(daemon)
    assert_queued(lines, blocked + preempted)
    assert total(lines, QUEUED, "count") == len(spans(lines))
    is_whole = len(spans(lines)) == blocked + preempted
    assert (0.95 if is_whole else 0.3) < total(lines, QUEUED_SUM, comm="victim") / waited < 1.05
    assert {(span["tid"], span["comm"], span["unit"]) for span in spans(lines)} == {
        (victim.pid, "victim", "victim.service")}
    assert {line["labels"]["unit"] for line in series(lines, BY_UNIT)} == {"victim.service"}
    behind = spans(lines, previous_unit="noisy.service")
    assert {span["labels"]["previous"] for span in behind} == {"noisy"}
    assert total(lines, BY_UNIT, previous_unit="noisy.service") == pytest.approx(
        sum(span["duration"] for span in behind) / 1e9)


def test_readers_learn_the_neighbours_unit_and_not_its_tasks(daemon, victim, noisy):
    daemon.start("s", victim, recipe="runqueue-latency", readers=[grp.getgrgid(os.getgid()).gr_name],
                 pairs=[{"name": "runqueue", "threshold": 0}])
    victim.run("spin=100")
    lines = collect(daemon)
    assert spans(lines, previous_unit="noisy.service")
    assert not [span for span in spans(lines) if "previous" in span["labels"]]


def test_a_command_is_followed_into_its_children(daemon):
    lines = without_strangers(daemon.client("trace", "--recipe", "runqueue-latency", "--",
                                            WORKLOAD, "name=victim", "cpu=1", "rallies=1000").lines)
    assert total(lines, QUEUED, "count") > 1900
    assert {line["labels"]["comm"] for line in series(lines, QUEUED_SUM)} <= {"victim", "workload"}


def test_without_bpf_runqueue_latency_needs_the_whole_system(make_daemon, victim):
    with refused(Code.UNSUPPORTED, "--no-bpf", "wake-up", "the whole system"):
        make_daemon("--no-bpf").start("s", victim, recipe="runqueue-latency")


def test_off_cpu_is_the_same_in_the_kernel_and_through_the_rings(daemon, make_daemon, victim):
    daemons = daemon, make_daemon("--no-bpf")
    for each in daemons:
        each.start("s", tids=[victim.pid], recipe="off-cpu", pairs=[{"name": "off-cpu", "threshold": 0}])
    blocked, _, _ = switches_in(victim, "rallies=200" + " sleep=20" * 5)
    in_kernel = [each.status("s")["in_kernel"] for each in daemons]
    kernel, rings = map(collect, daemons)
    assert "off-cpu" in in_kernel[0] and not in_kernel[1]
    # It is still blocked for the last time.
    assert blocks(kernel) == total(rings, BLOCKED, "count") == blocked - 1
    ours, theirs = ([span for span in spans(lines) if "unfinished" not in span] for lines in (kernel, rings))
    for lines, ended in (kernel, ours), (rings, theirs):
        assert total(lines, BLOCKED_SUM, comm="victim") == pytest.approx(
            sum(span["duration"] for span in ended) / 1e9)
    ratios = []
    for span in (span for span in ours if span["duration"] > 15e6):
        # The rings' span of the same wait is the one that is open in its middle.
        middle = span["start"] + span["duration"] // 2
        other = max((each for each in theirs if each["start"] < middle), key=lambda each: each["start"])
        assert span.keys() == other.keys()
        assert {key for key in span if span[key] != other[key]} <= {"seq", "ts", "time", "start", "duration"}
        ratios.append(span["duration"] / other["duration"])
    assert len(ratios) >= 5 - total(kernel, DROPPED)
    # The two paths take their times at different points of a switch, and a virtual CPU can stall in between.
    assert statistics.median(ratios) == pytest.approx(1, rel=0.1)


@pytest.mark.parametrize("recipe", ["runqueue-latency", "off-cpu"])
def test_counts_are_exact_across_a_kill_and_a_reload(daemon, victim, recipe):
    daemon.start("s", tids=[victim.pid], recipe=recipe)
    before = at_rest(victim)
    victim.begin("rallies=endless")
    for change in (daemon.kill_worker, daemon.reload, daemon.kill_worker):
        seq = daemon.status("s")["last_seq"]
        change()
    wait_until(lambda: daemon.status("s")["last_seq"] > seq)
    daemon.kill_worker()
    victim.interrupt()
    blocked, preempted, _ = (now - then for now, then in zip(at_rest(victim), before))
    lines = collect(daemon)
    assert lost(lines) == 0
    if recipe == "off-cpu":
        assert blocks(lines) == blocked - 1
    else:
        assert_queued(lines, blocked + preempted)


@pytest.mark.parametrize("recipe", ["runqueue-latency", "off-cpu"])
def test_a_pause_leaves_out_its_own_waits_and_no_others(daemon, victim, recipe):
    daemon.start("s", tids=[victim.pid], recipe=recipe)
    first = switches_in(victim, "rallies=500")
    daemon.call("session.pause", name="s")
    switches_in(victim, "rallies=500")
    daemon.call("session.resume", name="s")
    second = switches_in(victim, "rallies=500")
    lines = collect(daemon)
    assert [line["where"] for line in of_type(lines, "lost")] == ["paused"]
    # The wait that was open as the pause began is given up.
    assert total(lines, DROPPED, reason="gap") >= 1
    if recipe == "off-cpu":
        assert blocks(lines) == first[0] + second[0] - 1
    else:
        assert_queued(lines, sum(first[:2] + second[:2]) + 1)


@pytest.mark.parametrize("max_open, has_room", [(2, False), (6, True)])
def test_waits_that_find_the_table_full_are_counted(daemon, make_workload, max_open, has_room):
    tasks = [make_workload() for _ in range(6)]
    for task in tasks:
        at_rest(task)
    info = daemon.start("s", tids=[task.pid for task in tasks], recipe="off-cpu",
                        pairs=[{"name": "off-cpu", "threshold": 0, "max_open": max_open}])
    assert "off-cpu" in info["in_kernel"]
    blocked = sum(switches_in(task, "sleep=1 sleep=1")[0] for task in tasks)
    lines = collect(daemon)
    full, still_open = total(lines, DROPPED, reason="full"), [s for s in spans(lines) if "unfinished" in s]
    assert len(still_open) == max_open and (full == 0) == has_room
    assert blocks(lines) + full + len(still_open) == blocked


def test_time_outside_the_cgroup_is_not_taken_for_a_wait(daemon, units, victim):
    daemon.start("s", units[0], recipe="off-cpu", pairs=[{"name": "off-cpu", "threshold": 0}])
    inside = switches_in(victim, "sleep=1")[0]
    units[1].add(victim.pid)
    switches_in(victim, "spin=20")
    units[0].add(victim.pid)
    inside += switches_in(victim, "sleep=1")[0]
    lines = collect(daemon)
    assert blocks(lines) == inside - 1 and total(lines, DROPPED, reason="gap") >= 1


def test_a_long_wait_has_the_kernels_frames_and_the_programs(daemon, make_daemon, victim):
    daemons = daemon, make_daemon("--no-bpf")
    for each in daemons:
        each.start("s", tids=[victim.pid], recipe="off-cpu", call_graph="auto",
                   pairs=[{"name": "off-cpu", "threshold": "200ms"}])
    switches_in(victim, "rallies=100 sleep=210 sleep=210")
    kernel, rings = map(collect, daemons)
    assert kernel[-1]["samples"] <= len(spans(kernel))
    sleeps = ([span for span in spans(lines) if "unfinished" not in span][-1] for lines in (kernel, rings))
    ours, theirs = ([frame.get("symbol") for frame in span["stack"]] for span in sleeps)
    assert {"do_nanosleep", "main"} <= set(ours) and ours[0] in ("__schedule", "schedule")
    # Above this frame, the rings may see the hook by which an older kernel takes our stack.
    assert ours[ours.index("do_nanosleep"):] == theirs[theirs.index("do_nanosleep"):]


def test_a_wait_past_its_timeout_is_shown_while_it_lasts(daemon, victim):
    daemon.start("s", victim, recipe="off-cpu", call_graph="auto",
                 pairs=[{"name": "off-cpu", "timeout": "100ms"}])
    stream = daemon.subscribe("s")
    victim.run("calls=1")
    span = next(line for line in stream if line["type"] == "span" and "unfinished" in line)
    assert {"ksys_read", "main"} <= {frame.get("symbol") for frame in span["stack"]}
    assert total(collect(daemon), DROPPED, reason="expired") == 1
