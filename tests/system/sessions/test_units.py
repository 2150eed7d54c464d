"""Cgroups, units and containers, live. The tests play systemd's part, in a slice of their own."""

import pytest

from harness import (LSEEK, WORKLOAD, Code, RpcError, numbers, of_type, private_mounts, samples,
                     wait_until)

CONTAINER = "c0ffee00" * 8


def places(lines):
    return [(line.get("cgroup"), line.get("unit"), line.get("container")) for line in samples(lines)]


def test_samples_say_where_their_task_was_at_that_moment(daemon, workload, own_slice):
    service = own_slice.child("web.service")
    daemon.start("s", workload)
    scope = own_slice.child(f"docker-{CONTAINER}.scope")
    with daemon.frozen():
        for place in (service, scope, own_slice):
            place.add(workload.pid)
            workload.run("calls=1")
    assert places(daemon.collect("s")) == [(service.path, "web.service", None),
                                           (scope.path, scope.directory.name, CONTAINER),
                                           (own_slice.path, None, None)]


def test_processes_and_units_that_are_gone_by_the_next_read_are_named(sandbox, daemon, own_slice):
    manager = own_slice.child("manager.service")
    daemon.start("s", unit=own_slice.directory.name)
    brief = own_slice.directory / "brief.service"
    script = 'mkdir "$1" && (echo 0 >"$1/cgroup.procs" && exec "$2" calls=2); rmdir "$1" && exec "$2" calls=1'
    with daemon.frozen():
        sandbox.run(*manager.wrapper, "sh", "-c", script, "sh", brief, WORKLOAD)
        manager.remove()
    lines = [line for line in daemon.collect("s") if line.get("comm") == "workload"]
    assert [unit for _, unit, _ in places(lines)] == ["brief.service", "brief.service", "manager.service"]


def test_a_cgroup_target_covers_its_children_and_nothing_else(daemon, make_workload, cgroup):
    inside, outside = make_workload(), make_workload()
    cgroup.child("below").add(inside.pid)
    daemon.start("s", cgroup=str(cgroup.directory))
    outside.run("from=100 calls=5")
    inside.run("hop=1 calls=5")
    assert numbers(daemon.collect("s")) == list(range(5))


def test_a_unit_may_be_named_before_it_runs_and_outlives_its_restarts(daemon, make_workload, own_slice):
    name = f"{own_slice.directory.stem}@a"
    daemon.start("s", unit=name)
    pids = []
    for _ in range(3):
        workload, unit = make_workload(), own_slice.child(f"{name}.service")
        unit.add(workload.pid)
        before = daemon.status("s")["samples"]
        wait_until(lambda: workload.run("calls=1") and daemon.status("s")["samples"] > before, "a sample")
        pids.append(workload.pid)
        workload.exit()
        unit.remove()
    lines = daemon.collect("s")
    assert list(dict.fromkeys(line["pid"] for line in samples(lines))) == pids
    assert {line["unit"] for line in samples(lines)} == {f"{name}.service"}
    assert {line["where"] for line in of_type(lines, "lost")} == {"target"}


@pytest.mark.parametrize("replace_worker", ["reload", "kill_worker"])
def test_a_cgroup_that_is_away_while_the_worker_changes_is_found_again(daemon, workload, cgroup,
                                                                       replace_worker):
    target = cgroup.child("target")
    daemon.start("s", target)
    target.remove()
    getattr(daemon, replace_worker)()
    cgroup.child("target").add(workload.pid)
    wait_until(lambda: workload.run("calls=1") and daemon.status("s")["samples"], "a sample")
    assert {line["where"] for line in of_type(daemon.collect("s"), "lost")} == {"target"}


def test_a_unit_that_is_not_there_is_waited_for_in_plain_sight(make_daemon, own_slice):
    name = own_slice.directory.stem.replace("_", "")
    typo = name[1] + name[0] + name[2:]
    folder = "/run/systemd/system"
    daemon = make_daemon(wrapper=private_mounts(
        f"mount -t tmpfs none /run && mkdir -p {folder} && cd {folder} && "
        f"touch {name}.service {name}@.service"))
    stopped = f'the unit "{name}.service" is not running; waiting for it to start'
    unknown = f'there is no unit "{typo}.service" (did you mean "{name}.service"?); waiting for it to appear'

    assert stopped in daemon.client("start", "real", "--unit", name, "-e", LSEEK).stderr
    for command in (["start", "typo"], ["trace", "--duration", "10ms"], ["stat", "--duration", "10ms"]):
        assert unknown in daemon.client(*command, "--unit", typo, "-e", LSEEK).stderr
    assert "is not running" in daemon.start("instance", unit=f"{name}@a")["warnings"][0]
    assert f'mean "{name}@a.service"' in daemon.start("both", unit=f"{typo}@a")["warnings"][0]
    daemon.kill_worker()
    assert unknown in daemon.client("status", "typo", "--table").text

    unit = own_slice.child(f"{name}.service")
    wait_until(lambda: "warnings" not in daemon.status("real"), "the unit to be found")
    assert not daemon.client("start", "running", "--unit", name, "-e", LSEEK).stderr
    unit.remove()
    wait_until(lambda: daemon.status("real").get("warnings") == [stopped], "the unit to be missed")


def test_a_file_is_no_cgroup(daemon, cgroup):
    with pytest.raises(RpcError, match="no cgroup"):
        daemon.start("s", cgroup=f"{cgroup.path}/cgroup.procs")


def test_a_cgroup_must_exist(daemon, cgroup):
    with pytest.raises(RpcError, match="no cgroup") as caught:
        daemon.start("s", cgroup=f"{cgroup.path}/missing")
    assert caught.value.code == Code.NO_TARGET
