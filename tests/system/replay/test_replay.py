"""Replay of recordings that the tests build, and of those that perf makes of the workload."""

import gzip
import os
import pty
import random
import re
import signal
import struct
import subprocess

import pytest

import recording as made
from harness import (LSEEK, PERFSTREAM, SANITIZED, WORKLOAD, Workload, lost, memory, need_root, need_tool,
                     numbers, of_type, parse_line, parse_lines, samples, wait_until)
from recording import ROUND, attr, file_form, pipe_form, record, sample, side_band


@pytest.fixture
def replay(sandbox):
    def run(data, *options, piped=False, **checks):
        if piped:
            return sandbox.client("replay", *options, "-", input=data, **checks)
        (sandbox.path / "perf.data").write_bytes(data)
        return sandbox.client("replay", *options, sandbox.path / "perf.data", **checks)

    return run


def times(result):
    return [int(ts) for ts in re.findall(rb'"type":"sample","seq":\d+,"ts":(\d+)', result.stdout)]


def interleaved(seed, cpus, rounds, per_round):
    """As perf reads rings: each holds its CPU's samples up to a moment that differs from ring to ring."""
    generator = random.Random(seed)
    rings = [[] for _ in range(cpus)]
    for ts in range(rounds * per_round, 0, -1):
        generator.choice(rings).append(ts)
    records = []
    for number in range(1, rounds + 2):
        for ring in rings:
            until = number * per_round - generator.randrange(per_round)
            while ring and ring[-1] <= until:
                records.append(sample(ring.pop()))
        records.append(ROUND)
    return records


FORMS = {
    "file": (file_form, False),
    "file through a pipe": (file_form, True),
    "pipe": (pipe_form, True),
    "pipe in a file": (pipe_form, False),
    "compressed": (lambda records: file_form(made.compressed(records, 1001, False)), False),
    "compressed and aligned": (lambda records: pipe_form(made.compressed(records, 1001, True)), True),
}


@pytest.mark.parametrize("rounds", [True, False])
@pytest.mark.parametrize("form", FORMS)
def test_samples_of_many_cpus_come_once_and_in_order(replay, form, rounds):
    build, piped = FORMS[form]
    records = [each for each in interleaved(1, 300, 5, 3000) if rounds or each != ROUND]
    result = replay(build(records), piped=piped)
    assert times(result) == list(range(1, 15001))
    assert b"late" not in result.stdout


def test_a_ring_that_was_written_backwards_is_turned_round(replay):
    assert times(replay(file_form([sample(ts) for ts in range(5000, 0, -1)]))) == list(range(1, 5001))


def test_equal_times_keep_the_order_of_the_file(replay):
    records = [sample(ts, ip=ip) for ip, ts in enumerate([5, 5, 9, 5, 9, 1, 5])]
    lines = samples(replay(file_form(records)).lines)
    assert [int(line["ip"], 16) for line in lines] == [5, 0, 1, 3, 6, 2, 4]


def test_a_sample_that_breaks_the_rounds_is_late_but_not_dropped(replay):
    lines = samples(replay(file_form([sample(20), ROUND, sample(30), ROUND, sample(10)])).lines)
    assert [(line["ts"], line.get("late")) for line in lines] == [(20, None), (10, True), (30, None)]


@pytest.mark.parametrize("piped", [False, True])
def test_memory_stays_bounded_where_everything_has_to_wait(sandbox, piped):
    """96 MB in three interleaved runs, and no round."""
    ballast = struct.pack("<Q", 4000) + bytes(4000) + struct.pack("<Q", 0)
    records = [sample(ts, rest=ballast) for first in (1, 2, 3) for ts in range(first, 24001, 3)]
    data = pipe_form(records, [attr(fields=made.FIELDS | 1 << 13)])
    (sandbox.path / "perf.data").write_bytes(data)
    script = 'cat "$1" | "$0" replay -' if piped else '"$0" replay "$1"'
    result = sandbox.run(need_tool("time"), "-f", "%M", "sh", "-c", script, PERFSTREAM,
                         sandbox.path / "perf.data", env={"TMPDIR": str(sandbox.path)})
    assert times(result) == list(range(1, 24001))
    assert SANITIZED or int(result.stderr.split()[-1]) < 32 << 10
    assert sorted(path.name for path in sandbox.path.iterdir()) == ["perf.data", "reports"]


