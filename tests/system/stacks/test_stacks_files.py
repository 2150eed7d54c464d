"""A frame is named from the file that was really mapped, or not at all."""

import os

import pytest

from call_trees import (NO_BUILD_ID, PROFILE, SAME_BUILD_ID, TREE, Paused, assert_mostly, assert_tree, build,
                        file_range, names, profile, running_in, split_debug_file, tree_of, user_frames)
from harness import descriptors, private_mounts, wait_until

IDENTITIES = pytest.mark.parametrize("flags", [(), (NO_BUILD_ID,)], ids=["build_id", "inode"])
TWINS = pytest.mark.parametrize("flags", [(SAME_BUILD_ID,), (NO_BUILD_ID,)], ids=["same_build_id", "inode"])
GENERATED = 0x70000000


def bound_over(program, path):
    return private_mounts(f"mount --bind {program} {path}")


def assert_unnamed(lines, offsets):
    assert not any(names(line)[0] for line in lines)
    assert_mostly(lines, lambda line: user_frames(line)[0]["offset"] in offsets)


@TWINS
def test_one_path_in_two_mount_namespaces_has_two_sets_of_symbols(daemon, cgroup, sandbox, flags):
    path = build(sandbox.path / "program", *flags, hot="on_the_host")
    daemon.start("p", cgroup, **PROFILE)
    roots = {name: bound_over(build(sandbox.path / name, *flags, hot=name), path) for name in ("one", "two")}
    running = {name: Paused(sandbox, *cgroup.wrapper, *root, path, "ms=40", "spin", "wait")
               for name, root in roots.items()}
    lines = running_in(daemon.collect("p"), path)
    for name, paused in running.items():
        own = running_in([line for line in lines if line["pid"] == paused.process.pid], path)
        assert_tree(own, tree_of(name))


@IDENTITIES
def test_a_program_that_was_gone_before_any_record_was_read_is_named(daemon, cgroup, sandbox, flags):
    program = build(sandbox.path / "program", *flags)
    daemon.start("p", cgroup, **PROFILE)
    with daemon.frozen():
        sandbox.run(*cgroup.wrapper, program, "ms=20", "spin")
    assert_tree(running_in(daemon.collect("p"), program), TREE)


def test_so_is_one_in_a_container_that_lives_on(daemon, cgroup, sandbox):
    path = build(sandbox.path / "program", hot="on_the_host")
    daemon.start("p", cgroup, **PROFILE)
    with daemon.frozen():
        Paused(sandbox, *cgroup.wrapper, *bound_over(build(sandbox.path / "inside"), path),
               "sh", "-c", '"$0" ms=20 spin; echo; read -r line', path)
    assert_tree(running_in(daemon.collect("p"), path), TREE)


def test_a_file_is_held_from_its_mapping_on_for_a_container_that_ends_with_it(daemon, cgroup, sandbox):
    path = build(sandbox.path / "program", hot="on_the_host")
    daemon.start("p", cgroup, **PROFILE)
    paused = Paused(sandbox, *cgroup.wrapper, *bound_over(build(sandbox.path / "inside"), path),
                    path, "wait", "ms=20", "spin")
    wait_until(lambda: str(path) in descriptors(daemon.worker_pid), "the worker to open the program")
    with daemon.frozen():
        paused.finish()
    assert_tree(running_in(daemon.collect("p"), path), TREE)


@TWINS
@pytest.mark.parametrize("started", ["before", "after"])
def test_a_running_program_whose_file_is_replaced_keeps_its_symbols(daemon, cgroup, sandbox, flags, started):
    program = build(sandbox.path / "program", *flags)
    if started == "after":
        daemon.start("p", cgroup, **PROFILE)
    with daemon.frozen():
        paused = Paused(sandbox, *cgroup.wrapper, program, "wait", "ms=30", "spin", "wait")
        build(sandbox.path / "new", *flags, hot="impostor").replace(program)
    if started == "before":
        daemon.start("p", cgroup, **PROFILE)
    paused.step()
    assert_tree(running_in(daemon.collect("p"), program), TREE)


def overwritten(program, flags):
    build(program, *flags, hot="impostor")


def recreated(program, flags):
    program.unlink()
    build(program, *flags, hot="impostor")


def fifo(program, _):
    program.unlink()
    os.mkfifo(program)


def linked(program, flags):
    program.unlink()
    program.symlink_to(build(program.with_name("other"), *flags, hot="impostor"))


