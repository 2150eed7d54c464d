"""One condition selects the same samples, whoever evaluates it: the kernel, the daemon or the client."""

import json
import random
import sys

import pytest
from harness import Code, refused, samples
from harness.metrics import total

SOCKET = "sock:inet_sock_set_state"

PROGRAM = """import contextlib, ctypes, os, signal, socket
for name in (b"first", b"second"):
    ctypes.CDLL(None).prctl(15, name)
    for path in ("/dev/null", "/no/such", "/dev", "/dev/null/x"):
        for flags in (os.O_RDONLY, os.O_WRONLY | os.O_CREAT, os.O_RDWR | os.O_APPEND, os.O_DIRECTORY):
            with contextlib.suppress(OSError):
                fd = os.open(path, flags, 0o640)
                os.lseek(fd, 5, os.SEEK_CUR if flags else os.SEEK_END)
    for number in (0, signal.SIGCONT, signal.SIGWINCH, signal.SIGURG):
        os.kill(os.getpid(), number)
    for host in ("127.0.0.8", "127.0.0.9"):
        with socket.create_server((host, 0)) as server, socket.create_connection(server.getsockname()):
            server.accept()[0].close()
    socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).close()
"""

TASK = ["comm == 'first'", "comm != 'second'", "comm ~ '*ec?nd'", "tid > 1", "tid & 1", "cgroup ~ '/*'"]
# The events, and comparisons on them, written in all the ways that the manual shows.
SUBJECTS = {
    "calls": ("syscall:openat,syscall:lseek,syscall:kill,syscall:socket,syscall:connect", [
        "ret == ENOENT", "ret != ENOTDIR", "names.ret == 'EISDIR'", "ret ~ 'EN*'", "ret < 0",
        "0 <= ret", "ret",
        "flags & O_CREAT", "flags & O_RDONLY", "flags & O_RDWR|O_WRONLY", "flags & 0x40", "mode == 0640",
        "flags == O_CLOEXEC|O_RDONLY", "flags != O_WRONLY|O_CREAT|O_CLOEXEC", "dfd == AT_FDCWD",
        "whence == SEEK_CUR", "whence != SEEK_END", "offset > whence", "offset != ret", "sig == SIGCONT",
        "sig != SIGURG", "fields.sig? > 18", "family == AF_UNIX", "type & SOCK_STREAM", "fd == /dev/null",
        "path == /dev", "filename ~ '/dev/*'", "filename != '/no/such'", "address ~ '127.0.0.8:*'",
        "duration < 1h", "event == syscall:kill", "event ~ '*e*k'"]),
    "tracepoint": (SOCKET, [
        "newstate == TCP_SYN_SENT", "oldstate != TCP_CLOSE", "newstate ~ '*WAIT*'", "newstate > oldstate",
        "names.newstate == 'TCP_LISTEN'", "newstate & TCP_ESTABLISHED",
        "oldstate & 1", "fields.newstate <= 4",
        "saddr == 127.0.0.9", "daddr != '127.0.0.8'", "daddr ~ '127.*'", "saddr_v6 == ::ffff:127.0.0.8",
        "saddr != daddr", "dport", "sport < dport", "family == AF_INET", f"event == {SOCKET}"]),
}


def condition(rng, comparisons, depth=2):
    negation = rng.choice(["", "", "!"])
    if not depth or rng.random() < 0.25:
        return negation + rng.choice(comparisons)
    parts = (condition(rng, comparisons, depth - 1) for _ in range(2))
    return f"{negation}({rng.choice([' && ', ' || ']).join(parts)})"


def identities(lines):
    """Each session reads the clock for itself."""
    return [(line["event"], line["comm"], line["fields"] | {"duration": 0}) for line in samples(lines)]


@pytest.fixture
def query(sandbox, tmp_path):
    def select(lines, text):
        file = tmp_path / "stream.jsonl"
        file.write_text("".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines))
        return identities(sandbox.client("query", "--file", file, "--where", text).lines)

    return select


def run(sandbox, cgroup):
    sandbox.run(*cgroup.wrapper, sys.executable, "-S", "-c", PROGRAM)


