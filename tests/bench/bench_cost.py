"""What an event costs at the rate one core produces, beside perf and bpftrace on the same workload."""

import signal
import subprocess

from figures import interleave
from harness import LSEEK, WORKLOAD, Daemon, Workload, cpu_seconds, need_tool, wait_until
from measure import WITH_TRACEFS, daemon_cpu, daemon_resident, usage_at_exit

CALLS = 2_000_000
WARMING_CALLS = 400_000  # they fill the backlog once, and the kernel has to find and clear its pages
ROUNDS = 5
TRACES_PER_ROUND = 4
MB = 1e6


def perf_record(output):
    return [*WITH_TRACEFS, need_tool("perf"), "record", "-q", "-B", "-N", "--no-bpf-event", "-e", LSEEK,
            "-o", output, "--"]


def perf_script(source):
    return [*WITH_TRACEFS, need_tool("perf"), "script", "-i", source]


def count_lines(bench, source):
    return int(bench.run("wc", "-l", stdin=source, timeout=None).stdout)


def run_perf(bench):
    """Returns the workload's nanoseconds, those of `perf record` and `perf script` for each event that they
    kept, and the memory of the latter."""
    data = bench.path / "perf.data"
    workload = Workload(bench, wrapper=perf_record(data))
    ns = workload.run(f"calls={CALLS}").ns
    record_cpu = cpu_seconds(workload.pid)
    workload.exit()
    script = bench.spawn(*perf_script(data))
    recorded = count_lines(bench, script.stdout)
    script_cpu, resident = usage_at_exit(script)
    data.unlink()
    return ns, (record_cpu + script_cpu) / recorded * 1e9, resident / MB


def cpu_once_closed(daemon, idle):
    """The keeper frees a session's rings and backlog after the stop has been answered."""
    daemon.wait_for_holdings(idle)
    return daemon_cpu(daemon)


def run_trace(bench):
    """`perfstream trace` into a pipe, on a new daemon. Returns the daemon's nanoseconds for each event from
    before the start until all is closed, and the events that did not arrive."""
    daemon = Daemon(bench)
    idle, before = daemon.holdings(), daemon_cpu(daemon)
    trace = daemon.spawn_client("trace", "-e", LSEEK, "--", WORKLOAD, f"calls={CALLS}")
    grep = bench.run("grep", "-c", '^{"type":"sample"', stdin=trace.stdout, env={"LC_ALL": "C"})
    counted = int(grep.stdout)
    assert trace.wait() == 0
    cpu = cpu_once_closed(daemon, idle) - before
    daemon.terminate()
    return cpu / counted * 1e9, max(CALLS - counted, 0)


def run_named(bench):
    """`start`, `follow` and `stop`, on a new daemon. Such a session fills its backlog for later readers."""
    daemon, workload = Daemon(bench), Workload(bench)
    idle, fresh = daemon.holdings(), daemon_cpu(daemon)
    info = daemon.start("cost", workload)
    follower = daemon.spawn_client("follow", "cost", "--json", stdout=subprocess.DEVNULL)
    wait_until(lambda: daemon.status("cost")["subscribers"])
    ns = workload.run(f"calls={WARMING_CALLS}").ns
    warmed = daemon.status("cost")["samples"]
    before, client_before = daemon_cpu(daemon), cpu_seconds(follower.pid)
    ns += workload.run(f"calls={CALLS - WARMING_CALLS}").ns
    later = daemon.status("cost")["samples"] - warmed
    cpu, client_cpu = daemon_cpu(daemon) - before, cpu_seconds(follower.pid) - client_before
    resident = daemon_resident(daemon) - info["backlog"]
    samples = daemon.stop("cost")["samples"]
    assert follower.wait() == 0
    whole = cpu_once_closed(daemon, idle) - fresh
    workload.exit()
    daemon.terminate()
    return {"ns": ns, "whole": whole / samples * 1e9, "daemon": cpu / later * 1e9, "lost": CALLS - samples,
            "both": (cpu + client_cpu) / later * 1e9, "resident": resident / MB}


def lost_by_perf_pipe(bench):
    record = bench.spawn(*perf_record("-"), WORKLOAD, f"calls={CALLS}")
    script = bench.spawn(*perf_script("-"), stdin=record.stdout)
    return 100 * max(0, 1 - count_lines(bench, script.stdout) / CALLS)


def bpftrace_ns_per_line(bench):
    workload, output = Workload(bench), bench.path / "bpftrace.json"
    script = (f'tracepoint:{LSEEK} /pid == {workload.pid}/ {{ printf("%llu %d %d %d %s %d %lld %d", '
              'nsecs, cpu, pid, tid, comm, args->fd, args->offset, args->whence); }')
    tracer = bench.spawn(*WITH_TRACEFS, need_tool("bpftrace"), "-f", "json", "-o", output, "-e", script)
    wait_until(lambda: workload.run("calls=1") and output.exists() and b"printf" in output.read_bytes())
    before = cpu_seconds(tracer.pid)
    workload.run(f"calls={CALLS // 4}")
    cpu = cpu_seconds(tracer.pid) - before
    lines = output.read_bytes().count(b"printf")
    tracer.send_signal(signal.SIGINT)
    tracer.wait()
    return cpu / lines * 1e9


def bench_beside_the_peers(bench):
    bare, traces, perf, named = interleave(
        ROUNDS, lambda: Workload(bench).run(f"calls={CALLS}").ns,
        lambda: [run_trace(bench) for _ in range(TRACES_PER_ROUND)], lambda: run_perf(bench),
        lambda: run_named(bench))
    record_ns, perf_ns, script_resident = zip(*perf)
    ours, peer = {key: [each[key] for each in named] for key in named[0]}, ("perf record + script", perf_ns)
    trace_ns, trace_lost = zip(*(each for runs in traces for each in runs))

    def added(traced):
        return [(each - untraced) / CALLS for each, untraced in zip(traced, bare)]

    bench.report("events produced while traced", [CALLS / ns * 1e9 for ns in ours["ns"]], "/s")
    bench.report("daemon CPU per event, a fresh `trace` measured whole", trace_ns, "ns",
                 (peer[0], [ns for ns in perf_ns for _ in range(TRACES_PER_ROUND)]), ratio_at_most=1 / 20)
    bench.report(f"lost in those {len(trace_lost)} runs, at worst", 100 * max(trace_lost) / CALLS, "%",
                 ("perf record | script", lost_by_perf_pipe(bench)), at_most=0)
    bench.report("a fresh named session measured whole", ours["whole"], "ns", peer, ratio_at_most=1 / 20)
    bench.report(f"lost in those {ROUNDS} runs", sum(ours["lost"]), "events", at_most=0)
    bench.report("that session once its backlog is full", ours["daemon"], "ns", peer, ratio_at_most=1 / 15)
    bench.report("the same with the client", ours["both"], "ns", peer, ratio_at_most=1 / 10)
    bench.report("the same", ours["both"], "ns", ("bpftrace JSON", bpftrace_ns_per_line(bench)))
    bench.report("added to each of the workload's calls", added(ours["ns"]), "ns",
                 ("perf record", added(record_ns)), ratio_at_most=1)
    bench.report("memory beyond rings and backlog", ours["resident"], "MB", ("perf script", script_resident),
                 at_most=30)
