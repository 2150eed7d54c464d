"""Every event arrives once and in order, or is counted where it was lost."""

import datetime
import os
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import (LSEEK, NUMBERED_FD, WORKLOAD, Code, lanes, lost, need_tool, numbers, of_type, parse_line,
                     parse_lines, refused, samples, wait_until)

WRITE = "syscalls:sys_enter_write"


def assert_in_time_order(lines):
    stamps = [line["ts"] for line in samples(lines) if not line.get("late")]
    assert stamps == sorted(stamps)


def assert_numbered_without_gap(lines):
    """Each line has the next seq, but for those that a subscriber's `lost` line stands for."""
    expected = 1
    for line in lines[1:]:
        assert line.get("seq", line.get("from_seq")) == expected, line
        expected = line.get("seq", line.get("to_seq")) + 1


def test_first_event_has_all_that_the_contract_promises(daemon, make_workload):
    workload = make_workload("cpu=1", "name=numbered")
    info = daemon.start("web", workload)
    before, wall_before = time.monotonic_ns(), time.time()
    workload.run("from=41 calls=1")
    after, wall_after = time.monotonic_ns(), time.time()
    session, sample, end = daemon.collect("web")

    with open("/proc/sys/kernel/random/boot_id") as file:
        boot_id = file.read().strip()
    assert session.items() >= {"type": "session", "version": 1, "name": "web", "id": info["id"],
                               "host": socket.gethostname(), "boot_id": boot_id}.items()
    assert sample.items() >= {"type": "sample", "seq": 1, "event": LSEEK, "pid": workload.pid,
                              "tid": workload.pid, "comm": "numbered"}.items()
    assert {sample["cpu"]} == os.sched_getaffinity(workload.pid)
    assert sample["fields"].items() >= {"fd": NUMBERED_FD, "offset": 41, "whence": os.SEEK_SET}.items()
    assert before <= sample["ts"] <= after
    wall = datetime.datetime.strptime(sample["time"][:26] + "Z", "%Y-%m-%dT%H:%M:%S.%f%z").timestamp()
    assert wall_before - 0.01 <= wall <= wall_after + 0.01
    assert end.items() >= {"type": "end", "seq": 2, "samples": 1, "lost": 0, "reason": "stopped"}.items()


def test_half_a_million_calls_of_a_hopping_task_arrive_once_and_in_order(daemon, workload):
    # Rings and backlog hold it all, so the outcome does not depend on how the machine shares its CPUs.
    ring = "64M" if os.cpu_count() <= 4 else "16M"
    daemon.start("hop", workload, ring=ring, backlog="256M")
    stream = daemon.subscribe("hop")
    with ThreadPoolExecutor() as pool:
        data = pool.submit(stream.connection.file.read)
        workload.run("hop=2500 calls=500000")
        daemon.stop("hop")
    _, *lines, end, _ = data.result().split(b"\n")

    last_ts, cpus = 0, set()
    for number, line in enumerate(map(parse_line, lines)):
        if line["seq"] != number + 1 or line["fields"]["offset"] != number or line["ts"] < last_ts:
            pytest.fail(f"call {number} should be here: {line}")
        last_ts = line["ts"]
        cpus.add(line["cpu"])
    assert len(lines) == parse_line(end)["samples"] == 500_000
    assert len(cpus) >= min(2, len(os.sched_getaffinity(0)))


def test_tasks_on_all_cpus_are_merged_by_time(daemon, workload):
    daemon.start("merge", workload, ring="4M")
    workload.run("threads=4 hop=500 calls=5000")
    lines = daemon.collect("merge")
    assert lanes(lines) == {lane: list(range(5000)) for lane in (1, 2, 3, 4)}
    assert_in_time_order(lines)
    assert_numbered_without_gap(lines)


def test_events_of_a_session_share_one_order(daemon, workload):
    daemon.start("both", workload, events=["syscalls:sys_e*_lseek"])
    workload.run("hop=7 calls=100")
    events = [line["event"] for line in samples(daemon.collect("both"))]
    assert events == [LSEEK, "syscalls:sys_exit_lseek"] * 100


def test_lone_event_is_delivered_while_the_session_runs(daemon, workload):
    daemon.start("quiet", workload)
    stream = daemon.subscribe("quiet", "now")
    for number in range(3):
        workload.run("calls=1")
        assert numbers(stream.take(1)) == [number]


def test_records_wrap_a_small_ring_at_many_positions(daemon, workload):
    daemon.start("wrap", workload, ring="4K", events=[LSEEK, "syscalls:sys_exit_lseek"])
    stream = daemon.subscribe("wrap")
    for _ in range(20):
        workload.run("cpu=0 calls=19")
        stream.take(2 * 19)
    assert numbers(samples(stream.lines)[::2]) == list(range(20 * 19))


