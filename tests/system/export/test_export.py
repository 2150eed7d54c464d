"""What all exports share: reading a stream, reporting loss, interrupts, and the output file."""

import json
import os
import resource
import signal
import sqlite3
import subprocess
from pathlib import Path

import pytest

from harness import PATIENCE, PERFSTREAM, wait_until
from harness.exports import END, SESSION, encode, export, need_sqlite, sample

FORMATS = ["html", "folded", "svg", "pprof", "chrome", "sqlite"]
STREAM = encode([SESSION, sample("main", "a"), sample("main", "é"), sample("main", "a"), END])
FOLDED = "app;main;a 2\napp;main;é 1\n"
BOM = b"\xef\xbb\xbf"


def folded(client, data, **options):
    return client("export", "--format", "folded", input=data, **options)


def leftovers(sandbox):
    return list(sandbox.path.glob(".perfstream-export-*"))


@pytest.mark.parametrize("data", [
    STREAM.replace(b"\n", b"\r\n"),
    BOM + STREAM,
    b"\n \t\r\n" + STREAM.replace(b"\n", b" \n\n"),
    STREAM.rstrip(),
    STREAM.split(b"\n", 1)[1],
    b"".join(json.dumps(json.loads(line), sort_keys=True).encode() + b"\n" for line in STREAM.splitlines()),
    STREAM.replace(b": 7,", b": 7.0,").replace(b": 1,", b": 1.0,"),
    STREAM + b'{"type":"of-tomorrow","flags":"x","event":[]}\n',
], ids=["crlf", "bom", "blank", "no last newline", "no session", "sorted and escaped", "doubles",
        "unknown type"])
def test_stream_as_people_save_it_gives_the_same_result(client, data):
    result = folded(client, data)
    assert (result.text, result.stderr) == (FOLDED, "")


def test_joined_sessions_add_up(client):
    assert folded(client, (BOM + STREAM) * 2).text == "app;main;a 4\napp;main;é 2\n"


def test_line_cut_off_at_any_byte_is_left_out_with_a_message(client):
    last = encode([sample("é", late=True)])
    for size in [1, 9, last.index("é".encode()) + 1, len(last) - 4, len(last) - 2]:
        result = folded(client, STREAM + last[:size])
        assert result.text == FOLDED and "input:6: the last line is cut off" in result.stderr


@pytest.mark.parametrize("data, cause", [
    (b"", "is empty"),
    (STREAM + b"{oops\n" + STREAM, "input:6: not JSON at byte 2"),
    (b'{"comm":"caf\xe9"}\n', "input:1: not JSON at byte 13: bytes that are not UTF-8"),
    (STREAM.decode().encode("utf-16"), "in UTF-8"),
    (json.dumps(SESSION, indent=2).encode(), "one JSON object per line"),
    (b"PERFILE2h\0\0\0", "perfstream replay"),
    (encode([sample(type="Sample ")]), '"Sample " is no type'),
    (b"[1]\n", 'no "type"'),
    (encode([SESSION | {"version": 2}]), "has version 2"),
    (STREAM + encode([{"type": "session"}]), "no stream version"),
    (encode([sample(ts=1 << 64)]), '"ts" must be a 64-bit integer'),
    (encode([sample(stack=["main"])]), '"stack" must be a list of frames'),
    (b'{"a":' * 100 + b"\n", "nested too deeply"),
], ids=lambda value: value if isinstance(value, str) else "")
def test_bad_input_is_named(client, data, cause):
    assert cause in folded(client, data, status=1).stderr


def test_endless_line_is_refused(client):
    assert "longer than 4 MiB" in client("export", "--format", "folded", "/dev/zero", status=1).stderr


def test_very_deep_stack_is_no_problem(sandbox):
    line = sample(stack=[{"symbol": "f"}] * 100_000)
    assert export(sandbox, "folded", [line]).path.read_text() == "app" + ";f" * 100_000 + " 1\n"


@pytest.mark.parametrize("form", FORMATS)
def test_loss_is_summed_up(sandbox, form):
    gaps = [{"type": "lost", "where": where, "count": count}
            for where, count in [("kernel", 5), ("paused", None), ("subscriber", 2), ("kernel", 4)]]
    result = export(sandbox, form, [sample("f"), *gaps, {"type": "end", "lost": 9}])
    assert "lost 11 samples (kernel 9, subscriber 2) and an unknown number in 1 gap (paused 1)" in (
        result.stderr)


@pytest.mark.parametrize("lost, sentence", [
    ({"where": "paused", "count": None}, "lost an unknown number of samples in 1 gap (paused 1)"),
    ({"where": "thinned", "count": 812, "event": "a:b"}, "thinned 812 lines out of floods")])
