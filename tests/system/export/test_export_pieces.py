"""Exports of incomplete streams and of pieces: each line counts once, and what is missing is said."""

import gzip
import json
import random
import sqlite3

import pytest

import recording
from harness import numbers, wait_until
from harness.exports import END, SESSION, encode, need_sqlite, sample

OTHER = SESSION | {"id": "00000000000000b2", "name": "other"}


def stream(count, session=SESSION, start=1000, **end):
    """Sample N, which is line N, is in the function fN."""
    lines = [sample(f"f{seq}", seq=seq, ts=start + 10 * seq) for seq in range(1, count + 1)]
    return [session, *lines, END | {"seq": count + 1} | end]


def missed(first, last, count):
    return {"type": "lost", "where": "subscriber", "count": count, "from_seq": first, "to_seq": last}


@pytest.fixture(params=["files", "joined"])
def fold(sandbox, request):
    """Exports pieces. The result has the `counts` by function's number, and the `remark` in the output."""
    def run(*pieces):
        paths = [sandbox.path / f"piece{number}" for number in range(len(pieces))]
        for path, piece in zip(paths, pieces):
            path.write_bytes(encode(piece))
        result = sandbox.client("export", "-f", "folded", *(paths if request.param == "files" else []),
                                input=b"".join(map(encode, pieces)))
        rows = [row.rsplit(" ", 1) for row in result.text.splitlines()]
        result.counts = {int(stack.split(";f")[1]): int(weight) for stack, weight in rows if weight != "0"}
        result.remark = "".join(stack for stack, weight in rows if weight == "0")
        assert bool(result.remark) == ("incomplete" in result.stderr)
        return result

    return run


def each(first, last, times=1):
    return dict.fromkeys(range(first, last + 1), times)


READERS = {
    "folded": lambda path: path.read_text(),
    "svg": lambda path: path.read_text(),
    "pprof": lambda path: gzip.decompress(path.read_bytes()).decode(errors="replace"),
    "chrome": lambda path: json.loads(path.read_text())["otherData"].get("loss", ""),
    "sqlite": lambda path: str(sqlite3.connect(path).execute("SELECT message FROM incomplete").fetchall()),
}
FAULTS = {
    "has no end line": stream(5)[:-1],
    "ended in an error": stream(5, reason="error"),
    "is missing 2 lines from seq 3": stream(5)[:3] + stream(5)[5:],
}


@pytest.mark.parametrize("form", READERS)
def test_every_format_says_what_is_wrong_and_nothing_else(sandbox, client, form):
    if form == "sqlite":
        need_sqlite()
    for fault, lines in [*FAULTS.items(), (None, stream(5))]:
        result = client("export", "-f", form, "-o", sandbox.path / "out", input=encode(lines))
        for text in result.stderr, READERS[form](sandbox.path / "out"):
            assert [words for words in FAULTS if words in text] == ([fault] if fault else [])


def test_a_whole_stream_does_not_vouch_for_another(fold):
    assert '"s" has no end' in fold(stream(3)[:-1], stream(3, OTHER)).remark


@pytest.mark.parametrize("seed", range(8))
def test_pieces_in_any_order_count_each_line_once(fold, seed):
    draw = random.Random(seed)
    session, *lines = stream(2500)
    cuts = [0, *sorted(draw.sample(range(1, len(lines)), 6)), len(lines)]
    pieces = [lines[max(start - draw.choice([0, 1, 1200]), 0):stop] for start, stop in zip(cuts, cuts[1:])]
    pieces = [[session] * (not number or draw.random() < 0.3) + piece for number, piece in enumerate(pieces)]
    draw.shuffle(pieces)
    result = fold(*pieces)
    assert (result.counts, result.remark) == (each(1, 2500), "")


def test_absent_piece_is_counted(fold):
    lines = stream(9)
    assert "missing 3 lines from seq 4" in fold(lines[7:], lines[:4]).remark
    assert "missing 6 lines from seq 1" in fold(lines[7:]).remark


def test_reader_that_joined_late_or_chose_events_lacks_nothing(fold):
    assert fold([SESSION, *stream(9)[5:]]).remark == ""
    assert fold(stream(9, SESSION | {"selected": ["cpu-clock"]})[::2]).remark == ""


@pytest.mark.parametrize("session", [OTHER, {"type": "session", "version": 1, "source": "replay"}])
def test_other_streams_with_the_same_numbers_are_no_repeats(fold, session):
    first, second = stream(9, session), stream(9, SESSION if "id" in session else session, 1005)
    result = fold(first, second, first[:5], second)
    assert (result.counts, result.remark) == (each(1, 9, 2), "")


def test_piece_of_another_session_without_its_session_line_is_no_repeat(fold):
    assert fold(stream(9), stream(9, start=5000)[5:]).counts == each(1, 4) | each(5, 9, 2)
    assert fold(stream(9, start=1005)[5:], stream(9)).counts == each(1, 4) | each(5, 9, 2)


def test_losses_count_once(fold):
    lines = stream(3, lost=7)
    lines[2] = {"type": "lost", "seq": 2, "where": "kernel", "count": 7}
    lines.insert(1, {"type": "lost", "where": "restart", "count": None})
    assert fold(lines[4:], lines, lines).remark == (
        "[incomplete: lost 7 samples (kernel 7) and an unknown number in 1 gap (restart 1)]")


