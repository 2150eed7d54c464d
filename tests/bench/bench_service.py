"""How the daemon behaves towards its subscribers and its host: delay, fan-out, fairness and idleness."""

import time

from harness import Daemon, Workload
from measure import Subscribers, daemon_cpu, daemon_resident, daemon_share


def deliver(bench, daemon, subscribers, rate, calls):
    """Returns what the subscribers received, and the daemon's CPU seconds."""
    workload = Workload(bench)
    daemon.start("fan", workload)
    readers = Subscribers(daemon, "fan", subscribers)
    before = daemon_cpu(daemon)
    workload.run(f"rate={rate} calls={calls} sleep=100")  # the stop must not hurry the last events
    daemon.stop("fan")
    return readers.result(), daemon_cpu(daemon) - before


def bench_latency(bench):
    received, _ = deliver(bench, Daemon(bench), 1, rate=100, calls=500)
    assert received.samples == 500
    bench.report("event to subscriber at 100/s, median", received.p50_ms, "ms")
    bench.report("event to subscriber at 100/s, p99", received.p99_ms, "ms", at_most=50)


def bench_further_subscribers(bench):
    daemon, calls, further = Daemon(bench), 600_000, 8

    def cpu(subscribers):
        received, seconds = deliver(bench, daemon, subscribers, rate=400_000, calls=calls)
        assert received.samples == subscribers * calls
        return seconds

    extra = [(cpu(1 + further) - cpu(1)) / further / calls * 1e9 for _ in range(3)]
    bench.report("CPU per event for each further subscriber", extra, "ns", at_most=50)


def bench_many_subscribers(bench):
    received, _ = deliver(bench, Daemon(bench), 200, rate=10_000, calls=50_000)
    bench.report("200 subscribers at 10,000/s, lost", 200 * 50_000 - received.samples, "events", at_most=0)
    bench.report("200 subscribers at 10,000/s, p99", received.p99_ms, "ms", at_most=100)


def bench_sessions_beside_a_flood(bench):
    daemon, flood, calm = Daemon(bench), Workload(bench), Workload(bench)
    names = [f"calm-{index}" for index in range(32)]
    for name in names:
        daemon.start(name, calm)
    daemon.start("flood", flood)
    readers = [Subscribers(daemon, name) for name in names]
    Subscribers(daemon, "flood")
    flood.begin("threads=2 calls=endless")
    calm.run("rate=1000 calls=4000 sleep=100")
    flood.interrupt()
    for name in names:
        daemon.stop(name)
    results = [reader.result() for reader in readers]
    bench.report("32 sessions beside a flood, lost", sum(4000 - each.samples for each in results),
                 "events", at_most=0)
    bench.report("32 sessions beside a flood, worst p99", max(each.p99_ms for each in results), "ms")


def seconds_for(action):
    start = time.monotonic()
    action()
    return time.monotonic() - start


def bench_stop(bench):
    daemon, idle, steady = Daemon(bench), Workload(bench), Workload(bench)
    events = [each["name"] for each in daemon.call("event.list", glob="syscalls:sys_enter_*")["events"]][:200]
    assert len(daemon.start("many", idle, events=events)["events"]) == 200
    daemon.start("steady", steady)
    reader = Subscribers(daemon, "steady")
    steady.begin("rate=100 calls=300 sleep=100")
    stop = seconds_for(lambda: daemon.stop("many"))
    start = seconds_for(lambda: daemon.start("next", idle, events=["syscalls:sys_exit_lseek"]))
    steady.wait()
    daemon.stop("steady")
    bench.report("stop of a session with 200 tracepoints", stop * 1000, "ms", at_most=1000)
    bench.report("a start while they are being closed", start * 1000, "ms", at_most=1000)
    bench.report("another stream's longest delay meanwhile", reader.result().max_ms, "ms", at_most=50)


def bench_quiet(bench):
    daemon = Daemon(bench)
    bench.report("memory with no session", daemon_resident(daemon) / 1e6, "MB", at_most=10)
    daemon.start("quiet", Workload(bench))
    Subscribers(daemon, "quiet")
    time.sleep(1)
    bench.report("CPU of a quiet session", [daemon_share(daemon, 1) for _ in range(5)], "%", at_most=0.2)
    bench.report("memory with a quiet session, without its rings", daemon_resident(daemon) / 1e6, "MB")
