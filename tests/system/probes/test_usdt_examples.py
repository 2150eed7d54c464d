"""The manual's examples of static probes, on copies of the distribution's Python and PostgreSQL."""

import json
import re
import shlex
import shutil
import socket
import struct
from pathlib import Path

import pytest

from harness import PATIENCE, SOURCE, of_type, samples, unavailable, wait_until
from harness.metrics import MetricsDaemon, free_port, total
from harness.prometheus import Prometheus

NOBODY = {"user": 65534, "group": 65534, "extra_groups": [], "cwd": "/"}


def from_manual(pattern):
    return re.search(pattern, (SOURCE / "docs/probes.md").read_text(), re.S)[1]


def test_python_names_each_import(daemon, sandbox):
    python = shutil.copy("/usr/bin/python3", sandbox.path)
    command = from_manual(r"\$ perfstream (trace -e usdt:/usr/bin/python3.*?[^\\])\n").replace("\\\n", "")
    result = daemon.client(*shlex.split(command.replace("/usr/bin/python3", python)),
                           env={"PYTHONPROFILEIMPORTTIME": "1"})
    own_account = re.findall(r"^import time: +\d+ \| +\d+ \| +(\S+)$", result.stderr, re.M)
    assert {"json", "json.decoder"} <= set(own_account)
    assert sorted(line["fields"]["module"] for line in samples(result.lines)) == sorted(own_account)


class Postgres:
    """A server of the test's own on loopback, and one connection to it."""

    def __init__(self, sandbox, cgroup):
        found = [path for root in (SOURCE / "build-servers/usr", Path("/usr"))
                 for path in root.glob("lib/postgresql/*/bin/postgres")]
        if not found:
            unavailable("PostgreSQL is missing")
        root, version = found[0].parents[4], found[0].parents[1].name
        # The programs find their other files relative to themselves.
        folder = sandbox.path / f"lib/postgresql/{version}"
        (folder / "bin").mkdir(parents=True)
        (folder / "lib").mkdir()
        for name in ("bin/postgres", "bin/initdb", "lib/plpgsql.so", "lib/dict_snowball.so"):
            shutil.copy(found[0].parents[1] / name, folder / name)
        shutil.copytree(root / f"share/postgresql/{version}", sandbox.path / f"share/postgresql/{version}",
                        ignore=shutil.ignore_patterns("man"), ignore_dangling_symlinks=True)
        data = sandbox.path / "data"
        data.mkdir()
        shutil.chown(data, NOBODY["user"])
        sandbox.run(folder / "bin/initdb", "--no-sync", "--no-locale", "-A", "trust", "-U", "test", data,
                    **NOBODY)
        self.program, self.port = folder / "bin/postgres", free_port()
        self.process = sandbox.spawn(
            *cgroup.wrapper, "setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", self.program,
            "-D", data, "-h", "127.0.0.1", "-p", self.port, "-k", "", "-c", "jit=off", "-c", "fsync=off",
            cwd="/")
        sandbox.cleanup.callback(self.stop)
        wait_until(lambda: "ready to accept" in self.process.log.read_text(), "PostgreSQL to start")

    def stop(self):
        """Only an orderly end removes its shared memory."""
        self.process.terminate()
        self.process.wait(PATIENCE)

    def ask(self, *queries):
        """Sends them over a new connection, which the server forks for. Returns each one's kinds of reply."""
        address = ("127.0.0.1", self.port)
        with socket.create_connection(address, PATIENCE) as link, link.makefile("rb") as replies:
            def exchange(kind, body):
                link.sendall(kind + struct.pack(">I", len(body) + 4) + body)
                kinds = b""
                while not kinds.endswith(b"Z"):
                    kind, size = struct.unpack(">cI", replies.read(5))
                    replies.read(size - 4)
                    kinds += kind
                return kinds

            assert b"E" not in exchange(b"", b"\0\3\0\0user\0test\0database\0postgres\0\0")
            return [exchange(b"Q", query.encode() + b"\0") for query in queries]


QUERIES = ["select pg_sleep(0.15)", "select 'Zoë \"quoted\"\n'", *(f"select {n}" for n in range(20))]
HISTOGRAM = "postgresql_query_duration_seconds"


def trace_queries(sandbox, daemon, cgroup):
    """Starts the manual's session on a running server, which then gets QUERIES and one that fails."""
    postgres = Postgres(sandbox, cgroup)
    text = from_manual(r"```json\n([^`]*query__start[^`]*)```")
    spec = json.loads(text.replace("/usr/lib/postgresql/15/bin/postgres", str(postgres.program)))
    del spec["unit"]
    daemon.start("queries", cgroup, **spec)
    assert postgres.ask(QUERIES[0], "select no_such_column", QUERIES[1]) == [b"TDCZ", b"EZ", b"TDCZ"]
    assert set(postgres.ask(*QUERIES[2:])) == {b"TDCZ"}


def test_each_postgresql_query_has_its_text_and_duration(sandbox, daemon, cgroup):
    trace_queries(sandbox, daemon, cgroup)
    lines = daemon.collect("queries")
    spans = of_type(lines, "span")
    assert [span["labels"]["query"] for span in spans] == QUERIES
    assert spans[0]["duration"] >= 150e6
    assert total(lines, HISTOGRAM, "count") == len(QUERIES)


@pytest.mark.long
def test_prometheus_has_the_histogram_of_those_queries(sandbox, cgroup):
    def value(query):
        return [float(row["value"][1]) for row in prometheus.get("query", query=query)["result"]]

    daemon = MetricsDaemon(sandbox)
    prometheus = Prometheus(sandbox, daemon.port)
    trace_queries(sandbox, daemon, cgroup)
    wait_until(lambda: value(f"{HISTOGRAM}_count") == [len(QUERIES)], "Prometheus to have every query")
    quick, [seconds] = value(f'{HISTOGRAM}_bucket{{le="0.1"}}'), value(f"{HISTOGRAM}_sum")
    wait_until(lambda: value(from_manual(r"\n    (histogram_quantile\(.*?)\n")), "the manual's query")

    durations = [span["duration"] / 1e9 for span in of_type(daemon.collect("queries"), "span")]
    assert quick == [sum(duration <= 0.1 for duration in durations)]
    assert seconds == pytest.approx(sum(durations))
