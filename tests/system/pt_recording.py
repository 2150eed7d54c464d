"""Intel PT without the hardware: a program is single-stepped, and its trace put in a perf.data."""

import atexit
import collections
import functools
import itertools
import platform
import struct
from pathlib import Path

import pytest

import recording
from call_trees import build
from harness import PATIENCE, Sandbox, need_tool, program

TOOL = "tests/tools/step_libipt"
PMU, TSC_BIT, PLAIN_RETURNS_BIT, BRANCH_BIT = 8, 1 << 10, 1 << 11, 1 << 13
START = 10**12  # the time stamp counter at the first instruction
FIELDS = recording.FIELDS | recording.CPU
COMM, EXIT, MMAP2, AUX, ITRACE_START, SWITCH = 3, 4, 10, 11, 12, 14
SWITCH_OUT = COMM_EXEC = 1 << 13

Branch = collections.namedtuple("Branch", "source target flags tsc")
Slice = collections.namedtuple("Slice", "data first last branches")


def nanoseconds(tsc):
    return 5_000_000 + tsc * 3 // 2


@functools.cache
def _stepped(flags):
    """Stepping takes seconds, so each build of the program does it once."""
    if platform.machine() != "x86_64":
        pytest.skip("the tool that makes Intel PT single-steps x86-64 programs")
    sandbox = Sandbox()
    atexit.register(sandbox.cleanup.close)
    path = build(sandbox.path / "branching", *flags, source="branching.c")
    sandbox.run(program(TOOL), sandbox.path, path, timeout=10 * PATIENCE)
    return sandbox, path


class Run:
    """A trace of programs/branching.c, compiled with `flags`. The options are those of the tool."""

    def __init__(self, pid=700, flags=("-static",), **options):
        self.pid, self.options, self.name = pid, {"tsc": START} | options, f"branching{pid}"
        sandbox, self.program = _stepped(flags)
        folder = sandbox.path
        sandbox.run(program(TOOL), *(f"{key}={value}" for key, value in self.options.items()), folder)
        self.trace = (folder / "trace").read_bytes()
        self.maps = [row for row in map(str.split, (folder / "maps").read_text().splitlines())
                     if "x" in row[1] and row[-1].startswith(("/", "[vdso]"))]
        parts = [part.splitlines() for part in (folder / "log").read_text().split("slice ")[1:]]
        heads = [[int(word) for word in part[0].split()] for part in parts]
        ends = [head[0] for head in heads[1:]] + [len(self.trace)]
        self.slices = [Slice(self.trace[head[0]:end], *head[1:],
                             [Branch(*map(int, row.split())) for row in part[1:]])
                       for head, end, part in zip(heads, ends, parts)]
        self.branches = [branch for each in self.slices for branch in each.branches]

    def side_band(self, kind, body, tsc, cpu=0, misc=2):
        sample_id = struct.pack("<iiQQQ", self.pid, self.pid, nanoseconds(tsc), cpu, 1)
        return recording.record(kind, recording.pad(body) + sample_id, misc)

    def started(self):
        ids = struct.pack("<ii", self.pid, self.pid)
        yield self.side_band(COMM, ids + self.name.encode() + b"\0", START - 100, misc=COMM_EXEC | 2)
        for span, _, offset, device, inode, path in self.maps:
            start, end, major, minor = (int(word, 16) for word in (*span.split("-"), *device.split(":")))
            body = struct.pack("<QQQIIQQII", start, end - start, int(offset, 16), major, minor,
                               int(inode), 0, 5, 2)
            yield self.side_band(MMAP2, ids + body + path.encode() + b"\0", START - 90)

    def exited(self):
        body = struct.pack("<iiiiQ", self.pid, 1, self.pid, 1, nanoseconds(2 * START))
        return self.side_band(EXIT, body, 2 * START)


def buffer(data, offset=0, tid=-1, cpu=-1, padding=None):
    """perf pads to a multiple of 8."""
    data = recording.pad(data) if padding is None else data + bytes(padding)
    header = struct.pack("<QQQIiiI", len(data), offset, START, max(cpu, 0), tid, cpu, 0)
    return recording.record(71, header) + data


def save(path, run, records, snapshots=False, per_cpu=False, form=recording.file_form):
    timed = bool(run.options["tsc"])
    config = 1 | BRANCH_BIT | TSC_BIT * timed | PLAIN_RETURNS_BIT * run.options.get("plain", 0)
    attr = bytearray(recording.attr(PMU, config, FIELDS))
    exclude_kernel, sample_id_all, context_switch = 1 << 5, 1 << 18, 1 << 26
    attr[40:48] = struct.pack("<Q", exclude_kernel | sample_id_all | context_switch * per_cpu)
    info = struct.pack("<II17Q", 1, 0, PMU, 1, 3, nanoseconds(0), 1, TSC_BIT, PLAIN_RETURNS_BIT, 2 * per_cpu,
                       snapshots, per_cpu, 1 << 9, 15 << 14, 0, 0, 2, 0, 0)
    host = platform.uname()  # only this kernel's own recordings have its vDSO
    features = {recording.ARCH: recording.text("x86_64"), recording.HOSTNAME: recording.text(host.node),
                recording.OSRELEASE: recording.text(host.release)}
    Path(path).write_bytes(form([recording.record(70, info), *records], [bytes(attr)], features))
    return path


def save_thread(path, run, buffers=None, **options):
    buffers = [buffer(run.trace, tid=run.pid)] if buffers is None else buffers
    return save(path, run, [*run.started(), *buffers, run.exited(), recording.ROUND], **options)


def save_cpus(path, runs, cpus):
    """The runs' slices go round the CPUs in the order of their times. Returns (pid, cpu, branch) for each."""
    turns = sorted(((each, run) for run in runs for each in run.slices), key=lambda turn: turn[0].first)
    records = [each for run in runs for each in run.started()]
    offsets, expected = [0] * cpus, []
    for (each, run), cpu in zip(turns, itertools.cycle(range(cpus))):
        # As in the kernel, the trace starts before the switch is recorded and ends after the next one is.
        leaves = max(each.last - 2, *(branch.tsc + 1 for branch in each.branches if not branch.source))
        records += [buffer(each.data, offsets[cpu], cpu=cpu), run.side_band(SWITCH, b"", each.first + 2, cpu),
                    run.side_band(SWITCH, b"", leaves, cpu, SWITCH_OUT), recording.ROUND]
        offsets[cpu] += len(each.data)
        expected += [(run.pid, cpu, branch) for branch in each.branches]
    save(path, runs[0], records + [run.exited() for run in runs], per_cpu=True)
    return expected


def perf_branches(sandbox, path):
    """(from, to) of each branch, as perf reads the file."""
    result = sandbox.run(need_tool("perf"), "script", "-i", path, "--itrace=be", "-F", "hw:ip,addr")
    return [tuple(int(word, 16) for word in row.split("=>")) for row in result.text.splitlines()]
