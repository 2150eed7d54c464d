"""Which file the path in a uprobe stands for, and how a session follows its target to new ones."""

import os
import shlex
import shutil
import subprocess
import time

import pytest

from harness import (Code, Sandbox, need_tool, of_type, parse_lines, private_mounts, refused, samples,
                     unavailable, wait_until)

# For each line of input it calls tick(VERSION) and answers. PADDING moves the function within the file.
PROGRAM = """
    #include <stdio.h>
    void padding(void) { __asm__(".skip " PADDING); }
    #ifdef USES_LIBRARY
    int FUNCTION(long version);
    #else
    int FUNCTION(long version) { return -version; }
    #endif
    #ifndef IS_LIBRARY
    int main(void)
    {
        for (char line[8]; puts("ready"), fflush(stdout), fgets(line, sizeof(line), stdin);)
            FUNCTION(VERSION);
    }
    #endif"""


@pytest.fixture(scope="module")
def built():
    with Sandbox() as box:
        (box.path / "program.c").write_text(PROGRAM)

        def build(name, version, *flags, function="tick"):
            box.run(need_tool("gcc"), "-O0", "-o", box.path / name, box.path / "program.c",
                    f"-DVERSION={version}", f'-DPADDING="{version * 100}"', f"-DFUNCTION={function}", *flags)

        build("1", 1)
        build("2", 2)
        build("typed", 3, "-g")
        build("lacking", 4, function="tock")
        (box.path / "lib").mkdir()
        build("lib/libtick.so.1", 5, "-DIS_LIBRARY", "-shared", "-fPIC", "-Wl,-soname,libtick.so.1")
        build("linked", 6, "-DUSES_LIBRARY", box.path / "lib/libtick.so.1", "-Wl,-rpath,$ORIGIN/lib")
        yield box.path


class Server:
    def __init__(self, sandbox, *command):
        self.process = sandbox.spawn(*command, stdin=subprocess.PIPE)
        self.target = {"pids": [self.process.pid]}
        assert self.process.stdout.readline() == b"ready\n"

    def tick(self):
        self.process.stdin.write(b"\n")
        self.process.stdin.flush()
        assert self.process.stdout.readline() == b"ready\n"

    def exit(self):
        self.process.stdin.close()
        assert self.process.wait() == 0


@pytest.fixture
def path(sandbox):
    (sandbox.path / "app").mkdir()
    return sandbox.path / "app/server"


def install(source, path):
    """As a package manager does. The time of the file's last change is that of its build."""
    new = path.with_name("new")
    shutil.copy(source, new)
    os.utime(new, (1, 1))
    new.rename(path)


def container(source, path):
    return private_mounts(f"mount -t tmpfs none {path.parent} && cp {source} {path}")


def versions(lines):
    return [line["fields"]["arg0"] for line in samples(lines)]


def next_loss(stream):
    return stream.until(lambda line: line["type"] == "lost" and "reason" in line)


def test_each_file_that_the_target_runs_from_one_path_is_probed(daemon, sandbox, cgroup, built, path):
    install(built / "1", path)
    old = Server(sandbox, *cgroup.wrapper, path)
    contained = Server(sandbox, *cgroup.wrapper, *container(built / "typed", path), path)
    install(built / "2", path)
    servers = [old, Server(sandbox, *cgroup.wrapper, path), contained]
    targets = {"pids": {"pids": [server.process.pid for server in servers]}, "cgroup": cgroup.target}
    for name, target in targets.items():
        daemon.start(name, events=[f"uprobe:{path}:tick"], **target)
        daemon.start(f"bare-{name}", events=["uprobe:server:tick"], **target)
    for server in servers:
        server.tick()
    for name in daemon.sessions():
        lines = daemon.collect(name)
        assert (versions(lines), of_type(lines, "lost")) == ([1, 2, 3], []), name


def test_a_link_that_has_moved_on_to_the_next_release_means_both(daemon, sandbox, built):
    for release in "12":
        (sandbox.path / release).mkdir()
        install(built / release, sandbox.path / release / "server")
    old = Server(sandbox, sandbox.path / "1/server")
    (sandbox.path / "current").symlink_to("2")
    daemon.start("s", old, events=[f"uprobe:{sandbox.path}/current/server:tick"])
    old.tick()
    assert versions(daemon.collect("s")) == [1]


def test_a_bare_name_is_the_library_that_the_target_loads(daemon, sandbox, built):
    server = Server(sandbox, built / "linked")
    daemon.client("start", "s", "-e", "uprobe:libtick:tick", "-p", server.process.pid)
    server.tick()
    assert versions(daemon.collect("s")) == [6]
    lines = daemon.client("trace", "-e", "uprobe:libtick:tick", "--", built / "linked", input=b"\n\n",
                          env={"PATH": os.environ["PATH"]}).lines
    assert versions(lines) == [6, 6]
    with refused(Code.NO_EVENT, "libtic_", "mappings"):
        daemon.start("s2", server, events=["uprobe:libtic_:tick"])


