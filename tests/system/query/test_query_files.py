"""`query --file`: saved streams and histories, windows, conditions, damage, and the program's manners."""

import gzip
import json
import os
import random
import signal
import subprocess

import pytest
from harness import BUILD, PATIENCE, PERFSTREAM, wait_until
from harness.made_history import compress, encode, time_text, write_history
from harness.lines import of_type, samples

START = 1_700_000_000 * 10**9
SECOND = 10**9
COUNT = 6000
FRAME = 100


def at(seconds):
    return time_text(START + int(seconds * SECOND))


def session(number=1, started=0):
    return {"type": "session", "version": 1, "name": "web", "id": f"{number:016x}", "host": "db1",
            "boot_id": "b1", "started": at(started), "source": "live",
            "events": ["syscall:openat", "syscall:read", "syscall:kill", "syscall:mount"]}


def call(seq, second=None):
    """Line N happens at second N. One in 2,500 is a kill, and one in seven an open."""
    second = seq if second is None else second
    line = {"type": "sample", "seq": seq, "ts": (second + 50) * SECOND, "time": at(second), "cpu": 0,
            "pid": 7,
            "tid": 7, "comm": f"app{seq % 3}"}
    if seq % 2500 == 0:
        return line | {"event": "syscall:kill", "fields": {"pid": 9, "sig": 9, "ret": 0}}
    if seq % 7:
        return line | {"event": "syscall:read", "fields": {"fd": 3, "count": seq, "ret": seq % 5}}
    return line | {"event": "syscall:openat", "fields": {"filename": f"/etc/{seq}", "ret": -2},
                   "names": {"ret": "ENOENT"}}


def stream():
    lines = [session(), *map(call, range(1, COUNT + 1))]
    lines[3001] = {"type": "lost", "seq": 3001, "where": "kernel", "count": 40}
    return [*lines, {"type": "end", "seq": COUNT + 1, "samples": COUNT - 1, "lost": 40, "reason": "stopped"}]


LINES = stream()
KILLS = "app1 1\napp2 1\n[incomplete: lost 40 samples (kernel 40)] 0\n"


def save(sandbox, name, data):
    (sandbox.path / name).write_bytes(data)
    return sandbox.path / name


@pytest.fixture
def history(sandbox):
    write_history(sandbox.path / "history", LINES, FRAME, 8)
    return sandbox.path / "history"


@pytest.fixture(params=["saved", "history"])
def record(request, sandbox):
    return request.getfixturevalue("history") if request.param == "history" else save(sandbox, "a",
                                                                                      encode(LINES))


def query(sandbox, *arguments, **options):
    return sandbox.client("query", "--file", *arguments, **options)


def seqs(result):
    return [line["seq"] for line in samples(result.lines)]


def export_says(sandbox, result):
    """What `export` finds missing in a stream."""
    told = sandbox.client("export", "--format", "chrome", input=result.stdout).stderr
    return told.partition("incomplete: ")[2].partition("\n")[0]


def test_without_a_question_the_stream_comes_out_as_it_went_in(sandbox, record):
    result = query(sandbox, record)
    assert (result.stdout, result.stderr) == (encode(LINES), "")