def test_pauses_and_floods_have_words_of_their_own(sandbox, lost, sentence):
    result = export(sandbox, "folded", [sample("f"), {"type": "lost"} | lost, {"type": "end"}])
    assert f"the stream is incomplete: {sentence}\n" in result.stderr


def test_loss_that_was_filtered_out_of_the_input_is_still_reported(sandbox):
    assert "lost 9 samples" in export(sandbox, "folded", [sample("f"), {"type": "end", "lost": 9}]).stderr


@pytest.mark.parametrize("form", FORMATS)
def test_failed_export_leaves_the_old_file(sandbox, form):
    path = export(sandbox, form, [sample("f")]).path
    old = path.read_bytes()
    export(sandbox, form, [sample("g"), {"type": "session", "version": 99}], status=1)

    def full_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4, 4))

    assert "File too large" in export(sandbox, form, [sample("g")], status=1, preexec_fn=full_disk).stderr
    assert path.read_bytes() == old and not leftovers(sandbox)


@pytest.mark.parametrize("form", FORMATS)
def test_new_file_is_closed_to_others_like_a_saved_stream(sandbox, form):
    assert export(sandbox, form, [sample("main")], umask=0).path.stat().st_mode & 0o777 == 0o640


def test_replaced_file_keeps_its_mode_and_the_link_to_it(sandbox, client):
    target, link = sandbox.path / "target", sandbox.path / "link.folded"
    target.touch(0o600)
    link.symlink_to(target)
    client("export", "-o", link, input=STREAM)
    assert link.is_symlink() and target.read_text() == FOLDED and target.stat().st_mode & 0o777 == 0o600


def test_output_that_is_no_regular_file_is_written_directly(client):
    assert client("export", "--format", "folded", "-o", "/dev/stdout", input=STREAM).text == FOLDED


def waits_for_input(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    blocked = int(status.split("SigBlk:")[1].split()[0], 16)
    return "perfstream-exp" in status and blocked >> signal.SIGINT - 1 & 1


def piped_export(sandbox, path):
    process = sandbox.spawn(PERFSTREAM, "export", "-o", path, stdin=subprocess.PIPE, bufsize=0)
    wait_until(lambda: waits_for_input(process), "the export to begin")
    process.stdin.write(STREAM)
    return process


def test_ctrl_c_waits_for_the_last_lines_of_the_pipeline(sandbox):
    process = piped_export(sandbox, sandbox.path / "out.folded")
    process.send_signal(signal.SIGINT)
    process.communicate(encode([sample("last")]), PATIENCE)
    assert process.returncode == 0
    assert (sandbox.path / "out.folded").read_text() == "app;last 1\n" + FOLDED


def test_ctrl_c_finishes_the_file_though_the_pipe_stays_open(sandbox):
    need_sqlite()
    process = piped_export(sandbox, sandbox.path / "out.db")
    process.stdin.write(b'{"type":"sam')
    process.send_signal(signal.SIGINT)
    assert process.wait(PATIENCE) == 0 and "the first 5 lines" in process.log.read_text()
    database = sqlite3.connect(sandbox.path / "out.db")
    assert database.execute("SELECT max(id) FROM samples").fetchall() == [(3,)]


def test_interrupted_export_of_a_file_writes_no_partial_database(sandbox, client):
    need_sqlite()
    (sandbox.path / "in").write_bytes(STREAM)

    def interrupt_pending():
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        os.kill(os.getpid(), signal.SIGTERM)

    result = client("export", "-o", sandbox.path / "out.db", sandbox.path / "in", status=1,
                    preexec_fn=interrupt_pending)
    assert "interrupted" in result.stderr
    assert not (sandbox.path / "out.db").exists() and not leftovers(sandbox)


@pytest.mark.parametrize("arguments, status, cause", [
    (["in"], 2, "needs --format"),
    (["--format", "png", "in"], 2, 'no format "png"'),
    (["--format", "sqlite", "in"], 2, "name one with -o"),
    (["--format", "svg", "-o", "in", "in"], 2, "is the input"),
    (["--format", "svg", "--weight", "kg", "in"], 2, "samples, period or duration"),
    (["--format", "svg", "-o", "in", "/dev/null", "in"], 2, "is the input"),
    (["--format", "svg", "missing"], 1, "cannot read missing: No such file"),
    (["--format", "svg", "."], 1, "a folder without a history"),
    (["-o", "no/such.svg", "in"], 1, "cannot write no/such.svg"),
])
def test_mistaken_command_is_named(sandbox, client, arguments, status, cause):
    if "sqlite" in arguments:
        need_sqlite()
    (sandbox.path / "in").write_bytes(STREAM)
    assert cause in client("export", *arguments, status=status, cwd=sandbox.path).stderr
    assert (sandbox.path / "in").read_bytes() == STREAM