def test_a_pipe_is_decoded_while_it_is_still_open(sandbox):
    process = sandbox.spawn(PERFSTREAM, "replay", "-", stdin=subprocess.PIPE, bufsize=0)
    process.stdin.write(pipe_form([sample(1), ROUND, sample(2), ROUND]))
    os.set_blocking(process.stdout.fileno(), False)
    seen = bytearray()
    wait_until(lambda: seen.extend(process.stdout.read(4096) or b"") or seen.count(b"\n") == 2)
    assert [line["ts"] for line in samples(parse_lines(bytes(seen)))] == [1]


def test_a_slow_reader_is_waited_for(sandbox):
    (sandbox.path / "perf.data").write_bytes(file_form([sample(ts) for ts in range(1, 50001)]))
    process = sandbox.spawn(PERFSTREAM, "replay", sandbox.path / "perf.data")
    wait_until(lambda: "pipe_write" in open(f"/proc/{process.pid}/wchan").read())
    assert SANITIZED or memory(process.pid) < 32 << 20
    assert parse_line(process.stdout.read().splitlines()[-1])["samples"] == 50000
    assert process.wait() == 0


def test_progress_shows_on_a_terminal_only(sandbox, replay):
    assert replay(file_form([sample(1)])).stderr == ""
    outer, inner = pty.openpty()
    with (sandbox.path / "out").open("wb") as out:
        replay(file_form([sample(1)]), stdout=out, stderr=inner)
    os.close(inner)
    assert re.search(rb"replaying: \d+%.*\r\x1b\[K$", os.read(outer, 4096))
    os.close(outer)


@pytest.mark.parametrize("build", [file_form, pipe_form])
@pytest.mark.parametrize("cut", [1, 8, 39])
def test_a_truncated_file_gives_what_precedes_and_names_the_offset(replay, build, cut):
    data = build([sample(ts) for ts in (2, 1, 3)])
    result = replay(data[:-cut], status=1)
    assert times(result) == [1, 2]
    assert result.lines[-1]["reason"] == "error"
    assert f"truncated: the record at offset {len(data) - 40} " in result.stderr


@pytest.mark.parametrize("bad", [bytes(8), struct.pack("<IHH", 9, 0, 4), struct.pack("<IHH", 9, 0, 20),
                                 record(81, b"no zstd at all"), record(83, struct.pack("<Q", 1 << 60)),
                                 record(71, struct.pack("<Q", 1 << 62) + bytes(32))])
def test_a_corrupt_record_ends_the_replay_at_its_offset(replay, bad):
    data = file_form([sample(1), bad, sample(2)])
    result = replay(data, status=1)
    assert times(result) == [1]
    assert f"offset {len(data) - 40 - len(bad)}" in result.stderr


def test_missing_feature_sections_cost_no_sample(replay):
    data = file_form([sample(1), sample(2)], features={made.HOSTNAME: made.text("db1")})
    result = replay(data[:-4], status=1)
    assert times(result) == [1, 2]
    assert f"offset {len(data) - 12}" in result.stderr


@pytest.mark.parametrize("data, named", [
    (b"", "empty"), (b"PERFI", "truncated"), (b"2ELIFREP" + bytes(200), "big-endian"),
    (b"PERFFILE" + bytes(200), "version 1"), (gzip.compress(b"PERFILE2" * 9), "gzip"),
    (b"\x7fELF" + bytes(200), "ELF"), (b"\x17\x08\x44tracing6\0" + bytes(99), "trace-cmd"),
    (b"some text of no known kind\n", "not a perf.data file"),
], ids=lambda value: value if isinstance(value, str) else "")
def test_another_kind_of_file_is_named(replay, data, named):
    result = replay(data, status=1)
    assert named in result.stderr and not result.stdout


def test_a_finished_recording_may_be_empty(replay):
    lines = replay(file_form([], features={made.HOSTNAME: made.text("db1")})).lines
    assert [line["type"] for line in lines] == ["session", "end"] and lines[0]["host"] == "db1"


def test_unknown_records_and_longer_attrs_are_skipped_and_counted(replay):
    records = [side_band(55, b"new", 1), record(99, b"odd"), sample(2)]
    session, only, end = replay(file_form(records, [attr(size=512)])).lines
    assert (session["long_attrs"], only["ts"], end["unknown_records"]) == (1, 2, 2)


