"""Every type of record that is no sample, packed from the layouts in <linux/perf_event.h>, as a line."""

import struct

import pytest

from harness import of_type
from recording import FIELDS, attr, pipe_form, record, side_band

IDS = struct.pack("<ii", 7, 7)
SPAN = IDS + struct.pack("<QQQ", 0x400000, 0x2000, 0x1000)
MAPPED = {"address": "0x400000", "length": 0x2000, "offset": 0x1000, "path": "/a"}
BIT_13, BIT_14 = 1 << 13, 1 << 14
EVENT = "cpu-clock"

# The record's type, its misc and its body; then the line's type and its own keys.
CASES = [
    (1, BIT_13, SPAN + b"/a\0", "mmap", MAPPED | {"executable": False}),
    (10, 0, SPAN + struct.pack("<IIQQII", 8, 1, 99, 3, 5, 2) + b"/a\0", "mmap",
     MAPPED | {"executable": True, "prot": "r-xp", "flags": 2, "device": "8:1",
               "inode": 99, "generation": 3}),
    (10, BIT_14, SPAN + struct.pack("<I20sII", 2, b"\xab\xcd" + b"stale", 3, 1) + b"/a\0", "mmap",
     MAPPED | {"executable": True, "prot": "rw-s", "flags": 1, "build_id": "abcd"}),
    (3, BIT_13, IDS + b"\xffA\0", "comm", {"exec": True, "comm": "\ufffdA", "bytes": {"comm": "ff41"}}),
    (4, 0, struct.pack("<iiiiQ", 7, 1, 7, 2, 5), "exit", {"ppid": 1, "ptid": 2}),
    (7, 0, struct.pack("<iiiiQ", 8, 7, 9, 7, 5), "fork", {"pid": 8, "tid": 9, "ppid": 7, "ptid": 7}),
    (5, 0, struct.pack("<QQQ", 5, 1, 2), "throttle", {"event": EVENT, "id": 1, "stream_id": 2}),
    (6, 0, struct.pack("<QQQ", 5, 1, 2), "unthrottle", {"event": EVENT, "id": 1, "stream_id": 2}),
    (8, 0, IDS + struct.pack("<5Q", 2**60, 20, 10, 1, 3), "read",
     {"event": EVENT,
      "read": {"enabled": 20, "running": 10, "values": [{"value": str(2**60), "id": 1, "lost": 3}]}}),
    (11, 0, struct.pack("<QQQ", 64, 32, 0x105), "aux",
     {"event": EVENT, "offset": 64, "size": 32, "flags": ["truncated", "partial"], "format": 1}),
    (12, 0, IDS, "itrace_start", {"event": EVENT}),
    (14, BIT_13 | BIT_14, b"", "switch", {"out": True, "preempt": True}),
    (15, BIT_13, struct.pack("<ii", 3, 4), "switch", {"out": True, "next_pid": 3, "next_tid": 4}),
    (15, 0, struct.pack("<ii", 3, 4), "switch", {"out": False, "prev_pid": 3, "prev_tid": 4}),
    (16, 0, IDS + struct.pack("<5Q", 2, 4, 10, 4, 11), "namespaces",
     {"namespaces": [{"kind": "net", "device": 4, "inode": 10}, {"kind": "uts", "device": 4, "inode": 11}]}),
    (17, 0, struct.pack("<QIHH", 2**63, 40, 1, 1) + b"bpf_prog\0", "ksymbol",
     {"address": "0x8000000000000000", "length": 40, "kind": "bpf", "unregister": True, "name": "bpf_prog"}),
    (18, 0, struct.pack("<HHI", 1, 0, 12) + bytes(range(8)), "bpf_event",
     {"kind": "load", "flags": 0, "id": 12, "tag": "0001020304050607"}),
    (19, 0, struct.pack("<Q", 33) + b"/a.slice\0", "cgroup", {"id": 33, "path": "/a.slice"}),
    (20, 0, struct.pack("<QHH", 16, 1, 2) + b"\xcc\x66\x90", "text_poke",
     {"address": "0x10", "old": "cc", "new": "6690"}),
    (21, 0, struct.pack("<Q", 2), "aux_output_hw_id", {"event": EVENT, "hw_id": 2}),
    (22, 0, struct.pack("<QQqQ", 9, 2, -512, 0x401000), "callchain_deferred",
     {"cookie": 9, "callchain": ["0x401000"]}),
]


@pytest.fixture
def replay(client):
    def run(records):
        data = pipe_form(records, [attr(fields=FIELDS, read_format=0b10111)])
        return client("replay", "--records", "all", "-", input=data).lines[1:]
    return run


def test_each_type_has_its_line(replay):
    lines = replay([side_band(kind, body, ts, misc=misc)
                    for ts, (kind, misc, body, *_) in enumerate(CASES, 1)])
    lines = [line for line in lines[:-1] if line["type"] != "lost"]
    assert len(lines) == len(CASES)
    for ts, (line, (*_, kind, keys)) in enumerate(zip(lines, CASES), 1):
        common = {"type": kind, "seq": line["seq"], "ts": ts, "pid": 7, "tid": 7}
        assert line == common | {key: line[key] for key in ("comm", "bytes") if key in line} | keys


@pytest.mark.parametrize("major", [0, 8, 253, 259])
def test_a_build_id_flag_that_leaked_from_another_listener_is_ignored(replay, major):
    body = SPAN + struct.pack("<IIQQII", major, 1, 99, 0, 5, 2) + b"/a\0"
    line = replay([side_band(10, body, 1, misc=BIT_14)])[0]
    assert (line.get("device"), line.get("inode"), line.get("build_id")) == (f"{major}:1", 99, None)


def test_a_string_of_any_length_ends_before_the_sample_id(replay):
    paths = ["/" + "x" * length for length in range(17)]
    lines = replay([side_band(1, SPAN + path.encode() + b"\0", 100 + len(path), tid=3) for path in paths])
    assert [(line["path"], line["ts"]) for line in of_type(lines, "mmap")] == [
        (path, 100 + len(path)) for path in paths]


def test_a_malformed_record_is_reported_and_an_unknown_one_counted(replay):
    endless_string = side_band(3, IDS + b"12345678", 1)
    too_many = side_band(16, IDS + struct.pack("<Q", 2**60), 2)
    *lines, end = replay([endless_string, too_many, record(40, bytes(64)), side_band(12, IDS, 3)])
    assert [(line["type"], line.get("where"), line.get("count")) for line in lines] == [
        ("lost", "decoder", 0), ("lost", "decoder", 0), ("itrace_start", None, None)]
    assert end["unknown_records"] == 1
