"""The SQLite export of a branch trace, against perf's script on the same recording."""

import sqlite3
import subprocess

import pt_recording as pt
from harness import PERFSTREAM, need_tool
from harness.perf_database import perf_export_command
from measure import usage_at_exit

REPEATS = 40


def last_sample(path):
    return sqlite3.connect(path).execute("SELECT max(id) FROM samples").fetchone()[0]


def export(bench, repeats):
    """Returns the branches, the CPU seconds of the replay and of the export, and the export's peak memory."""
    recording = pt.save_thread(bench.path / "perf.data", pt.Run(repeat=repeats))
    replay = bench.spawn(PERFSTREAM, "replay", recording)
    # A child of this process would begin with its peak, so a small program in between measures.
    timed = bench.spawn(need_tool("time"), "-f", "%M", PERFSTREAM, "export", "-o", bench.path / "ours.db",
                        stdin=replay.stdout)
    replay_cpu, export_cpu = usage_at_exit(replay)[0], usage_at_exit(timed)[0]
    peak = int(timed.log.read_text().split()[-1]) / 1024
    return last_sample(bench.path / "ours.db"), replay_cpu, export_cpu, peak


def bench_sqlite(bench):
    """Memory rises until the caches are full, and the longer run fills them."""
    many, _, _, long_peak = export(bench, 15 * REPEATS)
    rounds = []
    for _ in range(3):
        count, replay_cpu, export_cpu, peak = export(bench, REPEATS)
        (bench.path / "theirs.db").unlink(missing_ok=True)
        command = perf_export_command(bench, bench.path / "perf.data", bench.path / "theirs.db", "--itrace=b")
        perf_cpu, _ = usage_at_exit(bench.spawn(*command, stdout=subprocess.DEVNULL))
        assert last_sample(bench.path / "theirs.db") == count
        rounds.append([cpu / count * 1e6 for cpu in (replay_cpu + export_cpu, export_cpu, perf_cpu)])
    both, exporting, perf = zip(*rounds)

    bench.report("CPU per branch, replay | export to SQLite", both, "µs", ("perf's script", perf),
                 ratio_at_most=0.2)
    bench.report("  of which the export", exporting, "µs")
    bench.report(f"  its peak memory for {many:,} branches", long_peak, "MiB",
                 peer=(f"for {count:,}", peak), at_most=24)
