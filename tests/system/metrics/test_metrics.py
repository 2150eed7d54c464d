"""Pairs and metrics of live sessions, on the stream and at /metrics."""

import contextlib
import socket
import time

import pytest

from harness import (LSEEK, PATIENCE, SANITIZED, Code, descriptors, lost, memory, need_tool, of_type, refused,
                     samples, wait_until)
from harness.metrics import MetricsDaemon, series, spans, total

EXIT = "syscalls:sys_exit_lseek"
CALL = {"name": "call", "start": LSEEK, "end": EXIT, "key": "tid"}
DURATIONS = {"name": "call_seconds", "kind": "histogram", "pair": "call"}


def counter(**keys):
    return {"name": "calls_total", "kind": "counter", "event": LSEEK} | keys


@pytest.fixture
def daemon(sandbox):
    return MetricsDaemon(sandbox)


def scrape_when(daemon, name, value, **labels):
    def reached():
        scrape = daemon.scrape()
        return scrape.total(name, **labels) >= value and scrape

    return wait_until(reached, f"{name} to reach {value}")


def test_constants_may_be_sizes_and_octal(daemon, workload):
    daemon.start("s", workload, metrics=[counter(where="fields.offset >= 1M || fields.offset == 010")])
    workload.run(f"from=8 calls=1 from={2**20 - 5} calls=15")
    assert total(daemon.collect("s"), "calls_total") == 1 + 10


@pytest.mark.parametrize("spec, cause", [
    ({"metrics": [counter(where="fields.fd == -1")]}, "cannot hold"),
    ({"metrics": [counter()], "period": 10}, "every hit"),
    ({"recipe": "memory-stalls",
      "metrics": [{"name": "perfstream_memory_stall_duration_seconds", "where": "cpu"}]}, "entries"),
])
def test_a_metric_that_would_count_wrongly_is_refused(daemon, workload, spec, cause):
    with refused(Code.PARAMS, cause):
        daemon.start("s", workload, **spec)


def test_a_sum_of_periods_counts_sampled_hits(daemon, workload):
    daemon.start("s", workload, period=10, metrics=[counter(kind="sum", value="period")])
    workload.run("cpu=0 calls=1000")
    assert total(daemon.collect("s"), "calls_total") in (1000, 1010)  # older kernels also take the first hit


def test_stacks_that_were_asked_for_are_streamed(daemon, workload):
    daemon.start("s", workload, call_graph="fp", metrics=[counter()])
    workload.run("calls=3")
    assert [bool(line["stack"]) for line in samples(daemon.collect("s"))] == [True] * 3


def test_a_metrics_session_counts_exactly_and_streams_no_samples(daemon, workload):
    offsets = {"name": "offsets_total", "kind": "sum", "event": LSEEK, "value": "fields.offset"}
    daemon.start("s", workload, events=[LSEEK, EXIT], pairs=[CALL], interval="20ms",
                 metrics=[counter(where="fields.offset & 1", labels={"comm": "comm"}), offsets, DURATIONS])
    stream = daemon.subscribe("s")
    workload.run("hop=100 name=first calls=3000 name=second calls=1000")
    stream.until(lambda line: line.get("labels") == {"comm": "second"} and line["value"] == 500)
    daemon.stop("s")
    lines = stream.finish()
    assert not samples(lines)
    assert total(lines, "calls_total", comm="first") == 1500
    assert total(lines, "offsets_total") == sum(range(4000))
    [histogram] = series(lines, "call_seconds")
    assert histogram["count"] == sum(count for _, count in histogram["buckets"]) == 4000


def test_killed_workers_neither_lose_nor_double_a_count(daemon, workload):
    daemon.start("s", workload, metrics=[counter(labels={"cpu": "cpu"})], ring="16M")
    workload.begin("rate=50000 hop=500 calls=endless")
    for _ in range(4):
        scrape_when(daemon, "calls_total", daemon.scrape().total("calls_total") + 1)
        daemon.kill_worker()
    made = workload.interrupt().next
    lines = daemon.collect("s")
    assert total(lines, "calls_total") + lost(lines) == made


@pytest.mark.parametrize("how", ["reload", "kill_worker"])
def test_open_pairs_outlive_the_worker(daemon, workload, how):
    step = {"name": "step", "start": LSEEK, "end": LSEEK, "key": ["tid", "event"], "threshold": 0,
            "task": "start", "labels": {"from": "start.fields.offset", "to": "fields.offset"}}
    daemon.start("s", workload, pairs=[step], metrics=[counter()])
    for made in range(1, 4):
        workload.run(f"name=before-{made} calls=1")
        scrape_when(daemon, "calls_total", made)
        getattr(daemon, how)()
    workload.run("name=last calls=1")
    assert [(span["comm"], span["labels"]) for span in spans(daemon.collect("s"))] == [
        (f"before-{n + 1}", {"from": str(n), "to": str(n + 1)}) for n in range(3)]


