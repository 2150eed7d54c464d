"""`syscall:` events of calls that do not simply begin and return, and of other ABIs and namespaces."""

import errno
import functools
import platform
import signal
import struct
import sys
import time

import pytest

from harness import PERFSTREAM, Cgroup, lost, need_linux, need_root, private_mounts, samples, wait_until
from harness.calls import READ, Script, fields, trace_script
from harness.process import state


def of_fd(lines, fd):
    return [line for line in lines if line["fields"].get("fd") == fd]


@pytest.mark.parametrize("restarts", [False, True])
def test_call_that_a_signal_interrupts_has_a_line_for_each_attempt(daemon, restarts):
    lines, _ = trace_script(daemon, f"""
        reader, writer = os.pipe()
        os.dup2(reader, 77)
        os.set_blocking(writer, False)
        signal.signal(signal.SIGUSR1, lambda *_: None)
        signal.siginterrupt(signal.SIGUSR1, {not restarts})
        signal.set_wakeup_fd(writer)
        thread = threading.Thread(target=libc.read, args=(77, ctypes.create_string_buffer(1), 1))
        thread.start()
        wait_for_call(thread.native_id, {READ})
        signal.pthread_kill(thread.ident, signal.SIGUSR1)
        thread.join()
    """, "read", "rt_sigreturn")
    reads = of_fd(lines, 77)
    assert reads[0]["names"]["ret"] == "ERESTARTSYS" and fields(reads[1:], "ret") == [(1,)] * restarts
    returns = [line for line in lines if line["event"] == "syscall:rt_sigreturn"]
    assert len(returns) == 1 and (restarts or returns[0]["fields"]["ret"] == -errno.EINTR)


def test_fork_returns_once(daemon):
    lines, script = trace_script(daemon, """
        print(os.fork() or os._exit(0), os.posix_spawn("/bin/true", ["true"], {}))
        os.wait(), os.wait()
    """, "clone", "clone3")
    assert [(line["tid"], line["fields"]["ret"]) for line in lines] == [
        (script.pid, int(child)) for child in script.output.split()]


def test_exit_has_a_line_and_a_process_ends_once(daemon):
    lines, script = trace_script(daemon, """
        for _ in range(20):
            if not os.fork():
                for _ in range(8):
                    threading.Thread(target=signal.pause).start()
                os._exit(7)
            os.wait()
    """, "exit_group", "exited")
    exits = [line for line in lines if line["event"] == "syscall:exit_group"]
    assert fields(exits, "error_code", "ret") == [(7, None)] * 20 + [(0, None)]
    assert all(line["unfinished"] for line in exits)
    ends = [line for line in lines if line not in exits]
    assert fields(ends, "status", "signal") == [(7, 0)] * 20 + [(0, 0)]


@pytest.mark.parametrize("fatal", [signal.SIGKILL, signal.SIGTERM])
def test_call_in_which_a_task_is_killed_is_unfinished(daemon, fatal):
    lines, _ = trace_script(daemon, f"""
        os.dup2(os.pipe()[0], 77)
        thread = threading.Thread(target=os.read, args=(77, 1))
        thread.start()
        wait_for_call(thread.native_id, {READ})
        os.kill(os.getpid(), {int(fatal)})
    """, "read", "exited", status=-fatal)
    assert [(line["unfinished"], line["fields"].get("ret")) for line in of_fd(lines, 77)] == [(True, None)]
    assert fields(lines[-1:], "signal") == [(fatal,)]


@pytest.mark.parametrize("pause", [False, True])
def test_duration_is_marked_as_cut_only_if_the_call_is_older_than_the_session(daemon, sandbox, pause):
    script = Script(sandbox, "os.write(1, b'.'); os.read(0, 2)")
    wait_until(lambda: state(script.pid) == "S", "the first read")
    began = time.monotonic_ns()
    daemon.start("s", script, events=["syscall:read"])
    stream = daemon.subscribe("s")
    started = time.monotonic_ns()
    script.go()
    script.process.stdout.read(1)
    wait_until(lambda: state(script.pid) == "S", "the second read")
    blocked = time.monotonic_ns()
    if pause:
        daemon.call("session.pause", name="s")
        daemon.call("session.resume", name="s")
    released = time.monotonic_ns()
    script.finish()
    first, second = samples(stream.finish())
    assert fields([first, second], "count", "ret") == [(1, 1), (2, 0)]
    assert first["cut"] == ["duration"] and 0 < first["fields"]["duration"] < blocked - began
    assert "cut" not in second
    assert released - blocked < second["fields"]["duration"] < time.monotonic_ns() - started


def test_call_that_seccomp_refuses_has_a_line(daemon):
    chdir = {"x86_64": 80, "aarch64": 49}[platform.machine()]
    # Load the number; if it is chdir, fail with EPERM; allow.
    code = struct.pack("HBBI" * 4, 0x20, 0, 0, 0, 0x15, 0, 1, chdir, 6, 0, 0, 0x50001, 6, 0, 0, 0x7fff0000)
    lines, _ = trace_script(daemon, f"""
        code = ctypes.create_string_buffer({code!r})
        assert libc.prctl(22, 2, (ctypes.c_long * 2)(4, ctypes.addressof(code))) == 0
        libc.chdir(b"/refused")
    """, "chdir")
    assert fields(lines, "filename", "ret") == [("/refused", -errno.EPERM)]


