"""--where, --by, --sum, --hist, --every and --top: the answers, and that each command gives the same."""

import datetime
import math
import random
import re
import shlex
import signal
import sqlite3
import zoneinfo

import pytest
from harness import LSEEK, PATIENCE, SOURCE, WORKLOAD, of_type, parse_line, parse_lines, validate, wait_until
from harness.exports import need_sqlite
from harness.scripted import ScriptedDaemon, encode, end_line, sample_line, session_line
from harness.terminal import Terminal

EPOCH = 1_700_000_000
KEYS_MAX = 50_000


def stamp(seconds):
    moment = datetime.datetime.fromtimestamp(EPOCH + seconds, datetime.timezone.utc)
    return moment.strftime("%Y-%m-%dT%H:%M:%S.%f000Z")


def at(seconds):
    return {"ts": round((100 + seconds) * 10**9), "time": stamp(seconds)}


def exact(number):
    return number if abs(number) < 2**53 else str(number)


def call(seconds=0, comm="task", names=None, **fields):
    return sample_line(0, **at(seconds), comm=comm, fields=fields) | ({"names": names} if names else {})


def metric(seconds, labels, name="calls_total", kind="counter", **keys):
    return {"type": "metric", **at(seconds), "name": name, "kind": kind, "labels": labels} | keys


def save(sandbox, lines):
    path = sandbox.path / "stream.json"
    numbered = [{"type": line["type"]} | line | {"seq": seq} for seq, line in enumerate(lines, 1)]
    path.write_bytes(encode(session_line(started=stamp(0)), *numbered, end_line(len(lines) + 1)))
    return path


def ask(sandbox, lines, *options, **run):
    return sandbox.client("query", "--file", save(sandbox, lines), *options, env={"TZ": "UTC"}, **run)


def rows(result):
    return of_type(result.lines, "row")


def assert_percentiles(row, values):
    values = sorted(values)
    assert (int(row["min"]), int(row["max"])) == (values[0], values[-1])
    for percent in (50, 90, 99):
        true = values[math.ceil(len(values) * percent / 100) - 1]
        assert abs(int(row[f"p{percent}"]) - true) <= abs(true) * 0.02
    assert sum(count for _, _, count in row["buckets"]) == len(values)
    for low, high, count in row["buckets"]:
        assert count == sum(int(low) <= value <= int(high) for value in values)


CONDITIONS = [("ret < 0", "ret < 0"), ("ret == ENOENT", "ret = -2"), ("duration > 2us", "duration > 2000"),
              ("comm != 'ls'", "comm != 'ls'"), ("filename ~ '/usr/*'", "filename GLOB '/usr/*'"),
              ("fd == 3 || ret > 100", "(fd = 3 OR ret > 100)")]


def test_random_questions_agree_with_sql(sandbox, daemon):
    need_sqlite()
    stream, database = sandbox.path / "real.json", sandbox.path / "real.db"
    daemon.client("trace", "-e", "syscall:openat,syscall:read,syscall:close,syscall:lseek", "-o", stream,
                  "--", "sh", "-c", f"ls -lR {SOURCE}/docs /none; cat {SOURCE}/docs/*.md; "
                  f"{WORKLOAD} opens=50 rate=20000 calls=6000; true")
    sandbox.client("export", "-o", database, stream)
    sql = sqlite3.connect(database)
    sql.execute("CREATE TEMP TABLE calls AS " + " UNION ALL ".join(
        f"SELECT 'syscall:{name}' AS event, sample_comm AS comm, sample_pid AS pid, ret, duration, "
        f"{'filename, NULL' if name == 'openat' else 'NULL, fd'} AS fd, wall_time "
        f'FROM "syscall:{name}" JOIN sample_details ON id = sample_id'
        for name in ("openat", "read", "close", "lseek")))
    draw = random.Random(15)
    for _ in range(40):
        by = draw.sample(["event", "comm", "pid", "ret", "filename", "fd"], draw.randint(1, 3))
        summed, measured = draw.choice(["ret", "duration"]), draw.choice(["ret", "duration"])
        conditions, every = draw.sample(CONDITIONS, draw.randint(0, 2)), draw.random() < 0.4
        options = ["--by", ",".join(by), "--sum", summed, "--hist", measured]
        options += ["--where", " && ".join(f"({ours})" for ours, _ in conditions)] if conditions else []
        options += ["--every", "100ms"] if every else []
        keys = ", ".join(["substr(wall_time, 1, 21)" if every else "''", *by])
        expected = {row[:-3]: row[-3:] for row in sql.execute(
            f"SELECT {keys}, count(*), sum({summed}), group_concat({measured}) FROM calls "
            f"WHERE {' AND '.join(['1', *(theirs for _, theirs in conditions)])} GROUP BY {keys}")}

        answer = rows(sandbox.client("query", "--file", stream, *options))
        assert len(answer) == len(expected), options
        for row in answer:
            count, total, values = expected.pop((row.get("time", "")[:21], *map(row["by"].get, by)))
            assert (row["count"], row["sum"]) == (count, total), options
            assert_percentiles(row, map(int, values.split(",")))
        assert answer == sorted(answer, key=lambda row: (row.get("time"), -row["sum"], -row["count"]))


