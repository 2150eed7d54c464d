"""Pairs and metrics that BPF programs count. A daemon with --no-bpf shows what the rings make of the same."""

from pathlib import Path

import pytest
from harness import LSEEK_CALL, NUMBERED_FD, lost, of_type, private_mounts, wait_until
from harness.calls import READ
from harness.metrics import MetricsDaemon, series, spans, total

DURATIONS = "perfstream_syscall_duration_seconds"
ERRORS = "perfstream_syscall_errors_total"
DROPPED = "perfstream_session_pairs_dropped_total"
ENTER, EXIT = "raw_syscalls:sys_enter", "raw_syscalls:sys_exit"
PAIR = {"name": "call", "start": ENTER, "end": EXIT, "key": "tid"}


def wait_until_idle(workload):
    wait_until(lambda: Path(f"/proc/{workload.pid}/syscall").read_text().startswith(f"{READ} "))


def by_labels(lines, name, key):
    return {tuple(line["labels"].items()): line[key] for line in series(lines, name)}


def in_kernel(info):
    assert info["in_kernel"] and "not_in_kernel" not in info, info
    return info["in_kernel"]


def on_both_paths(make_daemon, workload, steps, **spec):
    """The lines of the kernel's session and of the rings', which watch the same calls."""
    kernel, rings = make_daemon(), make_daemon("--no-bpf")
    wait_until_idle(workload)
    in_kernel(kernel.start("s", workload, **spec))
    info = rings.start("s", workload, **spec)
    assert info["in_kernel"] == [] and all("--no-bpf" in why for why in info["not_in_kernel"].values())
    workload.run(steps)
    wait_until_idle(workload)
    both = kernel.collect("s"), rings.collect("s")
    assert not of_type(both[0] + both[1], "lost")
    return both


def test_latencies_are_those_that_the_rings_give(make_daemon, workload):
    kernel, rings = on_both_paths(make_daemon, workload, "sleep=30 forks=3 threads=2 calls=2000 opens=7",
                                  recipe="syscall-latency")
    assert total(kernel, DURATIONS, "count", syscall="lseek") == 12000
    assert by_labels(kernel, DURATIONS, "count") == by_labels(rings, DURATIONS, "count")
    assert kernel[-1]["samples"] < 100 < 24000 < rings[-1]["samples"]
    (ours,), (theirs,) = (spans(lines, syscall="clock_nanosleep") for lines in (kernel, rings))
    assert ours["duration"] >= 30e6 and abs(ours["duration"] - theirs["duration"]) < 20e6
    assert ours["ts"] - ours["start"] == ours["duration"]
    times = ("seq", "ts", "time", "start", "duration")
    assert ours | dict.fromkeys(times) == theirs | dict.fromkeys(times)
    (slept,) = series(kernel, DURATIONS, syscall="clock_nanosleep")
    assert slept["sum"] == pytest.approx(ours["duration"] / 1e9)
    assert next(bound for bound, _ in slept["buckets"] if bound >= slept["sum"]) in dict(
        filter(lambda bucket: bucket[1], slept["buckets"]))


def test_errors_are_those_that_the_rings_give(make_daemon, workload):
    kernel, rings = on_both_paths(make_daemon, workload, "threads=3 opens=500 calls=9",
                                  recipe="syscall-errors")
    assert total(kernel, ERRORS, syscall="openat", errno="ENOENT") == 1500
    assert by_labels(kernel, ERRORS, "value") == by_labels(rings, ERRORS, "value")
    assert kernel[-1]["samples"] == 0


def test_conditions_and_the_task_as_labels(make_daemon, make_workload, cgroup):
    workload = make_workload(wrapper=cgroup.wrapper)
    labels = {"call": "start.names.id", "comm": "comm", "cgroup": "cgroup", "pid": "pid"}
    metrics = [{"name": "results_total", "kind": "counter", "pair": "call", "labels": labels,
                "where": "ret <= -2 && !(ret & 1) && ret > -100"}]
    kernel, rings = on_both_paths(make_daemon, workload, "opens=50 name=renamed opens=70 calls=9",
                                  events=[ENTER, EXIT],
                                  pairs=[PAIR | {"start": {"event": ENTER, "where": f"id != {READ}"}}],
                                  metrics=metrics)
    assert total(kernel, "results_total", comm="renamed", pid=str(workload.pid),
                 cgroup=cgroup.target["cgroup"]) == 70
    assert by_labels(kernel, "results_total", "value") == by_labels(rings, "results_total", "value")


def test_histograms_of_whole_calls_are_those_of_their_samples(daemon, workload):
    offsets = {"event": LSEEK_CALL, "value": "offset", "labels": {"whence": "names.whence", "call": "event"}}
    spec = {"events": [{"event": LSEEK_CALL, "filter": f"fd == {NUMBERED_FD}"}],
            "metrics": [offsets | {"name": "offsets", "kind": "histogram", "buckets": [-3, 0, 10]},
                        offsets | {"name": "offsets_total", "kind": "sum"}]}
    assert in_kernel(daemon.start("kernel", workload, **spec)) == ["offsets", "offsets_total"]
    assert "streamed" in daemon.start("rings", workload, stream=True, **spec)["not_in_kernel"]["offsets"]
    # The sum does not fit into 64 bits.
    workload.run(f"from={2**64 - 5} calls=25 from={2**62} calls=8")
    kernel, rings = daemon.collect("kernel"), daemon.collect("rings")
    (histogram,) = series(kernel, "offsets")
    assert histogram["buckets"] == [[-3, 3], [0, 3], [10, 10], ["+Inf", 17]]
    for name, key in ("offsets", "buckets"), ("offsets", "sum"), ("offsets_total", "value"):
        assert by_labels(kernel, name, key) == by_labels(rings, name, key)
    assert kernel[-1]["samples"] == 0