def program_of_i386(data, calls):
    """An ELF file that makes the calls, each a number and its arguments. `data` lies at 0x10100."""
    loads = b"\xb8\xbb\xb9\xba\xbe\xbf\xbd"
    code = b"".join(b"".join(struct.pack("<BI", load, value & 0xffffffff) for load, value in zip(loads, call))
                    + b"\xcd\x80" for call in calls)
    size = 0x200 + len(code)
    head = b"\x7fELF\1\1\1" + bytes(9) + struct.pack("<HHIIIIIHHH6x", 2, 3, 1, 0x10200, 52, 0, 0, 52, 32, 1)
    head += struct.pack("<8I", 1, 0, 0x10000, 0, size, size, 7, 4096)
    return head.ljust(0x100, b"\0") + data.ljust(0x100, b"\0") + code


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the program is written for i386")
def test_32_bit_program_has_the_same_events(daemon, sandbox):
    null, absent, true, argv, address, connect, unix = range(0x10100, 0x101e0, 0x20)
    data = b"".join(part.ljust(0x20, b"\0") for part in (
        b"/dev/null", b"/absent", b"/bin/true", struct.pack("<3I", true, null, 0), b"\1\0/absent",
        struct.pack("<3I", 78, address, 10), struct.pack("<3I", 1, 1, 0)))
    program = sandbox.path / "i386"
    program.write_bytes(program_of_i386(data, [
        (6, 3), (295, -100, null, 0, 0), (180, 3, 0, 0, 5, 1), (6, 3), (102, 1, unix), (63, 3, 78),
        (102, 3, connect), (11, absent, argv, 0), (11, true, argv, 0), (1, 9)]))
    program.chmod(0o755)
    try:
        sandbox.run(program)
    except OSError:
        pytest.skip("this kernel runs no 32-bit programs")
    lines, _ = trace_script(daemon, "os.execv('i386', ['i386'])", "execve", "openat", "pread64", "socket",
                            "connect", "fcntl")
    assert [line["event"].partition(":")[2] for line in lines[:7]] == [
        "execve", "openat", "pread64", "socket", "connect", "execve", "execve"]
    assert fields(lines[1:2], "dfd", "filename", "ret") == [(-100, "/dev/null", 3)]
    assert lines[2]["fields"]["pos"] == 1 << 32 | 5 and lines[2]["names"]["fd"] == "/dev/null"
    assert fields(lines[4:5], "fd", "uservaddr", "ret") == [(78, "/absent", -errno.ENOENT)]
    assert fields(lines[5:7], "filename", "argv", "ret") == [
        ("/absent", ["/bin/true", "/dev/null"], -errno.ENOENT), ("/bin/true", ["/bin/true", "/dev/null"], 0)]


def test_daemon_in_a_pid_namespace_goes_by_its_own_pids(sandbox):
    need_root()
    need_linux(5, 15)
    code = ("import os; os.fork() or os.execv('/bin/true', ['true']); "
            "print(os.getpid(), os.wait()[0], file=open('pids', 'w'))")
    # With an empty /run the client finds no installed service, and starts a daemon of its own.
    lines = samples(sandbox.run("unshare", "--pid", "--fork", "--kill-child", "--mount-proc",
                                *private_mounts("mount -t tmpfs none /run"), PERFSTREAM, "trace", "-e",
                                "syscall:execve", "--", sys.executable, "-ISc", code, cwd=sandbox.path).lines)
    parent, child = map(int, (sandbox.path / "pids").read_text().split())
    assert [line["pid"] for line in lines] == [parent, child] and lines[1]["fields"]["ppid"] == parent


def test_stopped_task_is_in_no_call(daemon, sandbox):
    script = Script(sandbox, "os.kill(os.getpid(), signal.SIGSTOP)")
    script.go()
    wait_until(lambda: state(script.pid) == "T", "the process to stop")
    daemon.start("s", script, events=["syscall:*"])
    assert not samples(daemon.collect("s"))


def test_task_that_leaves_the_cgroup_and_comes_back_does_not_join_two_calls(daemon, sandbox, cgroup):
    inside, outside = cgroup.child("inside"), cgroup.child("outside")
    script = Script(sandbox, "for size in 2, 3: os.write(1, b'.'); os.read(0, size)", inside.wrapper)
    daemon.start("s", inside, events=["syscall:read"])
    for place in inside, outside:
        place.add(script.pid)
        script.go()
        script.process.stdout.read(1)
        wait_until(lambda: state(script.pid) == "S", "the next read")
    inside.add(script.pid)
    script.finish()
    lines = daemon.collect("s")
    assert fields(samples(lines), "count") == [(1,), (3,)] and not lost(lines)
    assert "duration" not in samples(lines)[1]["fields"]


def test_task_far_below_a_cgroup_is_in_it(daemon, make_workload, cgroup):
    need_linux(5, 15)
    target, other = cgroup.child("target"), cgroup.child("other")
    inside, outside = (make_workload(wrapper=functools.reduce(Cgroup.child, "x" * 70, top).wrapper)
                       for top in (target, other))
    daemon.start("s", target, events=["syscall:lseek"])
    inside.run("calls=1")
    outside.run("calls=1")
    assert [line["pid"] for line in samples(daemon.collect("s"))] == [inside.pid]