def test_trace_follow_and_query_give_one_answer(sandbox, daemon, workload):
    question = ["--where", "ret == ENOENT || offset >= 10", "--by", "event,comm", "--sum", "ret", "--hist",
                "offset", "--top", "3"]
    events = ["syscall:lseek", "syscall:openat"]
    daemon.start("s", workload, events=events)
    trace = daemon.spawn_client("trace", "-e", ",".join(events), "-p", workload.pid, *question)
    follow = daemon.spawn_client("follow", "s", *question)
    wait_until(lambda: sum(info.get("subscribers", 0) for info in daemon.sessions().values()) == 2)
    workload.run("name=first calls=110 opens=7 name=second calls=30 opens=2")
    daemon.subscribe("s").take(149, "sample")
    past = rows(daemon.client("query", "s", *question))
    daemon.stop("s")
    trace.send_signal(signal.SIGINT)

    assert [(row["by"]["comm"], row["count"], row["sum"]) for row in past] == [
        ("first", 100, 0), ("second", 30, 0), ("second", 2, -4)]
    for process in (trace, follow):
        lines = parse_lines(process.communicate(timeout=PATIENCE)[0])
        assert of_type(lines, "row") == past and process.returncode == 0
        assert (lines[-1]["samples"], lines[-1]["omitted_rows"], lines[-1]["lost"]) == (139, 1, 0)


def test_naming_an_event_leaves_the_spans_out_for_follow_as_for_query(daemon, workload):
    events, question = [LSEEK, "syscalls:sys_exit_lseek"], ["-e", LSEEK, "--by", "comm"]
    pair = {"name": "seek", "start": events[0], "end": events[1], "key": "tid"}
    daemon.start("s", workload, events=events, stream=True, pairs=[pair | {"threshold": "0ns"}])
    follow = daemon.spawn_client("follow", "s", *question)
    wait_until(lambda: daemon.status("s")["subscribers"])
    workload.run("calls=9")
    daemon.subscribe("s").take(9, "span")
    past = rows(daemon.client("query", "s", *question))
    daemon.stop("s")

    assert [(row.get("of"), row["count"]) for row in past] == [(None, 9)]
    assert of_type(parse_lines(follow.communicate(timeout=PATIENCE)[0]), "row") == past


def test_trace_answers_and_exits_as_its_command_does(daemon):
    result = daemon.client("trace", "-e", LSEEK, "--sum", "offset", "--", WORKLOAD, "calls=5", "exit=7",
                           status=7)
    assert rows(result) == [{"type": "row", "by": {}, "count": 5, "sum": 10}]


def test_where_alone_gives_a_stream(daemon):
    lines = daemon.client("trace", "-e", LSEEK, "--where", "offset > 2 && comm ~ 'work*'", "--", WORKLOAD,
                          "calls=5").lines
    assert [line.get("fields", {}).get("offset", line["type"]) for line in lines] == ["session", 3, 4, "end"]