@pytest.mark.parametrize("subject", SUBJECTS)
def test_a_where_counts_what_a_query_finds(daemon, sandbox, cgroup, query, subject):
    events, comparisons = SUBJECTS[subject]
    rng = random.Random(15)
    texts = comparisons + TASK + [condition(rng, comparisons + TASK) for _ in range(24)]
    metrics = [{"name": f"m{index}_total", "kind": "counter", "event": "*", "where": text}
               for index, text in enumerate(texts)]
    daemon.start("s", cgroup, events=[events], metrics=metrics, stream=True)
    run(sandbox, cgroup)
    lines = daemon.collect("s")
    found = {text: len(query(lines, text)) for text in texts}
    assert {text: total(lines, f"m{index}_total") for index, text in enumerate(texts)} == found
    assert [text for text in comparisons if not found[text]] == []


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(1, 12))])
@pytest.mark.parametrize("subject", SUBJECTS)
def test_the_kernel_keeps_what_a_query_finds(daemon, sandbox, cgroup, query, subject, seed):
    events, comparisons = SUBJECTS[subject]
    rng = random.Random(seed)
    texts = [condition(rng, comparisons * 2 + TASK) for _ in range(5)]
    small = {"ring": "256K", "backlog": "1M"}
    daemon.start("all", cgroup, events=[events], **small)
    for index, text in enumerate(texts):
        daemon.start(f"f{index}", cgroup, events=[{"event": events, "filter": text}], **small)
        daemon.start(f"p{index}", cgroup, events=[events], prefilter=text, **small)
    run(sandbox, cgroup)
    lines = daemon.collect("all")
    for index, text in enumerate(texts):
        expected = query(lines, text)
        assert identities(daemon.collect(f"f{index}")) == expected, text
        kept = iter(identities(daemon.collect(f"p{index}")))
        assert all(sample in kept for sample in expected), text  # in their order, and as often


@pytest.mark.parametrize("event, text, field, name", [
    ("syscall:openat", "ret == ENOTDIR && filename ~ '*x'", "ret", "ENOTDIR"),
    (SOCKET, "newstate == TCP_SYN_SENT && sport != dport", "newstate", "TCP_SYN_SENT"),
    ("signal:signal_generate", "sig == SIGURG && comm == 'second' && unit != 'a.service'", "sig", "SIGURG"),
])
def test_the_kernel_drops_what_it_can_of_a_prefilter(daemon, sandbox, cgroup, event, text, field, name):
    daemon.start("s", cgroup, events=[event], prefilter=text)
    run(sandbox, cgroup)
    assert {line["names"][field] for line in samples(daemon.collect("s"))} == {name}


def test_trace_knows_the_fields_of_events_that_the_kernel_dropped(daemon):
    lines = daemon.client("trace", "-e", "syscall:openat,syscall:lseek", "--where",
                          "path == /no/such && ret == ENOENT || whence == 77",
                          "--", sys.executable, "-S", "-c", PROGRAM).lines
    assert [line["fields"]["filename"] for line in samples(lines)] == ["/no/such"] * 8


def test_a_prefilter_and_a_filter_both_hold(daemon, sandbox, cgroup):
    events = [{"event": "syscall:kill", "filter": "sig != SIGURG"},
              {"event": "signal:signal_generate", "filter": "sig == SIGURG || sig == SIGCONT"}]
    daemon.start("s", cgroup, events=events, prefilter="sig == SIGWINCH || sig == SIGURG")
    run(sandbox, cgroup)
    assert {(line["event"], line["names"]["sig"]) for line in samples(daemon.collect("s"))} == {
        ("syscall:kill", "SIGWINCH"), ("signal:signal_generate", "SIGURG")}


def test_a_prefilter_leaves_metrics_alone(daemon, workload):
    metric = {"name": "calls_total", "kind": "counter", "event": "*"}
    daemon.start("s", workload, metrics=[metric], prefilter="offset == 1")
    workload.run("calls=5")
    assert total(daemon.collect("s"), "calls_total") == 5


def test_a_session_that_counts_takes_names_but_nothing_that_needs_the_daemon(daemon, cgroup):
    daemon.start("s", cgroup, events=[{"event": SOCKET, "filter": "newstate != TCP_CLOSE"}], count=True)
    with refused(Code.UNSUPPORTED, "cannot count"):
        daemon.start("t", cgroup, events=[{"event": SOCKET, "filter": "saddr_v6 == ::1"}], count=True)


@pytest.mark.parametrize("text, advice", [
    ("filenme == /etc", '"filename"'), ("flags & O_CRAET", '"O_CREAT"'),
    ("newstate == TCP_CLOS", '"TCP_CLOSE"'), ("ret == ENOEN", "ENOENT"), ("cmm == 'a'", '"comm"'),
])
def test_a_mistyped_word_gets_a_suggestion(daemon, cgroup, text, advice):
    with refused(Code.PARAMS, f"did you mean {advice}?"):
        daemon.start("s", cgroup, events=["syscall:*", SOCKET], prefilter=text)
