"""The README's tour, the tutorial and the one-liners for the whole host.

They are read from the installed manual, and typed by a member of the group.
"""

import json
import re
import shlex
import socket
import sqlite3
import urllib.request
from pathlib import Path

import pytest
from guest import as_user, interrupt, run, systemctl, unit_property
from harness import BUILD, PATIENCE, WORKLOAD, parse_lines, samples, wait_until
from harness.manual import SERVICE, WHOLE_HOST, Shell, commands_in, follow_tutorial, table_rows
from harness.metrics import Scrape

UNIT = "tour.service"
MANUAL = Path("/usr/share/doc/perfstream")
TOUR = RECORD, CRASHES, PAGE, DATABASE, HANGS, KILLS, HISTOGRAM, RECORDER, FLAMES = (
    "Record the host's commands, failures, crashes and delays", "Ask what crashed in the last hour",
    "Put that hour on one page", "Put it into SQLite", "See where a service hangs", "See who kills whom",
    "Keep a latency histogram for [Prometheus](docs/metrics.md)",
    "Keep the latest events in memory, and read them after a spike", "Draw a flame graph")
# A program with a name of its own does one of each thing that the one-liners look for.
STIR = """
echo -n stirrer >/proc/$$/comm
read </etc/passwd
: </dev/tcp/127.0.0.1/$0
trap : USR1; kill -USR1 $$
dd if=/dev/zero of=/var/tmp/stirred count=1 bs=4K oflag=direct; rm /var/tmp/stirred
"""
# Each must match one line of its row's output.
ANSWERS = {
    "Files as they are opened": r'"comm":"stirrer".*"filename":"/etc/passwd"',
    "Programs as they start": r'"argv":\["rm","/var/tmp/stirred"\]',
    "Who connects where": r'"comm":"stirrer".*"uservaddr":"127\.0\.0\.1:\d+"',
    "Signals and their senders": r'signal_generate.*"comm":"stirrer".*"SIGUSR1"',
    "How long disks take": r'perfstream_block_latency_seconds.*"operation":"W',
    "How long tasks wait for a CPU": r'perfstream_runqueue_wait_seconds_total.*"comm":"dd"',
    "System calls, by process": r'"by":{"comm":"stirrer"},"count":[1-9]',
    "Forks in each second": r'"type":"row".*"time":.*"count":[1-9]',
    "Callers of a kernel function, by process": r'"by":{"comm":"stirrer"},"count":[1-9]',
}


def tour_rows():
    return table_rows((MANUAL / "README.md").read_text())


def one_liner_rows():
    return table_rows((MANUAL / "docs/one-liners.md").read_text().partition(WHOLE_HOST)[2])


def tour(title, number=0):
    """A command of the README's table."""
    return commands_in(tour_rows()[title][-1])[number].replace("nginx.service", UNIT)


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


def test_every_row_is_run():
    assert tour_rows().keys() == set(TOUR)
    assert one_liner_rows().keys() == ANSWERS.keys()


def test_tutorial(sandbox, daemon, make_user):
    user = make_user("learner", "perfstream")
    shell = Shell(sandbox, *as_user(user), cwd=f"/home/{user}")
    shell.type(f"cc() {{ cmp shop.c {BUILD}/shop.c && cp {BUILD}/shop .; }}")  # ../run has compiled it
    follow_tutorial(shell, (MANUAL / "docs/tutorial.md").read_text(), SERVICE)


@pytest.mark.parametrize("title", ANSWERS)
def test_one_liner(sandbox, daemon, make_user, title):
    [command] = commands_in(one_liner_rows()[title][-1])
    user, output = make_user("newcomer", "perfstream"), sandbox.path / "output"
    with output.open("wb") as file:
        trace = sandbox.spawn(*as_user(user, *shlex.split(command)), stdout=file)

    def answered():
        with socket.create_server(("127.0.0.1", 0)) as server:
            run("bash", "-c", STIR, server.getsockname()[1])
        return trace.poll() is not None or re.search(ANSWERS[title], output.read_text())

    wait_until(answered, "an answer")
    if "--duration" not in command:
        interrupt(trace)
    assert trace.wait(PATIENCE) == 0, trace.log.read_text()
    assert re.search(ANSWERS[title], output.read_text()), output.read_text()[-3000:]


def test_crash_is_found_in_the_record_of_the_host(shell):
    shell(tour(RECORD))
    run("systemd-run", "--collect", "--wait", "--unit=crasher", "python3", "-c", "import os; os.abort()",
        check=False)
    crash = {"unit": "crasher.service", "comm": "python3", "signal": 6}
    wait_until(lambda: crash in [line.get("by") for line in parse_lines(shell(tour(CRASHES)) + "\n")])
    shell(tour(PAGE))
    assert "crasher.service" in (shell.home / "incident.html").read_text()
    shell(tour(DATABASE))
    with sqlite3.connect(shell.home / "host.db") as database:
        assert database.execute('SELECT count(*) FROM "syscall:exited" WHERE signal = 6').fetchone() == (1,)


def test_where_it_hangs(shell, request):
    run("systemd-run", "--collect", "--unit", UNIT, *["flock", "/run/tour.lock"] * 2, "true")
    request.addfinalizer(lambda: systemctl("stop", UNIT))
    [hung] = [line for line in samples(parse_lines(shell(tour(HANGS)) + "\n")) if line.get("unfinished")]
    assert (hung["event"], hung["names"]["fd"]) == ("syscall:flock", "/run/tour.lock") and hung["stack"]


def test_recorder_has_the_latest_events(shell, unit):
    shell(tour(RECORDER))
    wait_until(lambda: '"prev_comm":"workload"' in shell(tour(RECORDER, 1)))


def test_who_killed_it(daemon, sandbox, unit):
    trace = daemon.trace(*shlex.split(tour(KILLS))[2:])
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
    shell(tour(HISTOGRAM))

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
    shell(tour(FLAMES))
    assert re.search(r"<svg.*workload", (shell.home / "cpu.svg").read_text(), re.DOTALL)