def test_a_condition_that_the_kernel_applies_may_match_nothing(daemon):
    result = daemon.client("trace", "-e", "syscall:lseek,syscall:chdir", "--where",
                           "filename == '/x' || offset == 1", "--by", "offset", "--", WORKLOAD, "calls=3")
    assert [row["by"] for row in rows(result)] == [{"offset": 1}]


def test_sums_are_exact_and_percentiles_near_for_any_64_bits(sandbox):
    draw = random.Random(2)
    values = {f"up to {bits} bits": [draw.choice(signs) * draw.getrandbits(draw.randint(1, bits))
                                     for _ in range(500)]
              for bits, signs in ((6, [1, -1]), (30, [-1]), (63, [1, -1]), (64, [1]))}
    values["ends"] = [2**64 - 1] * 3 + [-2**63, 0]
    lines = [call(comm=name, n=exact(value)) for name, some in values.items() for value in some]
    for row in rows(ask(sandbox, lines, "--by", "comm", "--sum", "n", "--hist", "n")):
        validate(row)
        assert row["sum"] == exact(sum(values[row["by"]["comm"]]))
        assert_percentiles(row, values.pop(row["by"]["comm"]))
    assert not values


def test_keys_beyond_the_limit_are_gathered_in_one_row(sandbox):
    keys = [*range(KEYS_MAX + 700), 5, 5, KEYS_MAX + 5]
    answer = [parse_line(line) for line in ask(sandbox, [call(n=key) for key in keys], "--by", "n", "--sum",
                                               "pid").stdout.splitlines()]
    assert [row["by"]["n"] for row in answer[:-2]] == [5, *range(5), *range(6, KEYS_MAX)]
    assert answer[-2] == {"type": "row", "by": {}, "overflow": True, "count": 701, "sum": 701 * 7}
    assert answer[-1]["samples"] == len(keys)


def test_histograms_beyond_the_memory_are_gathered_alike_by_query_and_follow(sandbox):
    lines = [call(key=key, n=n) for n in (1, exact(2**63), exact(-2**63)) for key in range(3000)]
    question = ["--by", "key", "--hist", "n"]
    answer = rows(ask(sandbox, lines, *question))
    kept = len(answer) - 1
    assert 500 < kept < 600 and [row["by"]["key"] for row in answer[:-1]] == list(range(kept))
    assert answer[-1]["overflow"]
    assert_percentiles(answer[-1], [1, 2**63, -2**63] * (3000 - kept))

    scripted = ScriptedDaemon(sandbox)
    follow = scripted.spawn_client("follow", "s", *question)
    scripted.accept().stream(*lines, end_line(1))
    assert of_type(parse_lines(follow.communicate(timeout=PATIENCE)[0]), "row") == answer


def test_a_name_is_kept_only_where_all_lines_agree(sandbox):
    lines = [call(fd=3, ret=-2, names={"fd": path, "ret": "ENOENT"}) for path in ("/a", "/b")]
    assert rows(ask(sandbox, lines, "--by", "fd,fields.ret"))[0]["names"] == {"fields.ret": "ENOENT"}
    assert [row["by"] for row in rows(ask(sandbox, lines, "--by", "names.fd"))] == [
        {"names.fd": "/a"}, {"names.fd": "/b"}]


def test_samples_spans_and_metrics_never_share_a_row(sandbox):
    span = {"type": "span", **at(1), "name": "io", "start": 0, "duration": 9, "comm": "task"}
    lines = [call(duration=4), span, span, metric(2, {"comm": "task"}, value=50)]
    assert [(row.get("of"), row["count"]) for row in rows(ask(sandbox, lines, "--by", "comm"))] == [
        (None, 1), ("span", 2)]
    assert [(row.get("of"), row["count"]) for row in rows(ask(sandbox, lines[1:], "--by", "comm"))] == [
        ("span", 2), ("metric", 50)]