@IDENTITIES
def test_a_file_that_is_gone_for_good_leaves_address_path_and_offset(daemon, cgroup, sandbox, flags):
    changes = (overwritten, recreated, fifo, linked)
    offsets = file_range(sandbox, build(sandbox.path / "original", *flags), "hot")
    programs = [build(sandbox.path / change.__name__, *flags) for change in changes]
    daemon.start("p", cgroup, **PROFILE)
    with daemon.frozen():
        for program, change in zip(programs, changes):
            sandbox.run(*cgroup.wrapper, program, "ms=20", "spin")
            change(program, flags)
    lines = daemon.collect("p")
    for program in programs:
        assert_unnamed(running_in(lines, program), offsets)


@TWINS
def test_a_program_that_is_rebuilt_in_place_gets_its_new_symbols(daemon, cgroup, sandbox, flags):
    daemon.start("p", cgroup, **PROFILE)
    stream = daemon.subscribe("p")
    for name in ("one", "two"):
        program = build(sandbox.path / "program", *flags, hot=name)
        paused = Paused(sandbox, *cgroup.wrapper, program, "ms=30", "spin", "wait")
        line = stream.until(lambda line: line.get("pid") == paused.process.pid and
                            names(line)[:1] in (["one"], ["two"]))
        assert names(line)[0] == name
        paused.finish()


def test_the_debug_file_of_another_build_is_not_used(daemon, cgroup, sandbox):
    program, debug = build(sandbox.path / "program"), sandbox.path / "program.debug"
    offsets = file_range(sandbox, program, "hot")
    split_debug_file(sandbox, program, debug, link=True)
    split_debug_file(sandbox, build(sandbox.path / "other", hot="impostor"), debug, link=False)
    assert_unnamed(running_in(profile(daemon, cgroup, program, "ms=30", "spin"), program), offsets)


def test_a_corrupt_file_costs_only_its_own_symbols(daemon, cgroup, sandbox):
    program, library = build(sandbox.path / "program"), build(sandbox.path / "library.so", "-shared", "-fPIC")
    content = library.read_bytes()
    sections = int.from_bytes(content[40:48], "little")
    library.write_bytes(content[:sections] + b"\xff" * (len(content) - sections))
    lines = running_in(profile(daemon, cgroup, program, "ms=30", f"plugin={library}"), library)
    assert_tree(lines, [None, None, None, "run_plugin", "main"])


def in_container(cgroup, folder, *steps):
    """Runs as process 1 of a container whose /tmp is `folder`."""
    build(folder / "program")
    return Paused(cgroup.sandbox, *cgroup.wrapper, "unshare", "--pid", "--fork",
                  *private_mounts(f"mount --bind {folder} /tmp"), "/tmp/program", *steps)


def is_generated(line):
    return bool(user_frames(line)) and int(user_frames(line)[0]["ip"], 16) >> 12 == GENERATED >> 12


@pytest.mark.parametrize("call_graph", ["fp", "dwarf"])
def test_generated_code_is_named_from_the_map_in_its_container(daemon, cgroup, sandbox, call_graph):
    daemon.start("p", cgroup, **PROFILE | {"call_graph": call_graph, "ring": "8M"})
    paused = in_container(cgroup, sandbox.path / "tmp", "jit=first one", "wait", "jit=<b>;\x1b[2J", "wait")
    first = daemon.subscribe("p").until(lambda line: is_generated(line) and "run_generated" in names(line))
    assert names(first)[:3] == ["first one", "run_generated", "main"]
    assert user_frames(first)[0]["dso"] == "[jit]"
    paused.step()
    assert names(running_in(daemon.collect("p"), "[jit]")[-1])[0] == "<b>;\x1b[2J"


def write_map(path):
    path.write_text(f"{GENERATED:x} 100 secret\n")
    return path


def huge_map(path):
    with write_map(path).open("ab") as file:
        file.truncate(1 << 40)


BAD_MAPS = {
    "fifo": os.mkfifo,
    "device": lambda path: os.mknod(path, 0o20666, os.makedev(1, 5)),
    "symbolic_link": lambda path: path.symlink_to(write_map(path.with_name("other")).name),
    "hard_link": lambda path: os.link(write_map(path.with_name("other")), path),
    "another_users": lambda path: os.chown(write_map(path), 65534, 65534),
    "an_earlier_processes": lambda path: os.utime(write_map(path), (0, 0)),
    "huge": huge_map,
}


@pytest.mark.parametrize("plant", BAD_MAPS.values(), ids=BAD_MAPS.keys())
def test_a_bad_map_file_costs_only_its_own_symbols(daemon, cgroup, sandbox, plant):
    folder = sandbox.path / "tmp"
    folder.mkdir()
    plant(folder / "perf-1.map")
    daemon.start("p", cgroup, **PROFILE)
    in_container(cgroup, folder, "ms=30", "unnamed", "wait")
    assert_tree(running_in(daemon.collect("p"), "[anon]"), [None, "run_generated", "main"])