def test_counts_are_exact_across_kills_reloads_and_a_pause(sandbox, workload):
    daemon = MetricsDaemon(sandbox)
    in_kernel(daemon.start("s", workload, recipe="syscall-latency"))
    seen = []
    for trouble in (daemon.kill_worker, daemon.reload) * 2:
        workload.begin("rate=40000 hop=50 calls=10000")
        wait_until(lambda: daemon.scrape().total(DURATIONS + "_count", syscall="lseek") > 10000 * len(seen))
        trouble()
        seen.append(daemon.scrape().total(DURATIONS + "_count", syscall="lseek"))
        workload.wait()
    assert seen == sorted(seen)
    wait_until_idle(workload)
    daemon.call("session.pause", name="s")
    wait_until(lambda: daemon.scrape().total(DURATIONS + "_count", syscall="lseek") == 40000)
    workload.run("rate=0 calls=999")
    daemon.kill_worker()
    daemon.call("session.resume", name="s")
    workload.run("calls=1")
    in_kernel(daemon.status("s"))
    lines = daemon.collect("s")
    assert total(lines, DURATIONS, "count", syscall="lseek") == 40001
    assert total(lines, DROPPED, reason="gap") == 1  # the read in which it waited for its steps
    assert [line["where"] for line in of_type(lines, "lost")] == ["paused"]


def test_a_full_table_counts_as_overflow(daemon, workload):
    metric = {"name": "offsets", "kind": "histogram", "event": LSEEK_CALL, "value": "offset",
              "buckets": [9999], "labels": {"offset": "offset"}, "max_series": 30000}
    in_kernel(daemon.start("s", workload, events=[LSEEK_CALL], metrics=[metric]))
    with daemon.frozen():
        workload.run("cpu=0 calls=20000")
    lines = daemon.collect("s")
    (overflow,) = series(lines, "offsets", overflow="true")
    assert 10000 < overflow["count"] < 19000 and overflow["buckets"][1] == ["+Inf", 10000]
    assert (total(lines, "offsets", "count"), total(lines, "offsets", "sum")) == (20000, sum(range(20000)))
    assert lost(lines) == 0


def test_rows_are_used_again(sandbox, workload):
    daemon = MetricsDaemon(sandbox)
    metric = {"name": "calls_total", "kind": "counter", "event": LSEEK_CALL, "labels": {"offset": "offset"},
              "max_series": 5000}
    in_kernel(daemon.start("s", workload, events=[LSEEK_CALL], metrics=[metric]))
    for done in range(1000, 5000, 1000):
        workload.run("cpu=0 calls=1000")
        wait_until(lambda done=done: daemon.scrape().total("calls_total") == done)
    assert daemon.scrape().values("calls_total") == [1] * 4000


def test_a_hang_past_its_timeout_is_shown_once(daemon, workload):
    pair = PAIR | {"threshold": "50ms", "timeout": "200ms", "unfinished": True,
                   "labels": {"call": "start.names.id"}}
    in_kernel(daemon.start("s", workload, events=[ENTER, EXIT], pairs=[pair]))
    workload.run("sleep=900")
    lines = daemon.collect("s")
    (span,) = spans(lines, call="clock_nanosleep")
    assert span["unfinished"] and span["duration"] >= 200e6 and span["tid"] == workload.pid
    assert total(lines, DROPPED, reason="expired") >= 1 and not of_type(lines, "lost")


@pytest.mark.parametrize("change, reason", [
    ({"labels": {"fd": "start.fields.args[0]"}}, "a label or value"),
    ({"where": "ret == 1 || ret == 0"}, "a condition"),
])
def test_the_rings_serve_what_asks_for_more(daemon, workload, change, reason):
    metrics = [{"name": "more_total", "kind": "counter", "pair": "call"} | change,
               {"name": "exits_total", "kind": "counter", "event": EXIT},
               {"name": "seeks_total", "kind": "counter", "event": LSEEK_CALL}]
    info = daemon.start("s", workload, events=[ENTER, EXIT, LSEEK_CALL], pairs=[PAIR], metrics=metrics)
    assert info["in_kernel"] == ["seeks_total"]
    assert reason in info["not_in_kernel"]["more_total"] and "another" in info["not_in_kernel"]["exits_total"]
    shown = daemon.client("status", "s").stdout.decode()
    assert "seeks_total" in shown and reason in shown
    workload.run("calls=100")
    lines = daemon.collect("s")
    assert total(lines, "seeks_total") == 100
    assert min(total(lines, "more_total"), total(lines, "exits_total")) >= 100


def test_the_rings_serve_when_the_verifier_refuses(sandbox, make_daemon, workload):
    """With types that lack a member, the loader poisons the instructions that read it."""
    types = sandbox.path / "vmlinux"
    real = Path("/sys/kernel/btf/vmlinux").read_bytes()
    types.write_bytes(real.replace(b"\0real_parent\0", b"\0real_pxrent\0"))
    daemon = make_daemon(wrapper=private_mounts(f"mount --bind {types} /sys/kernel/btf/vmlinux"))
    info = daemon.start("s", workload, recipe="syscall-latency")
    assert "the kernel refuses the BPF programs" in info["not_in_kernel"]["syscall"]
    workload.run("calls=300")
    daemon.kill_worker()
    assert daemon.status("s")["not_in_kernel"] == info["not_in_kernel"]
    assert total(daemon.collect("s"), DURATIONS, "count", syscall="lseek") == 300
