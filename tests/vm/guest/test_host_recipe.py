"""The packaged `host` session: what it costs at rest, and five incidents that the manual's queries find."""

import fcntl
import gzip
import os
import re
import shlex
import subprocess
import time
from pathlib import Path

import guest
import pytest
from guest import run
from harness import of_type, wait_until

DOCS = Path("/usr/share/doc/perfstream")
FIFREEZE, FITHAW = 0xC0045877, 0xC0045878
MB = 1_000_000
IDLE_SECONDS = 60  # one round of `metric` lines
SYNCED_SECONDS = 6  # a history is on disk within five


def switch_on(service):
    service.client("start", "host", "--spec", DOCS / "examples/host.json")
    assert service.status("host").get("warnings", []) == []


def resident(service):
    """All that the worker has in memory, with its rings counted whole, and what only the keeper has."""
    total = 0
    for row in map(str.split, Path(f"/proc/{service.worker_pid}/smaps").read_text().splitlines()):
        if not row[0].endswith(":"):
            counted = "Size:" if "perf_event" in row[-1] else "Rss:"
        elif row[0] == counted:
            total += int(row[1])
    keeper = Path(f"/proc/{service.pid}/smaps_rollup").read_text()
    return 1024 * (total + sum(map(int, re.findall(r"Private_(?:Clean|Dirty): +(\d+)", keeper))))


def test_an_idle_host_costs_little_memory_and_history(daemon, capsys):
    guest.systemctl("restart", "perfstream.service")
    daemon.wait_for_worker()
    switch_on(daemon)
    time.sleep(2 * SYNCED_SECONDS)
    before = daemon.status("host")["history"]["bytes"]
    time.sleep(IDLE_SECONDS)
    daily = (daemon.status("host")["history"]["bytes"] - before) * 86400 / IDLE_SECONDS
    memory = resident(daemon)
    with capsys.disabled():
        print(f"\nidle under host: {memory / MB:.1f} MB resident, {daily / MB:.1f} MB of history a day")
    lines = run("perfstream", "query", "host", "--since", "-1m", "--by", "event,comm", "--table")
    assert memory < 50 * MB and 0 < daily < 50 * MB, lines


def unit(name, *command, options=()):
    run("systemd-run", "--unit", name, *options, *command)


def crash_loop():
    Path("/run/crash.sh").write_text("cat /etc/shop/shop.conf; kill -SEGV $$\n")
    unit("crashing", "sh", "/run/crash.sh",
         options=["-p", "Restart=always", "-p", "StartLimitIntervalSec=0"])
    wait_until(lambda: int(guest.unit_property("crashing.service", "NRestarts")) >= 3, "three restarts")
    guest.systemctl("stop", "crashing.service")


def refused_connection():
    unit("caller", "bash", "-c", "(: </dev/tcp/127.0.0.1/5432); true", options=["--wait"])


def slow_disk():
    """A loop device cannot finish a write while the file system under it is frozen."""
    Path("/var/tmp/slow-disk").write_bytes(bytes(1 << 20))
    device = run("losetup", "--find", "--show", "/var/tmp/slow-disk")
    in_flight = Path(f"/sys/class/block/{Path(device).name}/inflight")
    root = os.open("/var/tmp", os.O_RDONLY)
    fcntl.ioctl(root, FIFREEZE, 0)
    try:
        writer = subprocess.Popen(["dd", "if=/dev/zero", f"of={device}", "bs=4096", "count=1",
                                   "oflag=direct"])
        wait_until(lambda: in_flight.read_text().split()[1] == "1")
        time.sleep(0.5)
    finally:
        fcntl.ioctl(root, FITHAW, 0)
        os.close(root)
    assert writer.wait() == 0
    run("losetup", "--detach", device)


def noisy_neighbour():
    spin = "while :; do :; done"
    unit("noisy", "sh", "-c", spin, options=["-p", "CPUAffinity=1", "-p", "CPUWeight=2000"])
    unit("patient", "sh", "-c", spin, options=["-p", "CPUAffinity=1", "-p", "CPUWeight=100"])
    time.sleep(5)
    guest.systemctl("stop", "noisy.service", "patient.service")


def manual_queries():
    [path] = (DOCS / "docs").glob("recipes.md*")
    text = (gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()).decode()
    section = text.split("### Five incidents")[1].split("\n#")[0]
    return [shlex.split(line)[1:] for line in section.splitlines() if line.startswith("    perfstream query")]


def assert_found(service):
    print(*of_type(service.client("query", "host").lines, "lost"), sep="\n")
    crashes, files, peers, disks, waits = (
        of_type(service.client(*query).lines, "row") for query in manual_queries())
    print(crashes, files, peers, disks, waits, sep="\n")
    [crash] = [row for row in crashes if row["by"].get("unit") == "crashing.service"
               and row["names"]["signal"] == "SIGSEGV"]
    assert crash["count"] >= 3
    assert {"unit": "crashing.service", "filename": "/etc/shop/shop.conf"} in [row["by"] for row in files]
    assert ("caller.service", "127.0.0.1:5432") in [
        (row["by"].get("unit"), row["by"].get("uservaddr?")) for row in peers], peers
    assert [row for row in disks if row["by"]["device"].startswith("7:") and row["max"] > 400e6], disks
    assert waits[0]["by"] == {"unit": "patient.service", "previous_unit": "noisy.service"}, waits


@pytest.mark.before_reboot
def test_five_incidents_are_found_afterwards(sandbox):
    service = guest.Service(sandbox)
    switch_on(service)
    for incident in (crash_loop, refused_connection, slow_disk, noisy_neighbour):
        incident()
    time.sleep(SYNCED_SECONDS)
    assert_found(service)


@pytest.mark.after_reboot
def test_five_incidents_are_found_after_a_reboot(daemon):
    daemon.wait_for_worker()
    daemon.wait_for_session("host")
    assert_found(daemon)
    boots = [line["boot_id"] for line in of_type(daemon.client("query", "host").lines, "session")]
    assert len(set(boots)) == 2