def waits(seconds, unit, fast, slow, **keys):
    return metric(seconds, {"unit": unit}, "wait_seconds", "histogram", unit="seconds", count=fast + slow,
                  buckets=[[0.001, fast], ["+Inf", slow]], sum=fast * 0.0005 + slow * 2) | keys


def test_a_metric_answers_with_what_it_gained(sandbox):
    lines = [waits(1, "web", 10, 0), waits(1, "db", 1, 0), metric(1, {"dev": "sda"}, value=3),
             waits(11, "web", 30, 1), waits(12, "db", 0, 0, retired=True),
             waits(12, "", 1, 0, labels={"overflow": "idle"}), waits(13, "db", 2, 0)]
    question = ["--by", "unit", "--hist", "duration", "--sum", "duration"]
    web, db = rows(ask(sandbox, lines, *question))
    assert web == {"type": "row", "of": "metric", "name": "wait_seconds", "by": {"unit": "web"}, "count": 31,
                   "sum": 2_015_000_000, "p50": 10**6, "p90": 10**6, "p99": None,
                   "buckets": [[None, 10**6, 30], [10**6, None, 1]]}
    assert db["count"] == 3
    assert [(row["time"], row["count"]) for row in rows(
        ask(sandbox, lines, "--where", "unit == 'web'", "--by", "unit", "--every", "10s"))] == [
        (stamp(0), 10), (stamp(10), 21)]
    late = ask(sandbox, [*lines, waits(14, "web", 35, 1)], *question, "--since", stamp(5))
    assert [row["count"] for row in rows(late)] == [5, 2] and late.lines[-1]["unknown_increases"] == 1


def test_a_follower_counts_a_metric_from_when_it_joined(daemon, workload):
    daemon.start("s", workload, metrics=[{"name": "calls_total", "kind": "counter", "event": LSEEK,
                                          "labels": {"comm": "comm"}}], interval="50ms")
    workload.run("calls=17")
    watcher = daemon.subscribe("s")
    watcher.until(lambda line: line.get("value") == 17)
    follow = daemon.spawn_client("follow", "s", "--by", "comm")
    watcher.until(lambda line: line.get("value") == 17)
    workload.run("calls=5 name=new calls=3")
    daemon.stop("s")
    answer = of_type(parse_lines(follow.communicate(timeout=PATIENCE)[0]), "row")
    assert {row["by"]["comm"]: row["count"] for row in answer} == {"workload": 5, "new": 3}


TROUBLED = [call(0.5), call(0.6), call(2.5), {"type": "lost", "where": "kernel", "count": 40},
            {"type": "lost", "where": "paused", "count": None, "ts": at(3.5)["ts"], "until": at(6.5)["ts"]},
            call(6.7), call(7.5)]


def test_an_answer_tells_its_losses_and_gaps_even_if_nothing_matches(sandbox):
    row, kernel, paused, gap, end = ask(sandbox, TROUBLED, "--where", "pid == 1", "--sum", "pid").lines
    assert row == {"type": "row", "by": {}, "count": 0, "sum": 0, "incomplete": True}
    assert (kernel["count"], paused["count"], end["lost"], end["uncounted"]) == (40, None, 40, 1)
    assert gap == {"type": "gap", "where": "paused", "since": stamp(3.5), "until": stamp(6.5)}
    assert ask(sandbox, TROUBLED, "--by", "comm", "--table").text.splitlines() == [
        "COUNT  COMM",
        "    5  task",
        "--- not on record: from 2023-11-14 22:13:23 UTC to 2023-11-14 22:13:26 UTC (paused)",
        "",
        "5 samples, at least 40 lost (kernel: 40, paused: an unknown number); "
        "not all of the time is on record"]


def test_a_gap_of_under_a_second_shows_its_length(sandbox):
    pause = {"type": "lost", "where": "paused", "count": None, "ts": at(3.25)["ts"], "until": at(3.5)["ts"]}
    assert "--- not on record: from 2023-11-14 22:13:23 UTC for 250 ms (paused)" in ask(
        sandbox, [call(1), pause, call(4)], "--by", "comm", "--table").text.splitlines()


