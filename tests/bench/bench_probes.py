"""What a probe with one string costs, beside bpftrace on the same program."""

import signal
import subprocess

from harness import Daemon, cpu_seconds, need_tool, wait_until
from measure import WITH_TRACEFS, daemon_cpu

CALLS = 50_000
ROUNDS = 5

# For each number that it reads, it makes so many calls and prints the nanoseconds that they took.
SOURCE = r"""
#include <stdio.h>
#include <time.h>
__attribute__((noinline)) void query(const char *text) { __asm__ volatile("" : : "r"(text) : "memory"); }
int main(void) {
    char text[] = "SELECT name, price FROM products WHERE id = 4711";
    struct timespec start, end;
    for (long calls; scanf("%ld", &calls) == 1; fflush(stdout)) {
        clock_gettime(CLOCK_MONOTONIC, &start);
        while (calls--) query(text);
        clock_gettime(CLOCK_MONOTONIC, &end);
        printf("%ld\n", (end.tv_sec - start.tv_sec) * 1000000000 + end.tv_nsec - start.tv_nsec);
    }
}"""


def calls_make(process, count):
    process.stdin.write(b"%d\n" % count)
    process.stdin.flush()
    return int(process.stdout.readline())


def run_perfstream(daemon, path, process):
    """Returns the program's nanoseconds for each call, and the tracer's for each line."""
    daemon.start("probe", pids=[process.pid], backlog="8M",
                 events=[{"event": f"uprobe:{path}:query", "args": "text:str"}])
    follower = daemon.spawn_client("follow", "probe", "--json", stdout=subprocess.DEVNULL)
    wait_until(lambda: daemon.status("probe")["subscribers"])
    calls_make(process, CALLS)  # the kernel has to find and clear the pages of a new backlog
    warmed, before = daemon.status("probe")["samples"], daemon_cpu(daemon)
    ns = calls_make(process, CALLS)
    lines, cpu = daemon.status("probe")["samples"] - warmed, daemon_cpu(daemon) - before
    daemon.stop("probe")
    assert follower.wait() == 0
    return ns / CALLS, cpu / lines * 1e9


def run_bpftrace(bench, path, process):
    output = bench.path / "bpftrace.json"
    output.unlink(missing_ok=True)
    script = (f'uprobe:{path}:query /pid == {process.pid}/ {{ printf("%llu %d %d %d %s %s", '
              'nsecs, cpu, pid, tid, comm, str(arg0)); }')
    tracer = bench.spawn(*WITH_TRACEFS, need_tool("bpftrace"), "-f", "json", "-o", output, "-e", script)
    wait_until(lambda: calls_make(process, 1) and output.exists() and b"printf" in output.read_bytes())
    before = cpu_seconds(tracer.pid)
    ns = calls_make(process, CALLS)
    cpu, lines = cpu_seconds(tracer.pid) - before, output.read_bytes().count(b"printf")
    tracer.send_signal(signal.SIGINT)
    tracer.wait()
    return ns / CALLS, cpu / lines * 1e9


def bench_a_hit_with_one_string(bench):
    path, daemon = bench.path / "queries", Daemon(bench)
    path.with_suffix(".c").write_text(SOURCE)
    bench.run(need_tool("gcc"), "-O1", "-o", path, path.with_suffix(".c"))
    process = bench.spawn(path, stdin=subprocess.PIPE)
    rounds = [(*run_perfstream(daemon, path, process), *run_bpftrace(bench, path, process))
              for _ in range(ROUNDS)]
    hit, cpu, peer_hit, peer_cpu = zip(*rounds)
    bench.report("workload's time per hit", hit, "ns", ("bpftrace", peer_hit), ratio_at_most=1)
    bench.report("CPU per hit, daemon, one subscriber", cpu, "ns", ("bpftrace JSON", peer_cpu),
                 ratio_at_most=1 / 10)
