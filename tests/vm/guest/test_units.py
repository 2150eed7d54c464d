"""systemd's units as targets, and as what samples say of their task."""

import itertools
from pathlib import Path

import pytest

from guest import run, systemctl, unit_property
from harness import LSEEK, NUMBERED_FD, WORKLOAD, numbers, of_type, samples, wait_until

UNIT = "numbered.service"
EVENTS = [{"event": LSEEK, "filter": f"fd == {NUMBERED_FD}"}]


@pytest.fixture
def unit():
    path = Path("/run/systemd/system", UNIT)
    path.write_text(f"[Service]\nType=exec\nExecStart={WORKLOAD} rate=50 calls=endless\n")
    systemctl("daemon-reload")
    yield
    systemctl("stop", UNIT)
    path.unlink()


@pytest.mark.smoke
def test_unit_is_traced_before_it_runs_and_across_its_restarts(daemon, workload, unit):
    daemon.start("unit", unit=UNIT, events=EVENTS)
    stream, pids = daemon.subscribe("unit"), []
    for verbs in ["start"], ["restart"], ["stop", "start"]:
        for verb in verbs:
            systemctl(verb, UNIT)
        pids.append(int(unit_property(UNIT, "MainPID")))
        stream.until(lambda line: line.get("pid") == pids[-1] and line["ts"] > max(
            (gap["until"] for gap in of_type(stream.lines, "lost")), default=0))
        workload.run("calls=5")
        stream.take(5)
    daemon.stop("unit")
    lines = stream.finish()

    assert {(line["unit"], line["cgroup"]) for line in samples(lines)} == {(UNIT, f"/system.slice/{UNIT}")}
    runs = [(pid, numbers(own)) for pid, own in itertools.groupby(samples(lines), lambda line: line["pid"])]
    assert [pid for pid, _ in runs] == pids
    # Events open CPU by CPU, so some calls of a gap may be there. After its end, all are.
    gap_end, after_gaps = 0, {}
    for line in lines:
        if line["type"] == "lost":
            gap_end = line["until"]
        elif line["type"] == "sample" and line["ts"] > gap_end:
            after_gaps.setdefault(line["pid"], []).append(line["fields"]["offset"])
    assert list(after_gaps) == pids
    for calls in after_gaps.values():
        assert calls == list(range(calls[0], calls[-1] + 1))
    gaps = [line["where"] for line in of_type(lines, "lost")]
    assert set(gaps) <= {"target"} and len(gaps) >= sum(calls[0] > 0 for _, calls in runs)


@pytest.mark.skipif(":perf_event:" in Path("/proc/self/cgroup").read_text(),
                    reason="with perf_event on cgroup v1, only a live task shows its unit")
def test_unit_of_a_process_that_is_already_gone_is_known(daemon):
    daemon.start("all", events=EVENTS)
    with daemon.frozen():
        run("systemd-run", "--wait", "--collect", "--unit=brief", WORKLOAD, "calls=3")
    assert [line.get("unit") for line in samples(daemon.collect("all"))] == ["brief.service"] * 3


def test_cgroup_that_is_away_during_a_reload_lets_no_outsider_in(daemon, workload, cgroup):
    """With perf_event on cgroup v1, the whole system is traced for it."""
    target = cgroup.child("target")
    daemon.start("away", target)
    target.remove()
    systemctl("reload", "perfstream")
    workload.run("calls=3 sleep=500")  # on cgroup v1, a sample is placed when it is read
    cgroup.child("target").add(workload.pid)
    wait_until(lambda: workload.run("from=100 calls=1") and daemon.status("away")["samples"], "a sample")
    lines = samples(daemon.collect("away"))
    assert {(line["cgroup"], line["fields"]["offset"]) for line in lines} == {(target.path, 100)}
