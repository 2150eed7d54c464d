"""The package, and the daemon's life under systemd."""

import os
import re
import signal
from pathlib import Path

import pytest

from guest import PACKAGE, SOCKET, journal, run, systemctl, unit_property
from harness import PATIENCE, lost, numbers, of_type, parse_line, parse_lines, wait_until

SERVICE = "perfstream.service"
SECURITY = Path("/usr/share/doc/perfstream/docs/security.md")


def follow(daemon, name):
    """A follower that has subscribed, and a function that stops the session and returns its lines."""
    follower = daemon.spawn_client("follow", name, "--from", "start")
    wait_until(lambda: daemon.status(name)["subscribers"], "the follower")

    def finish():
        wait_until(lambda: daemon.status(name)["subscribers"], "the follower to be back")
        daemon.stop(name)
        output, _ = follower.communicate(timeout=PATIENCE)
        assert follower.returncode == 0
        return parse_lines(output)

    return finish


@pytest.mark.smoke
def test_first_use_starts_the_service(installed, daemon):
    assert installed == "inactive"
    systemctl("stop", SERVICE)
    assert parse_line(daemon.client("status").stdout)["pid"] == daemon.pid
    wait_until(lambda: unit_property(SERVICE, "ActiveState") == "active", "readiness")
    assert "session" in unit_property(SERVICE, "StatusText")
    assert systemctl("is-enabled", SERVICE, "perfstream.socket").split() == ["enabled", "enabled"]


@pytest.mark.smoke
def test_worker_has_no_privileges(daemon):
    rows = Path(f"/proc/{daemon.worker_pid}/status").read_text().splitlines()
    status = {key: value.split() for key, _, value in (row.partition(":") for row in rows)}
    assert status["Uid"] == [run("id", "--user", "perfstream")] * 4
    assert status["Groups"] == []
    assert status["NoNewPrivs"] == ["1"]
    assert {int(status[key][0], 16) for key in status if key.startswith("Cap")} == {0}
    assert Path("/proc/sys/kernel/perf_event_paranoid").read_text() == "3\n"


def test_the_manual_lists_what_runs_as_root(daemon):
    daemon.start("calls", events=["syscall:chroot"])
    section = SECURITY.read_text().partition("### What runs as root")[2].partition("\n#")[0]
    names = run("setpriv", "--list-caps").split()
    mask = int(re.search(r"CapPrm:\s+(\w+)", Path(f"/proc/{daemon.pid}/status").read_text())[1], 16)
    held = {name.upper() for bit, name in enumerate(names) if mask >> bit & 1}
    assert held == set(re.findall(r"`CAP_(\w+)`", section)) and f"these {len(held)} capabilities" in section
    mapped = set(re.findall(r"/(lib[\w-]+?)(?:-[\d.]+)?\.so", Path(f"/proc/{daemon.pid}/maps").read_text()))
    by_nss = {"libnss_systemd", "libm"}
    assert mapped - by_nss == set(re.findall(r"`(lib[\w-]+)`", section)) - by_nss


def test_units_are_valid_and_hardened(daemon):
    units = [SERVICE, "perfstream-log@x.service", "perfstream-forward@x.service"]
    run("systemd-analyze", "verify", "--man=no", "perfstream.socket", *units)
    reports = [run("systemd-analyze", "security", unit) for unit in units]
    scores = [float(re.search(r"exposure level for \S+ ([\d.]+)", report)[1]) for report in reports]
    documented = re.findall(r"\.service` \| ([\d.]+) \|", SECURITY.read_text())
    assert scores == list(map(float, documented))
    assert daemon.status()["memory"]["budget"] <= int(unit_property(SERVICE, "MemoryMax")) // 2


@pytest.mark.smoke
def test_reload_reads_session_files_and_loses_nothing(daemon, workload):
    daemon.start("calls", workload)
    keeper, finish = daemon.pid, follow(daemon, "calls")
    workload.run("calls=100")
    example = Path("/usr/share/doc/perfstream/examples/exec.json")
    daemon.write_session_file(example.name, example.read_bytes())
    daemon.reload()
    workload.run("calls=100")

    wait_until(lambda: daemon.sessions().get("exec", {}).get("state") == "running", "the file's session")
    run("/bin/true")
    daemon.subscribe("exec").until(lambda line: line.get("fields", {}).get("filename") == "/bin/true")
    assert numbers(finish()) == list(range(200))
    assert (daemon.pid, unit_property(SERVICE, "ActiveState")) == (keeper, "active")


