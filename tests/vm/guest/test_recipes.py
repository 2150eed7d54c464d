"""The recipes across the whole system, each with a planted fault."""

import errno
import fcntl
import os
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest

from guest import run
from harness import Cgroup, Workload, lost, samples, wait_until
from harness.faults import FAILING_SEEKS, python
from harness.metrics import series, spans, total

MS = 1_000_000
FIFREEZE, FITHAW = 0xC0045877, 0xC0045878


def of_event(lines, event):
    return [line for line in samples(lines) if line["event"] == event]


def memory_limit(sandbox, limit):
    """A wrapper that runs a command with that much memory."""
    cgroup = Cgroup(sandbox)
    (cgroup.directory / "memory.max").write_text(limit)
    return cgroup.wrapper


def cache_churn(sandbox):
    """A command that reads a sparse file far larger than its memory, so that it has to reclaim as it goes."""
    run("truncate", "--size=64M", "/var/tmp/sparse")
    return [*memory_limit(sandbox, "16M"), "dd", "if=/var/tmp/sparse", "of=/dev/null", "bs=64K"]


def test_memory_stalls_follows_a_command(daemon, sandbox):
    name = "perfstream_memory_stall_duration_seconds"
    lines = daemon.client("trace", "--recipe", "memory-stalls", "--", *cache_churn(sandbox)).lines
    assert total(lines, name, "count", cause="cgroup-reclaim", comm="dd") > 10
    lines = daemon.client("trace", "--recipe", "memory-stalls", "--",
                          "sh", "-c", "echo 1 >/proc/sys/vm/compact_memory").lines
    assert total(lines, name, "sum", cause="compaction", comm="sh") > 0


def test_runqueue_latency_agrees_with_schedstat(daemon, sandbox):
    def waited(loop):
        return int(Path(f"/proc/{loop.pid}/schedstat").read_text().split()[1]) / 1e9

    loops = [Workload(sandbox, "cpu=1", f"name=loop{i}") for i in range(4)]
    daemon.start("s", recipe="runqueue-latency", ring="8M", pairs=[{"name": "runqueue", "threshold": "2ms"}])
    before = [waited(loop) for loop in loops]
    for loop in loops:
        loop.begin("spin=400")
    for loop in loops:
        loop.wait()
    after = [waited(loop) for loop in loops]
    lines = daemon.collect("s")
    assert lost(lines) == 0
    for i, loop in enumerate(loops):
        ours = total(lines, "perfstream_runqueue_wait_seconds_total", comm=f"loop{i}")
        print(f"loop{i} waited {ours:.4f} s, and by schedstat {after[i] - before[i]:.4f} s")
        assert 0.5 < ours == pytest.approx(after[i] - before[i], rel=0.05)
        assert {span["comm"] for span in spans(lines, cpu="1") if span["tid"] == loop.pid} == {f"loop{i}"}
    assert all(span["tid"] for span in spans(lines))
    assert not [line for line in series(lines, "perfstream_runqueue_wait_seconds_total")
                if line["labels"]["comm"].startswith("swapper")]


def test_block_latency_finds_a_stalled_write(daemon, sandbox):
    """A loop device cannot finish a write while the file system under it is frozen."""
    backing = Path("/var/tmp/backing")
    backing.write_bytes(bytes(1 << 20))
    device = run("losetup", "--find", "--show", backing)
    sandbox.cleanup.callback(run, "losetup", "--detach", device)
    number = f"{os.major(os.stat(device).st_rdev)}:{os.minor(os.stat(device).st_rdev)}"
    in_flight = Path(f"/sys/dev/block/{number}/inflight")
    dd = ["dd", "if=/dev/zero", f"of={device}", "bs=4096", "oflag=direct", "status=none"]
    root = os.open("/var/tmp", os.O_RDONLY)
    sandbox.cleanup.callback(os.close, root)

    daemon.start("s", recipe="block-latency")
    run(*dd, "count=20")
    fcntl.ioctl(root, FIFREEZE, 0)
    try:
        writer = subprocess.Popen([*dd, "count=1", "seek=100"])
        wait_until(lambda: in_flight.read_text().split()[1] == "1")
        time.sleep(0.4)
    finally:
        fcntl.ioctl(root, FITHAW, 0)
    assert writer.wait() == 0
    lines = daemon.collect("s")
    [stalled] = spans(lines, device=number, sector="800")
    assert stalled["duration"] > 300 * MS
    assert (stalled["labels"]["operation"], stalled["labels"]["bytes"]) == ("WS", "4096")
    assert total(lines, "perfstream_block_latency_seconds", "count", device=number, operation="WS") == 21


@pytest.fixture
def namespaces(sandbox):
    """`near` is 192.0.2.1 and 2001:db8::1, and `far` is .2 and ::2."""
    for name in ("near", "far"):
        run("ip", "netns", "add", name)
        sandbox.cleanup.callback(run, "ip", "netns", "delete", name)
    run("ip", "link", "add", "wire", "netns", "near", "type", "veth", "peer", "wire", "netns", "far")
    for host, name in enumerate(("near", "far"), 1):
        sandbox.run("ip", "-n", name, "-batch", "-", input=(
            f"address add 192.0.2.{host}/24 dev wire\naddress add 2001:db8::{host}/64 dev wire nodad\n"
            "link set wire up\n").encode())