def test_no_span_reaches_across_a_loss(daemon, workload):
    """Here a span runs from one call to the next, so a false one shows in the calls' numbers."""
    step = {"name": "step", "start": LSEEK, "end": LSEEK, "key": "tid", "threshold": 0,
            "labels": {"from": "start.fields.offset", "to": "fields.offset"}}
    daemon.start("s", workload, pairs=[step], ring="8K")
    for _ in range(3):
        with daemon.frozen():
            workload.run("cpu=0 calls=1000 cpu=1 calls=10")
        workload.run("rate=5000 calls=100 rate=0")
    lines = daemon.collect("s")
    assert lost(lines) > 0
    assert {int(span["labels"]["to"]) - int(span["labels"]["from"]) for span in spans(lines)} == {1}
    assert total(lines, "perfstream_session_pairs_dropped_total", reason="gap") >= 3


def test_no_span_reaches_across_a_pause(daemon, workload):
    daemon.start("s", workload, pairs=[CALL | {"end": LSEEK, "threshold": 0}], metrics=[counter()])
    workload.run("calls=3")
    daemon.call("session.pause", name="s")
    assert daemon.scrape().values("perfstream_session_paused", session="s") == [1]
    workload.run("calls=3")
    daemon.call("session.resume", name="s")
    workload.run("calls=3")
    scrape = scrape_when(daemon, "calls_total", 6)
    assert scrape.values("perfstream_session_gaps_total", where="paused") == [1]
    assert scrape.total("perfstream_session_gap_seconds_total", where="paused") > 0
    assert len(spans(daemon.collect("s"))) == 4


def test_a_scrape_shows_only_willing_sessions_and_passes_promtool(daemon, workload, sandbox):
    odd_name, odd_comm = 'a "b" \\ é', b'q"\\\n\xff{},'
    for name in ("plain", odd_name):
        daemon.start(name, workload, events=[LSEEK, EXIT], pairs=[CALL],
                     metrics=[counter(labels={"comm": "comm"}), DURATIONS])
    daemon.start("shy", workload, metrics=[counter()], expose=False)
    daemon.start("no metrics", workload)
    workload.run(f"calls=5 hexname={odd_comm.hex()} calls=7")
    scrape = scrape_when(daemon, "call_seconds_count", 24)
    sandbox.run(need_tool("promtool"), "check", "metrics", input=scrape.body)
    assert scrape.values("calls_total", comm=odd_comm.decode(errors="replace")) == [7, 7]
    assert scrape.values("call_seconds_bucket", session=odd_name, le="+Inf") == [12]
    assert scrape.values("perfstream_session_samples_total", session="plain") == [24]
    assert scrape.values("perfstream_daemon_sessions") == [4]
    assert {labels.get("session") for name, labels, _ in scrape.rows
            if not name.startswith("perfstream_daemon_")} == {"plain", odd_name}
    assert total(daemon.collect("plain"), "calls_total", comm=odd_comm.decode(errors="replace")) == 7


def test_metrics_outlast_their_target(daemon, workload):
    daemon.start("s", workload, metrics=[counter()])
    workload.run("calls=9")
    workload.exit()
    wait_until(lambda: daemon.status("s")["state"] == "ended")
    assert daemon.scrape().values("calls_total") == [9]
    daemon.stop("s")
    assert daemon.scrape().values("calls_total") == []


def test_a_million_keys_stay_within_the_reserved_memory(daemon, workload):
    daemon.start("s", workload, events=[LSEEK, EXIT], ring="1M", backlog="64K",
                 pairs=[CALL | {"key": "fields.offset", "end": {"event": EXIT, "key": "fields.ret"}}],
                 metrics=[counter(labels={"offset": "fields.offset"}), DURATIONS])
    before = memory(daemon.worker_pid, "Anonymous")
    workload.run("from=1 calls=1000000")

    def accounted():
        info = daemon.status("s")
        return info["samples"] + info["lost"] == 2_000_000

    wait_until(accounted)
    scrape = daemon.scrape()
    assert len(scrape.values("calls_total")) == 1001
    assert scrape.total("calls_total", overflow="true") == scrape.total("calls_total") - 1000
    assert scrape.total("perfstream_session_pairs_dropped_total") > 16384
    assert memory(daemon.worker_pid, "Anonymous") - before < (32 if SANITIZED else 6) << 20