def test_a_sample_of_no_known_event_is_reported_as_lost(replay):
    lines = replay(file_form([sample(1, event=2), sample(2, event=3)], [attr(), attr(config=2)])).lines
    assert [line["event"] for line in samples(lines)] == ["page-faults"]
    assert lost(lines, "decoder") == 1


def test_perfs_closing_count_of_losses_is_not_added_to_the_kernels(replay):
    records = [side_band(2, struct.pack("<QQ", 1, 30), 5), sample(6), side_band(13, struct.pack("<Q", 42), 0)]
    result = replay(file_form(records, [attr(read_format=made.FORMAT_LOST)]))
    assert [line["count"] for line in of_type(result.lines, "lost")] == [30, 12]
    assert "42 samples are missing" in result.stderr


def test_events_and_records_can_be_chosen(replay):
    comm = side_band(3, struct.pack("<ii", 7, 7) + b"caf\xc3\xa9\0", 1)
    data = file_form([comm, sample(2), sample(3, event=2)], [attr(), attr(config=2)])
    lines = replay(data, "-e", "page-*", "--records", "comm").lines[1:-1]
    assert [(line["type"], line["ts"], line["comm"]) for line in lines] == [
        ("comm", 1, "café"), ("sample", 3, "café")]
    assert "no event matches" in replay(data, "-e", "cycles", status=1).stderr
    assert 'did you mean "comm"' in replay(data, "--records", "com", status=2).stderr


def test_the_recordings_clock_gives_the_wall_time(replay):
    clock = struct.pack("<IIQQ", 1, 1, 86400 * 10**9, 1000)
    assert "time" not in samples(replay(file_form([sample(1005)])).lines)[0]
    line, = samples(replay(file_form([sample(1005)], features={made.CLOCK_DATA: clock})).lines)
    assert line["time"] == "1970-01-02T00:00:00.000000005Z"


def test_cgroups_come_from_the_recording(replay):
    path = f"/system.slice/docker-{'ab' * 32}.scope"
    records = [side_band(19, struct.pack("<Q", 77) + path.encode() + b"\0", 1),
               sample(2, rest=struct.pack("<Q", 77)), sample(3, rest=struct.pack("<Q", 78))]
    known, unknown = samples(replay(file_form(records, [attr(fields=made.FIELDS | made.CGROUP)])).lines)
    assert (known["cgroup"], known["unit"], known["container"]) == (path, path.split("/")[2], "ab" * 32)
    assert "cgroup" not in unknown


@pytest.mark.parametrize("build", [file_form, pipe_form])
def test_a_trace_that_is_not_decoded_is_passed_on(replay, build):
    trace = random.Random(2).randbytes(300000)
    buffer = record(71, struct.pack("<QQQiiiI", len(trace), 4096, 0, 0, -1, 3, 0)) + trace
    data = build([record(70, struct.pack("<II", 3, 0)), buffer, sample(1)])
    lines = replay(data, piped=build is pipe_form).lines
    pieces = of_type(lines, "aux")
    assert b"".join(bytes.fromhex(piece["data"]) for piece in pieces) == trace
    assert (pieces[0]["trace"], pieces[0]["cpu"], pieces[0]["offset"]) == ("cs_etm", 3, 4096)
    assert len(samples(lines)) == 1


FORMAT = """name: sys_enter
ID: 21
format:
\tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;
\tfield:int common_pid;\toffset:4;\tsize:4;\tsigned:1;

\tfield:long id;\toffset:8;\tsize:8;\tsigned:1;
\tfield:void * function;\toffset:16;\tsize:8;\tsigned:0;
\tfield:int mode;\toffset:24;\tsize:4;\tsigned:1;

print fmt: "NR %ld %ps %s", REC->id, REC->function, __print_symbolic(REC->mode, { HRTIMER_MODE_REL, "REL" })
"""


def names_of(replay, features, records=(), function=0):
    payload = made.raw(struct.pack("<HHiqQi", 21, 0, 7, 63, function, 1))
    features = features | {made.TRACING_DATA: made.tracing_data("raw_syscalls", [FORMAT])}
    data = file_form([*records, sample(1, rest=payload)], [attr(made.TRACEPOINT, 21, made.FIELDS | made.RAW)],
                     features)
    line, = samples(replay(data).lines)
    assert (line["event"], line["fields"]["id"]) == ("raw_syscalls:sys_enter", 63)
    return line.get("names", {})


