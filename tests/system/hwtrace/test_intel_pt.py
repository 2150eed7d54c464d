"""Intel PT in replays, against the log of a single-stepped program and against perf."""

import json
import random
import struct
import zlib
from pathlib import Path

import pytest

import pt_recording as pt
import recording
from harness import BUILD, WORKLOAD, corpus, need_root, need_tool, of_type, parse_lines

if "define HAVE_LIBIPT" not in (BUILD / "config.h").read_text():
    pytest.skip("this build has no libipt", allow_module_level=True)

PMU = Path("/sys/bus/event_source/devices/intel_pt")
PSB = b"\x02\x82" * 8
TRACE_BEGIN = 256
KINDS = {1: "unconditional jump", 3: "call", 5: "return", 9: "conditional jump", 257: "trace begin",
         531: "system call / trace end", 545: "asynchronous branch / trace end"}


@pytest.fixture(scope="module", params=[pt.START, 0], ids=["tsc", "no-tsc"])
def run(request):
    return pt.Run(tsc=request.param, sync=128)


@pytest.fixture
def path(sandbox):
    return sandbox.path / "perf.data"


def taken(lines):
    return [(int(line["from"], 16), int(line["to"], 16), line["flags"]) for line in of_type(lines, "branch")]


def logged(branches):
    return [branch[:3] for branch in branches]


def quickly(result):
    """For tests that read many streams whose form others have checked."""
    return json.loads(b"[" + result.stdout.rstrip().replace(b"\n", b",") + b"]")


def assert_one_stretch_missing(lines, run):
    """The branches are the log's first ones and its last ones, with a `lost` line where they meet."""
    [loss] = of_type(lines, "lost")
    before, after = taken(lines[:lines.index(loss)]), taken(lines[lines.index(loss):])
    expected = logged(run.branches)
    assert before and after and len(before) + len(after) < len(expected)
    assert before == expected[:len(before)]
    assert after[1:] == expected[1 - len(after):]
    source, target, flags = expected[-len(after)]
    assert after[0] in ((source, target, flags), (source, target, flags | TRACE_BEGIN))
    assert loss["count"] is None
    return loss


@pytest.mark.parametrize("plain", [0, 1], ids=["compressed-returns", "plain-returns"])
def test_replay_reproduces_the_log_and_perf_agrees(sandbox, path, plain):
    run = pt.Run(plain=plain, slice=7001, sync=512)
    lines = sandbox.client("replay", pt.save_thread(path, run)).lines
    branches = of_type(lines, "branch")
    assert len(run.branches) > 2000 and not of_type(lines, "lost")
    assert taken(lines) == logged(run.branches)
    assert [line["ts"] for line in branches] == [pt.nanoseconds(branch.tsc) for branch in run.branches]
    assert {line["flags"]: line["kind"] for line in branches} == KINDS
    assert {(line["pid"], line["tid"], line["comm"]) for line in branches} == {(run.pid, run.pid, run.name)}
    assert pt.perf_branches(sandbox, path) == [branch[:2] for branch in run.branches]


def test_both_ends_have_the_symbols_that_nm_knows(sandbox, path):
    run = pt.Run()
    rows = map(str.split, sandbox.run(need_tool("nm"), run.program).text.splitlines())
    starts = {row[2]: int(row[0], 16) for row in rows if len(row) == 3}
    branches = of_type(sandbox.client("replay", pt.save_thread(path, run)).lines, "branch")
    calls = [line for line in branches if line["kind"] == "call" and line.get("to_symbol") == "descend"]
    assert [line["from_symbol"] for line in calls] == ["main"] + ["descend"] * 80 + ["main"] + ["descend"] * 5
    for line in calls:
        assert (int(line["to"], 16), line["to_symbol_offset"], line["size"]) == (starts["descend"], 0, 5)
        assert int(line["from"], 16) == starts[line["from_symbol"]] + line["from_symbol_offset"]
        assert line["from_dso"] == line["to_dso"] == str(run.program)


