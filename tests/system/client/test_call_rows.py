"""On a terminal, a `syscall:` sample reads like a call."""

from harness import PATIENCE
from harness.scripted import ScriptedDaemon, end_line, sample_line

TASK_COLUMNS = len("TIME            CPU     PID     TID COMM            ")


def rows(sandbox, *lines, events=("syscall:read",)):
    scripted = ScriptedDaemon(sandbox)
    process = scripted.spawn_client("follow", "s", "--table")
    scripted.accept().stream(*(line | {"seq": seq} for seq, line in enumerate(lines, 1)), end_line(99),
                             events=events)
    return [row[TASK_COLUMNS:] for row in process.communicate(timeout=PATIENCE)[0].decode().splitlines()]


def call(name, fields, **keys):
    return sample_line(1, event=f"syscall:{name}", fields=fields, **keys)


def test_arguments_result_and_duration(sandbox):
    opening = {"dfd": -100, "filename": "/etc/x", "flags": 0, "mode": 0, "ret": -2, "duration": 8000}
    assert rows(
        sandbox,
        call("openat", opening, names={"dfd": "AT_FDCWD", "flags": "O_RDONLY", "ret": "ENOENT"}),
        call("openat", opening | {"dfd": 4, "filename": "0x10", "mode": 420, "ret": 5},
             names={"dfd": "/tmp", "flags": "O_WRONLY|O_CREAT", "mode": "0644"}),
        call("read", {"fd": 3, "buf": "0x7ffd00", "count": "18446744073709551615", "ret": 9, "duration": 900},
             names={"fd": "10.0.0.1:80"}),
        call("execve", {"filename": "/bin/ls", "argv": ["ls", ""], "envp": "0x0", "ppid": 1, "uid": 0,
                        "cwd": "/", "ret": 0, "duration": 2_000_000}),
        call("getsockopt", {"fd": 3, "error": 111, "optlen": "0x8", "ret": 0},
             names={"error": "ECONNREFUSED"}),
    ) == [
        "CALL",
        'openat(AT_FDCWD, "/etc/x", O_RDONLY) = ENOENT  8 us',
        'openat(4</tmp>, "0x10", O_WRONLY|O_CREAT, 0644) = 5  8 us',
        "read(3<10.0.0.1:80>, 0x7ffd00, 18446744073709551615) = 9  900 ns",
        'execve("/bin/ls", ["ls", ""], NULL) = 0  2 ms  ppid=1 uid=0 cwd="/"',
        "getsockopt(3, 0x8) = 0  error=ECONNREFUSED",
    ]


def test_the_end_of_a_process_is_no_call(sandbox):
    assert rows(
        sandbox,
        call("exited", {"status": 3, "signal": 0, "core_dumped": 0, "duration": 2_000_000}),
        call("exited", {"status": 0, "signal": 11, "core_dumped": 1}, names={"signal": "SIGSEGV"}),
    )[1:] == ["exited with status 3 after 2 ms", "killed by SIGSEGV (core dumped)"]


def test_what_is_cut_or_unfinished_says_so(sandbox):
    assert rows(
        sandbox,
        call("execve", {"filename": "/a", "argv": ["b", "c"], "ret": 0}, cut=["filename", "argv"]),
        call("read", {"fd": 0, "duration": 3_000_000_000}, unfinished=True, cut=["duration"]),
        call("exit_group", {"error_code": 1}, unfinished=True),
        {"type": "span", "ts": 1, "name": "syscall", "duration": 3_000_000_000, "unfinished": True},
        events=["syscall:read", "sched:x"],
    ) == [
        "EVENT   DETAILS",
        'execve("/a"..., ["b", "c"...]) = 0',
        "read(0) = ?  unfinished after more than 3 s",
        "exit_group(1) = ?",
        "syscall unfinished after 3 s",
    ]


def test_a_path_cannot_pose_as_anything_else(sandbox):
    assert rows(
        sandbox,
        call("unlinkat", {"dfd": 3, "pathname": 'a") = 0\n\x1b[2J\\\u202e', "ret": 0},
             names={"dfd": "/b>, \r"}),
        call("chdir", {"filename": "c\ufffd", "ret": 0}, bytes={"fields.filename": "639b"}),
    )[1:] == [
        r'unlinkat(3</b\>, \r>, "a\") = 0\n\x1b[2J\\\u202e") = 0',
        r'chdir("c\x9b") = 0',
    ]