def test_the_course_over_time_tells_an_empty_interval_from_a_gap(sandbox):
    assert [(row["time"], row["count"], "incomplete" in row)
            for row in rows(ask(sandbox, TROUBLED, "--every", "1s"))] == [
        (stamp(0), 2, False), (stamp(1), 0, False), (stamp(2), 1, True), (stamp(3), 0, True),
        (stamp(6), 1, True), (stamp(7), 1, False)]
    assert ask(sandbox, TROUBLED[:4], "--every", "1s", "--table").text.splitlines() == [
        "TIME      COUNT  # = 1",
        "--- 2023-11-14",
        "22:13:20      2  ##",
        "22:13:21      0",
        "22:13:22      1  #",
        "--- lost in the interval of 22:13:22 (kernel: 40)",
        "",
        "3 samples, 40 lost"]
    assert "--- no lines from 22:13:21 to 22:13:22" in ask(sandbox, TROUBLED, "--every", "1s", "--by", "comm",
                                                           "--table").text


@pytest.mark.parametrize("zone, every, first", [
    ("Europe/Berlin", "1d", "2026-03-27"), ("Europe/Berlin", "1d", "2026-10-23"),
    ("Europe/Berlin", "2h", "2026-03-27"), ("Europe/Berlin", "1h", "2026-10-23"),
    ("America/Santiago", "1d", "2026-09-04"), ("Asia/Kathmandu", "1h", "2026-01-01"),
    ("Europe/Berlin", "7d", "2026-03-27")])