@pytest.mark.parametrize("afterwards", [0, 5], ids=["then silence", "then more"])
def test_overflow_is_counted_exactly_and_once(daemon, workload, afterwards):
    daemon.start("tiny", workload, ring="4K")
    stream = daemon.subscribe("tiny")
    with daemon.frozen():
        workload.run("hop=1000 calls=10000")
    stream.until(lambda _: len(samples(stream.lines)) + lost(stream.lines) >= 10000)
    workload.run(f"hop=1 calls={afterwards}")
    daemon.stop("tiny")
    lines = stream.finish()

    received = numbers(lines)
    assert lost(lines, "kernel") > 5000
    assert len(received) + lost(lines) == 10000 + afterwards
    assert received == sorted(set(received)) and set(received) >= set(range(10000, 10000 + afterwards))
    assert (lines[-1]["samples"], lines[-1]["lost"]) == (len(received), lost(lines))
    assert all("cpu" in line for line in of_type(lines, "lost"))


def test_overflow_just_before_the_targets_exit_is_counted(daemon, workload):
    daemon.start("tiny", workload, ring="4K")
    stream = daemon.subscribe("tiny")
    with daemon.frozen():
        workload.run("threads=3 calls=3000")
        workload.run("forks=2 calls=500")
        workload.exit()
    lines = stream.finish()
    assert lost(lines) > 0 and len(samples(lines)) + lost(lines) == 10000


def test_steady_overflow_adds_up(daemon, workload):
    daemon.start("tiny", workload, ring="4K", backlog="64M")
    workload.run("hop=5000 calls=100000")
    lines = daemon.collect("tiny")
    assert len(samples(lines)) + lost(lines) == 100000
    assert numbers(lines) == sorted(set(numbers(lines)))


def test_lost_side_band_records_are_not_counted_as_samples(daemon, workload):
    daemon.start("renames", workload, ring="4K")
    with daemon.frozen():
        workload.run("cpu=0 calls=1000")
        for _ in range(400):
            workload.run("name=again " * 60 + "calls=1")
    lines = daemon.collect("renames")
    assert len(samples(lines)) + sum(line["count"] or 0 for line in of_type(lines, "lost")) == 1400


def test_stuck_subscriber_is_told_what_it_missed_while_another_misses_nothing(daemon, workload):
    daemon.start("fan", workload, backlog="512K")
    stuck, prompt = daemon.subscribe("fan"), daemon.subscribe("fan")
    for _ in range(30):
        workload.run("calls=500")
        prompt.take(500)
    daemon.stop("fan")

    assert numbers(prompt.finish()) == list(range(15000)) and not of_type(prompt.lines, "lost")
    lines = stuck.finish()
    assert lost(lines, "subscriber") > 0 and len(samples(lines)) + lost(lines) == 15000
    assert all(line == prompt.lines[line["seq"]] for line in lines if "seq" in line)
    assert_numbered_without_gap(lines)


def test_subscriber_that_missed_a_loss_report_still_adds_up(daemon, workload):
    daemon.start("both", workload, ring="4K", backlog="16K")
    with daemon.frozen():
        workload.run("calls=1000")
    for total in range(1020, 1400, 20):
        workload.run("calls=20")
        wait_until(lambda: (info := daemon.status("both"))["samples"] + info["lost"] == total)
    lines = daemon.collect("both")
    assert lost(lines, "subscriber") > 0 and len(samples(lines)) + lost(lines) == total


def test_cursor_resumes_without_gap_or_repeat(daemon, workload):
    daemon.start("resume", workload)
    workload.begin("rate=10000 calls=2000")
    received, cursor = [], "start"
    for count in (1, 499, 3, 997, 500):
        stream = daemon.subscribe("resume", cursor)
        received += numbers(stream.take(count))
        cursor = stream.cursor
        stream.close()
    assert received == list(range(2000))


def test_cursor_that_is_too_old_gets_the_exact_loss(daemon, workload):
    info = daemon.start("old", workload, backlog="16K")
    workload.run("calls=2000")
    wait_until(lambda: daemon.status("old")["samples"] == 2000)
    stream = daemon.subscribe("old", f"{info['id']}:10")
    daemon.stop("old")
    _, gap, *rest = stream.finish()
    first = numbers(rest)[0]
    assert gap.items() >= {"type": "lost", "where": "subscriber", "from_seq": 11, "count": first - 10}.items()
    assert numbers(rest) == list(range(first, 2000))


