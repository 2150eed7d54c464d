"""What follows a recording in the same file is never passed over in silence."""

import re

import pytest

from harness import samples
from recording import HOSTNAME, file_form, pipe_form, sample, text

FORMS = {
    "file": lambda records: file_form(records, features={HOSTNAME: text("db1")}),
    "file with leftovers": lambda records: FORMS["file"](records) + bytes(4),
    "file without features": file_form,
    "pipe": pipe_form,
}


def replay(sandbox, data, piped, **checks):
    (sandbox.path / "perf.data").write_bytes(data)
    return sandbox.client("replay", "-" if piped else sandbox.path / "perf.data", input=data, **checks)


def times(result):
    return [line["ts"] for line in samples(result.lines)]


@pytest.mark.parametrize("piped", [False, True], ids=["named", "piped"])
@pytest.mark.parametrize("second", ["file", "pipe"])
@pytest.mark.parametrize("first", FORMS)
def test_second_recording_is_named_with_a_way_to_read_it(sandbox, first, second, piped):
    joined = FORMS[first]([sample(1), sample(2)]) + FORMS[second]([sample(3)])
    result = replay(sandbox, joined, piped, status=1)
    assert times(result) == [1, 2] and result.lines[-1]["reason"] == "error"
    start = int(re.search(r"a second recording .* tail -c \+(\d+) ", result.stderr)[1])
    assert times(replay(sandbox, joined[start - 1:], True)) == [3]


@pytest.mark.parametrize("piped", [False, True], ids=["named", "piped"])
@pytest.mark.parametrize("trailer", [b"\n", b"PERF", bytes(64), sample(3)[:-1]], ids=range(4))
@pytest.mark.parametrize("form", ["file", "file without features", "pipe"])
def test_trailing_bytes_are_named(sandbox, form, trailer, piped):
    """Behind the feature sections they are no failure, because perf leaves such bytes itself."""
    whole = FORMS[form]([sample(1), sample(2)])
    result = replay(sandbox, whole + trailer, piped, status=int(form != "file"))
    assert times(result) == [1, 2]
    assert (f"last {len(trailer)} bytes" if form == "file" else f"offset {len(whole)}") in result.stderr
