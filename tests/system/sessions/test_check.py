"""perfstreamd --check gives the daemon's own verdict, without privileges and without a trace."""

import re
import shutil
from pathlib import Path

import pytest
from harness import LSEEK, PATIENCE, PERFSTREAMD, WORKLOAD, numbers, of_type, private_mounts, wait_until
from harness.installation import Installation
from harness.process import children

UID, PLAIN, CONTROL = range(61000, 61003)


@pytest.fixture
def daemon(make_daemon):
    return make_daemon(launch=False)


def check(daemon, *arguments, program=PERFSTREAMD, **options):
    return daemon.sandbox.run(program, "--check", "--socket", daemon.socket, "--config-dir",
                              daemon.config_dir, "--state-dir", daemon.state_dir, *arguments, **options)


def passed(result):
    return set(re.findall(r"(\w+)\.json: ok$", result.text, re.M))


def running(daemon):
    for name in daemon.sessions():
        daemon.wait_for_session(name)
    return {name for name, info in daemon.sessions().items() if info["state"] == "running"}


@pytest.mark.parametrize("daemon_runs", [False, True])
def test_the_verdicts_are_those_of_a_real_start(daemon, sandbox, spec, daemon_runs):
    probe = f"uprobe:{shutil.copy(WORKLOAD, sandbox.path / 'probed')}:main"

    def labelled(field):
        return {"events": [probe], "metrics": [{"name": "x_total", "kind": "counter", "event": "uprobe:*",
                                                "labels": {"a": field}}]}

    good = {"plain": {}, "probe": labelled("fields.arg0"),
            "trigger": {"recorder": True, "triggers": [{"name": "any", "event": LSEEK}]}}
    bad = {"field": labelled("fields.nosuch"), "symbol": {"events": [probe + "x"]},
           "filter": {"events": [{"event": LSEEK, "filter": "fd ~ 3"}]}, "cpu": {"cpus": "1000"},
           "kernel": {"events": [f"mem:{0x1000 + 8 * slot:#x}/8:w" for slot in range(20)]}}
    if daemon_runs:
        daemon.launch()
    for name, changes in (good | bad).items():
        daemon.write_session_file(f"{name}.json", spec | changes)
    result = check(daemon, status=1)
    assert not list(daemon.state_dir.glob("**/*.json"))
    (daemon.reload if daemon_runs else daemon.launch)()
    assert passed(result) == running(daemon) == good.keys()
    assert sorted(result.stderr.splitlines()) == sorted(daemon.status()["config_errors"])


def test_files_must_fit_the_budget_together_and_beside_what_runs(make_daemon, workload, spec):
    daemon = make_daemon("--memory-budget", "256M")
    daemon.start("api", workload, backlog="80M", ring="64K")
    for name in "abc":
        daemon.write_session_file(f"{name}.json", spec | {"backlog": "80M", "ring": "64K"})
    assert passed(check(daemon, "--memory-budget", "256M", status=1)) == {"a", "b"}
    result = check(daemon, status=1)
    assert passed(result) == {"a"} and "memory budget" in result.stderr

    for name in "bc":
        (daemon.sessions_dir / f"{name}.json").unlink()
    daemon.reload()
    assert running(daemon) == {"api", "a"} and passed(check(daemon)) == {"a"}
    daemon.write_session_file("api.json", spec)
    assert "exists" in check(daemon, status=1).stderr


def test_it_leaves_the_daemon_as_it_was(daemon, workload, spec):
    daemon.write_session_file("web.json", spec)
    daemon.launch()
    before, held = daemon.wait_for_session("web")["id"], daemon.holdings()
    daemon.write_session_file("web.json", spec | {"backlog": "1M"})
    daemon.write_session_file("new.json", spec)
    workload.run("calls=2")
    assert passed(check(daemon)) == {"web", "new"}
    workload.run("calls=2")
    daemon.wait_for_holdings(held)
    daemon.kill_worker()
    assert {name: info["id"] for name, info in daemon.sessions().items()} == {"web": before}
    lines = daemon.collect("web")
    assert numbers(lines) == [0, 1, 2, 3] and not of_type(lines, "lost")


def test_a_member_of_the_group_gets_the_verdict_and_a_stranger_none(sandbox, make_daemon, spec):
    groups = sandbox.path / "group"
    groups.write_text(f"root:x:0:\nnogroup:x:65534:\nperfstream:x:{CONTROL}:\n")
    daemon = make_daemon(wrapper=private_mounts(f"mount --bind {groups} /etc/group"))
    daemon.write_session_file("good.json", spec)
    daemon.write_session_file("bad.json", spec | {"events": ["sched:sched_swich"]})
    user = {"program": Installation(sandbox.path).keeper, "user": UID, "group": PLAIN, "status": 1}
    member = check(daemon, extra_groups=[CONTROL], **user)
    assert passed(member) == {"good"} and "sched:sched_switch" in member.stderr
    stranger = check(daemon, extra_groups=[], **user)
    assert not passed(stranger) and "group" in stranger.stderr


def test_it_passes_on_the_warnings(daemon):
    daemon.write_session_file("web.json", {"unit": "perfstream-test-absent", "events": [LSEEK]})
    assert 'there is no unit "perfstream-test-absent.service"' in check(daemon).text


def test_the_process_that_reads_the_files_has_no_privileges(daemon, spec):
    daemon.launch()
    daemon.write_session_file("web.json", spec)
    with daemon.frozen():
        process = daemon.sandbox.spawn(PERFSTREAMD, "--check", "--socket", daemon.socket, "--config-dir",
                                       daemon.config_dir)
        status = Path(f"/proc/{wait_until(lambda: children(process.pid), 'its worker')[0]}/status")
        wait_until(lambda: "NoNewPrivs:\t1" in status.read_text(), "the worker to give up its privileges")
        assert "Uid:\t0" not in status.read_text() and f"CapEff:\t{0:016}" in status.read_text()
    assert process.wait(PATIENCE) == 0


def test_a_verdict_that_cannot_be_written_is_a_failure(daemon):
    with open("/dev/full", "wb") as full:
        assert "standard output" in check(daemon, stdout=full, status=1).stderr