@pytest.mark.parametrize("pack", [
    compress, gzip.compress, lambda data: compress(data[:5000]) + compress(data[5000:]),
    lambda data: gzip.compress(data[:5000]) + gzip.compress(data[5000:]),
    lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n") + b"\r\n", lambda data: data[:-1]])
def test_a_stream_reads_the_same_however_it_was_saved(sandbox, pack):
    data = pack(encode(LINES))
    assert query(sandbox, save(sandbox, "a", data)).stdout == encode(LINES)
    assert query(sandbox, input=data).stdout == encode(LINES)
    assert sandbox.client("export", "--format", "folded", "-e", "*kill", input=data).text == KILLS


def test_a_history_reads_the_same_by_its_files_in_any_order_and_through_a_pipe(sandbox, history):
    files = sorted(history.iterdir())
    assert query(sandbox, *files[::-1], files[2], history).stdout == encode(LINES)
    assert query(sandbox, input=b"".join(map(type(history).read_bytes, files))).stdout == encode(LINES)
    exported = sandbox.client("export", "--format", "folded", "-e", "*kill", history)
    assert exported.text == KILLS


def test_overlapping_pieces_come_once_and_in_order(sandbox, history):
    late = save(sandbox, "late", encode([session(), *LINES[2500:]]))
    early = save(sandbox, "early.gz", gzip.compress(encode(LINES[:3500])))
    for paths in ([late, early], [late, history], [early, late, early]):
        assert query(sandbox, *paths).stdout == encode(LINES)
        assert of_type(query(sandbox, *paths, "--by", "pid").lines, "row")[0]["count"] == COUNT - 1


def test_lines_that_one_reader_missed_and_another_has_are_not_lost(sandbox):
    miss = {"type": "lost", "where": "subscriber", "count": 100, "from_seq": 101, "to_seq": 200}
    lagging = save(sandbox, "a", encode([*LINES[:101], miss, *LINES[201:300]]))
    assert of_type(query(sandbox, lagging).lines, "lost") == [miss]
    result = query(sandbox, lagging, save(sandbox, "b", encode([session(), *LINES[50:400]])))
    assert sorted(seqs(result)) == list(range(1, 400)) and not of_type(result.lines, "lost")


def test_a_missing_piece_is_told_although_a_filter_makes_holes_too(sandbox):
    result = query(sandbox, "-e", "*kill", input=encode(LINES[:100] + LINES[4000:]))
    assert "missing 3900 lines" in result.stderr and "an unknown number" in export_says(sandbox, result)


@pytest.mark.parametrize("since, until, lost",
                         [(250, 1234, 0), (2990, 3010, 40), (3001, 3002, 40), (3003, 5000, 0),
                          (10, 3000, 0), (5990, COUNT, 0)])
def test_a_window_has_its_lines_and_its_losses(sandbox, record, since, until, lost):
    result = query(sandbox, record, "--since", at(since), "--until", at(until))
    assert seqs(result) == [seq for seq in range(since, until) if seq != 3001]
    assert result.lines[-1]["lost"] == lost and not of_type(result.lines, "gap")
    assert export_says(sandbox, result) == ("lost 40 samples (kernel 40)" if lost else "")


@pytest.mark.parametrize("question", [[], ["--by", "comm"]])
def test_what_is_not_on_record_is_named(sandbox, question):
    """The first session's start has been pruned, and nothing ran between it and the second."""
    write_history(sandbox.path / "h", [session(), *map(call, range(101, 601))], FRAME, 2)
    write_history(sandbox.path / "h", [session(2, 1000), *(call(seq, 1000 + seq) for seq in range(1, 501))],
                  FRAME, 2)

    def gaps(since, until):
        lines = query(sandbox, sandbox.path / "h", "--since", at(since), "--until", at(until),
                      *question).lines
        return [(gap["since"][:19], gap["until"][:19]) for gap in of_type(lines, "gap")]

    for window, wanted in {(50, 2000): [(50, 101), (600, 1000), (1500, 2000)], (200, 500): [],
                           (1001, 1400): [],
                           (700, 800): [(700, 800)], (5, 10): [(5, 10)],
                           (3000, 3001): [(3000, 3001)]}.items():
        assert gaps(*window) == [(at(since)[:19], at(until)[:19]) for since, until in wanted]


def spoil(place):
    path, end = place
    data = bytearray(path.read_bytes())
    data[end - 200] ^= 0x10
    path.write_bytes(data)


def test_a_damaged_frame_costs_that_frame_alone(sandbox):
    spoil(write_history(sandbox.path / "h", LINES, FRAME, 8)[11])
    result = query(sandbox, sandbox.path / "h", "--until", at(2000))
    assert seqs(result) == [*range(1, 1101), *range(1201, 2000)]
    assert [(line["where"], line["count"], line["from_seq"], line["to_seq"])
            for line in of_type(result.lines, "lost")] == [("history", 100, 1101, 1200)]
    assert export_says(sandbox, result) == "lost 100 samples (history 100)"
    told = sandbox.client("export", "--format", "chrome", sandbox.path / "h").stderr
    assert "lost 140 samples" in told and "missing" not in told


@pytest.mark.parametrize("options", [["-e", "*kill"], ["--where", "event == syscall:kill && ret == 0"],
                                     ["--since", at(2500), "--until", at(2501)]])
def test_frames_that_the_index_rules_out_are_not_read(sandbox, options):
    """If they were, their damage would show."""
    spoil(write_history(sandbox.path / "h", LINES, FRAME, 8)[22])
    result = query(sandbox, sandbox.path / "h", *options)
    assert seqs(result)[0] == 2500 and "history" not in [line["where"]
                                                         for line in of_type(result.lines, "lost")]


VALUES = [
    {"fields": {"ret": -2, "flags": 65, "filename": "/etc/hosts"},
     "names": {"ret": "ENOENT", "flags": "O_WRONLY|O_CREAT"}},
    {"fields": {"ret": 3, "flags": 0, "filename": '","ret":-2,"x":"\\'}, "comm": "ré:{[ "},
    {"fields": {"ret": "18446744073709551615", "buf": "0xffff0000", "argv": ["ls", "-l"], "pid": 1}},
    {"read": {"fields": {"ret": -2}, "comm": "app"}, "comm": "other",
     "fields": {"myret": -2, "args": [4, 5]}, "period": 9},
    {"type": "span", "name": "wait", "start": 1, "duration": 20_000_000, "labels": {"dev": "8:1"}},
]
CONDITIONS = {
    "ret == ENOENT": [1], "ret != ENOENT": [2, 3], "ret == -2": [1], "ret != -2": [2, 3],
    "!(ret == -2)": [2, 3, 4, 5],
    "ret > 3": [3], "ret": [1, 2, 3], "flags": [1], "flags & O_CREAT": [1], "flags & 1": [1],
    "ret == '3'": [2],
    "names.ret == '3'": [2], "buf == 0xffff0000": [3], "argv ~ 'ls -*'": [3], "argv[1] == '-l'": [3],
    "args[1] == 5": [4], "args == 4": [], "filename > 3": [], "path ~ '/etc/*'": [1],
    "comm == 'app'": [1, 3, 5],
    "pid == 1": [], "fields.pid == 1": [3], "pid == tid": [1, 2, 3, 4, 5], "comm != filename": [1, 2],
    "period == 1": [1, 2, 3], "duration > 10ms": [5], "dev == 8:1": [5], "line.type == 'span'": [5],
    "nothing? == 1 || ret == 3": [2], "comm ~ 'ré:*'": [2],
}


def test_conditions_mean_the_same_however_the_json_is_laid_out(sandbox):
    def shuffled(value):
        if not isinstance(value, dict):
            return value
        return {key: shuffled(value[key]) for key in chance.sample(list(value), len(value))}

    chance = random.Random(1)
    common = {"type": "sample", "ts": 1, "event": "syscall:openat", "pid": 7, "tid": 7, "comm": "app"}
    lines = [common | {"seq": seq} | keys for seq, keys in enumerate(VALUES, 1)]
    spaced = "".join(json.dumps(shuffled(line)).replace('"ret"', '"r\\u0065t"') + "\n"
                     for line in lines).encode()
    for number, data in enumerate((encode(lines), encode(map(shuffled, lines)), spaced)):
        path = save(sandbox, str(number), data)
        found = {condition: [json.loads(line)["seq"]
                             for line in query(sandbox, path, "--where", condition).stdout.splitlines()]
                 for condition in CONDITIONS}
        assert found == CONDITIONS


@pytest.mark.parametrize("options, words", [
    (["--where", "filenme ~ '*'"], 'did you mean "filename"'), (["--by", "com"], 'did you mean "comm"'),
    (["--sum", "seq"], 'did you mean "line.seq"'), (["-e", "syscall:opnat"], 'did you mean "syscall:openat"'),
    (["--where", "sgi == 9", "--until", at(9)], 'did you mean "sig"'),
    (["--by", "altogether_else"], "there are "), (["--where", "comm == app1"], '"app1" needs its quotes'),
    (["--where", "ret =="], "--where"), (["--since", "soon"], "soon")])
def test_a_mistake_is_named(sandbox, record, options, words):
    result = query(sandbox, record, *options, status=2)
    assert words in result.stderr and b'"row"' not in result.stdout and b'"end"' not in result.stdout


@pytest.mark.parametrize("options", [["--where", "sig == 9", "--until", at(9)], ["-e", "syscall:mount"]])
def test_what_merely_did_not_happen_is_no_mistake(sandbox, record, options):
    assert not seqs(query(sandbox, record, *options))


@pytest.mark.parametrize("bad, words", [(b'{"type":"sample","seq":1', "not JSON"), (b"[1]", 'no "type"'),
                                        (b'{"type":"sample","seq":5000,"ts":1,"fields":{"ret":4x}}',
                                         "not JSON")])
def test_a_bad_line_is_named(sandbox, bad, words):
    path = save(sandbox, "a", encode(LINES[:5000]) + bad + b"\n" + encode(LINES[5001:]))
    told = query(sandbox, path, "--sum", "ret", status=1).stderr
    assert f"{path}:5001: " in told and words in told


@pytest.mark.parametrize("pack", [bytes, compress, gzip.compress])
def test_a_file_that_is_cut_short_gives_what_it_has(sandbox, pack):
    result = query(sandbox, input=pack(encode(LINES))[:-300])
    assert len(seqs(result)) > 4000 and "cut short" in result.stderr and not of_type(result.lines, "end")


def test_the_output_never_replaces_the_input(sandbox):
    path = save(sandbox, "a", encode(LINES))
    query(sandbox, path, "-o", path, status=2)
    assert path.read_bytes() == encode(LINES)


@pytest.mark.parametrize("zone", ["UTC", "America/St_Johns", ":Europe/Berlin", "<+0545>-5:45"])
def test_with_a_host_only_the_answer_comes_back(sandbox, history, zone):
    ssh = save(sandbox, "ssh",
               b'#!/bin/sh\nfor last; do :; done\nTZ=Asia/Tokyo sh -c "$last" | tee "$0.sent"\n')
    ssh.chmod(0o755)
    link = sandbox.path / "-it's $(touch mark) `touch mark` \\"
    link.symlink_to(history)
    words = ["query", "--file", "--where", "comm == 'app1'", "--by", "event", "--every", "1d",
             "--since", "2023-11-14 12:00", "--until", at(2900), "--", link.name]
    run = {"env": {"PATH": f"{sandbox.path}:{BUILD}:{os.environ['PATH']}", "TZ": zone}, "cwd": sandbox.path}
    result = sandbox.client("-H", "db1", *words, **run)
    assert result.stdout == sandbox.client(*words, **run).stdout == (sandbox.path / "ssh.sent").read_bytes()
    assert len(of_type(result.lines, "row")) >= 3 and not (sandbox.path / "mark").exists()


@pytest.fixture
def endless(sandbox):
    """A small file that takes minutes to read."""
    return save(sandbox, "endless",
                compress(encode(LINES[:2])) + compress(encode([{"type": "mmap"}]) * 10**6) * 5000)


@pytest.mark.parametrize("form", ["--json", "--table"])
def test_a_closed_pipe_ends_a_query_that_has_nothing_to_write(sandbox, endless, form):
    process = sandbox.spawn(PERFSTREAM, "query", "--file", endless, "--where", "pid == 7", form)
    assert process.stdout.readline()
    process.stdout.close()
    assert process.wait(PATIENCE) == 0 and not process.log.read_text()


def test_a_mistyped_event_in_a_condition_is_pointed_out(sandbox, record):
    assert 'did you mean "syscall:kill"' in query(sandbox, record, "--where", "event == syscall:kil").stderr
    assert not query(sandbox, record, "--where", "event == syscall:mount").stderr


def test_a_long_query_points_out_a_mistake_early(sandbox, endless):
    master, terminal = os.openpty()
    sandbox.spawn(PERFSTREAM, "query", "--file", endless, "--by", "cuont", stdout=subprocess.DEVNULL,
                  stderr=terminal)
    wait_until(lambda: b'did you mean "count"' in os.read(master, 1000))
    os.close(master)
    os.close(terminal)


def test_an_event_that_is_not_traced_is_refused_also_without_samples(sandbox):
    path = save(sandbox, "quiet", encode([session(), LINES[-1] | {"seq": 1}]))
    assert 'did you mean "syscall:kill"' in query(sandbox, path, "-e", "syscall:kil", status=2).stderr


def test_a_long_query_shows_its_progress_until_ctrl_c(sandbox, endless):
    master, terminal = os.openpty()
    process = sandbox.spawn(PERFSTREAM, "query", "--file", endless, "--by", "pid", stdout=subprocess.DEVNULL,
                            stderr=terminal)
    assert b"perfstream: read " in os.read(master, 1000)
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait(PATIENCE) == 128 + signal.SIGINT
    wait_until(lambda: os.read(master, 1000).endswith(b"\r\x1b[K"))
    os.close(master)
    os.close(terminal)


def test_choosing_events_leaves_out_the_spans_and_metrics_of_other_names(sandbox):
    span = {"type": "span", "seq": 2, "ts": 52 * SECOND, "time": at(2), "name": "runqueue", "duration": 9,
            "start": 52 * SECOND - 9}
    metric = {"type": "metric", "seq": 3, "ts": 53 * SECOND, "time": at(3), "name": "waits_total",
              "kind": "counter", "labels": {}, "value": 4}
    data = encode([session(), call(1), span, metric,
                   {"type": "end", "seq": 4, "samples": 1, "lost": 0, "reason": "stopped"}])

    def kept(*options):
        return [line["type"] for line in query(sandbox, *options, input=data).lines[1:-1]]

    assert kept("-e", "syscall:read") == ["sample"]
    rows = of_type(query(sandbox, "-e", "syscall:read", "--by", "comm", input=data).lines, "row")
    assert rows == [{"type": "row", "by": {"comm": "app1"}, "count": 1}]
    assert kept("-e", "*") == ["sample", "span", "metric"]