def test_lines_that_one_reader_missed_and_another_has_are_not_lost(fold):
    lines = stream(9)
    slow = [*lines[:3], missed(3, 6, 4), *lines[7:]]
    assert fold(slow, slow).remark == "[incomplete: lost 4 samples (subscriber 4)]"
    assert fold(slow, lines[:6]).remark == "[incomplete: lost 1 sample (subscriber 1)]"
    assert fold(slow, lines).remark == fold(lines, slow).remark == ""


def snapshot(times, session=SESSION):
    lines = [sample(f"f{ts}", seq=seq, ts=ts) for seq, ts in enumerate(times, 1)]
    return [session | {"source": "snapshot"}, *lines, END | {"seq": len(lines) + 1}]


def test_snapshots_share_events_by_time_and_equal_times_stay_apart(fold):
    pieces = [snapshot([1, 2, 2, 3]), snapshot([2, 3, 3, 4]), snapshot([4], OTHER)]
    for result in fold(*pieces), fold(*pieces[::-1]):
        assert (result.counts, result.remark) == ({1: 1, 2: 2, 3: 2, 4: 2}, "")


def test_database_has_one_session_and_machine_for_all_pieces(sandbox, client):
    need_sqlite()
    lines = stream(9)
    client("export", "-o", sandbox.path / "out.db", input=encode(lines[6:] + lines[:4] + lines))
    query = sqlite3.connect(sandbox.path / "out.db").execute
    assert query("SELECT count(*), count(DISTINCT machine_id) FROM samples WHERE id").fetchall() == [(9, 1)]
    assert query("SELECT count(*) FROM sessions").fetchall() == [(1,)]


def test_no_slice_is_drawn_across_an_absent_piece(client):
    switch = {"type": "switch", "cpu": 0, "pid": 7, "tid": 7, "comm": "app"}

    def slices(seq):
        lines = [SESSION, switch | {"seq": 1, "ts": 10},
                 SESSION, switch | {"seq": seq, "ts": 90, "out": True}]
        return client("export", "-f", "chrome", input=encode(lines)).text.count('"running"')

    assert (slices(2), slices(9)) == (1, 0)


def total(client, data):
    result = client("export", "-f", "folded", input=data)
    assert "incomplete" not in result.stderr
    return sum(int(row.split()[-1]) for row in result.text.splitlines())


def test_overlapping_snapshots_of_a_real_recorder(daemon, workload, client):
    daemon.start("s", workload, recorder=True, ring="64K")
    taken = []
    for calls in 2000, 300, 300:
        workload.run(f"calls={calls}")
        taken.append(daemon.client("snapshot", "s"))
    calls = [number for each in taken for number in numbers(each.lines)]
    assert len(set(calls)) < len(calls)
    assert total(client, b"".join(each.stdout for each in reversed(taken))) == len(set(calls))


def test_real_reader_that_chose_events_lacks_nothing(daemon, workload, client):
    daemon.start("s", workload, events=["syscalls:sys_e*_lseek"])
    workload.run("calls=10")
    reader = daemon.spawn_client("follow", "s", "--from", "start", "-e", "*exit*")
    wait_until(lambda: daemon.status("s")["subscribers"], "the reader")
    daemon.stop("s")
    assert total(client, reader.stdout.read()) == 10


def test_replay_that_was_saved_twice_counts_once(client):
    first, second = (client("replay", "-", input=recording.pipe_form(map(recording.sample, times))).stdout
                     for times in ([1, 5, 9], [2, 5, 9]))
    assert total(client, first + second + first) == 6


def test_replay_writes_the_picture_that_its_output_is_named_for(sandbox, client):
    data, path = recording.pipe_form(map(recording.sample, [1, 5, 9])), sandbox.path / "cpu.svg"
    client("replay", "-", "-o", path, input=data)
    expected = client("export", "--format", "svg", input=client("replay", "-", input=data).stdout).stdout
    assert b"<svg" in expected and path.read_bytes() == expected


def so_far(where, count):
    """What a subscriber that begins late is told."""
    return {"type": "lost", "where": where, "count": count}


def loss(seq, where, count):
    return so_far(where, count) | {"seq": seq, "ts": 1000 + 10 * seq}


@pytest.mark.parametrize("order", ["012", "210", "12", "21", "1"])
def test_losses_before_a_late_subscription_count_once(fold, order):
    lines = stream(9)
    lines[1:4] = loss(1, "kernel", 100), loss(2, "decoder", 3), loss(3, "paused", None)
    lines[6] = loss(6, "kernel", 30)
    others = [so_far("decoder", 3), so_far("paused", None)]
    pieces = [lines[:5], [SESSION, so_far("kernel", 100), *others, *lines[5:]],
              [SESSION, so_far("kernel", 130), *others, *lines[8:]]]
    remark = fold(*(pieces[int(number)] for number in order)).remark
    assert "lost 133 samples" in remark and "and an unknown number in 1 gap (paused 1)" in remark
