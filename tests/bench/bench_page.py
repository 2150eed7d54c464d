"""The page of ten million real system calls, beside jq reading them; and of a stream made to fill it."""

import json
import re
import subprocess

from harness import PERFSTREAM, Daemon, need_tool
from harness.history import history_files
from harness.made_history import time_text
from measure import usage_at_exit
from mixed_calls import MixedCalls

EVENTS = 10_000_000
DISTINCT_LINES = 1_000_000


def reading(bench, source, *command):
    """The CPU seconds and the peak MB of a command that reads what `source` prints. A child of this process
    would begin with its peak, so a small program in between measures."""
    peak = bench.path / "peak"
    with bench.spawn(*source).stdout as lines:
        reader = bench.spawn(need_tool("time"), "-o", peak, "-f", "%M", *command, stdin=lines,
                             stdout=subprocess.DEVNULL)
    return usage_at_exit(reader)[0], int(peak.read_text()) * 1024 / 1e6


def export(bench, source, events):
    """Returns CPU seconds, peak MB and the page's MB."""
    page = bench.path / "incident.html"
    cpu, peak = reading(bench, source, PERFSTREAM, "export", "-o", page)
    data = json.loads(re.search(r'type="application/json">(.*?)</script>', page.read_text(), re.S)[1])
    assert sum(data["events"][3::5]) == events
    return cpu, peak, page.stat().st_size / 1e6


def bench_real(bench):
    """jq takes a minute, so it runs once, between two runs of the export."""
    daemon = Daemon(bench)
    events = MixedCalls(bench, daemon, "mixed", history="2G").run(EVENTS)["samples"]
    source = [need_tool("zstd"), "-dc", *history_files(daemon, "mixed")]
    before, peak, size = export(bench, source, events)
    theirs, _ = reading(bench, source, need_tool("jq"), "empty")
    after, _, _ = export(bench, source, events)
    bench.report(f"CPU per line, page of {events:,} lines", [before / events * 1e9, after / events * 1e9],
                 "ns", ("jq empty", theirs / events * 1e9), ratio_at_most=0.2)
    bench.report("  its peak memory", peak, "MB", at_most=256)
    bench.report("  its size", size, "MB", at_most=10)


def distinct_line(number):
    """As text, which takes a fraction of the time of json.dumps."""
    stack = ",".join(f'{{"symbol":"function_{number >> shift}"}}' for shift in (0, 2, 4, 8))
    path = f'"/srv/{number:060}"'
    rest = (
        '"cpu-clock"',
        f'"syscall:execve","fields":{{"filename":{path},"argv":[{path}],"ret":0,"duration":{number}}}',
        f'"syscall:openat","fields":{{"filename":{path},"ret":-2,"duration":{number}}},'
        '"names":{"ret":"ENOENT"}',
    )[number % 3]
    return (f'{{"type":"sample","time":"{time_text(number * 10**7)}","unit":"{number * 7 % 3001}.service",'
            f'"comm":"app","stack":[{stack}],"event":{rest}}}\n')


def bench_distinct(bench):
    """No path, command or stack comes twice, and there are 3,001 units, so every part reaches its limit."""
    stream = bench.path / "distinct.jsonl"
    with stream.open("w") as file:
        file.writelines(map(distinct_line, range(DISTINCT_LINES)))
    _, peak, size = export(bench, ["cat", stream], DISTINCT_LINES)
    bench.report(f"peak memory for {DISTINCT_LINES:,} lines that all differ", peak, "MB", at_most=256)
    bench.report("  the page's size", size, "MB", at_most=10)
