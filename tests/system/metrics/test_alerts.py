"""promtool runs the alert rules and the dashboard's queries of docs/monitoring on made-up series."""

import json
import re

import yaml

from harness import SOURCE, need_tool

MONITORING = SOURCE / "docs/monitoring"
GROUPS = {group["name"]: [rule["alert"] for rule in group["rules"]]
          for group in yaml.safe_load((MONITORING / "alerts.yml").read_text())["groups"]}
SCRAPES = 80  # one every 30 seconds
BEGIN = 20  # the scrape at which something happens

# Each recipe's alert, the series that it watches, and a rise from one scrape to the next that sets it off.
SLOW = {'le="5"': 0, 'le="10"': 1, 'le="+Inf"': 1}
TROUBLE = {
    "OutOfMemoryKill": ("perfstream_oom_kills_total", {"": 1}),
    "CrashLoop": ("perfstream_fatal_signals_total", {'signal="SIGSEGV",unit="a.service"': 1}),
    "ExecStorm": ("perfstream_execs_total", {'comm="sh"': 100_000}),
    "RunQueueSlow": ("perfstream_runqueue_latency_seconds_bucket", SLOW),
    "NoisyNeighbour": ("perfstream_runqueue_wait_by_unit_seconds_total",
                       {'unit="a.service",previous_unit="b.service"': 300}),
    "DiskSlow": ("perfstream_block_latency_seconds_bucket", SLOW),
    "DiskErrors": ("perfstream_block_errors_total", {'device="8:0"': 1}),
    "TcpRetransmits": ("perfstream_tcp_retransmits_total", {'peer="192.0.2.7"': 5000}),
    "TcpConnectSlow": ("perfstream_tcp_connect_duration_seconds_bucket", SLOW),
    "SyncSlow": ("perfstream_syscall_duration_seconds_bucket",
                 {f'syscall="fsync",{le}': rise for le, rise in SLOW.items()}),
    "ResourceErrors": ("perfstream_syscall_errors_total", {'errno="ENOSPC"': 1}),
    "MemoryStalls": ("perfstream_memory_stall_duration_seconds_sum", {'comm="dd"': 60}),
}


def series(name, value_at, labels=""):
    """`value_at` gives the value at each scrape, or None where it lacks the series."""
    values = ("_" if value_at(n) is None else str(value_at(n)) for n in range(SCRAPES))
    return {"series": f'{name}{{job="perfstream",instance="h",session="s",{labels}}}',
            "values": " ".join(values)}


def session(first_scrape=0, age=86400):
    """What every session shows. `age` is its age at the first scrape."""
    return [series("perfstream_session_samples_total", lambda n: n if n >= first_scrape else None),
            series("perfstream_session_age_seconds",
                   lambda n: age + 30 * (n - first_scrape) if n >= first_scrape else None)]


def trouble(times_at):
    """The series of all alerts, each at so many times its rise."""
    return [series(name, lambda n: times_at(n) and times_at(n) * rise, labels)
            for name, rises in TROUBLE.values() for labels, rise in rises.items()]


def alerts(names, scrape, state="firing", ever=False):
    """Exactly these are in that state at the scrape, or have been up to then."""
    selector = f'ALERTS{{alertstate=~"{state}"}}'
    return {"expr": f"group by (alertname) ({f'max_over_time({selector}[1h])' if ever else selector})",
            "eval_time": f"{30 * scrape}s",
            "exp_samples": [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in names]}


def check(sandbox, inputs, *expectations, rules=True):
    path = sandbox.path / "test.yml"
    path.write_text(yaml.safe_dump({
        "rule_files": [str(MONITORING / "alerts.yml")] if rules else [], "evaluation_interval": "30s",
        "tests": [{"interval": "30s", "input_series": inputs, "promql_expr_test": list(expectations)}]}))
    sandbox.run(need_tool("promtool"), "test", "rules", path)


def filled_in(query):
    """As Grafana sends it."""
    query = re.sub(r"\$(instance|session)", ".+", query)
    return query.replace("$__rate_interval_ms", "120000").replace("$__rate_interval", "2m")


def once(n):
    return 1 if n >= BEGIN else None


def test_every_rule_sees_the_count_that_a_series_begins_with(sandbox):
    check(sandbox, session() + trouble(once),
          alerts(GROUPS["perfstream-recipes"], BEGIN, "pending|firing"),
          alerts(["DiskErrors", "OutOfMemoryKill"], BEGIN + 8),
          alerts([], BEGIN + 11, "pending|firing"))


def test_every_rule_sees_what_a_new_session_counted_before_its_first_scrape(sandbox):
    check(sandbox, session(BEGIN, age=10) + trouble(once),
          alerts(GROUPS["perfstream-recipes"], BEGIN, "pending|firing"),
          alerts([], BEGIN + 11, "pending|firing"))