def test_upgrade_of_the_package_loses_nothing(daemon, workload):
    daemon.start("calls", workload)
    keeper, worker, finish = daemon.pid, daemon.worker_pid, follow(daemon, "calls")
    workload.run("calls=100")
    run("dpkg", "--install", PACKAGE)
    worker = daemon.wait_for_worker(other_than=worker)["worker_pid"]
    workload.run("calls=100")

    assert numbers(finish()) == list(range(200))
    assert daemon.pid == keeper
    assert os.readlink(f"/proc/{keeper}/exe") == "/usr/sbin/perfstreamd (deleted)"
    assert os.readlink(f"/proc/{worker}/exe") == "/usr/libexec/perfstream/perfstream-worker"


@pytest.mark.smoke
def test_restart_brings_sessions_back_and_marks_the_gap(daemon, workload):
    daemon.start("calls", workload)
    keeper = daemon.pid
    systemctl("restart", SERVICE)
    assert daemon.pid != keeper

    wait_until(lambda: daemon.sessions().get("calls", {}).get("state") == "running", "the session")
    workload.run("calls=10")
    lines = daemon.collect("calls")
    assert [line["where"] for line in of_type(lines, "lost")] == ["restart"]
    assert numbers(lines) == list(range(10))


def test_stopped_worker_is_replaced(daemon, workload):
    daemon.start("calls", workload)
    keeper, worker, finish = daemon.pid, daemon.worker_pid, follow(daemon, "calls")
    os.kill(worker, signal.SIGSTOP)
    workload.run("calls=200")
    daemon.wait_for_worker(other_than=worker)

    lines = finish()
    assert (numbers(lines), lost(lines), daemon.pid) == (list(range(200)), 0, keeper)


def test_watchdog_spares_a_live_keeper_and_replaces_a_stopped_one(daemon):
    def last_ping():
        return unit_property(SERVICE, "WatchdogTimestampMonotonic")

    keeper, ping = daemon.status()["pid"], last_ping()
    wait_until(lambda: last_ping() != ping, "the keeper's next ping")
    os.kill(keeper, signal.SIGSTOP)
    wait_until(lambda: daemon.pid not in (0, keeper), "systemd's watchdog", timeout=2 * PATIENCE)
    assert daemon.wait_for_worker()["pid"] == daemon.pid


def test_journal_has_the_session_as_a_field(daemon):
    daemon.write_session_file("misspelt.json", {"events": ["sched:sched_swich"]})
    daemon.reload()
    entry = wait_until(lambda: journal("PERFSTREAM_SESSION=misspelt"), "the message")[0]
    assert "sched:sched_switch" in entry["MESSAGE"]
    assert int(entry["PRIORITY"]) <= 4
    assert (entry["SYSLOG_IDENTIFIER"], entry["_SYSTEMD_UNIT"]) == ("perfstreamd", SERVICE)


@pytest.mark.last
def test_purge_leaves_nothing(daemon):
    daemon.start("probe", events=["kprobe:do_sys_openat2"], history="16M")
    systemctl("enable", "--now", "perfstream-log@probe.service")
    probes = Path("/sys/kernel/tracing/kprobe_events")
    assert probes.read_text()
    assert "stay until the package is purged" in run("dpkg", "--remove", "perfstream")
    assert list(Path("/var/lib/perfstream/data/history/probe").glob("*.jsonl.zst"))
    assert "deleting the histories" in run("dpkg", "--purge", "perfstream")

    assert not SOCKET.exists()
    assert run("pgrep", "--list-full", "perfstream", check=False) == ""
    assert probes.read_text() == ""
    assert systemctl("list-units", "--plain", "--no-legend", "perfstream*") == ""
    assert run("find", "/etc", "/usr", "/var/lib", "/var/log", "-name", "*perfstream*") == ""
