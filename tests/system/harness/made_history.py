"""Writes made-up histories, as docs/history.md describes them."""

import calendar
import ctypes
import dataclasses
import json
import struct
import time

from .history import INDEX, SUMMARY, fnv1a

SESSION, LOST, END, OTHER = 1, 2, 4, 8
_CHECKSUM_FLAG, _LEVEL = 201, 100  # of ZSTD_cParameter


def time_text(ns):
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(ns // 10**9)) + f".{ns % 10**9:09}Z"


def time_ns(text):
    return calendar.timegm(time.strptime(text[:19], "%Y-%m-%dT%H:%M:%S")) * 10**9 + int(text[20:-1])


def compress(data):
    zstd = ctypes.CDLL("libzstd.so.1")
    zstd.ZSTD_createCCtx.restype, zstd.ZSTD_compress2.restype = ctypes.c_void_p, ctypes.c_size_t
    context, out = ctypes.c_void_p(zstd.ZSTD_createCCtx()), ctypes.create_string_buffer(len(data) + 9999)
    zstd.ZSTD_CCtx_setParameter(context, _LEVEL, 1)
    zstd.ZSTD_CCtx_setParameter(context, _CHECKSUM_FLAG, 1)
    size = zstd.ZSTD_compress2(context, out, ctypes.c_size_t(len(out)), data, ctypes.c_size_t(len(data)))
    zstd.ZSTD_freeCCtx(context)
    return out[:size]


@dataclasses.dataclass
class Frame:
    flags: int
    id: int
    first_seq: int
    end_seq: int
    accounted_before: int
    accounted_after: int
    earliest: int
    latest: int
    wall_offset: int
    packed_size: int
    text_size: int
    events: frozenset = frozenset()
    packed: bytes = b""

    def encode(self):
        names = b"".join(name.encode() + b"\0" for name in sorted(self.events))
        size = INDEX.size + len(names) + 8
        numbers = [getattr(self, field.name) for field in dataclasses.fields(self)[:-2]]
        index = INDEX.pack(0x184D2A5B, size - 8, b"PSHI", 1, *numbers) + names + struct.pack("<I", size)
        return index + struct.pack("<I", fnv1a(index)) + self.packed


def read_frames(path):
    """Of a file that is whole, without its summary."""
    data, at = path.read_bytes(), 0
    while at < len(data):
        _, size, _, _, *numbers = INDEX.unpack_from(data, at)
        frame = Frame(*numbers, frozenset(data[at + INDEX.size:at + size].decode().split("\0")[:-1]))
        at += size + 8
        if not frame.flags & SUMMARY:
            frame.packed = data[at:at + frame.packed_size]
            at += frame.packed_size
            yield frame


def write_file(path, session, frames):
    """`session` is the frame of the `session` line. Returns where each of `frames` ends in the file."""
    first, last = frames[0], frames[-1]
    session = dataclasses.replace(session, first_seq=first.first_seq, end_seq=first.first_seq,
                                  accounted_before=first.accounted_before, earliest=first.earliest,
                                  accounted_after=first.accounted_before, latest=first.earliest)
    with path.open("wb") as file:
        ends = [file.write(frame.encode()) and file.tell() for frame in (session, *frames)]
        flags = SUMMARY | SESSION
        for frame in frames:
            flags |= frame.flags
        file.write(Frame(flags, first.id, first.first_seq, last.end_seq, first.accounted_before,
                         last.accounted_after, min(frame.earliest for frame in frames),
                         max(frame.latest for frame in frames), last.wall_offset, ends[-1], 0,
                         frozenset().union(*(frame.events for frame in frames))).encode())
    return ends[1:]


def encode(lines):
    """As the daemon writes them."""
    return "".join(json.dumps(line, ensure_ascii=False, separators=(",", ":")) + "\n"
                   for line in lines).encode()


def frame_of(lines, before):
    """The frame of some lines, which follows the frame `before`."""
    timed = [line for line in lines if "time" in line]
    times = [time_ns(line["time"]) for line in timed] or [before.latest]
    flags = 0
    for line in lines:
        flags |= 0 if "event" in line else {"session": SESSION, "lost": LOST, "end": END}.get(line["type"],
                                                                                              OTHER)
    accounted = sum(line["type"] == "sample" or line.get("count") or 0 for line in lines)
    text = encode(lines)
    packed = compress(text)
    return Frame(flags, before.id, before.end_seq, before.end_seq + sum("seq" in line for line in lines),
                 before.accounted_after, before.accounted_after + accounted, min(times), max(times),
                 times[0] - timed[0]["ts"] if timed else before.wall_offset, len(packed), len(text),
                 frozenset(line["event"] for line in lines if "event" in line), packed)


def write_history(folder, lines, frame_lines, file_frames):
    """Adds a stream to a history. Returns the file and the end in it of each frame of `lines[1:]`."""
    folder.mkdir(exist_ok=True)
    started, seq = time_ns(lines[0]["started"]), lines[1]["seq"]
    frames = [frame_of(lines[:1],
                       Frame(0, int(lines[0]["id"], 16), seq, seq, 0, 0, started, started, 0, 0, 0))]
    for at in range(1, len(lines), frame_lines):
        frames.append(frame_of(lines[at:at + frame_lines], frames[-1]))
    places = []
    for at in range(1, len(frames), file_frames):
        path = folder / f"{len(list(folder.iterdir())):08}.jsonl.zst"
        places += [(path, end) for end in write_file(path, frames[0], frames[at:at + file_frames])]
    return places
