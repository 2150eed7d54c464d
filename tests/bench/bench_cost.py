"""What an event costs at the rate one core produces, beside perf and bpftrace on the same workload."""

import signal
import statistics
import subprocess

from harness import LSEEK, WORKLOAD, Daemon, Workload, cpu_seconds, need_tool, wait_until
from measure import WITH_TRACEFS, daemon_cpu, daemon_resident, usage_at_exit

CALLS = 2_000_000
WARMING_CALLS = 400_000  # they fill the backlog once, and the kernel has to find and clear its pages
ROUNDS = 5
MB = 1e6


def perf_record(output):
    return [*WITH_TRACEFS, need_tool("perf"), "record", "-q", "-B", "-N", "--no-bpf-event", "-e", LSEEK,
            "-o", output, "--"]


def perf_script(source):
    return [*WITH_TRACEFS, need_tool("perf"), "script", "-i", source]


def run_perf_record(bench):
    """Returns the workload's nanoseconds and perf's CPU seconds, start-up left out."""
    (bench.path / "perf.data").unlink(missing_ok=True)
    workload = Workload(bench, wrapper=perf_record(bench.path / "perf.data"))
    before = cpu_seconds(workload.pid)
    ns = workload.run(f"calls={CALLS}").ns
    cpu = cpu_seconds(workload.pid) - before
    workload.exit()
    return ns, cpu


def run_perfstream(bench, daemon):
    """With default settings, and `follow` as the subscriber."""
    workload = Workload(bench)
    info = daemon.start("cost", workload)
    follower = daemon.spawn_client("follow", "cost", "--json", stdout=subprocess.DEVNULL)
    wait_until(lambda: daemon.status("cost")["subscribers"])
    fresh = daemon_cpu(daemon)
    workload.run(f"calls={WARMING_CALLS}")
    warmed = daemon.status("cost")["samples"]
    before, client_before = daemon_cpu(daemon), cpu_seconds(follower.pid)
    ns = workload.run(f"calls={CALLS}").ns
    resident = daemon_resident(daemon) - info["backlog"]
    delivered = daemon.status("cost")["samples"] - warmed
    cpu, client_cpu = daemon_cpu(daemon) - before, cpu_seconds(follower.pid) - client_before
    daemon.stop("cost")
    assert follower.wait() == 0
    workload.exit()
    return {"ns": ns, "daemon": cpu / delivered * 1e9, "both": (cpu + client_cpu) / delivered * 1e9,
            "resident": resident, "fresh": (before - fresh) / warmed * 1e9}


def count_lines(bench, source):
    return int(bench.run("wc", "-l", stdin=source, timeout=None).stdout)


def lost_by_perf_pipe(bench):
    record = bench.spawn(*perf_record("-"), WORKLOAD, f"calls={CALLS}")
    script = bench.spawn(*perf_script("-"), stdin=record.stdout)
    return 100 * max(0, 1 - count_lines(bench, script.stdout) / CALLS)


def lost_by_perfstream_pipe(bench, daemon):
    trace = daemon.spawn_client("trace", "-e", LSEEK, "--", WORKLOAD, f"calls={CALLS}")
    counted = bench.run("grep", "-c", '^{"type":"sample"', stdin=trace.stdout, env={"LC_ALL": "C"})
    return 100 * (1 - int(counted.stdout) / CALLS)


def bpftrace_ns_per_line(bench):
    workload, output = Workload(bench), bench.path / "bpftrace.json"
    script = (f'tracepoint:{LSEEK} /pid == {workload.pid}/ {{ printf("%llu %d %d %d %s %d %lld %d", '
              'nsecs, cpu, pid, tid, comm, args->fd, args->offset, args->whence); }')
    tracer = bench.spawn(*WITH_TRACEFS, need_tool("bpftrace"), "-f", "json", "-o", output, "-e", script)
    wait_until(lambda: workload.run("calls=1") and output.exists() and b"printf" in output.read_bytes())
    before = cpu_seconds(tracer.pid)
    workload.run(f"calls={CALLS}")
    cpu = cpu_seconds(tracer.pid) - before
    lines = output.read_bytes().count(b"printf")
    tracer.send_signal(signal.SIGINT)
    tracer.wait()
    return cpu / lines * 1e9


def bench_beside_the_peers(bench):
    daemon = Daemon(bench)
    bare = statistics.median(Workload(bench).run(f"calls={CALLS}").ns for _ in range(ROUNDS))
    rounds = [(run_perfstream(bench, daemon), run_perf_record(bench)) for _ in range(ROUNDS)]
    ours = {key: statistics.median(each[key] for each, _ in rounds) for key in rounds[0][0]}
    record_ns, record_cpu = map(statistics.median, zip(*(each for _, each in rounds)))

    script = bench.spawn(*perf_script(bench.path / "perf.data"))
    recorded = count_lines(bench, script.stdout)
    script_cpu, script_resident = usage_at_exit(script)
    perf = ("perf record + script", (record_cpu + script_cpu) / recorded * 1e9)

    bench.report("events produced while traced", CALLS / ours["ns"] * 1e9, "/s")
    bench.report("CPU per event, daemon and client", ours["both"], "ns", perf, ratio_at_most=1 / 10)
    bench.report("CPU per event, daemon, one subscriber", ours["daemon"], "ns", perf, ratio_at_most=1 / 15)
    bench.report("the same while a new backlog first fills", ours["fresh"], "ns", perf)
    bench.report("workload's time per call, added by tracing", (ours["ns"] - bare) / CALLS, "ns",
                 ("perf record", (record_ns - bare) / CALLS), ratio_at_most=1)
    bench.report("lost with default settings, into a pipe",
                 max(lost_by_perfstream_pipe(bench, daemon) for _ in range(ROUNDS)), "%",
                 ("perf record | script", lost_by_perf_pipe(bench)), at_most=0)
    bench.report("memory under load, beyond rings and backlog", ours["resident"] / MB, "MB",
                 ("perf script", script_resident / MB), at_most=30)
    bench.report("CPU per event, daemon and client", ours["both"], "ns",
                 ("bpftrace JSON", bpftrace_ns_per_line(bench)))
