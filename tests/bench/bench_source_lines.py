"""What stacks with inlined functions and lines cost, beside `perf script --inline`."""

import resource
import sys

from bench_stacks import Cost, ns_per_sample, perfstream_costs
from call_trees import build
from harness import need_tool

PEER = "perf record + script --inline"
FREQUENCY = 999
# perf does not wait for the addr2line processes that it starts. This does, so that their CPU counts.
REAPER = """
import ctypes, os, subprocess, sys
ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)  # PR_SET_CHILD_SUBREAPER
subprocess.run(sys.argv[1:], check=True)
try:
    while os.wait():
        pass
except ChildProcessError:
    pass
"""


def children_cpu():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def perf_cost(bench, program, ms):
    """perf looks for inlined functions only in stacks that it unwinds itself."""
    perf, data = need_tool("perf"), bench.path / "perf.data"
    options = {"env": {"HOME": str(bench.path), "DEBUGINFOD_URLS": ""}, "timeout": None}
    before = children_cpu()
    bench.run(perf, "record", "-q", "-N", "--no-bpf-event", "-e", "cpu-clock", "-F", FREQUENCY,
              "--call-graph", "dwarf", "-o", data, program, ms, **options)
    text = bench.run(sys.executable, "-c", REAPER, perf, "script", "--inline", "-i", data, **options).text
    assert "(inlined)" in text
    return Cost(children_cpu() - before - ms / 1000, text.count(" cpu-clock:"))


def bench_optimised_program(bench):
    """Both tools spend most on an address when they first see it, so the whole run counts, with its start."""
    program, nothing = build(bench.path / "words", "-O2", "-g", source="words.cc"), Cost(0, 0)
    half, whole = perfstream_costs(bench, (program, *["wait", "5000"] * 2, "wait"), "dwarf", FREQUENCY)
    own = ns_per_sample(nothing, whole)
    perf_half, perf = (perf_cost(bench, program, ms) for ms in (5000, 10_000))
    peer = PEER, ns_per_sample(nothing, perf)
    bench.report("CPU per stack of optimised C++, start included", own, "ns", peer, ratio_at_most=1 / 10)
    bench.report("the same with the client", own + ns_per_sample(nothing, whole, "client"), "ns", peer)
    bench.report("the daemon in the second half alone", ns_per_sample(half, whole), "ns",
                 (PEER, ns_per_sample(perf_half, perf)))