def test_every_rule_fires_while_the_trouble_lasts(sandbox):
    check(sandbox, session() + trouble(lambda n: once(n) and n - BEGIN + 1),
          alerts(GROUPS["perfstream-recipes"], BEGIN + 21))


def test_old_counts_raise_no_alarm_when_scraping_begins_or_resumes(sandbox):
    inputs = session(BEGIN) + trouble(once)
    for each in inputs:
        values = each["values"].split()
        values[35] = "stale"
        values[45:65] = ["stale"] + ["_"] * 19
        each["values"] = " ".join(values)
    check(sandbox, inputs, alerts([], SCRAPES - 1, "pending|firing", ever=True))


def test_retiring_raises_no_alarm_and_a_return_to_the_old_count_does(sandbox):
    def errors(n):
        return 3 if n < 10 or n >= 50 else 0 if n < 20 else "stale" if n == 20 else None

    check(sandbox, session() + [series("perfstream_block_errors_total", errors, 'device="8:0"')],
          alerts([], 49, ever=True), alerts(["DiskErrors"], 50))


def test_the_health_rules_fire_for_their_causes(sandbox):
    def rising(n):
        return 10 * max(0, n - BEGIN)

    def up(n):
        return int(n > BEGIN)

    inputs = [series("up", lambda n: 1 - up(n)),
              series("perfstream_daemon_worker_restarts_total", rising),
              series("perfstream_session_failed", once),
              series("perfstream_daemon_memory_used_bytes", lambda n: 50 + 45 * up(n)),
              series("perfstream_daemon_memory_budget_bytes", lambda n: 100),
              series("perfstream_session_lost_samples_total", rising, 'where="kernel"'),
              series("perfstream_session_gap_seconds_total", rising, 'where="budget"'),
              series("perfstream_session_paused", up),
              series("perfstream_history_failing", up),
              series("perfstream_history_short_of_room", up),
              series("perfstream_history_lost_samples_total", rising),
              series("perfstream_session_lost_samples_total", rising, 'where="thinned"'),
              series("perfstream_session_pairs_dropped_total", rising, 'reason="full"'),
              series("perfstream_session_overflow_total", up, 'metric="n_total"')]
    soon = set(GROUPS["perfstream-health"]) - {"PerfstreamSessionPaused"}
    check(sandbox, inputs, alerts([], BEGIN - 1, "pending|firing", ever=True),
          alerts(soon, SCRAPES - 1, ever=True),
          alerts(["PerfstreamSessionPaused"], SCRAPES - 1, "pending"))


def test_thinning_is_not_taken_for_a_loss(sandbox):
    check(sandbox, [series("perfstream_session_lost_samples_total", lambda n: n, 'where="thinned"')],
          alerts(["PerfstreamThinning"], SCRAPES - 1, ever=True))


def test_thinning_has_a_panel_of_its_own(sandbox):
    panels = {panel["title"]: panel["targets"][0]["expr"]
              for panel in json.loads((MONITORING / "dashboard.json").read_text())["panels"]}
    inputs = [series("perfstream_session_lost_samples_total", lambda n: 30 * rate * n, f'where="{where}"')
              for where, rate in (("kernel", 2), ("thinned", 500))]
    check(sandbox, inputs, *({"expr": f"round(sum({filled_in(panels[title])}))", "eval_time": "10m",
                              "exp_samples": [{"labels": "{}", "value": rate}]}
                             for title, rate in (("Samples lost", 2), ("Lines thinned out of floods", 500))),
          rules=False)


def test_every_panel_shows_a_new_series_and_not_an_old_one(sandbox):
    queries = [target["expr"] for panel in json.loads((MONITORING / "dashboard.json").read_text())["panels"]
               for target in panel["targets"]
               if re.search(r"perfstream_(?!session_|history_)", target["expr"])]
    assert len(queries) > 15
    names = {re.search(r"perfstream_\w+", query)[0] for query in queries}
    inputs = [series(name, lambda n: once(n) and 120 * rise, labels) for name in names
              for labels, rise in (SLOW if name.endswith("_bucket") else {"": 1}).items()]

    def shown(query, is_new):
        value = 9.95 if "histogram_quantile" in query else 120 if "increase(" in query else 1
        return {"expr": f"round(sum(({filled_in(query)}) > 0), 0.01)", "eval_time": f"{30 * (BEGIN + 2)}s",
                "exp_samples": [{"labels": "{}", "value": value}] if is_new else []}

    for about, is_new in ((session(), True), (session(BEGIN, age=10), True), (session(BEGIN), False)):
        check(sandbox, about + inputs, *(shown(query, is_new) for query in queries), rules=False)
