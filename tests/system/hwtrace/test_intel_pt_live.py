"""Intel PT through the whole daemon, with mocks in place of the kernel's driver and the processor."""

import platform
import subprocess
import time

import pytest

from harness import BUILD, LSEEK, SOURCE, Sandbox, need_tool, of_type, private_mounts, wait_until

if "define HAVE_LIBIPT" not in (BUILD / "config.h").read_text() or platform.machine() != "x86_64":
    pytest.skip("needs libipt and x86-64", allow_module_level=True)

RUN = ["trace begin", "call", "return", "system call / trace end"]
RUNS_IN_AREA = (16 << 10) // 37


@pytest.fixture(scope="module")
def mocks():
    with Sandbox() as box:
        compiler = [need_tool("cc"), f'-DMOCK_PT="{box.path}/area"']
        programs = SOURCE / "tests/system/programs"
        box.run(*compiler, "-o", box.path / "cpu", programs / "mock_pt_cpu.c")
        box.run(*compiler, "-shared", "-fPIC", "-o", box.path / "kernel.so", programs / "mock_pt_kernel.c")
        yield box.path


class Machine:
    def __init__(self, sandbox, make_daemon, mocks):
        (mocks / "area").write_bytes(b"")
        (mocks / "area").chmod(0o666)
        self.program = sandbox.spawn("taskset", "-c", "0", mocks / "cpu", stdin=subprocess.PIPE, bufsize=0)
        self.program.stdout.readline()
        pmus = "/sys/bus/event_source/devices"
        self.daemon = make_daemon(
            wrapper=private_mounts(
                f"mount -t tmpfs tmpfs {pmus} && cd {pmus} && mkdir -p intel_pt/format && cd intel_pt && "
                "echo 4242 >type && echo config:10 >format/tsc && "
                f"export LD_PRELOAD={mocks}/kernel.so"),
            env={"ASAN_OPTIONS": sandbox.env["ASAN_OPTIONS"] + ":verify_asan_link_order=0"})

    def start(self, events=(), **spec):
        self.daemon.start("s", events=["intel_pt//u", *events], pids=[self.program.pid], cpus="0", aux="16K",
                          **spec)

    def run(self, count):
        """Returns the times between which it happened."""
        before = time.monotonic_ns()
        self.program.stdin.write(b"%d\n" % count)
        self.program.stdout.readline()
        return before, time.monotonic_ns()


@pytest.fixture
def machine(sandbox, make_daemon, mocks):
    return Machine(sandbox, make_daemon, mocks)


def kinds(lines):
    return [line["kind"] for line in of_type(lines, "branch")]


def test_branches_have_their_thread_symbols_and_times(machine):
    machine.start()
    before, after = machine.run(100)
    machine.program.stdin.close()
    lines = machine.daemon.subscribe("s").finish()
    assert kinds(lines) == RUN * 100 and not of_type(lines, "lost")
    call = of_type(lines, "branch")[1]
    assert (call["from_symbol"], call["to_symbol"]) == ("traced", "leaf")
    assert (call["tid"], call["comm"], call["cpu"]) == (machine.program.pid, "cpu", 0)
    assert before - 10**6 < call["ts"] < after + 10**6


def test_a_killed_worker_is_a_loss_and_the_trace_goes_on(machine):
    machine.start()
    machine.daemon.kill_worker()
    machine.run(5)
    lines = machine.daemon.collect("s")
    assert kinds(lines) == RUN * 5
    assert [line["where"] for line in of_type(lines, "lost")] == ["restart"]


def test_a_snapshot_is_complete_from_where_its_area_begins(machine):
    machine.start(recorder=True)
    before, _ = machine.run(10)
    lines = machine.daemon.client("snapshot", "s").lines
    assert kinds(lines) == RUN * 10 and lines[0]["complete_from"] < before
    machine.run(1000)
    lines = machine.daemon.client("snapshot", "s").lines
    assert kinds(lines) == RUN * RUNS_IN_AREA
    assert lines[0]["complete_from"] == of_type(lines, "branch")[0]["ts"]


def test_a_triggers_snapshot_has_only_the_branches_of_its_window(machine):
    trigger = {"name": "t", "event": LSEEK, "where": "fields.offset == 7", "before": "300ms", "after": 0}
    machine.start([LSEEK], recorder=True, triggers=[trigger])
    machine.run(3)
    time.sleep(0.35)  # a longer sleep only puts these three runs further outside the window
    machine.run(7)
    [stored] = wait_until(lambda: machine.daemon.call("snapshot.list")["snapshots"])
    lines = machine.daemon.client("snapshot", "--fetch", stored["snapshot"]).lines
    everything = of_type(machine.daemon.client("snapshot", "s").lines, "branch")
    assert kinds(everything) == RUN * 10
    # The seven runs are all inside unless the program was held up, so their own times say which are.
    inside = [line for line in everything[len(RUN * 3):] if line["ts"] >= lines[0]["ts"] - 300 * 10**6]
    assert kinds(lines) == kinds(inside)


def test_a_new_worker_does_not_guess_whose_the_older_trace_is(machine):
    machine.start(recorder=True)
    _, after = machine.run(3)
    machine.daemon.client("snapshot", "s")
    machine.daemon.kill_worker()
    machine.run(7)
    lines = machine.daemon.client("snapshot", "s").lines
    assert kinds(lines) == RUN * 7 and lines[0]["complete_from"] > after


def test_a_recorder_keeps_the_trace_of_a_program_that_has_exited(machine):
    machine.start(recorder=True)
    machine.run(4)
    machine.program.stdin.close()
    wait_until(lambda: machine.daemon.status("s")["state"] == "ended")
    lines = machine.daemon.client("snapshot", "s").lines
    assert kinds(lines) == RUN * 4 and of_type(lines, "branch")[1]["to_symbol"] == "leaf"
