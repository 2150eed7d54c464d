"""Made-up streams for the exports, and a way to run one."""

import json
from xml.etree import ElementTree

from .environment import BUILD, need_tool, unavailable

SESSION = {"type": "session", "version": 1, "name": "s", "id": "00000000000000a1", "host": "db1",
           "boot_id": "b1"}
END = {"type": "end", "reason": "stopped"}
SVG = "{http://www.w3.org/2000/svg}"
KERNEL_BASE = 0xFFFFFFFF81000000
HOSTILE = "a;b <script>&amp;]]>\"'\\ \x1b[2J\n\x00\u202e\uffff é😀"


def frame(name, index=0):
    """"sys_x" is in the kernel, and "?" has no symbol."""
    if name.startswith("sys_"):
        return {"ip": hex(KERNEL_BASE + index), "symbol": name, "dso": "[kernel]"}
    return {"ip": hex(0x400000 + index), "dso": "/usr/bin/app"} | ({} if name == "?" else {"symbol": name})


def sample(*names, **keys):
    """`names` is the stack, outermost first."""
    line = {"type": "sample", "ts": 1000, "event": "cpu-clock", "cpu": 0, "pid": 7, "tid": 7, "comm": "app"}
    stack = {"stack": [frame(name, index) for index, name in enumerate(names)][::-1]} if names else {}
    return line | stack | keys


def span(duration, *names, **keys):
    line = {key: value for key, value in sample(*names).items() if key not in ("event", "cpu")}
    return line | {"type": "span", "name": "off-cpu", "start": 0, "duration": duration} | keys


def branch(kind, source, target, **keys):
    """The ends are (function, offset) or None. A function is one letter, and lies at its code times 256."""
    line = {"type": "branch", "event": "branches", "pid": 7, "tid": 7, "comm": "app", "kind": kind}
    for side, end in (("from", source), ("to", target)):
        line[side] = hex(ord(end[0]) * 256 + end[1] if end else 0)
        if end:
            line |= {f"{side}_symbol": end[0], f"{side}_symbol_offset": end[1], f"{side}_dso": "/bin/app"}
    return line | keys


def timed(lines):
    return [line | {"ts": 1000 * number} for number, line in enumerate(lines, 1)]


def encode(lines):
    return "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines).encode()


def need_sqlite():
    if "define HAVE_SQLITE" not in (BUILD / "config.h").read_text():
        unavailable("this build has no SQLite")


def export(sandbox, form, lines, *options, **run):
    """Exports a session with these lines, and ends it unless they do. The result has the file's `path`."""
    if form == "sqlite":
        need_sqlite()
    path = sandbox.path / f"export.{form}"
    lines = [SESSION, *lines]
    data = encode(lines if lines[-1]["type"] == "end" else [*lines, END])
    result = sandbox.client("export", "--format", form, "-o", path, *options, input=data, **run)
    result.path = path
    return result


def folded(sandbox, lines, *options):
    return export(sandbox, "folded", lines, *options).path.read_text().split("\n")[:-1]


def pprof(sandbox, path, *options):
    return sandbox.run(need_tool("go"), "tool", "pprof", *options, path,
                       env={"HOME": str(sandbox.path), "TZ": "UTC"})


def boxes(path):
    """The frames of a flame graph by their titles."""
    return {frame.find(SVG + "title").text: {"width": float(frame.find(SVG + "rect").get("width")),
                                             "fill": frame.find(SVG + "rect").get("fill"),
                                             "weight": int(frame.get("data-at").split()[1])}
            for frame in ElementTree.parse(path).iterfind(f".//{SVG}g/{SVG}g")}
