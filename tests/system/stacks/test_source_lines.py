"""Frames have names, inlined functions and lines however a program ships them, live and in a replay."""

import lzma
import random
import re
import sys
from pathlib import Path

import pytest

from call_trees import (NO_BUILD_ID, PROFILE, TREE, Paused, assert_mostly, assert_tree, build, build_go,
                        build_id, names, profile, running_in, split_debug_file, user_frames)
from harness import SANITIZED, SOURCE, Daemon, need_tool, private_mounts, samples, wait_until

TURNS = "100000000"
LEASE = """
import fcntl, signal, sys
signal.signal(signal.SIGIO, signal.SIG_IGN)
file = open(sys.argv[1], "r+")
fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
print(flush=True)
sys.stdin.read()
"""


def place(source, function):
    path = SOURCE / "tests/system/programs" / source
    number = next(i for i, text in enumerate(path.read_text().split("\n"), 1) if f"// in {function}" in text)
    return {"file": str(path), "line": number}


def source_of(frame):
    return {key: frame[key] for key in ("symbol", "file", "line", "inlined") if key in frame}


def expected_frames():
    def at(symbol):
        return {"symbol": symbol} | place("inlines.cc", symbol.split(":")[-1])

    return [at("shop::sell") | {"inlined": [at("shop::add"), at("shop::Cart::fill")]},
            at("main") | {"inlined": [at("shop::open")]}]


def optimised(path, *flags):
    # A function that needs no frame would hide its caller from frame pointers.
    return build(path, "-O2", "-g", "-fstack-protector-all", *flags, source="inlines.cc")


def detailed(daemon, cgroup, path, *arguments, run=None):
    """The hot samples of a program. On a busy machine its lines may come later than its first samples."""
    daemon.start("p", cgroup, **PROFILE)
    stream, firsts = daemon.subscribe("p"), {}

    def is_first(line):
        return line.get("stack", [{}])[0].get("dso") == str(path) and line["pid"] not in firsts

    def starts_with_lines():
        run() if run else daemon.sandbox.run(*cgroup.wrapper, path, *arguments)
        line = stream.until(is_first)
        firsts[line["pid"]] = line
        return "file" in line["stack"][0]

    wait_until(starts_with_lines)
    return [line for line in running_in(daemon.collect("p"), path) if line["pid"] == list(firsts)[-1]]


def assert_detailed(lines):
    expected = expected_frames()
    assert len(lines) >= 10
    assert_mostly(lines, lambda line: list(map(source_of, user_frames(line)[:2])) == expected)


def test_a_live_frame_has_its_inlined_functions_and_lines(daemon, cgroup, sandbox):
    path = optimised(sandbox.path / "program")
    assert_detailed(detailed(daemon, cgroup, path, TURNS))


def test_so_has_every_frame_of_a_replay(sandbox):
    path, data = optimised(sandbox.path / "program"), sandbox.path / "perf.data"
    env = {"HOME": str(sandbox.path)}
    sandbox.run(need_tool("perf"), "record", "--no-bpf-event", "-N", "-e", "cpu-clock", "-g", "-o", data,
                "--", path, TURNS, env=env)
    assert_detailed(running_in(sandbox.client("replay", data, env=env).lines, path))


@pytest.mark.parametrize("flags", [(), (NO_BUILD_ID,)], ids=["build_id", "checksum"])
def test_a_debug_file_beside_the_program_is_found(daemon, cgroup, sandbox, flags):
    path = optimised(sandbox.path / "program", *flags)
    split_debug_file(sandbox, path, sandbox.path / "program.debug", link=True)
    assert_detailed(detailed(daemon, cgroup, path, TURNS))


def test_a_debug_file_with_another_checksum_is_not_used(daemon, cgroup, sandbox):
    path, debug = build(sandbox.path / "program", NO_BUILD_ID), sandbox.path / "program.debug"
    split_debug_file(sandbox, path, debug, link=True)
    split_debug_file(sandbox, build(sandbox.path / "other", NO_BUILD_ID, hot="impostor"), debug, link=False)
    lines = running_in(profile(daemon, cgroup, path, "ms=30", "spin"), path)
    assert not any(names(line)[0] for line in lines)


