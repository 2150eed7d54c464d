"""A real Prometheus scrapes the daemon with the files of docs/monitoring, and runs all their queries."""

import json
import re

from harness import LSEEK, SOURCE, need_tool, wait_until
from harness.faults import python
from harness.metrics import MetricsDaemon
from harness.prometheus import MONITORING, Prometheus

REAL = {"crashes", "exec", "off-cpu", "profile", "syscall-errors", "syscall-latency"}

TROUBLE = python("""
import contextlib, os, resource, time
file = os.memfd_create("test")
resource.setrlimit(resource.RLIMIT_NOFILE, (1, 1))
while True:
    os.fsync(file)
    os.lseek(file, 0, 0)
    with contextlib.suppress(OSError):
        os.dup(file)
    sum(range(100_000))
    time.sleep(0.02)
""")


def stand_in(recipe):
    """For a recipe that only the guest may run: its metrics' names, kinds and labels, fed by lseek."""
    metrics = {metric["name"]: metric for metric in recipe["metrics"]}.values()
    return {"metrics": [{"name": metric["name"], "kind": metric["kind"], "event": LSEEK,
                         "labels": dict.fromkeys(metric.get("labels", ()), "comm")}
                        | ({} if metric["kind"] == "counter" else {"value": "fields.fd"})
                        for metric in metrics]}


def test_every_query_of_the_dashboard_and_the_rules_finds_its_series(sandbox, cgroup):
    cgroup = cgroup.as_slice().child("test.service")
    daemon = MetricsDaemon(sandbox)
    daemon.write_session_file("broken.json", "{")
    daemon.reload()
    prometheus = Prometheus(sandbox, daemon.port)
    daemon.start("kept", cgroup, history="64K")
    for path in (SOURCE / "daemon/recipes").glob("*.json"):
        recipe = json.loads(path.read_text())
        if "metrics" not in recipe:
            continue
        daemon.start(path.stem, cgroup, **({"recipe": path.stem} if path.stem in REAL else stand_in(recipe)))
    sandbox.spawn(*cgroup.wrapper, *TROUBLE)
    sandbox.spawn(*cgroup.wrapper, "sh", "-c", "ulimit -c 0; while sleep 0.1; do sh -c 'kill -SEGV $$'; done")

    dashboard = json.loads((MONITORING / "dashboard.json").read_text())
    targets = [target for panel in dashboard["panels"] for target in panel["targets"]]
    assert len(targets) > 20
    for target in targets:
        prometheus.find(target["expr"], re.findall(r"{{(\w+)}}", target["legendFormat"]))
    for variable in dashboard["templating"]["list"][1:]:
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        prometheus.find(selector, [label])

    assert len(prometheus.rules()) == (MONITORING / "alerts.yml").read_text().count("- alert:")
    for rule in prometheus.rules():
        measured = re.fullmatch(r"(.*) [<>] [\d.]+", rule["query"])[1]
        prometheus.find(measured, re.findall(r"\$labels\.(\w+)", rule["annotations"]["summary"]))
    wait_until(lambda: {rule["health"] for rule in prometheus.rules()} == {"ok"}, "all rules to be evaluated")
    prometheus.find('ALERTS{alertname="ResourceErrors", errno="EMFILE", session="syscall-errors"}', [])
    prometheus.find('ALERTS{alertname="PerfstreamSessionFailed", session="broken"}', [])
    sandbox.run(need_tool("promtool"), "check", "metrics", input=daemon.scrape().body)
