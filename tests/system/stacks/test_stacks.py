"""Live stacks of programs whose call trees are known."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from call_trees import (DWARF, NO_FRAME_POINTERS, PROFILE, SAME_BUILD_ID, TREE, Paused, assert_mostly,
                        assert_tree, build, build_id, names, profile, running_in, split_debug_file, tree_of,
                        user_frames)
from harness import LSEEK, descriptors, need_tool, private_mounts, samples, wait_until


@pytest.mark.parametrize("flags", [(), ("-no-pie",), ("-static", "-DSTATIC")], ids=["pie", "fixed", "static"])
def test_frame_pointers_give_the_call_tree(daemon, cgroup, sandbox, flags):
    program = build(sandbox.path / "program", *flags)
    assert_tree(running_in(profile(daemon, cgroup, program, "spin"), program), TREE)


@pytest.mark.parametrize("flags", [(), ("-static", "-DSTATIC"), ("-g", "-fno-asynchronous-unwind-tables",
                                                                 "-fno-unwind-tables")],
                         ids=["pie", "static", "debug_frame"])
def test_dwarf_unwinds_to_the_entry_point_without_frame_pointers(daemon, cgroup, sandbox, flags):
    program = build(sandbox.path / "program", *NO_FRAME_POINTERS, *flags)
    lines = running_in(profile(daemon, cgroup, program, "spin", spec=DWARF), program)
    assert_tree(lines, TREE)
    assert_mostly(lines, lambda line: names(line)[-1] == "_start" and "stack_truncated" not in line)


def test_dwarf_crosses_libc_signal_frames_and_realigned_stacks(daemon, cgroup, sandbox):
    program = build(sandbox.path / "program", *NO_FRAME_POINTERS)
    lines = running_in(profile(daemon, cgroup, program, "ms=30", "sort", "signal", "aligned", "last",
                               spec=DWARF | {"stack_size": 32768}), program)
    own = [[frame.get("symbol") for frame in user_frames(line) if frame["dso"] == str(program)][2:]
           for line in lines if names(line)[0] == "hot"]
    assert {" ".join(stack) for stack in own} == {
        "outer compare main _start", "outer handler raise_signal main _start", "outer realign main _start",
        "outer never_returns last_call main _start"}


def test_a_call_that_ends_its_function_belongs_to_it(daemon, cgroup, sandbox):
    program = build(sandbox.path / "program")
    assert_tree(running_in(profile(daemon, cgroup, program, "ms=30", "last"), program),
                ["hot", "middle", "outer", "never_returns", "last_call", "main"])


@pytest.mark.parametrize("spec", [PROFILE, DWARF], ids=["fp", "dwarf"])
def test_cxx_names_are_demangled(daemon, cgroup, sandbox, spec):
    program = build(sandbox.path / "program", source="call_tree.cc")
    assert_tree(running_in(profile(daemon, cgroup, program, spec=spec), program),
                ["shapes::hot<3>", "shapes::Grid<long>::operator()", "shapes::Scene::draw", "main"])


@pytest.mark.parametrize("spec", [PROFILE, DWARF | {"stack_size": 1024}], ids=["fp", "dwarf"])
def test_a_stack_that_was_cut_short_says_so(daemon, cgroup, sandbox, spec):
    program = build(sandbox.path / "program")
    lines = running_in(profile(daemon, cgroup, program, "ms=30", "deep=2000", spec=spec), program)
    assert_tree(lines, ["hot", "middle", "outer"] + ["recurse"] * 20)
    assert all(line["stack_truncated"] for line in lines if names(line)[0] == "hot")


def test_a_whole_stack_does_not(daemon, cgroup, sandbox):
    program = build(sandbox.path / "program")
    lines = running_in(profile(daemon, cgroup, program, "ms=30", "deep=50"), program)
    assert_tree(lines, ["hot", "middle", "outer"] + ["recurse"] * 50 + ["main"])
    assert_mostly(lines, lambda line: "stack_truncated" not in line)


def test_a_stripped_program_is_named_from_the_debug_file_it_links_to(daemon, cgroup, sandbox):
    program = build(sandbox.path / "program")
    split_debug_file(sandbox, program, sandbox.path / ".debug/program.debug", link=True)
    assert_tree(running_in(profile(daemon, cgroup, program, "spin"), program), TREE)


def test_a_debug_file_is_found_by_build_id_in_the_root_of_the_process(daemon, cgroup, sandbox):
    program = build(sandbox.path / "program")
    identity = build_id(sandbox, program)
    split_debug_file(sandbox, program, sandbox.path / f"lib/.build-id/{identity[:2]}/{identity[2:]}.debug",
                     link=False)
    # /usr/lib/debug may not exist, and nothing outside the namespace is to change.
    root = private_mounts(f"mkdir {sandbox.path}/top && mv {sandbox.path}/lib {sandbox.path}/top/debug && "
                          f"mount -t overlay -o lowerdir={sandbox.path}/top:/usr/lib overlay /usr/lib")
    paused = Paused(sandbox, *root, program, "wait", "spin", "wait")
    daemon.start("p", paused, **PROFILE)
    paused.step()
    assert_tree(running_in(daemon.collect("p"), program), TREE)


def test_children_threads_and_libraries_at_one_address_are_followed_in_time(daemon, cgroup, sandbox):
    program = build(sandbox.path / "program")
    first, second = (build(sandbox.path / f"{hot}.so", "-shared", "-fPIC", SAME_BUILD_ID, hot=hot)
                     for hot in ("one", "two"))
    lines = profile(daemon, cgroup, program, "ms=30", "fork", "thread", f"plugin={first}", f"plugin={second}",
                    f"plugin={first}")
    own = running_in(lines, program)
    assert_mostly(own, lambda line: names(line)[:4] == TREE[:3] + ["main" if line["pid"] == line["tid"]
                                                                   else "in_thread"])
    assert len({line["tid"] for line in own if names(line)[0] == "hot"}) == 2
    bases = set()
    for library in (first, second):
        inside = running_in(lines, library)
        assert_tree(inside, [library.stem, "middle", "outer", "run_plugin", "main"])
        bases |= {int(user_frames(line)[0]["ip"], 16) - user_frames(line)[0]["offset"] for line in inside}
    assert len(bases) == 1


def test_exec_replaces_the_symbols_at_the_same_addresses(daemon, cgroup, sandbox):
    programs = [build(sandbox.path / name, "-no-pie", hot=name) for name in ("one", "two")]
    lines = profile(daemon, cgroup, "sh", "-c", '"$0" ms=30 spin; exec "$1" ms=30 spin', *programs)
    for program in programs:
        assert_tree(running_in(lines, program), tree_of(program.name))


def test_dwarf_unwinds_through_the_vdso(daemon, cgroup, sandbox):
    program = build(sandbox.path / "program", *NO_FRAME_POINTERS)
    lines = running_in(profile(daemon, cgroup, program, "clock", spec=DWARF), "[vdso]")
    assert_mostly(lines, lambda line: "read_clock" in names(line))
    # Some kernels do the work in a function that the vDSO does not export.
    assert {names(line)[0] for line in lines} <= {None, "__vdso_clock_gettime", "__kernel_clock_gettime"}


def test_a_tracepoint_carries_kernel_and_user_frames(daemon, workload):
    daemon.start("p", workload, events=[LSEEK], call_graph="dwarf")
    workload.run("calls=5")
    lines = samples(daemon.collect("p"))
    assert len(lines) == 5
    for line in lines:
        assert "main" in names(line) and "libc" in "".join(frame["dso"] for frame in user_frames(line))


def test_kernel_frames_agree_with_kallsyms(daemon, cgroup):
    lines = profile(daemon, cgroup, need_tool("dd"), "if=/dev/urandom", "of=/dev/null", "bs=1M", "count=30")
    with open("/proc/kallsyms") as kallsyms:
        known = {(int(row[0], 16), row[2]) for row in map(str.split, kallsyms)}
    leaves = [line["stack"][0] for line in samples(lines) if line["stack"][0].get("dso") == "[kernel]"]
    assert len(leaves) >= 10
    assert_mostly(leaves, lambda leaf: (int(leaf["ip"], 16) - leaf["symbol_offset"], leaf["symbol"]) in known)
    assert any(frame.get("symbol") == "vfs_read" for line in samples(lines) for frame in line["stack"])


@pytest.mark.parametrize("loader", ["target", "stranger"])
def test_a_bpf_program_that_is_loaded_later_has_its_name(daemon, cgroup, sandbox, loader):
    switch = Path("/proc/sys/net/core/bpf_jit_kallsyms")
    if not switch.exists() or switch.read_text() != "1\n":
        pytest.skip("this kernel does not name BPF programs")
    program = build(sandbox.path / "bpf_loop", source="bpf_loop.c")
    daemon.start("p", cgroup, **PROFILE)
    holder = sandbox.spawn(*cgroup.wrapper * (loader == "target"), program, "late", stdin=subprocess.PIPE)
    number = holder.stdout.readline().decode().strip()

    def named():
        stream = daemon.subscribe("p", "now")
        sandbox.run(*cgroup.wrapper, program, "-", number)
        stream.until(lambda line: any("bpf" in frame.get("symbol", "") for frame in line.get("stack", [])))
        leaves = [line["stack"][0] for line in stream.take(100)]
        return sum(leaf.get("dso") == "[bpf]" and leaf["symbol"].endswith("_late") for leaf in leaves) > 80

    # A stranger's program is named once kallsyms has been read again, and so is any before Linux 7.3.
    announced = loader == "target" and tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= (7, 3)
    assert named() if announced else wait_until(named, "the program's name")


def test_address_spaces_survive_a_killed_worker(daemon, cgroup, sandbox):
    program = build(sandbox.path / "program")
    daemon.start("p", cgroup, records=["mmap"], **PROFILE)
    stream = daemon.subscribe("p")
    paused = Paused(sandbox, *cgroup.wrapper, program, "wait", "spin")
    stream.until(lambda line: line["type"] == "mmap" and str(program) in line.values())
    worker = daemon.worker_pid
    # With the process gone, /proc cannot stand in for what the first worker knew.
    with daemon.frozen():
        paused.finish()
        os.kill(worker, signal.SIGKILL)
    daemon.wait_for_worker(other_than=worker)
    assert_tree(running_in(daemon.collect("p"), program), TREE)


def test_a_recorder_names_the_samples_of_a_process_that_is_gone(daemon, cgroup, sandbox):
    program = build(sandbox.path / "program")
    daemon.start("p", cgroup, recorder=True, **PROFILE)
    sandbox.run(*cgroup.wrapper, program, "spin")
    assert_tree(running_in(daemon.stream("session.snapshot", name="p").finish(), program), TREE)


@pytest.mark.long
def test_a_session_lets_go_of_the_files_it_opened(daemon, cgroup, sandbox):
    program = build(sandbox.path / "program")
    daemon.start("p", cgroup, **PROFILE)
    sandbox.run(*cgroup.wrapper, program, "spin")
    daemon.subscribe("p").until(lambda line: "hot" in names(line))
    wait_until(lambda: str(program) not in descriptors(daemon.worker_pid), "the program to be closed")


def test_clock_sample_without_a_call_graph_names_where_it_was(daemon, cgroup, sandbox):
    program = build(sandbox.path / "program")
    spec = {key: value for key, value in PROFILE.items() if key != "call_graph"}
    lines = running_in(profile(daemon, cgroup, program, "spin", spec=spec), program)
    assert_mostly(lines, lambda line: names(line) == ["hot"] and "stack_truncated" not in line)
