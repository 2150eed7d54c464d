"""The paths that `syscall:` events read from a task's memory, and those that they find behind descriptors."""

import errno
import os

from harness import need_linux, private_mounts
from harness.calls import READ, Script, fields, trace_script


def behind_fd(lines):
    return [line.get("names", {}).get("fd") for line in lines]


def test_path_is_whole_wherever_it_lies_and_whatever_it_holds(daemon):
    lines, _ = trace_script(daemon, r"""
        libc.chdir(untouched(b"never/touched\0"))
        libc.chdir(P(untouched(b"." * 4090 + b"/over/a/page\0").value + 4090))
        libc.chdir('"\n\\\x01\u00e9'.encode())
        libc.chdir(b"")
        for size in 4095, 4096, 4097:
            libc.chdir(b"x" * size)
    """, "chdir")
    assert [(line["fields"]["filename"], line.get("cut")) for line in lines] == [
        ("never/touched", None), ("/over/a/page", None), ('"\n\\\x01\u00e9', None), ("", None),
        ("x" * 4095, None), ("x" * 4096, None), ("x" * 4096, ["filename"])]


def test_bad_pointer_costs_only_its_own_field(daemon):
    lines, _ = trace_script(daemon, """
        page = libc.mmap(None, 2 * mmap.PAGESIZE, 3, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
        ctypes.memset(page, ord("x"), mmap.PAGESIZE)
        libc.munmap(P(page + mmap.PAGESIZE), mmap.PAGESIZE)
        for bad in None, 4096, page + mmap.PAGESIZE - 5, 0xffffffff81000000:
            libc.symlinkat(b"good", -100, P(bad))
    """, "symlinkat")
    assert fields(lines, "oldname", "newname", "newdfd", "ret") == [("good", None, -100, -errno.EFAULT)] * 4


def test_descriptor_is_named_as_proc_names_it(daemon):
    """Names of each length up to 40 take each way of copying, and 300 folders take many steps."""
    lines, script = trace_script(daemon, """
        def show(fd):
            print(os.readlink(f"/proc/self/fd/{fd}"))
            libc.fsync(os.dup2(fd, 77))
            os.close(77)
        show(os.open("/", 0)), show(os.open("/dev/null", 0)), show(os.open("/proc/self/stat", 0))
        for size in (*range(1, 41), 255):
            show(os.open("abcdefg"[size % 7] * size, os.O_CREAT))
        for _ in range(300):
            os.mkdir("deep"), os.chdir("deep")
        show(os.open(".", 0))
        show(os.pipe()[0]), show(socket.socket().detach())
        gone = os.open("gone", os.O_CREAT)
        os.unlink("gone")
        show(gone)
    """, "fsync", "close")
    for event in "syscall:fsync", "syscall:close":
        shown = [line for line in lines if line["event"] == event and line["fields"]["fd"] == 77]
        assert behind_fd(shown) == script.output.splitlines()
        assert not any("cut" in line for line in shown)


def test_descriptor_without_a_path_is_named_by_its_kind(daemon):
    lines, _ = trace_script(daemon, """
        for fd in libc.eventfd(0, 0), os.memfd_create("mine"), os.open("/proc/self/ns/net", 0), 999, -1:
            libc.fsync(fd)
    """, "fsync")
    for name, part in zip(behind_fd(lines), ["eventfd", "memfd:mine", "nsfs"]):
        assert part in name
    assert behind_fd(lines)[3:] == [None, None]


def test_path_behind_a_descriptor_keeps_its_end_if_it_is_too_long(daemon):
    lines, _ = trace_script(daemon, """
        for letter in "abcdefghijklmnopqrst":
            os.mkdir(letter * 255), os.chdir(letter * 255)
        libc.fsync(os.open(".", 0))
    """, "fsync")
    assert behind_fd(lines)[0].endswith("".join(f"/{letter * 255}" for letter in "efghijklmnopqrst"))
    assert lines[0]["cut"] == ["names.fd"]


def test_paths_are_those_of_the_task_in_other_namespaces(daemon, sandbox):
    (sandbox.path / "mounted").mkdir()
    wrapper = [*private_mounts("mount -t tmpfs none mounted && mkdir -p mounted/a/b mounted/c && "
                               "mount --bind mounted/a/b mounted/c"), "unshare", "--pid", "--fork"]
    lines, script = trace_script(daemon, """
        proc, fd = os.open("/proc", 0), os.open("mounted/c/file", os.O_CREAT)
        libc.fsync(fd)
        os.chroot("mounted")
        libc.fsync(fd)
        print(os.getpid(), os.readlink("self", dir_fd=proc))
    """, "fsync", wrapper=wrapper)
    inner, outer = map(int, script.output.split())
    assert behind_fd(lines) == [f"{sandbox.path}/mounted/c/file", "/c/file"]
    assert inner == 1 and {line["pid"] for line in lines} == {outer}


def test_descriptor_that_is_replaced_during_a_call_is_not_misnamed(daemon):
    lines, _ = trace_script(daemon, f"""
        reader, writer = os.pipe()
        os.dup2(reader, 77)
        thread = threading.Thread(target=os.read, args=(77, 1))
        thread.start()
        wait_for_call(thread.native_id, {READ})
        os.dup2(os.open("/dev/null", 0), 77)
        os.write(writer, b".")
        thread.join()
    """, "read")
    assert behind_fd(line for line in lines if line["fields"]["fd"] == 77) == [None]


def test_blocked_call_shows_a_path_that_crosses_a_page(daemon, sandbox):
    name = "f" * 200
    os.mkfifo(sandbox.path / name)
    script = Script(sandbox, f"""
        path = P(untouched(b"." * 4000 + b"{name}" + bytes(1)).value + 4000)
        thread = threading.Thread(target=libc.openat, args=(os.open(".", 0), path, 0))
        thread.start()
        while open(f"/proc/self/task/{{thread.native_id}}/wchan").read() != "wait_for_partner":
            os.sched_yield()
        os.write(1, b".")
        thread.join()
    """)
    daemon.start("s", script, events=["syscall:openat"])
    script.go()
    script.process.stdout.read(1)
    blocked = [line for line in daemon.collect("s") if line.get("unfinished")]
    assert [(line["names"]["dfd"], line["pid"]) for line in blocked] == [(str(sandbox.path), script.pid)]
    need_linux(5, 18)
    assert fields(blocked, "filename") == [(name,)]


def test_name_that_keeps_changing_is_never_a_mixture(daemon, sandbox):
    names = ["a", "b" * 20, "c" * 9, "d" * 200]
    lines, _ = trace_script(daemon, f"""
        names, fd = {names}, os.open("a", os.O_CREAT)
        if not os.fork():
            for turn in range(5000):
                os.rename(names[turn % 4], names[(turn + 1) % 4])
            os._exit(0)
        for _ in range(5000):
            libc.fchdir(fd)
        os.wait()
    """, "fchdir")
    assert len(lines) == 5000 and set(behind_fd(lines)) <= {f"{sandbox.path}/{name}" for name in names}
