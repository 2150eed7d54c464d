"""The same queries on our database and on the one that perf's script writes from the same recording."""

import sqlite3

import pt_recording as pt
from harness import SOURCE, need_root, need_tool
from harness.perf_database import perf_export_command


def both_databases(sandbox, recording, perf_options=(), replay_options=()):
    ours, theirs = sandbox.path / "ours.db", sandbox.path / "theirs.db"
    sandbox.run(*perf_export_command(sandbox, recording, theirs, *perf_options))
    sandbox.client("export", "-o", ours, input=sandbox.client("replay", *replay_options, recording).stdout)
    return [sqlite3.connect(path) for path in (ours, theirs)]


def agree(databases, sql, at_least=1):
    ours, theirs = (database.execute(sql).fetchall() for database in databases)
    assert ours == theirs, sql
    assert len(ours) >= at_least, sql


PATHS = """WITH RECURSIVE path(id, text) AS (SELECT 1, '' UNION ALL
               SELECT step.id, text || ';' || name FROM path JOIN call_paths step ON step.parent_id = path.id
               JOIN symbols ON symbols.id = step.symbol_id) """


def test_profile_gives_the_same_tables_and_answers(sandbox):
    need_root()
    recording, subject = sandbox.path / "perf.data", sandbox.path / "subject"
    sandbox.run(need_tool("cc"), "-O0", "-o", subject, SOURCE / "tests/system/programs/fork_and_spin.c")
    sandbox.run(need_tool("perf"), "record", "-N", "-e", "cpu-clock:u", "-F", 999, "-g", "--switch-events",
                "--sample-cpu", "-o", recording, "--", subject)
    databases = both_databases(sandbox, recording, replay_options=["--records", "switch"])

    for name, in databases[1].execute("SELECT name FROM sqlite_master WHERE type IN ('table', 'view')"):
        agree(databases, f"SELECT name FROM pragma_table_info('{name}')")
    agree(databases, "SELECT * FROM branch_types", 42)
    agree(databases, "SELECT * FROM machines_view")
    agree(databases, "SELECT pid, tid, host_or_guest FROM threads_view ORDER BY tid", 3)
    agree(databases, "SELECT id, time, cpu, pid, tid, command, event, ip_hex, dso_short_name, IPC"
                     " FROM samples_view", 10)
    agree(databases, "SELECT id, period, weight, ip, branch_type FROM samples")
    agree(databases, "SELECT time, cpu, tid_out, comm_out, tid_in, flags FROM context_switches_view", 2)
    # Only the program's own functions: a library may have several names for one.
    agree(databases, "SELECT * FROM samples_view WHERE symbol = 'spin'", 10)
    agree(databases, "SELECT x.id, p.parent_symbol, p.dso_short_name, p.ip FROM samples x"
                     " JOIN call_paths_view p ON p.id = x.call_path_id WHERE symbol = 'spin' ORDER BY 1", 10)


def test_branches_give_the_same_samples_and_calls(sandbox):
    """The program sorts, recurses, makes system calls and leaves by longjmp, and is preempted on the way."""
    run = pt.Run(slice=7001)
    recording, count = pt.save_thread(sandbox.path / "perf.data", run), len(run.branches)
    databases = both_databases(sandbox, recording, perf_options=["--itrace=b"])

    agree(databases, "SELECT id, time, cpu, pid, tid, command, ip_hex, dso_short_name, to_ip_hex,"
                     " to_dso_short_name, branch_type_name, in_tx, flags FROM samples_view", count + 1)
    agree(databases, "SELECT count(*) FROM samples_view WHERE event LIKE 'branches%'")
    # Where perf gives a static program's PLT no symbol, it takes a jump there for a call, and we do not.
    into_plt = "symbol = 'unknown' AND flags = 'jump'"
    agree(databases, "SELECT tid, command, call_time, return_time, elapsed_time, branch_count, call_id,"
                     f" return_id, flags FROM calls_view WHERE NOT ({into_plt}) ORDER BY 7, 8", 500)
    agree(databases, "SELECT comm, has_calls FROM comms")
    # perf stretches _init, which has no size, over the nameless PLT behind it.
    named = "NOT IN ('_init', 'unknown')"
    agree(databases, "SELECT id, symbol, sym_offset, to_symbol, to_sym_offset FROM samples_view"
                     f" WHERE symbol {named} AND to_symbol {named}", 3000)
    if databases[1].execute(f"SELECT count(*) FROM calls_view WHERE {into_plt}").fetchone()[0]:
        return
    agree(databases, "SELECT id, parent_id, call_id FROM calls_view", 500)
    for column in ("call_path_id", "parent_call_path_id"):
        agree(databases, f"{PATHS} SELECT calls.id, replace(text, '_init', 'unknown') FROM calls"
                         f" JOIN path ON path.id = {column} ORDER BY 1", 500)
