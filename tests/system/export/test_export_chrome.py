"""The timeline export."""

from harness import parse_line
from harness.exports import HOSTILE, SESSION, branch, export, sample, timed


def timeline(sandbox, lines):
    return parse_line(export(sandbox, "chrome", lines).path.read_bytes())["traceEvents"]


def track_names(events):
    return {(event["pid"], event["tid"]): event["args"]["name"] for event in events
            if event.get("name") == "thread_name"}


def slices(events):
    """{track: [(name, start, end)]}, in microseconds."""
    names, result = track_names(events), {}
    for event in events:
        if event["ph"] == "X":
            result.setdefault(names[event["pid"], event["tid"]], []).append(
                (event["name"], event["ts"], event["ts"] + event["dur"]))
    return result


def nesting(events):
    """The calls, written as "a(b()c())"."""
    return "".join(event["name"] + "(" if event["ph"] == "B" else ")"
                   for event in events if event["ph"] in "BE")


def sched_switch(previous, following, cpu=0):
    return sample(event="sched:sched_switch", cpu=cpu, pid=previous and 10, tid=previous, comm=f"t{previous}",
                  fields={"prev_pid": previous, "next_pid": following, "next_comm": f"t{following}"},
                  names={"prev_state": "S"})


def switch(tid, out, **keys):
    return {"type": "switch", "cpu": 1, "pid": 10, "tid": tid, "comm": f"t{tid}", "out": out} | keys


def test_scheduler_events_become_slices_per_thread_and_cpu(sandbox):
    events = timeline(sandbox, timed([sched_switch(0, 11), sched_switch(0, 12, cpu=1), sched_switch(11, 13),
                                      sched_switch(12, 11, cpu=1), sched_switch(13, 0),
                                      sched_switch(11, 0, cpu=1)]))
    assert slices(events) == {
        "CPU 0": [("t11", 1, 3), ("t13", 3, 5)], "CPU 1": [("t12", 2, 4), ("t11", 4, 6)],
        "t11": [("running", 1, 3), ("running", 4, 6)], "t12": [("running", 2, 4)], "t13": [("running", 3, 5)]}
    assert {event["args"]["end_state"] for event in events if event.get("name") == "running"} == {"S"}


def test_switch_records_become_slices_and_outrank_the_tracepoint(sandbox):
    events = timeline(sandbox, timed([
        switch(11, False), sched_switch(11, 12, cpu=1), switch(11, True, preempt=True), switch(11, False),
        {"type": "exit", "cpu": 1, "pid": 10, "tid": 11}]))
    assert slices(events)["t11"] == [("running", 1, 3), ("running", 4, 5)]


def test_switch_records_without_a_cpu_still_give_each_thread_its_slices(sandbox):
    lines = [switch(tid, out, cpu=None) for tid, out in [(11, False), (12, False), (11, True), (12, True)]]
    assert slices(timeline(sandbox, timed(lines))) == {"t11": [("running", 1, 3)], "t12": [("running", 2, 4)]}


def test_live_task_runs_between_its_sleeps(sandbox, daemon, workload):
    daemon.start("s", workload, records=["switch"])
    workload.run("name=napper " + "calls=1 sleep=20 " * 3)
    events = timeline(sandbox, daemon.collect("s"))
    running = slices(events)["napper"]
    calls = [event["ts"] for event in events if event.get("cat") == "sample"]
    assert len(calls) == 3 and all(any(start <= ts <= end for _, start, end in running) for ts in calls[1:])
    assert sum(later[1] - earlier[2] >= 15_000 for earlier, later in zip(running, running[1:])) >= 1


def test_no_slice_is_drawn_across_a_loss_or_from_an_unseen_start(sandbox):
    events = timeline(sandbox, timed([sched_switch(0, 11), {"type": "lost", "where": "kernel", "count": 2},
                                      sched_switch(11, 12), sched_switch(11, 12)]))
    assert slices(events) == {}
    assert [(event["name"], event["s"]) for event in events if event["ph"] == "i"] == [
        ("lost", "g"), ("sched:sched_switch", "t"), ("sched:sched_switch", "t")]


def test_sample_keeps_its_exact_time_fields_and_stack(sandbox):
    line = sample("main", HOSTILE, ts=2125032835121, comm=HOSTILE, event=HOSTILE, fields={HOSTILE: [1, "x"]})
    events = timeline(sandbox, [line])
    assert track_names(events) == {(7, 7): HOSTILE}
    assert (events[-1]["name"], events[-1]["ts"]) == (HOSTILE, 2125032835.121)
    assert events[-1]["args"] == {"cpu": 0, "fields": line["fields"], "stack": [HOSTILE, "main"]}


def test_spans_may_overlap_and_counters_are_plotted(sandbox):
    spans = [{"type": "span", "name": "io", "ts": end, "duration": 2000, "pid": 7, "tid": 7}
             for end in (3000, 4000)]
    events = timeline(sandbox, [*spans, {"type": "counter", "ts": 5000, "event": "faults", "value": 12}])
    assert [(event["ph"], event["ts"], event["id2"]["local"]) for event in events if event["ph"] in "be"] == [
        ("b", 1, "0x1"), ("e", 3, "0x1"), ("b", 2, "0x2"), ("e", 4, "0x2")]
    assert (events[-1]["ph"], events[-1]["name"], events[-1]["args"]) == ("C", "faults", {"value": 12})


def test_equal_ids_on_two_hosts_are_two_tracks(sandbox):
    events = timeline(sandbox, [sample(comm="one"), SESSION | {"host": "db2"}, sample(comm="two")])
    assert sorted(track_names(events).values()) == ["one", "two"]


def test_calls_nest(sandbox):
    events = timeline(sandbox, timed([
        branch("trace begin", None, ("m", 0)),
        branch("call", ("m", 10), ("a", 0)), branch("call", ("a", 10), ("b", 0)),
        branch("return", ("b", 5), ("a", 15)), branch("unconditional jump", ("a", 20), ("c", 0)),
        branch("return", ("c", 5), ("m", 15)), branch("call", ("m", 40), ("b", 0))]))
    assert nesting(events) == "m(a(b()c())b())"
    assert [event["ts"] for event in events if event["ph"] in "BE"] == [1, 2, 3, 4, 5, 6, 6, 7, 7, 7]


def test_calls_end_at_a_loss_and_at_an_exec_but_not_at_a_rename(sandbox):
    into = [branch("trace begin", None, ("m", 0)), branch("call", ("m", 10), ("a", 0)),
            branch("system call / trace end", ("a", 8), None)]
    for rest, expected in [
        ([{"type": "lost", "where": "decoder", "count": None}, branch("call", ("x", 1), ("y", 0))],
         "m(a())x(y())"),
        ([branch("trace begin", None, ("x", 0), comm="new")], "m(a())x()"),
        ([branch("trace begin", None, ("a", 10), comm="new")], "m(a())"),
    ]:
        assert nesting(timeline(sandbox, timed(into + rest))) == expected
