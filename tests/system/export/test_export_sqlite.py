"""The SQLite export. test_export_perf.py holds it against the database that perf writes."""

import sqlite3

import pytest

from harness import LSEEK
from harness.exports import HOSTILE, KERNEL_BASE, SESSION, branch, export, sample, timed


@pytest.fixture
def database(sandbox):
    def query_of(lines):
        connection = sqlite3.connect(export(sandbox, "sqlite", lines).path)
        sandbox.cleanup.callback(connection.close)
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return lambda sql: connection.execute(sql).fetchall()

    return query_of


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def test_schema_has_a_version_all_branch_types_and_working_views(database):
    query = database([])
    assert query("PRAGMA user_version") == [(1,)]
    types = dict(query("SELECT id, name FROM branch_types"))
    assert len(types) == 42
    assert (types[259], types[531], types[4611]) == (
        "trace begin / call", "system call / trace end", "vm exit / trace end")
    views = [name for name, in query("SELECT name FROM sqlite_master WHERE type = 'view'")]
    assert len(views) == 9 and all(len(query(f"SELECT * FROM {name}")) <= 2 for name in views)


def test_no_sample_is_missing_from_the_view_whatever_its_flags(database):
    lines = [branch("x", ("a", 1), ("b", 2), flags=flags) for flags in (4131, 769, 3)]
    query = database([*lines, branch("call", ("a", 1), None, in_tx=True), {"type": "sample"}])
    assert query("SELECT flags, branch_type_name, in_tx FROM samples_view WHERE id > 0") == [
        (4131, None, 0), (769, None, 0), (3, "call", 0), (1027, "call", 1), (0, "no branch", 0)]


def test_branches_have_the_event_name_that_perf_gives_them(database):
    query = database([branch("call", None, None, event=event) for event in ("intel_pt/cyc/u", "intel_pt//")])
    assert query("SELECT event FROM samples_view WHERE id > 0") == [("branches:u",), ("branches",)]


def test_stack_becomes_a_call_path(database):
    query = database([sample("main", "?", "sys_read", ts=(1 << 62) + 1)])
    assert query("SELECT time, ip_hex, symbol, dso_short_name FROM samples_view WHERE id = 1") == [
        ((1 << 62) + 1, f"{KERNEL_BASE + 2:x}", "sys_read", "[kernel.kallsyms]")]
    assert query("""WITH RECURSIVE path(id) AS (SELECT call_path_id FROM samples WHERE id = 1
                        UNION ALL SELECT parent_id FROM call_paths JOIN path USING (id) WHERE parent_id > 1)
                    SELECT symbol, dso_short_name, ip FROM path JOIN call_paths_view USING (id)""") == [
        ("sys_read", "[kernel.kallsyms]", "0"), ("unknown", "app", "400001"), ("main", "app", "0")]


def test_data_source_and_transaction_are_the_kernels_words(database):
    query = database([sample(data_src={"value": "0x10268100142", "op": ["load"]},
                             transaction={"value": "0x500000006", "flags": ["sync"], "abort_code": 5})])
    assert query("SELECT data_src, transaction_ FROM samples WHERE id = 1") == [(0x10268100142, 0x500000006)]


def test_fields_are_typed_and_exact(database):
    big = str((1 << 62) + 1)
    query = database([
        sample(event="a:b", fields={"pid": -3, "size": big, "path": "12", "at": "0xffff", "list": [1, 2]}),
        sample(event="a:b", fields={"pid": 4, "size": 1, "path": big, "huge": str((1 << 64) - 1)},
               names={"pid": "four"}, unit="web.service"),
        sample(event="a:c", fields={"pid": 5})])
    assert query('SELECT sample_pid, sample_unit, pid, pid_name, size, path, at, list, huge FROM "a:b"') == [
        (7, None, -3, None, int(big), "12", "0xffff", "[1, 2]", None),
        (7, "web.service", 4, "four", 1, big, None, None, str((1 << 64) - 1))]


def test_names_stay_values_and_identifiers(database):
    attack = 'x"; DROP TABLE samples; --'
    events = [attack, "samples", "SQLITE_master:x", "a:b", "A:B", "event_2", ""]
    query = database([sample(HOSTILE, comm=HOSTILE, event=event, fields={attack: HOSTILE, "sample_id": 0})
                      for event in events])
    assert query("SELECT DISTINCT command, symbol FROM samples_view WHERE id > 0") == [(HOSTILE, HOSTILE)]
    views = query("SELECT e.name, v.name FROM event_views v JOIN selected_events e ON e.id = v.evsel_id")
    assert [event for event, _ in views] == events
    for number, (_, view) in enumerate(views):
        assert query(f"SELECT sample_id, {quoted(attack)} FROM {quoted(view)}") == [(number + 1, HOSTILE)]


