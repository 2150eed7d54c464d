"""Decoding alone: samples without a kernel, and Intel PT beside `perf script`."""

import subprocess

import pt_recording as pt
from harness import PERFSTREAM, need_tool, parse_line, program
from measure import usage_at_exit

PIECE_BYTES = 256 * 1024


def bench_encode(bench):
    result = bench.run(program("tests/bench/encode_samples"))
    for name, nanoseconds, _ in map(str.split, result.text.splitlines()):
        bench.report(f"decode and encode {name}", float(nanoseconds), "ns")


def cost(bench, *command):
    return usage_at_exit(bench.spawn(*command, stdout=subprocess.DEVNULL))


def bench_intel_pt(bench):
    repeat = 500
    run = pt.Run(repeat=repeat)
    buffers = [pt.buffer(run.trace[at:at + PIECE_BYTES], at, run.pid)
               for at in range(0, len(run.trace), PIECE_BYTES)]
    path = pt.save_thread(bench.path / "perf.data", run, buffers)
    count = repeat * len(run.branches)
    end = parse_line(bench.run("sh", "-c", '"$0" replay "$1" | tail -n 1', PERFSTREAM, path).stdout)
    assert end["seq"] == count + 1
    peer_seconds, _ = cost(bench, need_tool("perf"), "script", "-i", path, "--itrace=b")
    seconds, _ = min(cost(bench, PERFSTREAM, "replay", path) for _ in range(3))
    bench.report(f"Intel PT, {count:,} branches, CPU per branch", seconds / count * 1e9, "ns",
                 ("perf script --itrace=b", peer_seconds / count * 1e9), ratio_at_most=0.25)
