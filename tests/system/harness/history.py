"""A history's files, read as docs/history.md describes them, by code that shares nothing with the product."""

import collections
import struct
import subprocess

from .environment import need_tool, wait_until
from .lines import parse_lines

INDEX = struct.Struct("<II4sHHQQQQQqqqQI")
SUMMARY = 64
Frame = collections.namedtuple("Frame", "start data end flags id first_seq end_seq before after earliest "
                                        "latest text_size events")


def history_files(daemon, folder):
    return sorted((getattr(daemon, "disk", daemon.state_dir) / "data/history" / folder).glob("*.jsonl.zst"))


def zstdcat(*files, data=None):
    return subprocess.run([need_tool("zstd"), "-dc", *files], input=data, stdout=subprocess.PIPE,
                          check=True).stdout


def history_lines(daemon, folder):
    files = history_files(daemon, folder)
    return parse_lines(zstdcat(*files)) if files else []


def fnv1a(data):
    value = 2166136261
    for byte in data:
        value = (value ^ byte) * 16777619 & 0xFFFFFFFF
    return value


def frames(path):
    """Of an undamaged file. `start` is where the index begins, and `data` where the zstd frame does."""
    content, start, result = path.read_bytes(), 0, []
    while start < len(content):
        magic, size, mark, version, flags, *numbers, _, packed, text_size = INDEX.unpack_from(content, start)
        data = start + 8 + size
        assert (magic, mark, version) == (0x184D2A5B, b"PSHI", 1)
        assert struct.unpack_from("<II", content, data - 8) == (8 + size, fnv1a(content[start:data - 4]))
        events = content[start + INDEX.size:data - 8].decode().split("\0")[:-1]
        end = data if flags & SUMMARY else data + packed
        result.append(Frame(start, data, end, flags, *numbers, text_size, events))
        start = end
    return result


def assert_accounted(lines, calls, first=0):
    """The numbered calls from `first` up to `calls` come once each and in order, or a `lost` line counts them
    in their place. One without a count may stand for any number."""
    expected, open_ended = first, False
    for line in lines:
        if line["type"] == "lost":
            expected += line["count"] or 0
            open_ended |= line["count"] is None
        elif line["type"] == "sample":
            number = line["fields"]["offset"]
            assert number == expected or (open_ended and number > expected), f"expected {expected}: {line}"
            expected, open_ended = number + 1, False
    assert expected == calls or (open_ended and expected < calls), f"it ends at {expected} of {calls}"


def run_within_backlog(daemon, workload, calls, name="s"):
    """Makes calls, and waits for the writer often enough that a backlog of 1 MiB drops no line before it is
    stored, however busy the machine is. Returns how many the workload has made in all."""
    def stored():
        past = daemon.call("history.open", name=name)
        unwritten = int(past["last"].split(":")[1]) - int(past["from"].split(":")[1])
        return not past["files"] or unwritten < 1500

    for _ in range(0, calls, 1000):
        made = workload.run(f"calls={min(calls, 1000)}").next
        wait_until(stored, "the history's writer")
    return made