@pytest.mark.parametrize("by", ["build_id", "link"])
def test_debug_files_as_a_distribution_installs_them_in_a_container(daemon, cgroup, sandbox, by):
    """Compressed, with the path of dwz's file absolute as in Debian, or relative as in Fedora."""
    path, top = optimised(sandbox.path / "program"), sandbox.path / "top"
    identity, common = build_id(sandbox, path), top / "debug/.dwz/common"
    debug = top / (f"debug/.build-id/{identity[:2]}/{identity[2:]}.debug" if by == "build_id" else
                   f"debug{path}.debug")
    split_debug_file(sandbox, path, debug, link=by == "link")
    common.parent.mkdir()
    naming = ["-r"] if by == "link" else ["-M", "/usr/lib/debug/.dwz/common"]
    sandbox.run(need_tool("dwz"), "-m", common, *naming, debug, optimised(sandbox.path / "twin"))
    for file in debug, common:
        sandbox.run(need_tool("objcopy"), "--compress-debug-sections", file)
    root = private_mounts(f"mount -t overlay -o lowerdir={top}:/usr/lib overlay /usr/lib")
    container = Paused(sandbox, *root, *cgroup.wrapper, "sh", "-c",
                       f"while echo; read -r line; do {path} {TURNS}; done")
    assert_detailed(detailed(daemon, cgroup, path, run=container.step))


def with_section(sandbox, path, name, content, option="--update-section"):
    (sandbox.path / "section").write_bytes(content)
    sandbox.run(need_tool("objcopy"), f"{option}={name}={sandbox.path / 'section'}", path)


def fedora_style(sandbox, damage=bytes):
    """`main` is in the dynamic table alone, and the other functions in .gnu_debugdata alone."""
    path, mini = build(sandbox.path / "program", "-Wl,--export-dynamic-symbol=main"), sandbox.path / "mini"
    split_debug_file(sandbox, path, mini, link=False)
    sandbox.run(need_tool("objcopy"), "--strip-symbol=main", mini)
    with_section(sandbox, path, ".gnu_debugdata", damage(lzma.compress(mini.read_bytes())), "--add-section")
    return path


def test_compressed_symbols_name_frames_and_probes(daemon, cgroup, sandbox):
    path = fedora_style(sandbox)
    assert_tree(running_in(profile(daemon, cgroup, path, "ms=30", "spin"), path), TREE)
    assert samples(daemon.client("trace", "-e", f"uretprobe:{path}:outer", "--", path, "ms=1", "spin").lines)


@pytest.mark.parametrize("damage", [lambda packed: packed[:-40],
                                    lambda _: lzma.compress(bytes(40 << 20), preset=0)], ids=["cut", "huge"])
def test_bad_compressed_symbols_leave_the_dynamic_ones(daemon, cgroup, sandbox, damage):
    path = fedora_style(sandbox, damage)
    assert_tree(running_in(profile(daemon, cgroup, path, "ms=30", "spin"), path), [None, None, None, "main"])


def claim_a_terabyte(sandbox, path):
    sandbox.run(need_tool("objcopy"), "--compress-debug-sections", path)
    sections = sandbox.run(need_tool("readelf"), "-SW", path).text
    at = int(re.search(r"\.debug_info +\w+ +\w+ (\w+)", sections)[1], 16)
    content = path.read_bytes()
    path.write_bytes(content[:at + 8] + (1 << 40).to_bytes(8, "little") + content[at + 16:])


def scramble(sandbox, path):
    with_section(sandbox, path, ".debug_abbrev", random.Random(1).randbytes(4096))


@pytest.mark.parametrize("damage", [claim_a_terabyte, scramble])
def test_bad_dwarf_costs_only_its_own_lines(daemon, cgroup, sandbox, damage):
    bad, good = optimised(sandbox.path / "bad"), optimised(sandbox.path / "good")
    damage(sandbox, bad)
    lines = running_in(profile(daemon, cgroup, bad, TURNS), bad)
    assert_mostly(lines, lambda line: source_of(line["stack"][0]) == {"symbol": "shop::sell"})
    assert_detailed(detailed(daemon, cgroup, good, TURNS))


def test_a_replay_says_in_its_own_name_why_lines_are_missing(sandbox):
    path, data = optimised(sandbox.path / "program"), sandbox.path / "perf.data"
    env = {"HOME": str(sandbox.path)}
    claim_a_terabyte(sandbox, path)
    sandbox.run(need_tool("perf"), "record", "--no-bpf-event", "-N", "-B", "-e", "cpu-clock", "-g",
                "-o", data, "--", path, TURNS, env=env)
    assert f"perfstream: frames in {path} have no source lines" in sandbox.client("replay", data,
                                                                                  env=env).stderr