@pytest.mark.long
def test_a_dynamic_program_is_followed_through_its_libraries_from_a_pipe(sandbox, path):
    run = pt.Run(flags=())
    data = pt.save_thread(path, run, form=recording.pipe_form).read_bytes()
    lines = quickly(sandbox.client("replay", "-", input=data))
    assert taken(lines) == logged(run.branches)
    assert {line.get("from_dso") for line in lines} == {None, *(row[-1] for row in run.maps)}


def test_two_programs_that_share_three_cpus_come_out_in_time_order(sandbox, path):
    # The two have different code at the same addresses.
    both = [pt.Run(slice=1000), pt.Run(701, ("-static", "-Os"), slice=1000, tsc=pt.START + 1000)]
    expected = pt.save_cpus(path, both, cpus=3)
    lines = sandbox.client("replay", path).lines
    branches = of_type(lines, "branch")
    assert not of_type(lines, "lost") and not any("late" in line for line in branches)
    assert [(line["pid"], line["cpu"], line["comm"]) for line in branches] == [
        (pid, cpu, f"branching{pid}") for pid, cpu, _ in expected]
    assert taken(lines) == logged(branch for _, _, branch in expected)


def test_a_stream_stored_in_padded_pieces_is_whole(sandbox, path, run):
    cuts = [0, *sorted(random.Random(1).sample(range(1, len(run.trace)), 200)), len(run.trace)]
    buffers = [pt.buffer(run.trace[start:end], start, run.pid) for start, end in zip(cuts, cuts[1:])]
    lines = quickly(sandbox.client("replay", pt.save_thread(path, run, buffers)))
    assert taken(lines) == logged(run.branches) and not of_type(lines, "lost")