def test_without_a_target_a_bare_name_is_the_loaders_or_the_shells(daemon):
    assert daemon.call("event.describe", name="uprobe:libc:fork")["name"] == "uprobe:libc:fork"
    with refused(Code.NO_EVENT, "no function", "/libc"):
        daemon.call("event.describe", name="uprobe:libc:no_such_function")
    with refused(Code.NO_EVENT, "no function", "bin/env"):
        daemon.call("event.describe", name="uprobe:env:no_such_function")


@pytest.mark.parametrize("target", ["cgroup", "process"])
def test_a_replaced_file_is_probed_too_and_the_gap_is_marked(daemon, sandbox, cgroup, built, path, target):
    install(built / "1", path)
    old = Server(sandbox, *cgroup.wrapper, path)
    # The shell is traced from the start, and runs the new file later.
    later = Server(sandbox, *cgroup.wrapper, "sh", "-c", f"echo ready; read line; {path}; true")
    spec = {"events": [f"uprobe:{path}:tick"]} | (
        cgroup.target if target == "cgroup" else {"pids": [old.process.pid, later.process.pid]})
    daemon.start("s", **spec)
    daemon.start("recorder", recorder=True, **spec)
    daemon.start("counter", count=True, **spec)
    old.tick()
    with daemon.frozen():
        before = time.monotonic_ns()
        install(built / "2", path)
        after = time.monotonic_ns()
    daemon.kill_worker()
    for name in daemon.sessions():
        next_loss(daemon.subscribe(name))
    daemon.kill_worker()
    later.tick()
    later.tick()
    old.tick()
    wait_until(lambda: daemon.status("s")["samples"] == 3)
    for lines in (daemon.client("snapshot", "recorder").lines, daemon.collect("s")):
        [gap] = of_type(lines, "lost")
        assert versions(lines) == [1, 2, 1]
        assert gap["where"] == "target"
        assert gap["ts"] < before < after < gap["until"] < samples(lines)[1]["ts"]
    assert sum(line["value"] for line in of_type(daemon.collect("counter"), "counter")) == 3


def test_a_command_is_followed_into_a_file_that_it_installs(daemon, sandbox, built, path):
    install(built / "1", path)
    run = f"echo | {path} >/dev/null"
    script = f"{run}; cp {built}/2 {path}.new; mv {path}.new {path}; read line; {run}"
    client = daemon.spawn_client("trace", "-e", f"uprobe:{path}:tick", "--", "sh", "-c", script,
                                 stdin=subprocess.PIPE)
    seen = []
    for line in client.stdout:
        seen.append(line)
        if b'"type":"lost"' in line:
            client.stdin.close()
    assert versions(parse_lines(b"".join(seen))) == [1, 2]


def test_threads_that_are_born_while_a_file_is_added_give_each_hit_once(daemon, sandbox, built, path):
    install(built / "1", path)
    busy = f"while [ ! -e {sandbox.path}/enough ]; do sh -c 'sleep 0.01; true'; done"
    runs = f"for i in 1 2 3 4 5; do echo | {path} >/dev/null; done"
    shell = Server(sandbox, "sh", "-c", f"for i in 1 2 3; do ({busy}; {runs}) & done; echo ready; wait")
    daemon.start("s", shell, events=[f"uprobe:{path}:tick"])
    stream = daemon.subscribe("s")
    install(built / "2", path)
    next_loss(stream)
    (sandbox.path / "enough").touch()
    assert versions(stream.finish()) == [2] * 15


def test_a_new_file_without_debug_information_keeps_the_fields(daemon, sandbox, cgroup, built, path):
    install(built / "typed", path)
    daemon.start("s", cgroup, events=[f"uprobe:{path}:tick", f"uretprobe:{path}:tick"])
    install(built / "1", path)
    assert all("until" in line for line in daemon.subscribe("s").take(2, "lost"))
    sandbox.run(*cgroup.wrapper, path, input=b"\n")
    assert [line["fields"] for line in samples(daemon.collect("s"))] == [{"arg0": 1}, {"ret": -1}]


def test_a_new_file_that_lacks_the_function_is_reported_once(daemon, sandbox, cgroup, built, path):
    install(built / "1", path)
    old = Server(sandbox, *cgroup.wrapper, path)
    daemon.start("s", cgroup, events=[f"uprobe:{path}:tick"])
    install(built / "lacking", path)
    next_loss(daemon.subscribe("s"))
    daemon.kill_worker()
    old.tick()
    lines = daemon.collect("s")
    [loss] = of_type(lines, "lost")
    assert versions(lines) == [1] and 'no function "tick"' in loss["reason"] and "until" not in loss


