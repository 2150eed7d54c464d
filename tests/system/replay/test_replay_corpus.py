"""Replay of other people's recordings, held against their manifest, perf script and another decoder."""

import collections
import csv
import json
import os
import re

import pytest

from harness import corpus, need_tool, samples

DAMAGED = "linux-perf-data/sleep.compressed2.pipe.data"
DIALECT = "simpleperf/perf_with_tracepoint_event.data"


def manifest():
    if not os.environ.get("PERFSTREAM_CORPUS"):
        return []
    with (corpus() / "MANIFEST.tsv").open() as file:
        return [row for row in csv.DictReader(file, delimiter="\t") if row["samples"].isdigit()]


def perf_script(sandbox, path, fields):
    """One tuple of texts per sample."""
    source = {"input": path.read_bytes()} if "piped" in path.name else {}
    text = sandbox.run(need_tool("perf"), "script", "-i", "-" if source else path, "--force", "--ns",
                       "--itrace=w", "--hide-call-graph", "--symfs", sandbox.path, "-F", ",".join(fields),
                       **source).text
    return [tuple(re.sub(r"[\[\]/]|:(?= )", " ", row).split()) for row in text.splitlines()]


def as_perf_prints(line, fields):
    forms = {
        "pid": lambda: str(line.get("pid", -1)),
        "tid": lambda: str(line.get("tid", -1)),
        "cpu": lambda: f"{line['cpu']:03}",
        "time": lambda: f"{line['ts'] // 10**9}.{line['ts'] % 10**9:09}",
        "period": lambda: str(line["period"]),
        "addr": lambda: line["addr"][2:],
        "ip": lambda: line["ip"][2:],
    }
    return tuple(forms[field]() for field in fields)


@pytest.mark.parametrize("row", [pytest.param(row, id=row["file"]) for row in manifest()])
def test_a_recording_gives_its_samples_as_perf_reads_them(sandbox, row):
    path = corpus() / row["file"]
    result = sandbox.client("replay", "--records", "all", path, status=int(row["file"] == DAMAGED))
    stream = result.lines
    lines = samples(stream)
    assert len(lines) == int(row["samples"]) == stream[-1]["samples"]
    assert [line["ts"] for line in lines] == sorted(line["ts"] for line in lines)
    assert "INTEL PT" in row["holds"] or not [line for line in stream if line.get("where") == "decoder"]
    if row["perf_6.1_reads_it"].startswith("no") or not lines:
        return
    has = re.search(r"sample_type (\S+);", row["holds"])[1].lower().split("|")
    # With a group's values in each sample, perf prints a line per member, with that member's count as period.
    fields = ["pid", "tid"] + [field for field in ("cpu", "time", "period", "addr", "ip")
                               if field in has and not (field == "period" and "read" in has)]
    if "intel_pt" in path.name:
        fields.remove("cpu")  # only some of its events have it
    ours = collections.Counter(as_perf_prints(line, fields) for line in lines)
    theirs = collections.Counter(perf_script(sandbox, path, fields))
    assert ours.keys() == theirs.keys() and (ours == theirs or "read" in has)


def test_fields_agree_with_another_decoder(sandbox):
    path = corpus() / "linuxtracepoints/perf.data"
    member = path.with_name("perf.data.linux.json").read_text("utf-8-sig", "replace")
    reference, = json.loads("{%s}" % member).values()
    lines = samples(sandbox.client("replay", path).lines)
    assert len(lines) == len(reference)
    reference.sort(key=lambda other: other["meta"]["time"])
    compared = 0
    for line, other in zip(lines, reference):
        meta = other.pop("meta")
        ours = {key: line.get(key, 2**32 - 1) for key in ("time", "cpu", "pid", "tid")}
        assert ours.items() <= meta.items()
        # The other decoder also looks inside the payloads of user_events, beyond their format.
        if other.pop("n") == line["event"]:
            numbers = {key: int(value, 16) for key, value in other.items() if str(value).startswith("0x")}
            assert line["fields"] == other | numbers
            compared += 1
    assert compared > 200


def test_text_after_the_records_is_named_by_its_offset(sandbox):
    path = corpus() / DAMAGED
    assert f"offset {path.stat().st_size - 143}" in sandbox.client("replay", path, status=1).stderr


def test_simpleperfs_dialect_is_named(sandbox):
    result = sandbox.client("replay", "-", input=(corpus() / DIALECT).read_bytes(), status=1)
    assert "simpleperf" in result.stderr
