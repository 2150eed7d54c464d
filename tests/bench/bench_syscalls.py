"""What `syscall:` events cost the workload and the daemon, beside strace and perf, in interleaved rounds."""

import subprocess
import time

from figures import interleave
from harness import Daemon, Workload, cpu_seconds, need_tool, wait_until
from measure import WITH_TRACEFS, daemon_cpu, empty_hooks

CALLS = 200_000
STRACED_CALLS = 4_000
ROUNDS = 5
STEPS = {"openat": "opens", "lseek": "calls"}


def ns_per_call(workload, call, calls=CALLS):
    """Ends the workload. A first tenth warms the tracer's buffers."""
    workload.run(f"{STEPS[call]}={calls // 10}")
    ns = workload.run(f"{STEPS[call]}={calls}").ns
    workload.exit()
    return ns / calls


def under_perf_record(bench, call):
    (bench.path / "perf.data").unlink(missing_ok=True)
    return ns_per_call(Workload(bench, wrapper=[
        *WITH_TRACEFS, need_tool("perf"), "record", "-q", "-B", "-N", "--no-bpf-event", "-o",
        bench.path / "perf.data", "-e", f"syscalls:sys_enter_{call},syscalls:sys_exit_{call}", "--"]), call)


def under_strace(bench, call):
    wrapper = [need_tool("strace"), "-f", "-e", f"trace={call}", "-o", "/dev/null"]
    return ns_per_call(Workload(bench, wrapper=wrapper), call, STRACED_CALLS)


def under_session(bench, daemon, call, outside=False, **event):
    target = Workload(bench)
    daemon.start("calls", target, events=[{"event": f"syscall:{call}"} | event])
    follower = daemon.spawn_client("follow", "calls", "--json", stdout=subprocess.DEVNULL)
    wait_until(lambda: daemon.status("calls")["subscribers"])
    ns = ns_per_call(Workload(bench) if outside else target, call)
    totals = daemon.stop("calls")
    assert follower.wait() == 0
    assert totals["samples"] + totals["lost"] == (0 if outside or event else CALLS + CALLS // 10), totals
    return ns


def under_empty_program(bench, call):
    with empty_hooks(bench):
        return ns_per_call(Workload(bench), call)


def added(bench, call, rounds=ROUNDS, **tracers):
    """What each tracer adds to a call in each round, over the untraced call of the same round."""
    results = {name: [] for name in tracers}
    for _ in range(rounds):
        bare = ns_per_call(Workload(bench), call)
        for name, measure in tracers.items():
            results[name].append(measure() - bare)
    return results


def bench_traced_call(bench):
    daemon = Daemon(bench)
    for call, rejecting in (("openat", "ret >= 0"), ("lseek", "ret < 0")):
        ns = added(bench, call, ours=lambda: under_session(bench, daemon, call),
                   rejected=lambda: under_session(bench, daemon, call, filter=rejecting),
                   perf=lambda: under_perf_record(bench, call), strace=lambda: under_strace(bench, call))
        perf = ("perf record", ns["perf"])
        bench.report(f"added to a traced {call}", ns["ours"], "ns", ("strace -f", ns["strace"]),
                     ratio_at_most=1 / 20)
        bench.report("the same", ns["ours"], "ns", perf, ratio_at_most=0.7)
        bench.report("added to one that the filter rejects", ns["rejected"], "ns", perf, ratio_at_most=1 / 3)


def bench_task_outside_the_target(bench):
    daemon = Daemon(bench)
    ns = added(bench, "lseek", 3 * ROUNDS, ours=lambda: under_session(bench, daemon, "lseek", outside=True),
               empty=lambda: under_empty_program(bench, "lseek"))
    bench.report("added to a call of a task outside the target", ns["ours"], "ns",
                 ("an empty program", ns["empty"]), ratio_at_most=1.2)


def our_cpu_per_line(bench, daemon):
    """A fresh session, so the first filling of its backlog counts."""
    workload = Workload(bench)
    daemon.start("lines", workload, events=["syscall:openat"])
    follower = daemon.spawn_client("follow", "lines", "--json", stdout=subprocess.DEVNULL)
    wait_until(lambda: daemon.status("lines")["subscribers"])
    before = daemon_cpu(daemon)
    workload.run(f"opens={2 * CALLS}")
    lines = daemon.stop("lines")["samples"]
    assert follower.wait() == 0
    return (daemon_cpu(daemon) - before) / lines * 1e9


def perf_trace_cpu_per_line(bench):
    """Without its start-up."""
    output = bench.path / "perf-trace.txt"
    output.unlink(missing_ok=True)
    workload = Workload(bench, wrapper=[*WITH_TRACEFS, need_tool("perf"), "trace", "-m", "4096",
                                        "-e", "openat", "-o", output, "--"])
    before = cpu_seconds(workload.pid)
    workload.run(f"opens={CALLS // 3} sleep=500")
    cpu = cpu_seconds(workload.pid) - before
    workload.exit()
    return cpu / output.read_bytes().count(b"ENOENT") * 1e9


def bench_line(bench):
    daemon = Daemon(bench)
    ours, perf = interleave(3, lambda: our_cpu_per_line(bench, daemon),
                            lambda: perf_trace_cpu_per_line(bench))
    bench.report("daemon CPU for an openat line", ours, "ns", ("perf trace", perf), ratio_at_most=1 / 10)


def bench_every_call(bench):
    daemon, workload = Daemon(bench), Workload(bench)
    starts, stops = [], []
    for _ in range(ROUNDS):
        before = time.monotonic()
        daemon.start("all", workload, events=["syscall:*"])
        started = time.monotonic()
        daemon.stop("all")
        starts.append(started - before)
        stops.append(time.monotonic() - started)
    bench.report("start of syscall:*, slowest", max(starts) * 1000, "ms", at_most=500)
    bench.report("its stop, slowest", max(stops) * 1000, "ms", at_most=500)
