"""Builds the programs with known call trees, and reads the stacks that were taken of them."""

import atexit
import collections
import functools
import shutil
import statistics
import subprocess
import tempfile
from pathlib import Path

from harness import SOURCE, need_tool, samples

FRAME_POINTERS = ("-fno-omit-frame-pointer", "-mno-omit-leaf-frame-pointer")
NO_FRAME_POINTERS = ("-fomit-frame-pointer",)
NO_BUILD_ID = "-Wl,--build-id=none"
# GNU ld does this by itself to programs that differ only in the names of their local functions.
SAME_BUILD_ID = "-Wl,--build-id=0x" + "5a" * 20
LOOP_BYTES = 40
TREE = ["hot", "middle", "outer", "main"]
PROFILE = {"events": ["cpu-clock"], "frequency": 2000, "call_graph": "fp"}
DWARF = PROFILE | {"call_graph": "dwarf", "ring": "8M"}


@functools.cache
def _compiled(source, flags):
    folder = Path(tempfile.mkdtemp(prefix="perfstream-programs-"))
    atexit.register(shutil.rmtree, folder)
    compiler = need_tool("g++" if source.endswith(".cc") else "gcc")
    subprocess.run([compiler, "-O1", "-pthread", "-Wl,--build-id", "-fno-optimize-sibling-calls", *flags,
                    SOURCE / "tests/system/programs" / source, "-o", folder / "program"], check=True)
    return folder / "program"


def build(path, *flags, hot="hot", source="call_tree.c"):
    """Writes the program to `path`, in place where that exists. It has frame pointers unless flags object."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return Path(shutil.copy(_compiled(source, (*FRAME_POINTERS, f"-DHOT={hot}", *flags)), path))


def build_go(sandbox, name, *flags, architecture=""):
    sandbox.run(need_tool("go"), "build", *flags, "-o", sandbox.path / name,
                SOURCE / "tests/system/programs/inlines.go", timeout=300,
                env={"HOME": str(Path.home()), "GOPROXY": "off", "GOARCH": architecture})
    return sandbox.path / name


def split_debug_file(sandbox, program, debug, link):
    debug.parent.mkdir(parents=True, exist_ok=True)
    sandbox.run(need_tool("objcopy"), "--only-keep-debug", program, debug)
    sandbox.run(need_tool("objcopy"), "--strip-all", *([f"--add-gnu-debuglink={debug}"] * link), program)


def build_id(sandbox, program):
    return sandbox.run(need_tool("readelf"), "-n", program).text.partition("Build ID: ")[2].split()[0]


def file_range(sandbox, program, function):
    """The offsets of a function's bytes in its file, by objdump and nm."""
    listing = sandbox.run(need_tool("objdump"), "-F", f"--disassemble={function}", program).text
    start = int(listing.partition(f"<{function}> (File Offset: ")[2].partition(")")[0], 16)
    rows = map(str.split, sandbox.run(need_tool("nm"), "-S", program).text.splitlines())
    return range(start, start + next(int(row[1], 16) for row in rows if row[-1] == function))


def profile(daemon, cgroup, *command, spec=PROFILE):
    daemon.start("p", cgroup, **spec)
    daemon.sandbox.run(*cgroup.wrapper, *command)
    return daemon.collect("p")


def user_frames(line):
    return [frame for frame in line.get("stack", []) if int(frame["ip"], 16) < 1 << 63]


def own(line, program):
    """The names of the frames that lie in the program's own file."""
    return [frame.get("symbol") for frame in user_frames(line) if frame.get("dso") == str(program)]


def names(line):
    return [frame.get("symbol") for frame in user_frames(line)]


def running_in(lines, dso):
    """The samples in the hottest loop of a file, or of something like "[vdso]", picked by address alone."""
    def place(line):
        return line["stack"][0].get("offset", int(line["stack"][0]["ip"], 16))

    found = [line for line in samples(lines) if "stack" in line and line["stack"][0].get("dso") == str(dso)]
    assert len(found) >= 10, f"{len(found)} samples in {dso}; the last lines are {lines[-3:]}"
    middle = statistics.median_low(map(place, found))
    hits = collections.Counter(place(line) for line in found if abs(place(line) - middle) <= LOOP_BYTES)
    # The function's first and last instructions are near too, but they run once for all turns of the loop.
    return [line for line in found if hits[place(line)] * 20 >= max(hits.values())]


def assert_mostly(lines, holds):
    """99%: a sample can fall between a call and the setting up of its frame, or into the caller."""
    wrong = [line for line in lines if not holds(line)]
    assert len(wrong) <= max(len(lines) // 100, 1), f"{len(wrong)} of {len(lines)}, such as {wrong[0]}"


def assert_tree(lines, tree):
    assert_mostly(lines, lambda line: names(line)[:len(tree)] == tree)


def tree_of(hot):
    return [hot, *TREE[1:]]


class Paused:
    """A program that stops at each of its `wait` steps."""

    def __init__(self, sandbox, *command):
        self.process = sandbox.spawn(*command, stdin=subprocess.PIPE, bufsize=0)
        self.target = {"pids": [self.process.pid]}
        self._arrive()

    def _arrive(self):
        assert self.process.stdout.readline(), self.process.log.read_text()

    def step(self):
        self.process.stdin.write(b"\n")
        self._arrive()

    def finish(self):
        self.process.stdin.close()
        assert self.process.wait() == 0, self.process.log.read_text()
