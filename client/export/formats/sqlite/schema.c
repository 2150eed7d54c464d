/* The tables and views. Those up to `context_switches` have the names and columns of perf's database, and
 * like there, row 0 stands for "unknown". A column that a stream cannot fill is NULL, or 0 where perf has 0.
 */
#include "client/export/formats/sqlite/database.h"

#define KEY "(id INTEGER PRIMARY KEY, "

/* clang-format off */
const struct table_schema schema_tables[TABLE_COUNT] = {
	[TABLE_SELECTED_EVENTS] = { "selected_events",
		KEY "name TEXT)" },
	[TABLE_MACHINES] = { "machines",
		KEY "pid INT, root_dir TEXT)",
		"?, -1, ''" },
	[TABLE_THREADS] = { "threads",
		KEY "machine_id INT, process_id INT, pid INT, tid INT)" },
	[TABLE_COMMS] = { "comms",
		KEY "comm TEXT, c_thread_id INT, c_time INT, exec_flag INT, has_calls INT)",
		"?, ?, ?, ?, NULL, NULL" },
	[TABLE_COMM_THREADS] = { "comm_threads",
		KEY "comm_id INT, thread_id INT)",
		"?1, ?1, ?2" },
	[TABLE_DSOS] = { "dsos",
		KEY "machine_id INT, short_name TEXT, long_name TEXT, build_id TEXT)",
		"?, ?, ?, ?, ''" },
	[TABLE_SYMBOLS] = { "symbols",
		KEY "dso_id INT, sym_start INT, sym_end INT, binding INT, name TEXT)",
		"?, ?, NULL, NULL, NULL, ?" },
	[TABLE_BRANCH_TYPES] = { "branch_types",
		KEY "name TEXT)" },
	[TABLE_SAMPLES] = { "samples",
		KEY "evsel_id INT, machine_id INT, thread_id INT, comm_id INT, dso_id INT, symbol_id INT, "
		"sym_offset INT, ip INT, time INT, cpu INT, to_dso_id INT, to_symbol_id INT, "
		"to_sym_offset INT, to_ip INT, period INT, weight INT, transaction_ INT, "
		"data_src INT, branch_type INT, in_tx INT, call_path_id INT, insn_count INT, "
		"cyc_count INT, flags INT)",
		"NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 0, 0, ?" },
	[TABLE_CALL_PATHS] = { "call_paths",
		KEY "parent_id INT, symbol_id INT, ip INT)" },
	[TABLE_CALLS] = { "calls",
		KEY "thread_id INT, comm_id INT, call_path_id INT, call_time INT, return_time INT, "
		"branch_count INT, call_id INT, return_id INT, parent_call_path_id INT, flags INT, "
		"parent_id INT, insn_count INT, cyc_count INT)",
		"?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 0, 0" },
	[TABLE_CONTEXT_SWITCHES] = { "context_switches",
		KEY "machine_id INT, time INT, cpu INT, thread_out_id INT, comm_out_id INT, "
		"thread_in_id INT, comm_in_id INT, flags INT)" },

	[TABLE_SESSIONS] = { "sessions",
		KEY "machine_id INT, first_sample_id INT, name TEXT, stream_id TEXT, host TEXT, "
		"boot_id TEXT, started TEXT, line TEXT)" },
	[TABLE_SAMPLE_DETAILS] = { "sample_details",
		KEY "session_id INT, seq INT, wall_time TEXT, unit TEXT, cgroup TEXT, container TEXT, "
		"late INT, stack_truncated INT)" },
	[TABLE_FIELD_NAMES] = { "field_names",
		KEY "evsel_id INT, name TEXT)" },
	[TABLE_FIELDS] = { "fields",
		"(sample_id INT, field_id INT, value, symbolic TEXT, cut INT, PRIMARY KEY (sample_id, "
		"field_id)) WITHOUT ROWID" },
	[TABLE_EVENT_VIEWS] = { "event_views",
		"(evsel_id INTEGER PRIMARY KEY, name TEXT)" },
	[TABLE_LOSSES] = { "losses",
		KEY "session_id INT, after_sample_id INT, place TEXT, count INT, time INT, until INT, "
		"cpu INT, reason TEXT, line TEXT)" },
	[TABLE_INCOMPLETE] = { "incomplete",
		"(message TEXT)" },
	[TABLE_SPANS] = { "spans",
		KEY "session_id INT, name TEXT, start INT, time INT, duration INT, pid INT, tid INT, "
		"comm TEXT, unit TEXT, labels TEXT, unfinished INT, call_path_id INT, "
		"stack_truncated INT)" },
	[TABLE_COUNTERS] = { "counters",
		KEY "session_id INT, event TEXT, time INT, interval INT, value, total, raw, enabled INT, "
		"running INT, scaled INT, unit TEXT)" },
	[TABLE_METRICS] = { "metrics",
		KEY "session_id INT, name TEXT, time INT, kind TEXT, labels TEXT, value, count INT, sum, "
		"buckets TEXT, unit TEXT)" },
	[TABLE_RECORDS] = { "records",
		KEY "session_id INT, type TEXT, time INT, cpu INT, pid INT, tid INT, line TEXT)" },
};

/* Call path 1 is the root of all others. */
const char schema_begin[] =
	"INSERT INTO selected_events VALUES (0, 'unknown');"
	"INSERT INTO machines VALUES (0, 0, 'unknown');"
	"INSERT INTO threads VALUES (0, 0, 0, -1, -1);"
	"INSERT INTO comms VALUES (0, 'unknown', 0, 0, 0, NULL);"
	"INSERT INTO dsos VALUES (0, 0, 'unknown', 'unknown', '');"
	"INSERT INTO symbols VALUES (0, 0, 0, 0, 0, 'unknown');"
	"INSERT INTO samples VALUES (0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0);"
	"INSERT INTO call_paths VALUES (0, 0, 0, 0), (1, 0, 0, 0);"
	"INSERT INTO calls VALUES (0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0);";