@pytest.mark.parametrize("event", ["syscalls:sys_enter_prctl", "syscall:prctl"])
def test_the_process_that_reads_lines_is_left_out_like_the_daemon(sandbox, cgroup, event):
    """It names itself with prctl."""
    path, daemon = optimised(sandbox.path / "program"), Daemon(sandbox, wrapper=cgroup.wrapper)
    daemon.start("all", cgroup, events=[event])
    assert_detailed(detailed(daemon, cgroup, path, TURNS))
    sandbox.run(*cgroup.wrapper, "setpriv", "--no-new-privs", "true")
    assert {line["comm"] for line in samples(daemon.collect("all"))} == {"setpriv"}


def readers(daemon):
    tasks = Path(f"/proc/{daemon.worker_pid}/task")
    return [pid for children in tasks.glob("*/children") for pid in children.read_text().split()]


def test_samples_flow_while_dwarf_is_read_and_gain_its_lines_once(daemon, cgroup, sandbox):
    """The reader of a split unit is held up by a lease on its .dwo file."""
    path = sandbox.path / "program"
    sandbox.run(need_tool("g++"), "-O2", "-g", "-gsplit-dwarf", SOURCE / "tests/system/programs/inlines.cc",
                "-o", path)
    sandbox.path.chmod(0o755)
    holder = Paused(sandbox, sys.executable, "-c", LEASE, next(sandbox.path.glob("*.dwo")))
    daemon.start("p", cgroup, **PROFILE | {"frequency": 200})
    stream = daemon.subscribe("p")
    sandbox.spawn(*cgroup.wrapper, path, "20000000000")
    bare = stream.until(lambda line: names(line)[:1] == ["shop::sell"])
    assert "file" not in user_frames(bare)[0] and readers(daemon)
    holder.finish()
    stream.until(lambda line: names(line)[:1] == ["shop::sell"] and "inlined" in user_frames(line)[0])
    looks = ["file" in user_frames(line)[0] for line in daemon.collect("p")
             if names(line)[:1] == ["shop::sell"]]
    assert looks == sorted(looks)
    wait_until(lambda: not readers(daemon))


@pytest.mark.long
@pytest.mark.skipif(SANITIZED, reason="a sanitizer's memory cannot be limited")
def test_a_unit_that_needs_too_much_memory_costs_only_its_own_lines(daemon, cgroup, sandbox):
    lines = '.file 1 "huge.c"\n.text\n' + ".loc 1 1\nnop\n.loc 1 2\nnop\n" * 1_500_000
    (sandbox.path / "huge.s").write_text(lines + '.section .note.GNU-stack,"",%progbits\n')
    huge = optimised(sandbox.path / "huge", str(sandbox.path / "huge.s"))
    good = optimised(sandbox.path / "good")
    daemon.start("p", cgroup, **PROFILE)
    sandbox.run(*cgroup.wrapper, huge, TURNS)
    wait_until(lambda: f"{huge} have no source lines: its debug information needs more memory" in daemon.log)
    assert_tree(running_in(daemon.collect("p"), huge), ["shop::sell", "main"])
    assert_detailed(detailed(daemon, cgroup, good, TURNS))


def test_stripped_go_has_names_lines_and_probes(daemon, cgroup, sandbox):
    path = build_go(sandbox, "program", "-ldflags=-s -w")
    expected = {"symbol": "main.spin"} | place("inlines.go", "spin") | {
        "inlined": [{"symbol": "main.add"} | place("inlines.go", "add")]}
    assert_mostly(detailed(daemon, cgroup, path), lambda line: source_of(line["stack"][0]) == expected)
    lines = daemon.client("trace", "-e", f"uprobe:{path}:main.scale", "--args", "n:s64,by:s64",
                          "-e", f"uretprobe:{path}:main.scale", "--args", "ret:s64",
                          "--", "sh", "-c", f"exec {path} >/dev/null").lines
    assert [line["fields"] for line in samples(lines)] == [
        fields | {"goroutine": 1} for n in (1, 2, 3) for fields in ({"n": n, "by": 7}, {"ret": 7 * n})]