@pytest.mark.parametrize("arch, names", [("x86_64", {"id": "uname"}), ("aarch64", {"id": "read"}), ("", {})])
def test_system_calls_are_named_for_the_recordings_architecture(replay, arch, names):
    assert names_of(replay, {made.ARCH: made.text(arch)}) == names


def test_this_kernels_types_and_symbols_serve_only_its_own_recordings(replay):
    need_root()
    symbols = {row[2]: int(row[0], 16) for row in map(str.split, open("/proc/kallsyms"))}
    host, moved = os.uname(), 0x200000
    here = {made.HOSTNAME: made.text(host.nodename), made.OSRELEASE: made.text(host.release),
            made.ARCH: made.text(host.machine)}
    anchor = struct.pack("<iiQQQ", -1, 0, 0, 0, symbols["_stext"] + moved) + b"[kernel.kallsyms]_stext\0"
    another_boot = ([side_band(1, anchor, 0, misc=1)], symbols["schedule"] + moved)
    other_build = record(67, struct.pack("<i", -1) + b"\1" * 24 + made.pad(b"[kernel.kallsyms]\0"), misc=1)

    names = names_of(replay, here, *another_boot)
    assert (names["function"], names["mode"]) == ("schedule", "REL")
    assert names_of(replay, here, (), symbols["schedule"]).keys() == {"id", "mode"}
    assert names_of(replay, here | {made.OSRELEASE: made.text("5.10.0")}, *another_boot).keys() == {"id"}
    assert names_of(replay, here | {made.BUILD_ID: other_build}, *another_boot).keys() == {"id"}


def perf():
    """It mounts tracefs where that is missing, which the host is spared."""
    need_root()
    return ["unshare", "--mount", need_tool("perf")]


def perf_record(*options):
    return [*perf(), "record", "-q", "--no-buildid-cache", "--no-bpf-event", "-e", LSEEK, *options]


def first_of_each(values):
    """perf record now and then writes a sample twice."""
    return list(dict.fromkeys(values))


@pytest.mark.parametrize("options", [[], ["-z"], ["--threads"]], ids=str)
def test_perfs_own_recording_replays_without_privileges(sandbox, options):
    path = sandbox.path / "perf.data"
    sandbox.run(*perf_record("-m", "4M", "-o", path, *options), WORKLOAD, "hop=500", "calls=5000")
    sandbox.run("chmod", "-R", "a+rX", path)
    helper = os.open(PERFSTREAM.with_name("perfstream-replay"), os.O_RDONLY)
    sandbox.cleanup.callback(os.close, helper)
    lines = sandbox.run(f"/proc/self/fd/{helper}", path, user=65534, group=65534, pass_fds=[helper]).lines
    assert first_of_each(numbers(lines)) == list(range(5000))
    assert {(line["event"], line["comm"]) for line in samples(lines)} == {(LSEEK, "workload")}


def test_counts_of_perf_stat_are_named_as_such(sandbox):
    path = sandbox.path / "perf.data"
    sandbox.run(*perf(), "stat", "record", "-e", "task-clock", "-o", path, "true")
    assert "perf stat record" in sandbox.client("replay", path, status=1).stderr


def test_perf_record_can_be_piped_in(sandbox):
    recorder = sandbox.spawn(*perf_record("-m", "4M", "-o", "-"), WORKLOAD, "hop=500", "calls=5000")
    lines = sandbox.client("replay", "-", stdin=recorder.stdout).lines
    assert first_of_each(numbers(lines)) == list(range(5000))


def test_a_killed_perf_record_gives_up_its_samples(sandbox):
    workload, path = Workload(sandbox), sandbox.path / "perf.data"
    recorder = sandbox.spawn(*perf_record("-m", "8", "-o", path, "-p", workload.pid))
    workload.begin("rate=20000 calls=endless")
    wait_until(lambda: path.exists() and path.stat().st_size > 200000)
    recorder.send_signal(signal.SIGKILL)
    recorder.wait()
    result = sandbox.client("replay", path, status=1)
    assert "unfinished" in result.stderr and "killed" in result.stderr
    assert len(samples(result.lines)) > 1000
    assert {(line["pid"], line["comm"]) for line in samples(result.lines)} == {(workload.pid, "workload")}
