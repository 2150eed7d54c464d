"""The names of `syscall:` events and of their fields. Nothing here loads a BPF program."""

import re

import pytest
from harness import Code, need_root, private_mounts, refused

# The kernel names a few tracepoints after the function behind the call.
RENAMED = {"newstat": "stat", "newlstat": "lstat", "newfstat": "fstat", "newuname": "uname",
           "sendfile64": "sendfile", "umount": "umount2"}
# Fields that are no argument, but come from a structure that one points to.
MEMBERS = {"openat2": {"flags", "mode"}, "clone3": {"flags"}, "getsockopt": {"error"}, "sendmsg": {"addr"},
           "recvmsg": {"addr"}, "sendmmsg": {"addr"}, "recvmmsg": {"addr"}}
ADDED = {"ppid", "uid", "cwd"}
SIZES = {"int": 4, "unsigned int": 4, "pid_t": 4, "uid_t": 4, "umode_t": 2, "size_t": 8, "loff_t": 8}


def listed(daemon, glob):
    events = daemon.call("event.list", glob=glob)["events"]
    return {event["name"].removeprefix("syscall:") for event in events}


def test_arguments_are_as_in_this_kernels_formats(daemon, sandbox):
    need_root()
    tracefs = sandbox.path / "tracefs"
    tracefs.mkdir()
    formats = sandbox.run(*private_mounts(f"mount -t tracefs tracefs {tracefs}"), "sh", "-c",
                          f"cat {tracefs}/events/syscalls/sys_enter_*/format").text
    known, compared = listed(daemon, "syscall:*"), 0
    for text in formats.split("name: sys_enter_")[1:]:
        name = text.split()[0]
        name = RENAMED.get(name, name)
        if name not in known:
            continue
        declared = re.findall(r"field:(?!__data_loc)(.*?) ?(\w+);", text.partition("__syscall_nr")[2])
        fields = daemon.call("event.describe", name=f"syscall:{name}")["fields"]
        extra = MEMBERS.get(name, set()) | (ADDED if name.startswith("execve") else set())
        arguments = [field for field in fields[:-2] if field["name"] not in extra]
        # Later kernels gave bpf two more arguments.
        declared = declared[:3] if name == "bpf" else declared
        assert [field["name"] for field in arguments] == [each for _, each in declared], name
        for field, (c_type, _) in zip(arguments, declared):
            if "*" in c_type:
                assert field["json_type"] != "integer", (name, field)
            elif c_type in SIZES and field["c_type"] not in ("mode", "open_mode"):
                assert (field["json_type"], field["size"]) == ("integer", SIZES[c_type]), (name, field)
        compared += 1
    assert compared > 0.97 * formats.count("name: sys_enter_") > 250


@pytest.mark.parametrize("name, inside, outside", [
    ("file", {"openat", "execve", "unlinkat", "statx", "chdir", "mount"}, {"read", "fstat", "connect"}),
    ("desc", {"read", "close", "openat", "pipe2", "epoll_wait", "mmap"}, {"getpid", "execve", "unlink"}),
    ("net", {"socket", "connect", "accept4", "sendmsg", "getsockopt"}, {"read", "openat"}),
    ("process", {"clone", "clone3", "execve", "wait4", "kill", "exit_group"}, {"getpid", "exited"}),
])
def test_classes(daemon, name, inside, outside):
    members = listed(daemon, f"syscall:%{name}")
    assert inside <= members and not outside & members


@pytest.mark.parametrize("typed, advice", [
    ("syscall:opnat", 'did you mean "syscall:openat"?'),
    ("syscall:stat64", 'did you mean "syscall:stat"?'),
    ("syscall:sys_enter_newuname", 'did you mean "syscall:uname"?'),
    ("syscalls:openat", 'did you mean "syscall:openat"?'),
    ("openat", 'did you mean "syscall:openat"?'),
    ("syscall:%files", "the classes are %file, %desc, %net and %process"),
    ("syscall:openat:u", "takes no modifiers"),
    ("syscall:zz*", 'no event matches "syscall:zz*"'),
    ("syscall:open*", "describe one of them"),
    ("{syscall:read,syscall:write}", "cannot be in a group"),
    ("syscall:read,!syscall:%net", "matches none of the session's events"),
    ("syscall:%net,!syscall:*", "leave out all"),
])
def test_a_wrong_name_gets_advice(daemon, typed, advice):
    with refused((Code.NO_EVENT, Code.PARAMS), advice):
        daemon.call("event.describe", name=typed)


def test_an_exclusion_applies_to_a_glob(daemon):
    assert daemon.call("event.describe", name="syscall:sendm*,!syscall:sendmmsg")["name"] == "syscall:sendmsg"


@pytest.mark.parametrize("spec, advice", [
    ({"events": ["syscall:read"], "period": 10}, "takes no period"),
    ({"events": [{"event": "syscall:%file", "filter": "filenme ~ '*'"}]}, 'did you mean "filename"?'),
    ({"events": [{"event": "syscall:getpid", "filter": "fd == 1"}]}, "it has ret, duration"),
])
def test_a_wrong_spec_is_refused(daemon, workload, spec, advice):
    with refused(Code.PARAMS, advice):
        daemon.start("calls", workload, **spec)