def test_intervals_go_by_the_local_clock(sandbox, zone, every, first):
    """In Santiago the change skips midnight. Some hours have no line, and all days have one."""
    begin = int(datetime.datetime.fromisoformat(first + "T00:00+00:00").timestamp()) - EPOCH
    quarters, expected, last = range(begin, begin + 4 * 86400, 900), [], None
    calls = [seconds for seconds in quarters if seconds // 14400 % 2 or seconds in (begin, quarters[-1])]
    for seconds in quarters:
        local = datetime.datetime.fromtimestamp(EPOCH + seconds, zoneinfo.ZoneInfo(zone))
        key = {"7d": local.isocalendar().week, "1d": local.day, "2h": local.hour // 2,
               "1h": (local.hour, local.fold)}[every]
        if key != last:
            expected.append([stamp(seconds), 0])
        expected[-1][1] += seconds in calls
        last = key
    command = "query", "--file", save(sandbox, list(map(call, calls))), "--every", every
    found = [[row["time"], row["count"]] for row in rows(sandbox.client(*command, env={"TZ": zone}))]
    assert found[1:] == expected[1:] and found[0][1] == expected[0][1]
    assert "no lines from" not in sandbox.client(*command, "--table", env={"TZ": zone}).text


@pytest.mark.parametrize("condition, count, remark", [
    ("state == TCP_SYN_SNT", 0, 'no line has the name "TCP_SYN_SNT"; did you mean "TCP_SYN_SENT"?'),
    ("state != OPEN", 1, "there are TCP_SYN_SENT"), ("flags & O_RDWR|O_CRAET", 1, 'mean "O_CREAT"'),
    ("state == TCP_SYN_SENT && flags == O_CREAT|O_RDWR", 1, ""), ("ret == EPERM", 0, "")])
def test_a_name_that_no_line_has_is_pointed_out(sandbox, condition, count, remark):
    line = call(state=2, flags=66, ret=-2,
                names={"state": "TCP_SYN_SENT", "flags": "O_RDWR|O_CREAT", "ret": "ENOENT"})
    result = ask(sandbox, [line], "--where", condition)
    assert len(of_type(result.lines, "sample")) == count
    assert remark in result.stderr and bool(remark) == bool(result.stderr)


@pytest.mark.parametrize("condition, remark", [
    ("filename > 5", "no line can match filename > 5, which compares text with a number"),
    ("ret == filename", "compares a number with text"), ("filename < comm", "treats text as a number"),
    ("size == 'big'", "a number that has no name"), ("size ~ 'b*'", "a number that has no name"),
    ("args == 1", "name an element"), ("ret == 'ENOET'", 'did you mean "ENOENT"'),
    ("filename == 'Absent' || comm == 'Absent' || unit == 'a.service'", ""), ("ret == 'EPERM'", ""),
    ("size == '8' || size ~ '8*' || args[0] == 3", ""), ("mixed > 5 || mixed == 'b'", "")])
def test_types_that_cannot_match_are_pointed_out(sandbox, condition, remark):
    lines = [call(filename="a", ret=-2, size=7, args=[1, 2], mixed=mixed, names={"ret": "ENOENT"})
             for mixed in ("a", 1)]
    result = ask(sandbox, lines, "--where", condition)
    assert not of_type(result.lines, "sample")
    assert remark in result.stderr and bool(remark) == bool(result.stderr)


@pytest.mark.parametrize("condition", ["comm == 5", "unit > 5", "pid == 'me'", "names.ret == 2"])
def test_types_that_differ_in_every_event_are_refused(sandbox, condition):
    assert f"{condition} compares" in ask(sandbox, [], "--where", condition, status=2).stderr


@pytest.mark.parametrize("command", [("query", "s"), ("follow", "s", "--from", "start")])
def test_a_mistyped_field_is_pointed_out_though_no_line_came(daemon, workload, command):
    daemon.start("s", workload)
    workload.exit()
    for option, value in ("--by", "{}"), ("--where", "{} > 0"):
        assert 'did you mean "offset"' in daemon.client(*command, option, value.format("ofset")).stderr
        assert "field" not in daemon.client(*command, option, value.format("offset")).stderr


def test_a_stream_without_events_or_field_names_says_that_it_cannot_tell(sandbox):
    assert 'whether there is a field "ofset"' in ask(sandbox, [], "--by", "ofset").stderr


def test_a_follower_hears_of_its_mistake_though_the_stream_falls_silent(sandbox):
    scripted = ScriptedDaemon(sandbox)
    follower = scripted.spawn_client("follow", "s", "--where", "state == TCP_SYN_SNT")
    connection = scripted.accept().stream(call(state=2, names={"state": "TCP_SYN_SENT"}) | {"seq": 1})
    wait_until(lambda: 'so far, no line has the name "TCP_SYN_SNT"' in follower.log.read_text(), "the remark")
    connection.close()


def test_a_live_pause_is_a_gap(daemon, workload):
    daemon.start("s", workload)
    daemon.call("session.pause", name="s")
    daemon.call("session.resume", name="s")
    workload.exit()
    lines = daemon.client("follow", "s", "--from", "start", "--by", "comm").lines
    assert [(line["type"], line.get("where")) for line in lines] == [
        ("lost", "paused"), ("gap", "paused"), ("end", None)]


def test_follow_and_query_tell_the_time_before_a_session_began(daemon, workload):
    daemon.start("s", workload)
    workload.run("calls=4")
    workload.exit()
    wait_until(lambda: daemon.status("s")["state"] == "ended")
    started = daemon.subscribe("s").take(1, "session")[0]["started"]
    for command in ("follow", "query"):
        row, gap, *_ = daemon.client(command, "s", "--since", stamp(0), "--by", "comm").lines
        assert row == {"type": "row", "by": {"comm": "workload"}, "count": 4, "incomplete": True}
        assert (gap["where"], gap["since"], gap["until"][:19]) == ("unrecorded", stamp(0), started[:19])


def test_follow_says_when_the_totals_of_metrics_come(sandbox):
    scripted = ScriptedDaemon(sandbox)
    terminal = Terminal(sandbox, "--socket", scripted.socket, "follow", "s")
    scripted.accept().stream(metric(1, {}, value=4))
    terminal.wait_for("totals come at the end")
    terminal.tmux("send-keys", "C-c")
    terminal.wait_for("4  calls_total(.|\n)*^status 0")


def test_a_cursor_file_gives_what_happened_since_the_last_answer(sandbox, daemon, workload):
    daemon.start("s", workload)
    for calls in (3, 4):
        path = sandbox.path / f"answer-{calls}"
        with path.open("wb") as output:
            follow = daemon.spawn_client("follow", "s", "--cursor-file", sandbox.path / "cursor", "--every",
                                         "50ms", stdout=output)
        workload.run(f"calls={calls}")
        wait_until(lambda: sum(map(int, re.findall(r'"count":(\d+)', path.read_text()))) == calls)
        follow.send_signal(signal.SIGINT)
        follow.wait(PATIENCE)
        assert parse_lines(path.read_bytes())[-1]["samples"] == calls


@pytest.mark.parametrize("options, message", [
    ("--by ofset", 'did you mean "offset"'),
    ("--sum comm", "--sum needs a number"),
    ("--by comm,comm", "named twice"),
    ("--by a,b,c,d,e,f,g,h,i", "at most 8"),
    ("--by 42", "expected a value of a line"),
    ("--every 0", "from 1ms"),
    ("--top 3", "--top needs --by"),
    ("--by comm --top x", "expected a number of rows"),
    ("--where 'offset >'", "--where"),
    ("--by comm -o rows.svg", "not of rows"),
])
def test_a_wrong_question_is_refused(sandbox, daemon, workload, options, message):
    daemon.start("s", workload)
    workload.run("calls=1")
    workload.exit()
    wait_until(lambda: daemon.status("s")["state"] == "ended")
    for command, rest in ((["follow", "s", "--from", "start"], []), (["query", "s"], []),
                          (["trace", "-e", LSEEK], ["--", WORKLOAD, "calls=1"])):
        result = daemon.client(*command, *shlex.split(options), *rest, status=2, cwd=sandbox.path)
        assert message in result.stderr and not result.stdout


def test_a_table_fits_the_terminal_and_keeps_text_as_text(sandbox):
    long = "/start/" + "x" * 200 + "/end"
    lines = [call(comm="日本\x1b[2J", filename=long, ret=-2, duration=1_500_000, names={"ret": "ENOENT"})] * 2
    terminal = Terminal(sandbox, "query", "--file", save(sandbox, [call(ret=3, duration=20), *lines]), "--by",
                        "comm,filename,ret", "--sum", "duration")
    screen = terminal.wait_for("^status 0")
    assert re.fullmatch(r"COUNT    SUM  COMM         FILENAME +RET", screen[0])
    assert re.fullmatch(r"    2   3 ms  日本\\x1b\[2J  /start/x+\.\.\.x+/end  ENOENT", screen[1])
    assert len(screen[1]) + len("日本") == 100
    assert re.fullmatch(r"    1  20 ns  task         - +3", screen[2])
    assert screen[3:5] == ["", "3 samples, sum 3 ms, 0 lost"]


def test_a_histogram_has_percentiles_and_bars(sandbox):
    lines = [call(duration=value) for value in [600] * 10 + [3000] * 5 + [10**9]]
    assert ask(sandbox, lines, "--hist", "duration", "--table").text.splitlines() == [
        "COUNT     P50      P90     P99  MAX",
        "   16  600 ns  2.98 us  998 ms  1 s",
        "",
        "duration:",
        "   512 ns .. 1.02 us  10 " + "#" * 50,
        "  1.02 us .. 2.05 us   0",
        "  2.05 us .. 4.09 us   5 " + "#" * 25,
        "          ...",
        "   537 ms ..  1.07 s   1 #####",
        "",
        "16 samples, 0 lost"]


def test_intervals_appear_live_and_ctrl_c_prints_the_totals_once(sandbox, daemon, workload):
    terminal = Terminal(sandbox, "--socket", daemon.socket, "trace", "-e", LSEEK, "-p", workload.pid,
                        "--every", "500ms")
    terminal.wait_for(r"^[\d:.]+ +0$")
    workload.run("calls=1")
    terminal.wait_for(r"^[\d:.]+ +1  #$")
    terminal.tmux("send-keys", "C-c")
    screen = terminal.wait_for("1 sample, 0 lost\nstatus 0")
    assert sum("0 lost" in row for row in screen) == 1


def test_the_totals_of_metrics_are_printed_once_and_sorted(sandbox):
    scripted = ScriptedDaemon(sandbox)
    follow = scripted.spawn_client("follow", "s", "--table", env={"TZ": "UTC"})
    scripted.accept().stream(metric(1, {"a": "x"}, value=1), metric(1, {}, "other_total", value=4),
                             metric(2, {"a": "y"}, value=7), metric(3, {"a": "x"}, value=2), end_line(9))
    assert [row.split() for row in follow.communicate(timeout=PATIENCE)[0].decode().splitlines()] == [
        [], ["---", "totals", "at", "22:13:23.000000"], ["7", "calls_total", "a=y"],
        ["2", "calls_total", "a=x"], ["4", "other_total"]]


def test_an_output_gets_the_format_that_its_name_implies(sandbox, daemon, workload):
    stream, path = sandbox.path / "calls.json", sandbox.path / "calls.folded"
    daemon.client("trace", "-e", LSEEK, "-o", stream, "--", WORKLOAD, "calls=5")
    expected = sandbox.client("export", "--format", "folded", stream).text
    assert expected.endswith(" 5\n")
    daemon.start("s", workload)
    daemon.start("recorder", workload, recorder=True)
    workload.run("calls=5")
    daemon.subscribe("s").take(5, "sample")

    def written(*command, **run):
        daemon.client(command[0], "-o", path, *command[1:], **run)
        text = path.read_text()
        path.unlink()
        return text

    assert written("snapshot", "recorder") == expected
    assert written("query", "s") == expected
    workload.exit()
    assert written("follow", "s", "--from", "start") == expected
    assert written("trace", "-e", LSEEK, "--where", "offset > 1", "--", WORKLOAD, "calls=7", "exit=3",
                   status=3) == expected
    daemon.client("trace", "-e", "no:event", "-o", path, "--", "true", status=1)
    assert not list(sandbox.path.glob("*folded*"))


def test_ctrl_c_completes_an_export(sandbox, daemon, workload):
    path = sandbox.path / "calls.svg"
    terminal = Terminal(sandbox, "--socket", daemon.socket, "trace", "-e", LSEEK, "-p", workload.pid,
                        "-o", path)
    wait_until(lambda: any(info.get("subscribers") for info in daemon.sessions().values()), "a subscriber")
    workload.run("calls=2")
    terminal.tmux("send-keys", "C-c")
    assert not any("interrupted" in row for row in terminal.wait_for("2 samples, 0 lost\nstatus 0"))
    assert "2 samples" in path.read_text() and path.read_text().endswith("</svg>\n")


def test_the_examples_of_the_manual(sandbox, daemon):
    """One that shows no times must print exactly what it shows, and the others the same titles."""
    manual = (SOURCE / "docs/query.md").read_text()
    examples = re.findall(r"^    \$ perfstream (.*)\n((?:    .*\n|\n(?=    ))*)", manual, re.M)
    assert len(examples) == manual.count("$ perfstream") > 0
    for command, shown in examples:
        name, *words = shlex.split(command)
        shown = [row[4:] for row in shown.splitlines()]
        table = ["--table", "-o", "answer"] if shown else []
        daemon.client(name, *table, *words, status=1 if "/none" in command else 0, cwd=sandbox.path)
        printed = (sandbox.path / (table[-1] if shown else "cpu.svg")).read_text().splitlines()
        if not shown:
            assert printed[-1] == "</svg>"
        elif "--hist" in words or "--every" in words:
            assert shown[0].partition("#")[0].split() in [row.partition("#")[0].split() for row in printed]
        else:
            assert printed == shown
    for line in re.search(r"```json\n(.*?)```", manual, re.S)[1].splitlines():
        validate(parse_line(line.encode()))
