"""A session over its CPU budget is paused in the kernel for part of each interval, and says so."""

from harness import numbers, of_type, samples


def is_budget_gap(line):
    return line["type"] == "lost" and line["where"] == "budget"


def test_every_gap_that_the_budget_makes_is_marked(daemon, workload):
    daemon.start("capped", workload, cpu_budget=0.5, ring="16M", backlog="256M")
    stream = daemon.subscribe("capped")
    workload.begin("rate=100000 calls=endless")
    for _ in range(2):
        stream.until(is_budget_gap)
        stream.take(1)
    produced = workload.interrupt().next
    daemon.stop("capped")
    lines = stream.finish()

    assert len(samples(lines)) < produced and all(map(is_budget_gap, of_type(lines, "lost")))
    expected, gaps = 0, []
    for line in lines[1:-1]:
        if is_budget_gap(line):
            assert line["count"] is None and line["ts"] < line["until"]
            gaps.append(line)
        else:
            assert line["fields"]["offset"] == expected or gaps, f"calls are missing before {line}"
            expected, gaps = line["fields"]["offset"] + 1, []


def test_session_within_its_budget_loses_nothing(daemon, workload):
    daemon.start("modest", workload, cpu_budget=20)
    workload.run("rate=500 calls=300")
    lines = daemon.collect("modest")
    assert numbers(lines) == list(range(300)) and not of_type(lines, "lost")


def test_budget_binds_only_its_own_session(daemon, workload):
    daemon.start("capped", workload, cpu_budget=0.1)
    daemon.start("free", workload, ring="16M")
    stream = daemon.subscribe("capped")
    workload.begin("rate=20000 calls=endless")
    stream.until(is_budget_gap)
    produced = workload.interrupt().next
    assert daemon.stop("free").items() >= {"samples": produced, "lost": 0}.items()


def test_budget_does_not_undo_a_pause_and_a_kill_does_not_make_its_gap_permanent(daemon, workload):
    daemon.start("capped", workload, cpu_budget=0.5)
    workload.begin("rate=100000 calls=endless")
    daemon.subscribe("capped").until(is_budget_gap)
    daemon.kill_worker()
    assert daemon.subscribe("capped", "now").take(1)

    daemon.call("session.pause", name="capped")
    paused_at = workload.interrupt().next
    workload.run("rate=1000 calls=500")
    daemon.call("session.resume", name="capped")
    stream = daemon.subscribe("capped")
    workload.begin("calls=endless")
    first = stream.until(lambda line: line["type"] == "sample" and line["fields"]["offset"] >= paused_at)
    assert first["fields"]["offset"] >= paused_at + 500
