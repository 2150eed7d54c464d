"""Several recipes in one session, and `host`, which is a list of them."""

import os
import signal

import pytest
from harness import Daemon, of_type, samples
from harness.faults import python
from harness.metrics import total

SLOW_OPEN = """
import os, sys, threading, time
def late():
    time.sleep(0.2)
    os.open(sys.argv[1], os.O_WRONLY)
threading.Thread(target=late).start()
os.open(sys.argv[1], os.O_RDONLY)
os.open('/etc/passwd', os.O_RDONLY)
try: os.open('/absent.conf', os.O_RDONLY)
except OSError: pass
"""


def trace(daemon, *arguments, **options):
    return daemon.client("trace", *arguments, **options).lines


def opens(lines, path):
    return [line for line in samples(lines) if line.get("fields", {}).get("filename") == str(path)]


def test_a_call_that_two_parts_want_is_one_line_with_a_stack_only_if_slow(daemon, sandbox):
    fifo = sandbox.path / "fifo"
    os.mkfifo(fifo)
    lines = trace(daemon, "--recipe", "host", "--", *python(SLOW_OPEN), fifo)
    [slow] = [line for line in opens(lines, fifo) if line["pid"] == line["tid"]]
    assert slow["fields"]["ret"] > 0 and len(slow["stack"]) > 3
    [failed] = opens(lines, "/absent.conf")
    assert failed["names"]["ret"] == "ENOENT"
    assert failed["fields"]["duration"] >= 10_000_000 or not {"stack", "callchain", "ip"} & set(failed)
    assert all(line["fields"]["duration"] >= 10_000_000 for line in opens(lines, "/etc/passwd"))


def test_an_exclusion_holds_only_for_the_part_that_has_it(daemon):
    script = ("import socket, time\n"
              "server = socket.create_server(('127.0.0.1', 0))\n"
              "client = socket.create_connection(server.getsockname())\n"
              "server.accept(); time.sleep(0.05)")
    events = [line["event"] for line in
              samples(trace(daemon, "--recipe", "slow-calls,connections", "--", *python(script)))]
    assert events.count("syscall:accept4") == 1 and "syscall:clock_nanosleep" not in events
    lines = trace(daemon, "--recipe", "slow-calls", "--recipe", "connections", "-e", "!syscall:accept*", "--",
                  *python(script))
    assert "syscall:accept4" not in lines[0]["events"] and "syscall:connect" in lines[0]["events"]


def test_a_profile_s_rate_and_stacks_stay_its_own(daemon):
    script = "for i in $(seq 30); do /bin/true; done; head -c 30M /dev/zero | sha256sum >/dev/null"
    lines = trace(daemon, "--recipe", "exec,profile,syscall-errors,off-cpu", "--", "sh", "-c", script)
    assert {line["event"] for line in samples(lines)} == {"sched:sched_process_exec", "cpu-clock"}
    assert not of_type(lines, "switch")
    assert total(lines, "perfstream_execs_total", comm="true") == 30
    assert total(lines, "perfstream_syscall_errors_total", errno="ENOENT") >= 30
    assert all(("stack" in line) == (line["event"] == "cpu-clock") for line in samples(lines))


def test_an_item_changes_the_part_that_has_its_name(daemon, sandbox):
    lines = trace(daemon, "--recipe", "host", "-e", "syscall:*", "--filter", "duration >= 1m", "--",
                  "sh", "-c", "sleep 0.1 | cat; cat /absent.conf; true")
    assert len(opens(lines, "/absent.conf")) == 1
    assert not [line for line in samples(lines) if line["event"] == "syscall:read"]


def test_host_counts_the_programs_started_and_has_one_line_for_each(daemon):
    lines = trace(daemon, "--recipe", "host", "--", "sh", "-c", "/bin/true; /bin/true; /absent; /bin/true")
    assert total(lines, "perfstream_execs_total", comm="true") == 3
    assert [line["event"] for line in samples(lines)
            if line["comm"] == "true" and "exec" in line["event"]] == ["syscall:execve"] * 3


@pytest.mark.parametrize("recipes", ["host,exec", "exec,host"])
def test_a_recipe_beside_host_gives_the_lines_that_host_leaves_out(daemon, recipes):
    lines = trace(daemon, "--recipe", recipes, "--", "/bin/true")
    assert [line["fields"]["filename"] for line in samples(lines)
            if line["event"] == "sched:sched_process_exec"] == ["/bin/true"]


def test_all_recipes_start_together(daemon, workload):
    names = [recipe["name"] for recipe in daemon.call("recipe.list")["recipes"]]
    info = daemon.start("all", workload, recipe=names, ring="256K")
    assert info["state"] == "running"
    missing = {warning.split()[0] for warning in info["warnings"]}
    assert "block-latency" in missing and "profile" not in missing
    assert len(info["events"]) == len(set(info["events"]))


def test_host_on_a_cgroup_names_the_part_that_it_lacks(daemon, cgroup):
    daemon.start("host", cgroup, recipe="host")
    text = daemon.client("status", "host", "--table").text
    assert "block-latency is missing: the recipe block-latency cannot trace a cgroup" in text


def test_without_bpf_the_rest_of_host_runs(sandbox, workload):
    daemon = Daemon(sandbox, "--no-bpf")
    info = daemon.start("host", workload, recipe="host")
    lacking = {warning.split(":")[0] for warning in info["warnings"] if "--no-bpf" in warning}
    assert lacking == {"commands is missing", "failed-opens is missing", "connections is missing",
                       "slow-calls is missing", "runqueue-latency is missing", "crashes runs in part"}
    workload.run("spin=300")
    daemon.kill_worker()
    assert daemon.call("session.status", name="host")["warnings"] == info["warnings"]
    assert {line["event"] for line in samples(daemon.collect("host"))} == {"cpu-clock"}


@pytest.mark.parametrize("spec, message", [
    (["commands", "comands"], 'did you mean "commands"'),
    ([], "the list is empty"),
    ([7], "recipe: "),
    ([None], "not null"),
    ([{"recipe": "profile", "frequncy": 9}], "frequency"),
    (["block-latency", "tcp-retransmits"], "cannot trace a process"),
])
def test_a_bad_list_is_refused_with_the_cause(daemon, workload, spec, message):
    with pytest.raises(Exception, match=message):
        daemon.start("s", workload, recipe=spec)


def test_signals_names_the_one_that_killed_and_no_sigchld(daemon):
    lines = samples(trace(daemon, "--recipe", "signals", "--", "sh", "-c",
                          "/bin/true; sh -c 'kill -TERM $$'; true"))
    assert {line["fields"].get("sig", line["fields"].get("signal")) for line in lines} == {signal.SIGTERM}
    assert [line["event"] for line in lines] == ["signal:signal_generate", "syscall:exited"]
