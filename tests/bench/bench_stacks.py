"""What stacks with symbols cost: per sample beside perf, when left on, and to other sessions."""

import collections
import subprocess
import time

from call_trees import NO_FRAME_POINTERS, PROFILE, Paused, build, names
from harness import (LSEEK, Cgroup, Daemon, Workload, cpu_seconds, memory, need_tool, private_mounts,
                     wait_until)
from measure import Subscribers, daemon_cpu, daemon_share, usage_at_exit

MB = 1e6
ROUNDS = 3
PEER = "perf record + script"

Cost = collections.namedtuple("Cost", "seconds samples client", defaults=[0])


def tree_steps(ms):
    """Stacks of 4 to 36 frames, in the program, libc and the vDSO, for twice that long."""
    return ("wait", *(f"ms={ms // 5}", "spin", "deep=10", "deep=30", "sort", "clock", "wait") * 2)


def follow(daemon, name):
    follower = daemon.spawn_client("follow", name, "--json", stdout=subprocess.DEVNULL)
    wait_until(lambda: daemon.status(name)["subscribers"])
    return follower


def perfstream_costs(bench, command, call_graph, frequency):
    """What a new daemon has spent after each half of the work."""
    daemon, paused = Daemon(bench), Paused(bench, *command)
    before = daemon_cpu(daemon)
    daemon.start("cost", paused, **PROFILE | {"call_graph": call_graph, "frequency": frequency})
    follower = follow(daemon, "cost")
    for _ in range(2):
        paused.step()
        samples = daemon.status("cost")["samples"]
        yield Cost(daemon_cpu(daemon) - before, samples, cpu_seconds(follower.pid))
    daemon.stop("cost")


def perf_cost(bench, command, call_graph, frequency):
    """perf is spared looking for inlined functions; bench_source_lines.py compares those."""
    perf, data, paused = need_tool("perf"), bench.path / "perf.data", Paused(bench, *command)
    env = {"HOME": str(bench.path), "DEBUGINFOD_URLS": ""}
    record = bench.spawn(perf, "record", "-q", "-N", "--no-bpf-event", "-e", "cpu-clock",
                         "-F", frequency, "--call-graph", call_graph, "-p", paused.process.pid, "-o", data,
                         "--control", "fd:0,1", stdin=subprocess.PIPE, bufsize=0, env=env)
    record.stdin.write(b"ping\n")
    record.stdout.readline()
    paused.step()
    paused.step()
    paused.finish()
    recording = usage_at_exit(record)[0]
    script = bench.spawn(perf, "script", "--no-inline", "-i", data, env=env)
    samples = int(bench.run("grep", "-c", "cpu-clock", stdin=script.stdout, timeout=None).stdout)
    data.unlink()
    return Cost(recording + usage_at_exit(script)[0], samples)


def ns_per_sample(before, after, key="seconds"):
    return (getattr(after, key) - getattr(before, key)) / (after.samples - before.samples) * 1e9


def compare(bench, kind, program, ms, sampling, **target):
    """What each tool spends once, on symbols and on touching its buffers, is in the last row alone. Both
    write to a reader whose CPU is not theirs."""
    rounds, nothing = [], Cost(0, 0)
    for _ in range(ROUNDS):
        half, whole = perfstream_costs(bench, (program, *tree_steps(ms)), *sampling)
        perf_start, perf = (perf_cost(bench, (program, *tree_steps(each)), *sampling) for each in (25, ms))
        steady = ns_per_sample(half, whole)
        rounds.append((steady, steady + ns_per_sample(half, whole, "client"), ns_per_sample(perf_start, perf),
                       ns_per_sample(nothing, whole), ns_per_sample(nothing, perf)))
    steady, with_client, perf_steady, started, perf_started = zip(*rounds)
    bench.report(f"CPU per {kind} stack, daemon, one subscriber", steady, "ns", (PEER, perf_steady), **target)
    bench.report("the same with the client", with_client, "ns", (PEER, perf_steady))
    bench.report(f"the daemon's first {whole.samples:,}, start included", started, "ns", (PEER, perf_started))


def bench_frame_pointers(bench):
    compare(bench, "fp", build(bench.path / "program"), 2000, ("fp", 25_000), ratio_at_most=1 / 5)


def bench_dwarf(bench):
    program = build(bench.path / "program", *NO_FRAME_POINTERS)
    compare(bench, "DWARF", program, 1000, ("dwarf", 4000), ratio_at_most=1)


