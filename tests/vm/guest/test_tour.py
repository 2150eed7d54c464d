"""The README's tour, typed by a member of the group into a freshly installed package."""

import json
import re
import sqlite3
import urllib.request
from pathlib import Path

import pytest
from guest import as_user, interrupt, run, systemctl, unit_property
from harness import WORKLOAD, parse_lines, samples, wait_until
from harness.metrics import Scrape

UNIT = "tour.service"


@pytest.fixture
def shell(make_user, daemon):
    user = make_user("newcomer", "perfstream")

    def type_in(line):
        return run(*as_user(user, "bash", "-e", "-o", "pipefail", "-c", f"cd /home/{user}; {line}"))

    type_in.home = Path("/home") / user
    return type_in


@pytest.fixture
def unit():
    """A service that makes quick calls, and now and then a slow one."""
    run("systemd-run", "--collect", "--unit", UNIT, "sh", "-c",
        f"while :; do {WORKLOAD} calls=20 spin=200 sleep=150; done")
    yield UNIT
    run("systemctl", "stop", UNIT, check=False)


def test_who_killed_it(daemon, sandbox, unit):
    trace = daemon.trace("--recipe", "signals")
    victim = int(unit_property(unit, "MainPID"))
    sandbox.run("bash", "-c", f"echo -n culprit >/proc/self/comm; kill -KILL {victim}; :")
    wait_until(lambda: b"culprit" in trace.path.read_bytes())
    interrupt(trace)
    kills = [line for line in samples(parse_lines(trace.path.read_bytes()))
             if line["fields"].get("pid") == victim and line["names"]["sig"] == "SIGKILL"]
    assert kills[0]["comm"] == "culprit"


def test_latency_reaches_the_metrics_endpoint(shell, unit, request):
    options = Path("/etc/perfstream/daemon.env")
    request.addfinalizer(options.unlink)
    options.write_text("OPTIONS=--metrics-listen 9464\n")
    systemctl("restart", "perfstream")
    shell(f"perfstream start slow --recipe syscall-latency --unit {unit}")

    def sleeps():
        with urllib.request.urlopen("http://127.0.0.1:9464/metrics") as reply:
            scrape = Scrape(reply.read())
        return sum(scrape.values("perfstream_syscall_duration_seconds_sum", session="slow",
                                 syscall="clock_nanosleep"))

    wait_until(lambda: sleeps() > 0.25)


def test_trigger_catches_a_spike_and_sql_finds_it(shell, unit):
    trigger = {"name": "slow-call", "pair": "syscall", "where": "start.names.id == 'clock_nanosleep'",
               "over": "100ms"}
    (shell.home / "slow.json").write_text(json.dumps({"recipe": "syscall-latency", "recorder": True,
                                                      "triggers": [trigger]}))
    shell(f"perfstream start box --spec slow.json --unit {unit}")
    listed = wait_until(lambda: shell("perfstream snapshot box --list"))
    snapshot = json.loads(listed.splitlines()[0])["snapshot"]
    shell(f"perfstream snapshot --fetch {snapshot} -o box.jsonl")
    shell("perfstream export --format sqlite -o box.db box.jsonl")
    assert parse_lines((shell.home / "box.jsonl").read_bytes())[0]["trigger"] == "slow-call"
    with sqlite3.connect(shell.home / "box.db") as database:
        query = "SELECT max(time) - min(time) FROM samples_view WHERE command = 'workload'"
        assert database.execute(query).fetchone()[0] > 100_000_000


def test_flame_graph_shows_the_busy_program(shell, unit):
    shell("perfstream trace -e cpu-clock -F 99 -g --duration 3s | perfstream export --format svg -o cpu.svg")
    assert re.search(r"<svg.*workload", (shell.home / "cpu.svg").read_text(), re.DOTALL)
