"""What a history costs on disk and in CPU time, and the rate that it keeps up with."""

from harness import LSEEK_CALL, Daemon, Workload, need_tool
from harness.history import history_files
from measure import daemon_cpu, usage_at_exit
from mixed_calls import MixedCalls

EVENTS = 1_000_000
ROUNDS = 3
RATE = 500_000
SECONDS = 5


def daemon_ns_per_event(bench, daemon, **spec):
    calls = MixedCalls(bench, daemon, "mixed", **spec)
    before = daemon_cpu(daemon)
    status = calls.run(EVENTS)
    return (daemon_cpu(daemon) - before) / status["samples"] * 1e9, status


def zstd_cpu(bench, files):
    lines, packed = bench.path / "lines.jsonl", bench.path / "lines.jsonl.zst"
    with lines.open("wb") as output:
        assert bench.spawn("zstd", "-dc", *files, stdout=output).wait() == 0
    return usage_at_exit(bench.spawn("zstd", "-1", "-qf", lines, "-o", packed))[0], packed.stat().st_size


def bench_mixed_calls(bench):
    need_tool("zstd")
    daemon, rounds = Daemon(bench), []
    for _ in range(ROUNDS):
        without, _ = daemon_ns_per_event(bench, daemon)
        with_history, status = daemon_ns_per_event(bench, daemon, history="1G")
        assert status["history"]["lost"] == 0, status["history"]
        seconds, size = zstd_cpu(bench, history_files(daemon, "mixed"))
        daemon.call("history.forget", name="mixed")
        events = status["samples"]
        rounds.append((status["history"]["bytes"] / events, size / events, with_history - without,
                       seconds / events * 1e9))
    size, zstd_size, ours, zstd = zip(*rounds)
    bench.report("disk per event", size, "B", ("zstd -1", zstd_size), at_most=20)
    bench.report("daemon CPU that the history adds to an event", ours, "ns", ("zstd -1", zstd),
                 ratio_at_most=1.2)


def bench_rate(bench):
    daemon, workload = Daemon(bench), Workload(bench)
    daemon.start("fast", workload, events=[LSEEK_CALL], history="1G")
    ns = workload.run(f"rate={RATE} calls={RATE * SECONDS}").ns
    status = daemon.stop("fast")
    assert status["samples"] + status["lost"] == RATE * SECONDS, status
    bench.report("rate of the workload", RATE * SECONDS / ns * 1e9, "/s", at_least=0.99 * RATE)
    bench.report("events missing from its history", status["lost"] + status["history"]["lost"], "", at_most=0)
