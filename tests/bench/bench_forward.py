"""Forwarding to one local NATS server."""

import time

from harness import Daemon, Workload, cpu_seconds, wait_until
from harness.nats import Server
from measure import usage_at_exit

EVENTS = 1_000_000


def bench_forward(bench):
    """The workload, the daemon, the forwarder and the server all run at once."""
    server, daemon, workload = Server(bench), Daemon(bench), Workload(bench)
    daemon.start("s", workload, ring="32M", backlog="512M")
    forwarder = daemon.spawn_client("forward", "s", "--nats", server.url)
    wait_until(lambda: "forwarding" in forwarder.log.read_text(), "the forwarder")

    began = time.monotonic()
    workload.run(f"calls={EVENTS}")
    wait_until(lambda: (info := daemon.status("s"))["samples"] + info["lost"] >= EVENTS, "the daemon")
    daemon.stop("s")
    cpu, _ = usage_at_exit(forwarder)
    seconds = time.monotonic() - began
    server_cpu = cpu_seconds(server.process.pid)

    stored = sum(message.data.count(b'{"type":"sample"') for message in server.messages())
    bench.report("forwarding to one local server", stored / seconds, "events/s", at_least=200_000)
    bench.report("  events that were not stored", EVENTS - stored, "events", at_most=0)
    bench.report("  forwarder CPU per event", cpu / stored * 1e9, "ns")
    bench.report("  server CPU per event", server_cpu / stored * 1e9, "ns")
