"""Builds perf.data recordings from the documented layout, for the cases that no real file has."""

import ctypes
import ctypes.util
import struct

IP, TID, TIME, ADDR, ID, CPU, PERIOD, RAW = (1 << bit for bit in (0, 1, 2, 3, 6, 7, 8, 10))
IDENTIFIER, CGROUP = 1 << 16, 1 << 21
FIELDS = IDENTIFIER | IP | TID | TIME
SOFTWARE, TRACEPOINT = 1, 2
FORMAT_LOST = 1 << 4
TRACING_DATA, BUILD_ID, HOSTNAME, OSRELEASE, ARCH, CLOCK_DATA = 1, 2, 3, 4, 6, 29


def pad(data):
    return data + bytes(-len(data) % 8)


def record(kind, body=b"", misc=0):
    return struct.pack("<IHH", kind, misc, 8 + len(body)) + body


ROUND = record(68)


def attr(kind=SOFTWARE, config=0, fields=FIELDS, read_format=0, size=128):
    sample_id_all = 1 << 18
    known = struct.pack("<IIQQQQQ", kind, size, config, 1, fields, read_format, sample_id_all)
    return known.ljust(size, b"\0")


def sample(ts, ip=0, tid=7, event=1, rest=b""):
    return record(9, struct.pack("<QQiiQ", event, ip, tid, tid, ts) + rest, misc=2)


def raw(data):
    data += bytes(-(len(data) + 4) % 8)
    return struct.pack("<I", len(data)) + data


def side_band(kind, body, ts, tid=7, event=1, misc=0):
    return record(kind, pad(body) + struct.pack("<iiQQ", tid, tid, ts, event), misc)


def text(value):
    data = pad(value.encode() + b"\0")
    return struct.pack("<I", len(data)) + data


def tracing_data(system, formats):
    def sized(data):
        return struct.pack("<Q", len(data)) + data

    return (b"\x17\x08\x44tracing0.6\0" + struct.pack("<BBI", 0, 8, 4096)
            + b"header_page\0" + sized(b"") + b"header_event\0" + sized(b"")
            + struct.pack("<II", 0, 1) + system.encode() + b"\0" + struct.pack("<I", len(formats))
            + b"".join(sized(each.encode()) for each in formats) + struct.pack("<IIQ", 0, 0, 0))


def pipe_form(records, attrs=(attr(),), features=None):
    """The Nth attr has the id N, counted from 1."""
    parts = [b"PERFILE2", struct.pack("<Q", 16)]
    parts += [record(64, each + struct.pack("<Q", number)) for number, each in enumerate(attrs, 1)]
    for feature, data in (features or {}).items():
        if feature == TRACING_DATA:
            parts += [record(66, struct.pack("<I", len(pad(data)))), pad(data)]
        elif feature == BUILD_ID:
            parts.append(data)
        else:
            parts.append(record(80, struct.pack("<Q", feature) + data))
    return b"".join(parts + list(records))


def file_form(records, attrs=(attr(),), features=None):
    features = dict(sorted((features or {}).items()))
    ids = b"".join(struct.pack("<Q", number + 1) for number in range(len(attrs)))
    table = b"".join(each + struct.pack("<QQ", 104 + 8 * number, 8) for number, each in enumerate(attrs))
    data = b"".join(records)
    start = 104 + len(ids) + len(table)
    header = b"PERFILE2" + struct.pack("<8Q", 104, len(attrs[0]) + 16, 104 + len(ids), len(table),
                                       start, len(data), 0, 0)
    header += sum(1 << feature for feature in features).to_bytes(32, "little")
    offset, sections = start + len(data) + 16 * len(features), b""
    for content in features.values():
        sections += struct.pack("<QQ", offset, len(content))
        offset += len(content)
    return header + ids + table + data + sections + b"".join(features.values())


def compressed(records, piece, aligned):
    """Records of type 81, or 83 if `aligned`, that each hold `piece` bytes of one zstd stream."""
    zstd = ctypes.CDLL(ctypes.util.find_library("zstd"))
    zstd.ZSTD_compress.restype = size_t = ctypes.c_size_t
    data = b"".join(records)
    room = ctypes.create_string_buffer(len(data) + 1024)
    size = zstd.ZSTD_compress(room, size_t(len(room)), data, size_t(len(data)), 1)
    stream = room.raw[:size]
    pieces = [stream[at:at + piece] for at in range(0, size, piece)]
    if aligned:
        return [record(83, struct.pack("<Q", len(each)) + pad(each)) for each in pieces]
    return [record(81, each) for each in pieces]