def bench_left_on(bench):
    daemon, cgroup, seconds = Daemon(bench), Cgroup(bench), 5
    program = build(bench.path / "program", *NO_FRAME_POINTERS)
    daemon.start("cpu", cgroup, **PROFILE | {"frequency": 99, "call_graph": "auto"})
    follow(daemon, "cpu")
    for _ in range(2):
        bench.spawn(*cgroup.wrapper, program, "ms=50", *["deep=10", "sort", "clock"] * 1000)
    time.sleep(1)
    samples = daemon.status("cpu")["samples"]
    shares = [daemon_share(daemon, 1) for _ in range(seconds)]
    samples = daemon.status("cpu")["samples"] - samples
    bench.report("two busy cores at 99 Hz, samples", samples / seconds, "/s")
    bench.report("two busy cores at 99 Hz, CPU of the daemon", shares, "%", at_most=0.5)
    bench.report("two busy cores at 99 Hz, memory of the daemon",
                 (memory(daemon.pid) + memory(daemon.worker_pid)) / MB, "MB", at_most=100)


def bench_frequent_events(bench):
    """Plain -g, from a new daemon that has no symbols yet."""
    rate, seconds = 100_000, 5
    for event in (LSEEK, "syscall:lseek"):
        daemon, workload = Daemon(bench), Workload(bench)
        daemon.start("fast", workload, events=[event], call_graph="auto")
        follow(daemon, "fast")
        before = daemon_cpu(daemon)
        ns = workload.run(f"rate={rate} calls={rate * seconds}").ns
        status = daemon.stop("fast")
        assert status["samples"] + status["lost"] == rate * seconds, status
        bench.report(f"-g on {event}, rate", rate * seconds / ns * 1e9, "/s", at_least=0.99 * rate)
        bench.report("events lost", status["lost"], "", at_most=0)
        bench.report("CPU of the daemon", (daemon_cpu(daemon) - before) / ns * 1e11, "%")


def bench_short_lives(bench):
    daemon, cgroup, execs, runs = Daemon(bench), Cgroup(bench), 1000, 20
    path, inside = build(bench.path / "program", hot="on_the_host"), build(bench.path / "inside")
    daemon.start("cpu", cgroup, **PROFILE)
    for _ in range(runs):
        bench.run(*cgroup.wrapper, *private_mounts(f"mount --bind {inside} {path}"), path, "ms=20", "spin")
    named = {line["pid"] for line in daemon.collect("cpu") if "hot" in names(line)}
    bench.report("20 ms programs named, container gone with each", 100 * len(named) / runs, "%", at_least=100)

    daemon.start("cpu", cgroup, **PROFILE | {"frequency": 99})
    for _ in range(2):
        before = daemon_cpu(daemon)
        bench.run(*cgroup.wrapper, "sh", "-c", f"for i in $(seq {execs}); do /bin/true; done")
    bench.report("CPU of the daemon per process started", (daemon_cpu(daemon) - before) / execs * 1e6, "us")


def build_large_program(bench):
    """Half of it is symbols, which is what takes the time to read."""
    source = bench.path / "large.s"
    with source.open("w") as file:
        file.write('.section .note.GNU-stack,"",%progbits\n.text\n')
        for index in range(500_000):
            name = f"_ZN9generated60{index * 2654435761 % (1 << 32):060}Ev"
            file.write(f".type {name},%function\n{name}: .skip 100\n.size {name},100\n")
    return build(bench.path / "large", str(source))


def bench_loading_a_large_program(bench):
    daemon, cgroup, steady, large = Daemon(bench), Cgroup(bench), Workload(bench), build_large_program(bench)
    daemon.start("steady", steady)
    daemon.start("cpu", cgroup, **PROFILE)
    reader, stream = Subscribers(daemon, "steady"), daemon.subscribe("cpu")
    steady.begin("rate=1000 calls=endless")
    start = time.monotonic()
    bench.run(*cgroup.wrapper, large, "ms=20", "spin")
    stream.until(lambda line: "hot" in names(line))
    loaded = time.monotonic() - start
    steady.interrupt()
    time.sleep(0.1)  # the stop must not hurry the last events
    daemon.stop("steady")
    size = f"{large.stat().st_size / MB:.0f} MB"
    bench.report(f"first symbol of a program of {size}", loaded * 1000, "ms")
    bench.report("another session's p99 latency meanwhile", reader.result().p99_ms, "ms", at_most=100)