def snapshots(run, padding, size=600):
    """Windows that overlap by about a third, and end wherever that falls: mostly inside a packet. Their
    stored offsets say nothing, so none ends in a regular loop, such as some C libraries begin with."""
    dice, start, buffers = random.Random(padding), 0, []
    while not buffers or start + size // 2 < len(run.trace):
        end = start + size + dice.randrange(50)
        while end < len(run.trace) and len(zlib.compress(run.trace[end - size // 3:end])) < 70:
            end += 50
        buffers.append(pt.buffer(run.trace[start:end], 0, run.pid, padding=padding))
        start = end - size // 3 - dice.randrange(100)
    return buffers + [pt.buffer(run.trace[-size:], 0, run.pid, padding=padding)]


@pytest.mark.parametrize("padding", range(8))
def test_overlapping_snapshots_give_each_branch_once(sandbox, path, run, padding):
    buffers = snapshots(run, padding)
    lines = quickly(sandbox.client("replay", pt.save_thread(path, run, buffers, snapshots=True)))
    assert len(buffers) > 5 and not of_type(lines, "lost")
    assert taken(lines) == logged(run.branches)


@pytest.mark.parametrize("padding", [0, 3, 7])
def test_a_missing_snapshot_is_reported_and_nothing_is_invented(sandbox, path, run, padding):
    buffers = snapshots(run, padding)
    del buffers[2]
    lines = sandbox.client("replay", pt.save_thread(path, run, buffers, snapshots=True)).lines
    loss = assert_one_stretch_missing(lines, run)
    assert (loss["where"], loss["tid"]) == ("decoder", run.pid) and "between two buffers" in loss["reason"]


def test_damage_loses_only_the_stretch_up_to_the_next_synchronisation_point(sandbox, path, run):
    start = run.trace.index(PSB, len(run.trace) // 2)
    end = run.trace.index(PSB, start + len(PSB))
    damaged = run.trace[:start + 18] + b"\x02\xff" * 16 + run.trace[start + 50:]
    lines = sandbox.client("replay", pt.save_thread(path, run, [pt.buffer(damaged, tid=run.pid)])).lines
    loss = assert_one_stretch_missing(lines, run)
    assert "damaged" in loss["reason"]
    rest = sandbox.client("replay", pt.save_thread(path, run, [pt.buffer(run.trace[end:], tid=run.pid)]))
    assert taken(lines[lines.index(loss):]) == taken(quickly(rest))


def test_a_truncated_area_is_the_kernels_loss(sandbox, path, run):
    stop = run.trace.index(PSB, len(run.trace) // 3) + 100
    resume = run.trace.index(PSB, 2 * stop)
    told = run.side_band(pt.AUX, struct.pack("<QQQ", 0, stop, 1), pt.START + 1)
    records = [pt.buffer(run.trace[:stop] + run.trace[resume:], tid=run.pid), told]
    lines = sandbox.client("replay", pt.save_thread(path, run, records)).lines
    [loss] = of_type(lines, "lost")
    assert loss["where"] == "kernel" and "AUX area was full" in loss["reason"]
    got, expected = [each[:2] for each in taken(lines)], [branch[:2] for branch in run.branches]
    same = next(index for index, pair in enumerate(zip(got, expected)) if pair[0] != pair[1])
    assert 0 < same < len(got) < len(expected) and got[same:] == expected[same - len(got):]


def test_a_program_that_is_gone_is_reported_and_not_guessed(sandbox, path):
    run = pt.Run()
    run.maps = [[*row[:-1], "/no/such/program"] for row in run.maps]
    lines = sandbox.client("replay", pt.save_thread(path, run)).lines
    assert {line["kind"] for line in of_type(lines, "branch")} == {"trace begin"}
    assert len(of_type(lines, "lost")) == run.trace.count(PSB)
    assert all(line["reason"].endswith("has changed: /no/such/program") for line in of_type(lines, "lost"))


def test_a_replay_of_other_events_leaves_the_trace_out(client):
    lines = client("replay", "-e", "cycles", corpus() / "quipper/perf.data.intel_pt-4.14").lines
    assert {line["type"] for line in lines} == {"session", "sample", "end"}


@pytest.mark.parametrize("name", ["perf.data.intel_pt-4.14", "perf.data.piped.intel_pt-4.14"])
def test_real_traces_report_their_missing_code_when_perf_does(sandbox, name):
    file = corpus() / "quipper" / name
    lines = sandbox.client("replay", file).lines
    losses = of_type(lines, "lost")
    assert all(line["reason"].startswith("no code at 0x") for line in losses)
    assert any(line["reason"].endswith("/lib64/ld-2.23.so") for line in losses)
    # Only packets that hold both ends can tell a branch here.
    assert {line["kind"] for line in of_type(lines, "branch")} <= {KINDS[257], KINDS[545]}
    if "piped" not in name:
        errors = sandbox.run(need_tool("perf"), "script", "-i", file, "--itrace=e", "--ns").text
        first, address = losses[0], losses[0]["reason"].split()[3].rstrip(":")
        seconds, rest = divmod(first["ts"], 10**9)
        assert f"{seconds}.{rest:09} cpu {first['cpu']} pid 3174 tid {first['tid']} ip {address} " in errors


def test_a_host_without_the_hardware_says_so(daemon):
    if PMU.exists():
        pytest.skip("this machine has Intel PT")
    result = daemon.client("trace", "-e", "intel_pt//u", "--", "true", status=1)
    assert "Intel PT" in result.stderr and not result.stdout


@pytest.mark.skipif(not PMU.exists(), reason="this machine has no Intel PT")
@pytest.mark.parametrize("recorder", [False, True])
def test_hardware_traces_every_call_of_the_workload(daemon, workload, recorder):
    need_root()
    daemon.start("s", workload, events=["intel_pt//u"], recorder=recorder)
    workload.run("calls=100")
    lines = parse_lines(daemon.client("snapshot", "s").stdout) if recorder else daemon.collect("s")
    branches = of_type(lines, "branch")
    assert not of_type(lines, "lost")
    assert sum(line["kind"] == KINDS[531] for line in branches) >= 100
    assert str(WORKLOAD) in {line.get("from_dso") for line in branches}
