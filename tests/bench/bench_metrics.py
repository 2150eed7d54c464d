"""What metrics and a flight recorder cost the daemon and the workload, beside bpftrace's histogram."""

import signal
import time

from figures import interleave
from harness import LSEEK, Daemon, Workload, need_tool, wait_until
from harness.metrics import MetricsDaemon, total
from measure import WITH_TRACEFS, daemon_cpu, daemon_share

CALLS = 500_000
ROUNDS = 5
SERIES = 10_000


def run_recipe(bench, daemon, in_kernel):
    """Returns the workload's nanoseconds, the daemon's for each event, and the events lost."""
    workload = Workload(bench)
    assert bool(daemon.start("cost", workload, recipe="syscall-latency")["in_kernel"]) == in_kernel
    before = daemon_cpu(daemon)
    ns = workload.run(f"calls={CALLS}").ns
    time.sleep(0.1)
    cpu = daemon_cpu(daemon) - before
    lines = daemon.collect("cost")
    end = lines[-1]
    timed = total(lines, "perfstream_syscall_duration_seconds", "count", syscall="lseek")
    assert end["lost"] or timed == CALLS
    workload.exit()
    return ns, cpu / (2 * CALLS - end["lost"]) * 1e9, end["lost"]


def share_while_counting(bench, daemon):
    workload = Workload(bench)
    daemon.start("share", workload, recipe="syscall-latency")
    workload.begin("calls=endless")
    time.sleep(1.2)  # a new session looks at its rings more often
    shares = [daemon_share(daemon, 1) for _ in range(ROUNDS)]
    workload.interrupt()
    daemon.stop("share")
    return shares


def run_bpftrace(bench):
    """The same histogram for each system call, in the kernel. Returns the workload's nanoseconds."""
    workload = Workload(bench)
    script = (f"tracepoint:raw_syscalls:sys_enter /pid == {workload.pid}/ {{ @start[tid] = nsecs; }} "
              f"tracepoint:raw_syscalls:sys_exit /pid == {workload.pid} && @start[tid]/ {{ "
              "@ns[args->id] = hist(nsecs - @start[tid]); delete(@start[tid]); } "
              'interval:ms:500 { printf("attached\\n"); }')
    tracer = bench.spawn(*WITH_TRACEFS, need_tool("bpftrace"), "-q", "-B", "none", "-e", script)
    assert tracer.stdout.readline() == b"attached\n", tracer.log.read_text()
    ns = workload.run(f"calls={CALLS}").ns
    tracer.send_signal(signal.SIGINT)
    assert b"@ns[" in tracer.communicate()[0]
    workload.exit()
    return ns


def bench_paired_histogram(bench):
    daemon, without_bpf = Daemon(bench), Daemon(bench, "--no-bpf")
    bare, kernel, rings, peer = interleave(
        ROUNDS, lambda: Workload(bench).run(f"calls={CALLS}").ns, lambda: run_recipe(bench, daemon, True)[0],
        lambda: run_recipe(bench, without_bpf, False), lambda: run_bpftrace(bench))
    ns, cpu, lost = zip(*rings)

    def added(traced):
        return [(each - untraced) / CALLS for each, untraced in zip(traced, bare)]

    bench.report("added to each call by syscall-latency", added(kernel), "ns",
                 ("bpftrace hist()", added(peer)), ratio_at_most=1 / 3)
    bench.report("daemon CPU meanwhile, at full speed", share_while_counting(bench, daemon), "%", at_most=0.2)
    bench.report("without BPF: added to each call", added(ns), "ns", ("bpftrace hist()", added(peer)))
    bench.report("without BPF: daemon CPU per event", cpu, "ns", at_most=80)
    bench.report("without BPF: events lost", max(lost), "")


def scrape_under_load(bench, what, metric, **target):
    daemon, workload = MetricsDaemon(bench), Workload(bench)
    metric |= {"event": LSEEK, "max_series": SERIES, "labels": {"offset": "fields.offset"}}
    daemon.start("wide", workload, metrics=[metric])
    workload.begin("rate=500000 calls=endless")
    wait_until(lambda: daemon.status("wide")["samples"] > SERIES)
    times = []
    for _ in range(20):
        start = time.monotonic()
        _, body = daemon.get()
        times.append(time.monotonic() - start)
        assert body.count(b"\ncalls") >= SERIES
    made = workload.interrupt().next
    bench.report(f"scrape of {what}", [each * 1000 for each in times], "ms", **target)
    bench.report("events lost meanwhile, of 500,000 a second", made - daemon.stop("wide")["samples"], "",
                 at_most=0)


def bench_scrape(bench):
    scrape_under_load(bench, "10,000 counters", {"name": "calls_total", "kind": "counter"}, at_most=50)
    scrape_under_load(bench, "10,000 histograms (310,000 series)",
                      {"name": "calls", "kind": "histogram", "value": "fields.fd"})


def bench_recorder(bench):
    daemon, workload = Daemon(bench), Workload(bench)
    daemon.start("recorder", workload, recorder=True)
    workload.begin("calls=endless")
    time.sleep(1)
    shares = [daemon_share(daemon, 1) for _ in range(ROUNDS)]
    progress = workload.interrupt()
    bench.report("events recorded", progress.next / progress.ns * 1e9, "/s")
    bench.report("daemon CPU, recorder without triggers", shares, "% of a core", at_most=0.1)
