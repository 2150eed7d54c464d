"""Decoding alone: samples without a kernel, and Intel PT beside `perf script`."""

import subprocess

import pt_recording as pt
from figures import interleave
from harness import PERFSTREAM, need_tool, parse_line, program
from measure import usage_at_exit

PIECE_BYTES = 256 * 1024


def bench_encode(bench):
    result = bench.run(program("tests/bench/encode_samples"))
    for name, nanoseconds, _ in map(str.split, result.text.splitlines()):
        bench.report(f"decode and encode {name}", float(nanoseconds), "ns")


def ns_each(bench, count, *command):
    return usage_at_exit(bench.spawn(*command, stdout=subprocess.DEVNULL))[0] / count * 1e9


def bench_intel_pt(bench):
    repeat = 250
    run = pt.Run(repeat=repeat)
    buffers = [pt.buffer(run.trace[at:at + PIECE_BYTES], at, run.pid)
               for at in range(0, len(run.trace), PIECE_BYTES)]
    path = pt.save_thread(bench.path / "perf.data", run, buffers)
    count = repeat * len(run.branches)
    end = parse_line(bench.run("sh", "-c", '"$0" replay "$1" | tail -n 1', PERFSTREAM, path).stdout)
    assert end["seq"] == count + 1
    script = [need_tool("perf"), "script", "-i", path, "--itrace=b"]
    ours, perf = interleave(3, lambda: ns_each(bench, count, PERFSTREAM, "replay", path),
                            lambda: ns_each(bench, count, *script))
    bench.report(f"Intel PT, {count:,} branches, CPU per branch", ours, "ns",
                 ("perf script --itrace=b", perf), ratio_at_most=0.25)
