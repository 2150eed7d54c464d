"""`query` over a real history, beside jq and DuckDB; and how little of a long history it has to read."""

import dataclasses
import json
import os
import shutil
import statistics
import time

from figures import interleave
from harness import PERFSTREAM, Daemon, need_tool
from harness.history import history_files, zstdcat
from harness.made_history import END, SESSION, frame_of, read_frames, time_ns, time_text, write_file
from measure import usage_at_exit
from mixed_calls import MixedCalls

EVENTS = 1_000_000
ROUNDS = 5
LONG_LINES = 100_000_000
DAY = 86400 * 10**9
MINUTE = 60 * 10**9
FILE_BYTES = 16 << 20


def record(bench):
    daemon = Daemon(bench)
    status = MixedCalls(bench, daemon, "mixed", history="1G").run(EVENTS)
    return history_files(daemon, "mixed"), status["samples"]


def timed(bench, *command, rounds=ROUNDS):
    """Returns the medians of its CPU time and of the time that it took, and what it printed."""
    results = []
    for _ in range(rounds):
        with (bench.path / "printed").open("wb") as printed:
            start = time.monotonic()
            results.append((usage_at_exit(bench.spawn(*command, stdout=printed))[0],
                            time.monotonic() - start))
    return *map(statistics.median, zip(*results)), (bench.path / "printed").read_bytes().splitlines()


def of_type(printed, kind):
    return [line for line in map(json.loads, printed) if line["type"] == kind]


def counts(printed):
    return {row["by"]["event"]: row["count"] for row in of_type(printed, "row")}


def bench_everything(bench):
    """DuckDB is told the columns that it needs, which is its fastest way. All three must agree."""
    files, events = record(bench)
    table = (f"read_json('{files[0].parent}/*.jsonl.zst', format='newline_delimited', "
             "columns={type: 'VARCHAR', event: 'VARCHAR', %s})")
    questions = {
        "filter": (["--where", "ret == ENOENT"], lambda printed: len(of_type(printed, "sample")),
                   ["-c", 'select(.names.ret == "ENOENT")'], len,
                   "SELECT seq FROM " + table % "seq: 'BIGINT', names: 'STRUCT(ret VARCHAR)'"
                   + " WHERE names.ret = 'ENOENT'", len),
        "count": (["--by", "event"], counts,
                  ["-nc", 'reduce (inputs | select(.type == "sample")) as $line ({}; .[$line.event] += 1)'],
                  lambda printed: json.loads(printed[0]),
                  "SELECT event, count(*) FROM " + table % "" + " WHERE type = 'sample' GROUP BY event",
                  lambda printed: {row.split(b",")[0].decode(): int(row.split(b",")[1]) for row in printed}),
    }

    def ns_per_line(read, answers, *command):
        cpu, _, printed = timed(bench, *command, rounds=1)
        answers.append(read(printed))
        return cpu / events * 1e9

    for name, (options, read, jq_words, jq_read, sql, sql_read) in questions.items():
        query, answers = [PERFSTREAM, "query", "--file", *files, *options], []
        jq = ["sh", "-c", '"$0" -dc "$1"/*.zst | (shift; "$@")', need_tool("zstd"), files[0].parent,
              need_tool("jq"), *jq_words]
        peers = [("zstdcat | jq", 2, jq_read, jq, 0.05)]
        if shutil.which("duckdb"):
            peers.append(("DuckDB", ROUNDS, sql_read, ["duckdb", "-csv", "-noheader", "-c", sql], 0.5))
        for peer, rounds, peer_read, command, target in peers:
            ours, theirs = interleave(rounds, lambda: ns_per_line(read, answers, *query),
                                      lambda: ns_per_line(peer_read, answers, *command))
            assert answers[0] and all(answer == answers[0] for answer in answers)
            bench.report(f"CPU per line of a {name}", ours, "ns", (peer, theirs), ratio_at_most=target)