#define HOST_OR_GUEST(machine) "iif(" machine " = 0, 'unknown', 'host') AS host_or_guest"
#define IPC(table) "ifnull(round(1.0 * " table ".insn_count / " table ".cyc_count, 2), 0.0) AS IPC"

/* Every join is a left join, so no row drops out of a view for want of another. */
const char schema_finish[] =
	"UPDATE comms SET has_calls = 1 WHERE id IN (SELECT comm_id FROM calls);"
	"CREATE INDEX pcpid_idx ON calls (parent_call_path_id);"
	"CREATE INDEX pid_idx ON calls (parent_id);\n"

	"CREATE VIEW machines_view AS SELECT id, pid, root_dir, " HOST_OR_GUEST("id") " FROM machines;\n"

	"CREATE VIEW dsos_view AS SELECT id, machine_id, " HOST_OR_GUEST("machine_id") ","
	" short_name, long_name, build_id FROM dsos;\n"

	"CREATE VIEW symbols_view AS SELECT s.id, s.name, d.short_name AS dso, s.dso_id, s.sym_start, s.sym_end,"
	" iif(s.binding = 0, 'local', NULL) AS binding FROM symbols s LEFT JOIN dsos d ON d.id = s.dso_id;\n"

	"CREATE VIEW threads_view AS SELECT id, machine_id, " HOST_OR_GUEST("machine_id") ","
	" process_id, pid, tid FROM threads;\n"

	"CREATE VIEW comm_threads_view AS SELECT l.comm_id, c.comm AS command, l.thread_id, t.pid, t.tid"
	" FROM comm_threads l LEFT JOIN comms c ON c.id = l.comm_id LEFT JOIN threads t ON t.id = l.thread_id;\n"

	"CREATE VIEW call_paths_view AS SELECT p.id, printf('%x', p.ip) AS ip, p.symbol_id, s.name AS symbol,"
	" s.dso_id, d.short_name AS dso_short_name, p.parent_id, printf('%x', up.ip) AS parent_ip,"
	" up.symbol_id AS parent_symbol_id, us.name AS parent_symbol, us.dso_id AS parent_dso_id,"
	" ud.short_name AS parent_dso_short_name FROM call_paths p"
	" LEFT JOIN symbols s ON s.id = p.symbol_id LEFT JOIN dsos d ON d.id = s.dso_id"
	" LEFT JOIN call_paths up ON up.id = p.parent_id"
	" LEFT JOIN symbols us ON us.id = up.symbol_id LEFT JOIN dsos ud ON ud.id = us.dso_id;\n"

	"CREATE VIEW calls_view AS SELECT k.id, k.thread_id, t.pid, t.tid, c.comm AS command, k.call_path_id,"
	" printf('%x', p.ip) AS ip, p.symbol_id, s.name AS symbol, k.call_time, k.return_time,"
	" k.return_time - k.call_time AS elapsed_time, k.branch_count, k.insn_count, k.cyc_count, " IPC("k") ","
	" k.call_id, k.return_id, CASE k.flags WHEN 0 THEN '' WHEN 1 THEN 'no call' WHEN 2 THEN 'no return'"
	" WHEN 3 THEN 'no call/return' WHEN 6 THEN 'jump' ELSE k.flags END AS flags,"
	" k.parent_call_path_id, k.parent_id FROM calls k"
	" LEFT JOIN threads t ON t.id = k.thread_id LEFT JOIN comms c ON c.id = k.comm_id"
	" LEFT JOIN call_paths p ON p.id = k.call_path_id LEFT JOIN symbols s ON s.id = p.symbol_id;\n"

	"CREATE VIEW samples_view AS SELECT x.id, x.time, x.cpu, t.pid, t.tid, c.comm AS command, e.name AS event,"
	" printf('%x', x.ip) AS ip_hex, s.name AS symbol, x.sym_offset, d.short_name AS dso_short_name,"
	" printf('%x', x.to_ip) AS to_ip_hex, ts.name AS to_symbol, x.to_sym_offset,"
	" td.short_name AS to_dso_short_name, b.name AS branch_type_name, x.in_tx, x.insn_count, x.cyc_count, "
	IPC("x") ", x.flags FROM samples x"
	" LEFT JOIN threads t ON t.id = x.thread_id LEFT JOIN comms c ON c.id = x.comm_id"
	" LEFT JOIN selected_events e ON e.id = x.evsel_id LEFT JOIN branch_types b ON b.id = x.branch_type"
	" LEFT JOIN symbols s ON s.id = x.symbol_id LEFT JOIN dsos d ON d.id = x.dso_id"
	" LEFT JOIN symbols ts ON ts.id = x.to_symbol_id LEFT JOIN dsos td ON td.id = x.to_dso_id;\n"

	"CREATE VIEW context_switches_view AS SELECT w.id, w.machine_id, w.time, w.cpu,"
	" ot.pid AS pid_out, ot.tid AS tid_out, oc.comm AS comm_out,"
	" it.pid AS pid_in, it.tid AS tid_in, ic.comm AS comm_in,"
	" CASE w.flags WHEN 0 THEN 'in' WHEN 1 THEN 'out' ELSE 'out preempt' END AS flags FROM context_switches w"
	" LEFT JOIN threads ot ON ot.id = w.thread_out_id LEFT JOIN comms oc ON oc.id = w.comm_out_id"
	" LEFT JOIN threads it ON it.id = w.thread_in_id LEFT JOIN comms ic ON ic.id = w.comm_in_id;\n";
/* clang-format on */