def test_idle_series_make_room_for_new_ones(daemon, workload):
    daemon.start("s", workload,
                 metrics=[counter(labels={"at": "fields.offset"}, max_series=10, max_idle="100ms")])
    workload.run("calls=12")
    scrape_when(daemon, "perfstream_session_overflow_total", 2, metric="calls_total")
    wait_until(lambda: len(daemon.scrape().values("calls_total")) == 1, "all but the overflow to be gone")
    workload.run("calls=5")
    assert scrape_when(daemon, "calls_total", 1, at="16").total("calls_total", overflow="true") == 2
    lines = daemon.collect("s")
    assert total(lines, "calls_total", overflow="idle") == 10
    assert total(lines, "calls_total") == 17


def test_a_sessions_age_outlasts_its_worker(daemon, workload):
    before = time.monotonic()
    daemon.start("s", workload, metrics=[counter()])
    scrape_when(daemon, "perfstream_session_age_seconds", 1)
    daemon.kill_worker()
    assert 1 <= daemon.scrape().total("perfstream_session_age_seconds") <= time.monotonic() - before


def test_a_faulty_spec_is_refused_with_the_fields_that_exist(daemon, workload):
    held = daemon.holdings()
    with refused(Code.PARAMS, "metrics[0].labels.at:", '"ofset"', "fd, offset, whence"):
        daemon.start("s", workload, metrics=[counter(labels={"at": "fields.ofset"})])
    with refused(Code.PARAMS, "metrics[0].where:", "its values have no names"):
        daemon.start("s", workload, metrics=[counter(where="fields.fd == 'stdin'")])
    with refused(Code.PARAMS, "metrics[0].name:", "not a valid name"):
        daemon.start("s", workload, metrics=[counter(name="calls per second")])
    assert not daemon.sessions()
    daemon.wait_for_holdings(held)


def connect(daemon, data=b""):
    connection = socket.create_connection(("127.0.0.1", daemon.port), PATIENCE)
    daemon.sandbox.cleanup.callback(connection.close)
    with contextlib.suppress(ConnectionError):
        connection.sendall(data)
    return connection


def read_all(connection):
    received = b""
    with contextlib.suppress(ConnectionResetError):
        while data := connection.recv(1 << 16):
            received += data
    return received


def test_http_serves_metrics_and_nothing_else(daemon):
    assert daemon.get("/")[0] == daemon.get("/metrics/../etc/passwd")[0] == 404
    assert daemon.get(method="POST")[0] >= 400
    assert daemon.get("/metrics?x=1", "HEAD") == (200, b"")
    old = connect(daemon, b"GET /metrics HTTP/1.0\r\nConnection: keep-alive\r\n\r\n")
    old.shutdown(socket.SHUT_WR)
    head, _, body = read_all(old).partition(b"\r\n\r\n")
    assert b"Content-Length" not in head
    assert b"\nperfstream_daemon_sessions 0\n" in body


def test_slow_and_oversized_requests_harm_nobody(daemon, workload):
    wide = {"name": "wide", "kind": "histogram", "event": LSEEK, "value": "fields.fd", "max_series": 5000,
            "labels": {"offset": "fields.offset"}}
    daemon.start("s", workload, metrics=[wide, counter()], interval="1h")
    workload.run("calls=5000")
    wait_until(lambda: daemon.status("s")["samples"] == 5000)
    fds = len(descriptors(daemon.worker_pid))
    request = b"GET /metrics HTTP/1.1\r\nHost: test\r\n"

    for data in (request + b"X: " + b"x" * 1_000_000, request + b"Content-Length: 999999999\r\n\r\nxx",
                 b"\xff" * 100_000):
        assert b" 200 " not in read_all(connect(daemon, data))
    deaf = [connect(daemon, request + b"\r\n") for _ in range(8)]
    for connection in deaf:
        assert connection.recv(12) == b"HTTP/1.1 200"
    for _ in range(200):
        connect(daemon, request)
    deaf.pop().close()

    workload.run("calls=1000")
    wait_until(lambda: daemon.status("s")["samples"] == 6000)
    assert b'\ncalls_total{session="s"} 6000\n' in daemon.get()[1]
    assert len(descriptors(daemon.worker_pid)) <= fds + 32 + 2
    assert not of_type(daemon.collect("s"), "lost")
    assert read_all(deaf.pop()).endswith(b"\r\n0\r\n\r\n")


@pytest.mark.long
def test_a_request_that_trickles_is_cut_off(daemon):
    connection = connect(daemon, b"GET /metrics HTTP/1.1\r\nX: ")
    with pytest.raises(ConnectionError):
        for _ in range(int(PATIENCE * 5)):
            connection.send(b"x")
            time.sleep(0.2)
