"""What the scheduler's recipes add to a context switch, beside the same measurement by bpftrace."""

import signal

from figures import interleave
from harness import Cgroup, Daemon, Workload, need_tool
from harness.metrics import total
from measure import WITH_TRACEFS, daemon_share

RALLIES = 100_000
ROUNDS = 5

# What runqueue-latency counts by default, less the units. A wake-up has only the name to tell whose it is.
RUNQUEUE = """
tracepoint:sched:sched_wakeup, tracepoint:sched:sched_wakeup_new /args->comm == "NAME"/ {
    @queued[args->pid] = nsecs;
}
tracepoint:sched:sched_switch {
    if (args->prev_comm == "NAME" && !(args->prev_state & 0xff)) { @queued[args->prev_pid] = nsecs; }
    if (args->next_comm == "NAME") {
        $since = @queued[args->next_pid];
        if ($since) {
            $ns = nsecs - $since;
            @ns = hist($ns);
            @waited[args->next_comm] = sum($ns);
            delete(@queued[args->next_pid]);
        }
    }
}
interval:ms:300 { printf("attached\\n"); }
"""


def per_switch(workload):
    return workload.run(f"rallies={RALLIES}").ns / (2 * RALLIES)


def under_recipe(daemon, cgroup, workload, recipe, histogram):
    daemon.start("cost", cgroup, recipe=recipe)
    ns = per_switch(workload)
    counted = total(daemon.collect("cost"), histogram, "count")
    # The task that is woken may preempt the other before that blocks.
    assert counted >= (RALLIES if recipe == "off-cpu" else 2 * RALLIES)
    return ns


def under_bpftrace(bench, workload, name):
    tracer = bench.spawn(*WITH_TRACEFS, need_tool("bpftrace"), "-q", "-B", "none", "-e",
                         RUNQUEUE.replace("NAME", name))
    assert tracer.stdout.readline() == b"attached\n", tracer.log.read_text()
    ns = per_switch(workload)
    tracer.send_signal(signal.SIGINT)
    assert b"@waited[" in tracer.communicate()[0]
    return ns


def bench_context_switches(bench):
    daemon, cgroup = Daemon(bench), Cgroup(bench)
    workload = Workload(bench, "cpu=1", wrapper=cgroup.wrapper)
    name = f"ra{workload.pid}"
    workload.run(f"name={name}")
    bare, *traced = interleave(
        ROUNDS, lambda: per_switch(workload),
        lambda: under_recipe(daemon, cgroup, workload, "runqueue-latency",
                             "perfstream_runqueue_latency_seconds"),
        lambda: under_bpftrace(bench, workload, name),
        lambda: under_recipe(daemon, cgroup, workload, "off-cpu", "perfstream_off_cpu_duration_seconds"))
    runqueue, peer, off_cpu = ([ns - base for ns, base in zip(rounds, bare)] for rounds in traced)
    bench.report("Added to each context switch by `runqueue-latency`", runqueue, "ns", ("bpftrace", peer),
                 ratio_at_most=1 / 2)
    bench.report("Added to each context switch by `off-cpu`", off_cpu, "ns")

    daemon.start("cost", cgroup, recipe="runqueue-latency")
    workload.begin("rallies=endless")
    bench.report("Daemon CPU for `runqueue-latency`, at full speed",
                 [daemon_share(daemon, 2) for _ in range(3)], "% of a core", at_most=0.2)
    workload.interrupt()