def test_cursor_of_another_session_is_refused(daemon, workload):
    old = daemon.start("same name", workload)
    daemon.stop("same name")
    new = daemon.start("same name", workload)
    workload.run("calls=10")
    with refused(Code.CURSOR) as error:
        daemon.subscribe("same name", f"{old['id']}:0")
    assert error.value.data["id"] == new["id"] != old["id"]


@pytest.mark.parametrize("cursor", ["", "yesterday", "{id}", "{id}:", "{id}:-1", "{id}:1x", "{id}:5000",
                                    "{id}:18446744073709551616"])
def test_cursor_that_cannot_be_is_refused(daemon, workload, cursor):
    info = daemon.start("s", workload)
    with refused((Code.PARAMS, Code.CURSOR)):
        daemon.subscribe("s", cursor.format(id=info["id"]))


def test_subscribing_from_now_leaves_out_the_past(daemon, workload):
    daemon.start("now", workload)
    workload.run("calls=10")
    wait_until(lambda: daemon.status("now")["samples"] == 10)
    stream = daemon.subscribe("now", "now")
    workload.run("calls=2")
    daemon.stop("now")
    assert numbers(stream.finish()) == [10, 11]


def test_each_subscriber_has_its_own_event_filter(daemon, workload):
    daemon.start("mixed", workload, events=[LSEEK, WRITE])
    seeks, writes, everything = (daemon.subscribe("mixed", events=[glob]) for glob in ("*lseek", WRITE, "*"))
    workload.run("calls=5")
    daemon.stop("mixed")
    assert [line["event"] for line in samples(everything.finish())] == [LSEEK] * 5 + [WRITE]
    for stream, chosen, other in (seeks, "*lseek", WRITE), (writes, WRITE, LSEEK):
        header, *lines = stream.finish()
        assert header["selected"] == [chosen]
        assert lines == [line for line in everything.lines[1:] if line.get("event") != other]


def test_half_closed_subscriber_gets_the_whole_stream(daemon, workload):
    daemon.start("half", workload)
    connection = daemon.connect()
    connection.send(b'{"jsonrpc":"2.0","id":1,"method":"session.subscribe","params":{"name":"half"}}\n')
    connection.socket.shutdown(socket.SHUT_WR)
    assert "result" in connection.receive()
    workload.run("calls=3000")
    daemon.stop("half")
    lines = parse_lines(connection.file.read())
    assert numbers(lines) == list(range(3000)) and lines[-1]["type"] == "end"


def test_vanished_subscribers_of_a_silent_session_are_let_go(daemon, workload):
    daemon.start("silent", workload)
    streams = [daemon.subscribe("silent") for _ in range(4)]
    streams[0].connection.socket.shutdown(socket.SHUT_WR)
    assert daemon.status("silent")["subscribers"] == 4
    for stream in streams:
        stream.close()
    wait_until(lambda: daemon.status("silent")["subscribers"] == 0, "the subscribers to be dropped")


def test_awkward_names_and_integers_come_through_jq(daemon, sandbox):
    names = ["café ☕".encode(), b'a"b\\c/d', b"\x01\t\n\r\x1b[2J\x7f", b"\xffA", b"cut \xe2\x82",
             b"\xed\xa0\x80", b"\xc0\xaf", b"\xf4\x90\x80\x80", "\u2028😀".encode(), b"fifteen bytes!!"]
    integers = [sign * (2**power + step) for power in (31, 32, 53) for step in (-1, 0, 1) for sign in (1, -1)]
    integers += [2**63 - 1, -2**63, -1, 0]
    cases = [(names[index % len(names)], integer) for index, integer in enumerate(integers)]
    steps = [step for name, integer in cases
             for step in (f"hexname={name.hex()}", f"from={integer % 2**64}", "calls=1")]
    stream = daemon.client("trace", "-e", LSEEK, "--", WORKLOAD, *steps).stdout
    direct = samples(parse_lines(stream))[-len(cases):]
    through_jq = samples(parse_lines(sandbox.run(need_tool("jq"), "-c", ".", input=stream).stdout))

    for (name, integer), line, seen in zip(cases, direct, through_jq[-len(cases):], strict=True):
        assert seen["fields"] == line["fields"] and seen["comm"] == line["comm"]
        assert seen["fields"]["offset"] == (integer if abs(integer) < 2**53 else str(integer))
        assert (bytes.fromhex(seen["bytes"]["comm"]) if "bytes" in seen else seen["comm"].encode()) == name
        assert ("bytes" in seen) == ("\ufffd" in name.decode(errors="replace")) == ("\ufffd" in seen["comm"])
