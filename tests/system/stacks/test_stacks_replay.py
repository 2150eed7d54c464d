"""Stacks in recordings that perf makes on the spot, with perf script as the judge."""

import os
import re
import time

import pytest

from call_trees import (NO_BUILD_ID, NO_FRAME_POINTERS, TREE, assert_mostly, assert_tree, build, names,
                        running_in, tree_of)
from harness import need_root, need_tool, samples

FRAME = re.compile(r"\s+([0-9a-f]+) (.*) \((.*)\)")


def perf(sandbox, *arguments, **options):
    need_root()
    return sandbox.run(need_tool("perf"), *arguments, env={"HOME": str(sandbox.path), "DEBUGINFOD_URLS": ""},
                       **options)


def record(sandbox, *command, options=("-g",)):
    path = sandbox.path / "perf.data"
    sandbox.keep_perf_from_linking()
    perf(sandbox, "record", "--no-bpf-event", "-e", "cpu-clock", "-F", "2000", *options, "-o", path,
         "--", *command)
    return path


def replay(sandbox, path):
    return sandbox.client("replay", path, env={"HOME": str(sandbox.path)})


def perf_script(sandbox, path):
    """The symbols of each sample, by its time, as perfstream would write them."""
    stacks = {}
    text = perf(sandbox, "script", "--no-inline", "--ns", "-F", "time,ip,sym,dso", "-i", path).text
    for block in filter(str.strip, text.split("\n\n")):
        time, *frames = block.strip("\n").split("\n")
        symbols = [FRAME.fullmatch(frame)[2] for frame in frames]
        stacks[int(time.strip(": ").replace(".", ""))] = [
            None if symbol == "[unknown]" else re.sub("@(?!plt).*", "", symbol) for symbol in symbols]
    return stacks


@pytest.mark.parametrize("flags, mode", [((), "fp"), (NO_FRAME_POINTERS, "dwarf")], ids=["fp", "dwarf"])
def test_stacks_equal_those_of_perf_script(sandbox, flags, mode):
    program = build(sandbox.path / "program", *flags)
    library = build(sandbox.path / "library.so", "-shared", "-fPIC", *flags, hot="in_library")
    path = record(sandbox, program, "ms=40", "spin", "deep=20", "sort", "fork", "thread", f"plugin={library}",
                  options=("-N", "--call-graph", mode, "-m", "8M"))
    result, expected = replay(sandbox, path), perf_script(sandbox, path)
    lines = [line for line in samples(result.lines) if {"hot", "in_library"} & set(names(line)[:1])]
    assert len(lines) >= 200 and not result.stderr
    assert_mostly(lines, lambda line: [each.get("symbol") for each in line["stack"]] == expected[line["ts"]])


def test_kernel_frames_equal_those_of_perf_script(sandbox):
    path = record(sandbox, "dd", "if=/dev/urandom", "of=/dev/null", "bs=1M", "count=30", options=("-N", "-g"))
    expected = perf_script(sandbox, path)
    inside = {line["ts"]: [frame.get("symbol") for frame in line["stack"] if frame.get("dso") == "[kernel]"]
              for line in samples(replay(sandbox, path).lines)}
    reading = [time for time, stack in expected.items() if "vfs_read" in stack]
    assert len(reading) >= 10
    # Beyond that call the two may pick different names of one function.
    assert_mostly(reading, lambda time: "vfs_read" in inside[time] and
                  inside[time].index("vfs_read") == expected[time].index("vfs_read"))


@pytest.mark.parametrize("flags, options", [((), ()), ((), ("--buildid-mmap",)), ((NO_BUILD_ID,), ())],
                         ids=["table", "in_mapping", "inode"])
def test_a_file_that_changed_since_the_recording_is_not_used(sandbox, flags, options):
    program = build(sandbox.path / "program", *flags)
    path = record(sandbox, program, "ms=30", "spin", options=("-N", "-g", *options))
    assert_tree(running_in(replay(sandbox, path).lines, program), TREE)
    build(program, *flags, hot="impostor")
    assert {names(line)[0] for line in running_in(replay(sandbox, path).lines, program)} == {None}


def test_the_copy_in_the_cache_of_perf_is_used(sandbox):
    program = build(sandbox.path / "program")
    path = record(sandbox, program, "ms=30", "spin")
    program.unlink()
    assert_tree(running_in(replay(sandbox, path).lines, program), TREE)


@pytest.mark.parametrize("afterwards", ["kept", "touched", "removed"])
def test_a_file_that_was_replaced_while_recording_lends_the_old_one_no_names(sandbox, afterwards):
    program, new = build(sandbox.path / "program"), build(sandbox.path / "new", hot="impostor")
    path = record(sandbox, "sh", "-c", '"$0" ms=30 spin; mv "$1" "$0"; "$0" ms=30 spin', program, new)
    if afterwards == "touched":
        os.utime(path, (time.time() - 60,) * 2)
    elif afterwards == "removed":
        program.unlink()
    lines = running_in(replay(sandbox, path).lines, program)
    assert {names(line)[0] for line in lines if line["pid"] == lines[0]["pid"]} == {None}
    assert_tree([line for line in lines if line["pid"] != lines[0]["pid"]], tree_of("impostor"))


def test_a_recording_without_identities_uses_paths_and_says_so_once(sandbox):
    program = build(sandbox.path / "program")
    path = record(sandbox, program, "ms=30", "spin", options=("-B", "-N", "-g"))
    content = bytearray(path.read_bytes())
    # Device, inode and generation lie before the protection, the flags and the path of an MMAP2 record.
    for match in re.finditer(rb"(?s)\x05\0\0\0\x02...(?=/)", bytes(content)):
        content[match.start() - 24:match.start()] = bytes(24)
    path.write_bytes(content)
    result = replay(sandbox, path)
    assert_tree(running_in(result.lines, program), TREE)
    assert result.stderr.count("unverified") == 1


@pytest.mark.parametrize("mode, flags, whole", [("dwarf,16384", NO_FRAME_POINTERS, True),
                                                ("dwarf,512", NO_FRAME_POINTERS, False),
                                                ("fp", (), True), ("fp", NO_FRAME_POINTERS, False)])
def test_a_stack_that_does_not_reach_its_start_is_marked(sandbox, mode, flags, whole):
    program = build(sandbox.path / "program", *flags)
    path = record(sandbox, program, "ms=40", "deep=60", options=("-N", "--call-graph", mode, "-m", "8M"))
    lines = running_in(replay(sandbox, path).lines, program)
    assert len(lines) >= 10
    assert_mostly(lines, lambda line: ("stack_truncated" not in line) == ("main" in names(line)) == whole)
