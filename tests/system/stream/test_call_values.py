"""What the lines of real calls show, and that filters, conditions and labels see the same."""

import os
import subprocess
import sys

import pytest
from harness import need_linux, of_type, samples
from harness.metrics import series, total


def traced(daemon, script, **spec):
    """Runs Python in the sandbox's folder. The session starts once the interpreter is up."""
    need_linux(5, 15)
    script = f"import os; os.write(1, b'\\n'); os.read(0, 1)\n{script}"
    python = daemon.sandbox.spawn(sys.executable, "-S", "-c", script, cwd=daemon.sandbox.path,
                                  stdin=subprocess.PIPE)
    python.stdout.readline()
    daemon.start("calls", pids=[python.pid], **spec)
    stream = daemon.subscribe("calls")
    python.stdin.close()
    assert python.wait() == 0
    return stream.finish()


def last(lines, call, **fields):
    return [line for line in samples(lines)
            if line["event"] == f"syscall:{call}" and fields.items() <= line["fields"].items()][-1]


def test_files(daemon):
    lines = traced(daemon, """import os
fd = os.open(b"a\\xff", os.O_WRONLY | os.O_CREAT, 0o640)
os.pwrite(fd, b"x", 2**33)
os.symlink("target", "link")
os.readlink("link")
os.pipe2(0)
""", events=["syscall:%file,syscall:%desc"])
    opened = last(lines, "openat", mode=0o640)
    assert opened["bytes"] == {"fields.filename": "61ff"}
    assert opened["names"]["dfd"] == "AT_FDCWD" and opened["names"]["mode"] == "0640"
    assert {"O_WRONLY", "O_CREAT", "O_CLOEXEC"} <= set(opened["names"]["flags"].split("|"))
    assert "period" not in opened and "raw" not in opened
    written = last(lines, "pwrite64", fd=opened["fields"]["ret"], pos=2**33, ret=1)
    assert bytes.fromhex(written["bytes"]["names.fd"]) == os.fsencode(daemon.sandbox.path) + b"/a\xff"
    assert [line for line in samples(lines) if line["fields"].get("buf") == "target"]
    assert last(lines, "pipe2")["fields"]["fildes"] == [opened["fields"]["ret"] + n for n in (1, 2)]


def test_sockets(daemon):
    lines = traced(daemon, """from _socket import *
server, client = socket(), socket()
server.bind(("127.0.0.1", 0))
server.listen()
client.connect(server.getsockname())
server._accept()
client.getsockopt(SOL_SOCKET, SO_ERROR)
client.getsockopt(SOL_SOCKET, SO_TYPE)
client.getsockname()
socket(AF_UNIX).connect_ex("missing")
""", events=["syscall:%net"])
    asked = [line["fields"]["usockaddr"] for line in samples(lines) if line["event"] == "syscall:getsockname"]
    listening, own = asked[-2:]
    assert last(lines, "connect", ret=0, uservaddr=listening)["names"]["fd"] == listening
    assert last(lines, "accept4", upeer_sockaddr=own)["names"]["fd"] == f"local:{listening}"
    assert last(lines, "connect", uservaddr="missing")["names"]["ret"] == "ENOENT"
    assert last(lines, "getsockopt", error=0)["names"]["optname"] == "SO_ERROR"
    assert "error" not in last(lines, "getsockopt")["fields"]


def test_a_call_that_the_table_lacks_shows_its_integers(daemon):
    lines = traced(daemon, "import ctypes; ctypes.CDLL(None).syscall(900, 1, 2, 3)",
                   events=["syscall:*", "!syscall:%desc"])
    assert last(lines, "unknown", nr=900, arg0=1, arg1=2, arg2=3)["names"] == {"ret": "ENOSYS"}


SCRIPT = """import os, select
for name in "keep-1", "drop-1", "keep-2":
    os.access(name, os.F_OK)
os.mkdir("keep-3")
os.mkdir("drop-2")
select.poll().poll(60)
"""


@pytest.mark.parametrize("text, expected", [
    ('path ~ "keep-*"', ["keep-1", "keep-2", "keep-3"]),
    ('path ~ "????-?" && ret < 0', ["keep-1", "drop-1", "keep-2"]),
    ('pathname ~ "????-?" && !(pathname ~ "keep*")', ["drop-2"]),
    ('filename.ustring == "keep-2" || mode == 0777', ["keep-2", "keep-3", "drop-2"]),
    ('mode == 0777 && comm ~ "pyth*"', ["keep-3", "drop-2"]),
    ('mode == 0777 && comm ~ "*x"', []),
])
def test_one_filter_on_a_class(daemon, text, expected):
    lines = traced(daemon, SCRIPT, events=[{"event": "syscall:%file", "filter": text}])
    paths = [line["fields"].get("filename") or line["fields"]["pathname"] for line in samples(lines)]
    assert paths == expected
    assert not of_type(lines, "lost")


def test_a_filter_takes_a_time(daemon):
    lines = traced(daemon, SCRIPT, events=[{"event": "syscall:*", "filter": "duration > 50ms"}])
    assert [line for line in samples(lines) if line["event"].endswith("poll")]
    assert all(line["fields"]["duration"] > 50_000_000 for line in samples(lines))


def test_conditions_labels_keys_and_sums(daemon):
    lines = traced(daemon, """import os
for name, size in ("a", 3), ("b", 5), ("a", 4):
    fd = os.open(name, os.O_WRONLY | os.O_CREAT)
    os.write(fd, b"x" * size)
    os.fsync(fd)
os.execv("/bin/true", ["true", "x" * 9000, "last"])
""", events=["syscall:write,syscall:fsync,syscall:execve"], pairs=[
        {"name": "dirty", "start": "syscall:write", "end": "syscall:fsync", "key": "names.fd",
         "threshold": "0s", "labels": {"file": "start.names.fd"}},
    ], metrics=[
        {"name": "written_total", "kind": "sum", "event": "syscall:write", "value": "fields.ret",
         "labels": {"file": "names.fd"}},
        {"name": "runs_total", "kind": "counter", "event": "syscall:%process",
         "where": "fields.argv ~ 'true x* last'",
         "labels": {"program": "fields.argv[0]", "word": "fields.argv[2]", "path": "path"}},
        {"name": "wait_seconds", "kind": "histogram", "event": "syscall:fsync", "value": "duration"},
    ])
    a, b = (str(daemon.sandbox.path / name) for name in "ab")
    assert (total(lines, "written_total", file=a), total(lines, "written_total", file=b)) == (7, 5)
    assert [line["labels"]["file"] for line in of_type(lines, "span")] == [a, b, a]
    assert total(lines, "runs_total", program="true", word="last", path="/bin/true") == 1
    assert [(line["unit"], line["count"]) for line in series(lines, "wait_seconds")] == [("seconds", 3)]


def test_a_subscriber_can_ask_for_a_class(daemon, workload):
    need_linux(5, 15)
    daemon.start("calls", workload, events=["syscall:lseek,syscall:getpid"])
    streams = [daemon.subscribe("calls", events=[pattern]) for pattern in ("syscall:%desc", "syscall:getpid")]
    workload.run("calls=5")
    daemon.stop("calls")
    assert [len(samples(stream.finish())) for stream in streams] == [5, 0]