def restamped(frame, before, start, step, rare):
    """The frame's lines at their new place. With `rare`, its first becomes an event that no other is."""
    lines = [line for line in map(json.loads, zstdcat(data=frame.packed).splitlines())]
    for number, line in enumerate(lines):
        moment = start + number * step
        line.update(seq=before.end_seq + number, ts=moment - frame.wall_offset, time=time_text(moment))
    if rare:
        lines[0]["event"] = "syscall:reboot"
    return frame_of(lines, before)


def long_history(files, folder, lines):
    """Repeats the real frames with new indexes, at LONG_LINES a day. Only around the minute in the middle,
    whose start it returns, are the lines themselves stamped anew;
    a full scan does not look at their times."""
    real = [frame for path in files for frame in read_frames(path)]
    session, real = real[0], [frame for frame in real if not frame.flags & (SESSION | END)]
    step, before, frames = DAY // LONG_LINES, session, []
    middle = session.earliest + lines // 2 * step
    folder.mkdir()
    while before.end_seq <= lines:
        for frame in real:
            count, start = frame.end_seq - frame.first_seq, session.earliest + before.end_seq * step
            if abs(start - middle) < 2 * MINUTE:
                before = restamped(frame, before, start, step, start <= middle < start + count * step)
            else:
                before = dataclasses.replace(
                    frame, first_seq=before.end_seq, end_seq=before.end_seq + count, earliest=start,
                    latest=start + (count - 1) * step, accounted_before=before.accounted_after,
                    accounted_after=before.accounted_after + count)
            frames.append(before)
            if sum(each.packed_size for each in frames) >= FILE_BYTES or before.end_seq > lines:
                write_file(folder / f"{frames[0].first_seq:012}.jsonl.zst", session, frames)
                frames = []
            if before.end_seq > lines:
                break
    return middle


def full_scan(bench, folder):
    """Returns CPU seconds, seconds, peak MB and the lines counted. A child of this process would begin with
    its peak, so a small program in between measures."""
    peak = bench.path / "peak"
    cpu, seconds, printed = timed(bench, need_tool("time"), "-o", peak, "-f", "%M", PERFSTREAM, "query",
                                  "--file",
                                  folder, "--by", "event", rounds=1)
    return cpu, seconds, int(peak.read_text()) * 1024 / 1e6, sum(counts(printed).values())


def bench_long_history(bench):
    files, _ = record(bench)
    long_history(files, bench.path / "short", LONG_LINES // 10)
    middle = long_history(files, bench.path / "long", LONG_LINES)
    os.sync()
    _, _, short_peak, _ = full_scan(bench, bench.path / "short")
    cpu, whole, peak, lines = full_scan(bench, bench.path / "long")
    assert lines > 0.99 * LONG_LINES
    cores = len(os.sched_getaffinity(0))
    bench.report(f"cores that a count of {lines:,} lines keeps busy", cpu / whole, "", ("there are", cores),
                 ratio_at_least=0.85)
    bench.report("  its peak memory", peak, "MB", at_most=64)
    bench.report("  the same", peak, "MB", ("for a tenth of the lines", short_peak), ratio_at_most=1.2)

    query = [PERFSTREAM, "query", "--file", bench.path / "long"]
    _, seconds, printed = timed(bench, *query, "--since", time_text(middle), "--until",
                                time_text(middle + MINUTE))
    times = [time_ns(line["time"]) for line in of_type(printed, "sample")]
    assert abs(len(times) - LONG_LINES * MINUTE / DAY) < 2
    assert middle <= min(times) <= max(times) < middle + MINUTE
    bench.report("time for one minute of that day", seconds * 1e3, "ms", ("the count", whole * 1e3),
                 ratio_at_most=0.01)
    _, seconds, printed = timed(bench, *query, "-e", "syscall:reboot")
    assert len(of_type(printed, "sample")) == 1
    bench.report("time for an event that happened once", seconds * 1e3, "ms", ("the count", whole * 1e3),
                 ratio_at_most=0.01)
