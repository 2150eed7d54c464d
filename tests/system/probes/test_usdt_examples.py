"""The manual's examples of static probes, on copies of the distribution's Python and PostgreSQL."""

import json
import re
import shlex
import shutil

import pytest

from harness import SOURCE, of_type, samples, wait_until
from harness.metrics import MetricsDaemon, total
from harness.postgres import Postgres
from harness.prometheus import Prometheus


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