def test_tcp_retransmits_agrees_with_the_kernels_counter(daemon, sandbox, namespaces):
    def retransmitted():
        names, values = (row.split() for row in Path(f"/proc/{sender.pid}/net/snmp").read_text().splitlines()
                         if row.startswith("Tcp:"))
        return int(values[names.index("RetransSegs")])

    server = sandbox.spawn("ip", "netns", "exec", "far", *python(
        "import socket, time\n"
        "server = socket.create_server(('', 80), family=socket.AF_INET6, dualstack_ipv6=True)\n"
        "print(flush=True); time.sleep(600)"))
    server.stdout.readline()
    sender = sandbox.spawn("ip", "netns", "exec", "near", *python(
        "import socket, struct\n"
        "both = [socket.create_connection((host, 80)) for host in ('192.0.2.2', '2001:db8::2')]\n"
        "print(flush=True); input()\n"
        "for each in both: each.send(b'x')\n"
        "input()\n"
        "for each in both:\n"
        "    each.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack('ii', 1, 0)); each.close()\n"
        "print(flush=True); input()"), stdin=subprocess.PIPE, bufsize=0)
    sender.stdout.readline()
    before = retransmitted()
    daemon.start("s", recipe="tcp-retransmits")
    run("ip", "-n", "far", "address", "flush", "dev", "wire")
    sender.stdin.write(b"\n")
    wait_until(lambda: retransmitted() - before >= 6)
    sender.stdin.write(b"\n")
    sender.stdout.readline()
    lines = daemon.collect("s")
    counts = [total(lines, "perfstream_tcp_retransmits_total", peer=peer)
              for peer in ("192.0.2.2", "2001:db8::2")]
    assert min(counts) > 0
    assert sum(counts) == len(samples(lines)) == retransmitted() - before
    assert {line["fields"]["dport"] for line in samples(lines)} == {80}


def test_tcp_connections_names_who_connected_and_who_failed(daemon):
    daemon.start("s", recipe="tcp-connections")
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = str(server.getsockname()[1])
        for _ in range(3):
            socket.create_connection(server.getsockname()).close()
    with socket.socket() as refused:
        assert refused.connect_ex(("127.0.0.1", int(port))) == errno.ECONNREFUSED
    lines = daemon.collect("s")
    assert [(span["pid"], span["labels"]["state"]) for span in spans(lines, port=port)] == (
        [(os.getpid(), "TCP_ESTABLISHED")] * 3 + [(os.getpid(), "TCP_CLOSE")])
    for direction in ("in", "out"):
        assert total(lines, "perfstream_tcp_connections_total", direction=direction, port=port) == 3


def test_signals_names_a_sender_and_the_oom_killer(daemon, sandbox):
    victim = Workload(sandbox, "name=victim")
    daemon.start("s", recipe="signals")
    victim.process.terminate()
    hog = sandbox.spawn(*memory_limit(sandbox, "8M"), "dd", "if=/dev/zero", "of=/dev/null", "bs=64M")
    assert hog.wait() == -signal.SIGKILL
    lines = daemon.collect("s")
    assert [line["pid"] for line in of_event(lines, "signal:signal_generate")
            if line["fields"]["pid"] == victim.pid] == [os.getpid()]
    assert [line["fields"]["pid"] for line in of_event(lines, "oom:mark_victim")] == [hog.pid]
    assert total(lines, "perfstream_oom_kills_total") == 1
    assert [line["labels"] for line in series(lines, "perfstream_signals_total", target="dd")][0] == {
        "signal": "SIGKILL", "target": "dd"}


@pytest.mark.parametrize("recipe", ["syscall-latency", "off-cpu"])
def test_ten_sleeps_give_ten_spans(daemon, workload, recipe):
    daemon.start("s", recipe=recipe, ring="8M")
    workload.run("name=sleeper" + " sleep=20" * 10 + " name=awake")
    lines = daemon.collect("s")
    found = [span for span in spans(lines) if span.get("comm") == "sleeper"
             and span["labels"].get("syscall", "clock_nanosleep") == "clock_nanosleep"]
    assert len(found) == 10
    assert 18 * MS < sorted(span["duration"] for span in found)[5] < 40 * MS
    assert all(span["tid"] for span in spans(lines))


def test_the_recipes_that_follow_a_task_also_work_system_wide(daemon, sandbox):
    for recipe in ("syscall-errors", "exec", "memory-stalls", "profile"):
        daemon.start(recipe, recipe=recipe, ring="2M")
    sandbox.run(*FAILING_SEEKS)
    sandbox.run(*cache_churn(sandbox))
    Workload(sandbox, "name=busy", "spin=500")
    assert total(daemon.collect("syscall-errors"), "perfstream_syscall_errors_total", syscall="lseek",
                 errno="EBADF") == 5000
    assert total(daemon.collect("exec"), "perfstream_execs_total", comm="truncate",
                 unit="guest.service") == 1
    assert total(daemon.collect("memory-stalls"), "perfstream_memory_stall_duration_seconds", "count",
                 cause="cgroup-reclaim", comm="dd") > 10
    assert 0 < total(daemon.collect("profile"), "perfstream_profile_cpu_seconds_total", comm="busy") < 1


def test_the_recipes_of_system_calls_work_system_wide(daemon, sandbox):
    expected = {"commands": "/planted", "failed-opens": "/planted", "connections": "127.0.0.1:9",
                "slow-calls": "pipe:["}
    for recipe in expected:
        daemon.start(recipe, recipe=recipe, ring="2M")
    sandbox.run("bash", "-c", "cat /planted; (: </dev/tcp/127.0.0.1/9); : $(sleep 0.1)")
    for recipe, text in expected.items():
        assert [line for line in samples(daemon.collect(recipe))
                if line["comm"] in ("bash", "cat") and text in str(line)], recipe