def test_every_other_kind_of_line_has_a_row(database):
    query = database([
        sample(), {"type": "lost", "where": "kernel", "count": 8, "cpu": 1},
        {"type": "lost", "where": "paused", "count": None},
        {"type": "span", "name": "io", "start": 1, "ts": 5, "duration": 4, "labels": {"disk": "sda"}},
        {"type": "span", "name": "hang", "start": 2, "ts": 5, "duration": 3, "unfinished": True},
        {"type": "counter", "event": "faults", "ts": 6, "value": 1.5, "scaled": True},
        {"type": "metric", "name": "m", "kind": "histogram", "count": 2, "buckets": [["+Inf", 2]]},
        {"type": "mmap", "ts": 7, "pid": 7, "flags": "private", "path": "/bin/app"},
        {"type": "switch", "ts": 8, "cpu": 1, "pid": 7, "tid": 7, "comm": "app", "out": True, "preempt": True,
         "next_pid": 8, "next_tid": 9}])
    assert query("SELECT place, count, cpu, after_sample_id FROM losses") == [
        ("kernel", 8, 1, 1), ("paused", None, None, 1)]
    assert query("SELECT name, start, duration, labels ->> 'disk', unfinished FROM spans") == [
        ("io", 1, 4, "sda", None), ("hang", 2, 3, None, 1)]
    assert query("SELECT event, time, value, scaled FROM counters") == [("faults", 6, 1.5, 1)]
    assert query("SELECT name, count, buckets ->> '$[0][1]' FROM metrics") == [("m", 2, 2)]
    assert query("SELECT type, time, line ->> 'path' FROM records") == [
        ("mmap", 7, "/bin/app"), ("end", None, None)]
    assert query("SELECT comm_out, pid_in, tid_in, flags FROM context_switches_view") == [
        ("app", 8, 9, "out preempt")]


def test_hosts_and_renames_keep_their_own_rows(database):
    query = database([sample(), sample(tid=8, comm="worker"), sample(comm="renamed"),
                      SESSION | {"host": "db2"}, sample()])
    assert query("SELECT machine_id, process_id, pid, tid FROM threads WHERE id > 0") == [
        (1, 1, 7, 7), (1, 1, 7, 8), (2, 3, 7, 7)]
    assert query("SELECT command FROM samples_view WHERE id > 0") == [
        ("app",), ("worker",), ("renamed",), ("app",)]
    assert query("SELECT host, machine_id, first_sample_id FROM sessions") == [("db1", 1, 1), ("db2", 2, 4)]


def test_calls_of_interleaved_threads_are_matched_with_their_returns(database):
    query = database(timed([
        branch("call", ("m", 10), ("a", 0), size=5), branch("call", ("t", 10), ("a", 0), size=5, tid=8),
        branch("call", ("a", 10), ("b", 0), size=2), branch("return", ("a", 30), ("t", 15), tid=8),
        branch("return", ("b", 30), ("m", 15)), branch("return", ("m", 30), ("s", 15))]))
    assert query("SELECT tid, symbol, call_id, return_id, elapsed_time, branch_count, flags FROM calls_view"
                 " WHERE id > 0 ORDER BY tid, call_id, return_id") == [
        (7, "a", 1, 5, 4000, 2, ""), (7, "m", 1, 6, 5000, 4, "no call"), (7, "b", 3, 5, 2000, 1, "no return"),
        (8, "t", 2, 0, 2000, 2, "no call/return"), (8, "a", 2, 4, 2000, 1, "")]


def test_endless_tail_calls_leave_a_bounded_number_of_paths(database):
    there_and_back = [branch("unconditional jump", ("a", 1), ("b", 0)),
                      branch("unconditional jump", ("b", 1), ("a", 0))]
    query = database(there_and_back * 26000)
    assert query("SELECT count(*) FROM call_paths")[0][0] <= 2 * 16384 + 2
    assert query("SELECT count(*) FROM calls WHERE flags = 6") == [(52000,)]


def test_more_call_paths_than_memory_holds_still_have_one_row_each(database):
    lines = [sample(stack=[{"symbol": "f"}] * 999 + [{"symbol": f"g{number}"}]) for number in range(70)]
    query = database(lines * 2)
    assert query("SELECT count(*) FROM call_paths WHERE id > 1") == [(70_000,)]
    assert query("SELECT count(DISTINCT call_path_id) FROM samples WHERE id > 0") == [(70,)]


def test_live_session_can_be_queried(database, daemon, workload):
    daemon.start("s", workload)
    workload.run("calls=100")
    rows = database(daemon.collect("s"))(f'SELECT sample_pid, fd, offset FROM "{LSEEK}"')
    assert rows == [(workload.pid, 100, number) for number in range(100)]