def test_a_file_that_is_overwritten_loses_its_old_probe(daemon, sandbox, cgroup, built, path):
    install(built / "1", path)
    daemon.start("s", cgroup, events=[f"uprobe:{path}:tick"])
    daemon.start("counter", cgroup, count=True, events=[f"uprobe:{path}:tick"])
    sandbox.run(*cgroup.wrapper, path, input=b"\n")
    shutil.copy(built / "2", path)
    for name in daemon.sessions():
        assert "until" in next_loss(daemon.subscribe(name))
    sandbox.run(*cgroup.wrapper, path, input=b"\n")
    assert versions(daemon.collect("s")) == [1, 2]
    assert sum(line["value"] for line in of_type(daemon.collect("counter"), "counter")) == 2


def test_the_old_probe_goes_at_the_first_write(daemon, sandbox, cgroup, built, path):
    install(built / "1", path)
    daemon.start("s", cgroup, events=[f"uprobe:{path}:tick"])
    stream = daemon.subscribe("s")

    def events():
        return daemon.holdings()["keeper anon_inode:[perf_event]"]

    sandbox.run(*cgroup.wrapper, path, input=b"\n")
    stream.take(1)
    probed = events()
    with path.open("wb") as file:
        # An empty file is no program, so no look would find it.
        wait_until(lambda: events() < probed)
        file.write((built / "2").read_bytes())
    assert "until" in next_loss(stream)
    sandbox.run(*cgroup.wrapper, path, input=b"\n")
    assert versions(daemon.collect("s")) == [1, 2]


@pytest.mark.parametrize("ends", [False, True])
@pytest.mark.parametrize("target", ["cgroup", "process"])
def test_a_container_between_two_looks_is_a_loss(daemon, sandbox, cgroup, built, path, target, ends):
    install(built / "1", path)
    run = shlex.join(map(str, [*container(built / "2", path), path]))
    shell = Server(sandbox, *cgroup.wrapper, "sh", "-c",
                   f"echo ready; while read line; do echo | {run} >/dev/null; echo ready; done")
    daemon.start("s", cgroup if target == "cgroup" else shell, events=[f"uprobe:{path}:tick"])
    with daemon.frozen():
        before = time.monotonic_ns()
        shell.tick()
        after = time.monotonic_ns()
    if not ends:
        next_loss(daemon.subscribe("s"))
    [loss] = of_type(daemon.collect("s"), "lost")
    assert loss["where"] == "target" and before < loss["ts"] < after < loss["until"]


def test_a_unit_is_followed_into_each_new_container(daemon, sandbox, own_slice, built, path):
    name, holdings = f"{own_slice.directory.stem}@a", []
    daemon.start("s", unit=name, events=[f"uprobe:{path}:tick"])
    daemon.start("returns", unit=name, events=[{"event": f"uretprobe:{path}:tick", "args": "ret:s32"}])
    stream, returns = daemon.subscribe("s"), daemon.subscribe("returns")
    for source in ("1", "2", "typed"):
        unit = own_slice.child(f"{name}.service")
        server = Server(sandbox, *unit.wrapper, *container(built / source, path), path)
        assert "until" in next_loss(stream) and "until" in next_loss(returns)
        server.tick()
        stream.take(1)
        holdings.append(daemon.status()["descriptors"]["used"])
        server.exit()
        unit.remove()
    assert versions(daemon.collect("s")) == [1, 2, 3]
    assert [line["fields"]["ret"] for line in samples(daemon.collect("returns"))] == [-1, -2, -3]
    assert len(set(holdings)) == 1, "the files of earlier containers are let go"


def test_a_unit_that_starts_without_the_file_is_reported(daemon, sandbox, own_slice, built, path):
    name = f"{own_slice.directory.stem}@a"
    daemon.start("s", unit=name, events=[f"uprobe:{path}:tick"])
    Server(sandbox, *own_slice.child(f"{name}.service").wrapper, built / "1")
    assert "No such file" in next_loss(daemon.subscribe("s"))["reason"]


def test_containers_of_one_image_give_each_hit_once(daemon, sandbox, cgroup, built, path):
    for folder in ("image", "empty"):
        (sandbox.path / folder).mkdir()
    install(built / "1", sandbox.path / "image/server")
    mounts = private_mounts(
        f"mount -t overlay overlay -o lowerdir={sandbox.path}/image:{sandbox.path}/empty {path.parent}")
    if sandbox.run(*mounts, "true", status=None).status:
        unavailable("overlayfs")
    servers = [Server(sandbox, *cgroup.wrapper, *mounts, path) for _ in range(2)]
    daemon.start("s", cgroup, events=[f"uprobe:{path}:tick"])
    for server in servers:
        server.tick()
    lines = samples(daemon.collect("s"))
    assert [line["pid"] for line in lines] == [server.process.pid for server in servers]
