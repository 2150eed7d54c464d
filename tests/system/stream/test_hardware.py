"""Processors that the build machine is not, with a made-up /sys and programs/mock_pmu.c as their driver."""

import collections
import os

import pytest

from harness import (LSEEK, SOURCE, Code, Sandbox, need_linux, need_tool, numbers, of_type, private_mounts,
                     refused, samples, unavailable)

PMUS = "/sys/bus/event_source/devices"
OTHERS = f"1-{max(os.cpu_count() - 1, 1)}"
FILES = {
    "any": {"cpu/type": 4, "intel_pt/type": 8, "intel_pt/format/tsc": "config:10"},
    "hybrid": {"cpu_atom/type": 10, "cpu_atom/cpus": 0, "cpu_core/type": 11, "cpu_core/cpus": OTHERS},
    "arm": {"armv8_a55/type": 10, "armv8_a55/cpus": 0, "armv8_a76/type": 11, "armv8_a76/cpus": OTHERS},
    "amd": {"cpu/type": 4, "ibs_op/type": 9},
}
ON_EACH_KIND = "cpu=0 spin=50 cpu=1 spin=50"
MS = 10**6


@pytest.fixture(scope="module")
def driver():
    if not {0, 1} <= os.sched_getaffinity(0):
        unavailable("this needs CPUs 0 and 1")
    with Sandbox() as box:
        box.run(need_tool("cc"), "-shared", "-fPIC", "-o", box.path / "pmu.so",
                SOURCE / "tests/system/programs/mock_pmu.c")
        yield box.path / "pmu.so"


@pytest.fixture
def daemon_on(sandbox, make_daemon, driver):
    def make(processor):
        for name, text in FILES[processor].items():
            path = sandbox.path / "pmus" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{text}\n")
        return make_daemon(
            wrapper=private_mounts(f"mount --bind {sandbox.path}/pmus {PMUS} && export LD_PRELOAD={driver}"),
            env={"MOCK_PROCESSOR": processor,
                 "ASAN_OPTIONS": sandbox.env["ASAN_OPTIONS"] + ":verify_asan_link_order=0"})

    return make


def totals(lines, key="raw"):
    counted = collections.Counter()
    for line in of_type(lines, "counter"):
        counted[line["event"]] += line[key]
    return counted


@pytest.mark.parametrize("group, size", [("{cycles,instructions}:S", 2), ("{cycles,cs}:S", 2),
                                         ("{cycles,cs,instructions}:S", 3)])
def test_a_group_is_whole_on_each_kind_of_intel_core(daemon_on, workload, group, size):
    need_linux(6, 12)
    daemon = daemon_on("hybrid")
    daemon.start("s", workload, events=[group])
    workload.run(ON_EACH_KIND)
    assert {(line["event"], len(line["read"]["values"])) for line in samples(daemon.collect("s"))} == {
        ("cpu_atom/cycles/S", size), ("cpu_core/cycles/S", size)}


def test_a_software_event_can_lead_counters_of_both_kinds_of_intel_core(daemon_on, workload):
    daemon = daemon_on("hybrid")
    daemon.start("s", workload, events=["{" + LSEEK + ",cycles}"], count=True)
    workload.run(ON_EACH_KIND + " hop=10 calls=100")
    counted = totals(daemon.collect("s"))
    assert counted[LSEEK] == 100
    assert min(counted["cpu_atom/cycles/"], counted["cpu_core/cycles/"]) > 45 * MS


def test_a_task_is_counted_on_each_kind_of_arm_core(daemon_on, workload):
    daemon = daemon_on("arm")
    daemon.start("s", workload, events=["cycles,task-clock"], count=True)
    workload.run(ON_EACH_KIND)
    lines = daemon.collect("s")
    for key in ("raw", "value", "enabled"):
        counted = totals(lines, key)
        assert counted["task-clock"] > 90 * MS
        assert counted["cycles"] == pytest.approx(counted["task-clock"], rel=0.2)


@pytest.mark.parametrize("count", [False, True])
def test_a_group_with_more_events_than_counters_is_refused(daemon_on, workload, count):
    daemon = daemon_on("any")
    with refused(Code.UNSUPPORTED, '"branches"', "does not fit into its group"):
        daemon.start("s", workload, events=["{cycles,instructions,branches}"], count=count)
    daemon.start("s", workload, events=["{cycles,instructions},branches"], count=count)


def test_a_groups_members_pause_and_resume_with_their_leader(daemon, workload):
    daemon.start("s", workload, events=["{dummy," + LSEEK + "}"])
    workload.run("calls=10")
    daemon.call("session.pause", name="s")
    daemon.reload()
    workload.run("calls=10")
    daemon.call("session.resume", name="s")
    workload.run("calls=10")
    assert numbers(daemon.collect("s")) == [*range(10), *range(20, 30)]


def test_precise_cycles_are_sampled_on_amd(daemon_on, workload):
    daemon = daemon_on("amd")
    for event in ("cycles:pH", "cycles:pu"):
        with refused(Code.UNSUPPORTED, "AMD", "in all modes"):
            daemon.start("s", workload, events=[event])
    daemon.start("s", workload, events=["cycles:p"])
    workload.run("spin=50")
    assert {line["event"] for line in samples(daemon.collect("s"))} == {"cycles:p"}


def test_samples_cannot_share_an_aux_area_with_a_live_trace(daemon_on, workload):
    daemon = daemon_on("any")
    for term in ("aux-output", "aux-sample-size=4096"):
        with refused(Code.UNSUPPORTED, term.split("=")[0], "live sessions"):
            daemon.start("s", workload, events=["{intel_pt//u,cycles/" + term + "/u}"])
    with refused(Code.UNSUPPORTED, "sample field aux", "live sessions"):
        daemon.start("s", workload, events=["{intel_pt//u,cycles:u}"], sample=["aux"])
