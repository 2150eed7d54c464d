"""The pipeline on hosts larger than this one, from simulated rings."""

from harness import BUILD

TICKS_PER_SECOND = 50


def _cost(bench, cpus, busy):
    """The best of three runs: ns per event, and ns per look at quiet rings."""
    runs = [bench.run(BUILD / "tests/bench/scale", cpus, busy).stdout.split() for _ in range(3)]
    return min(float(run[0]) for run in runs), min(float(run[1]) for run in runs)


def bench_simulated_hosts(bench):
    small, _ = _cost(bench, 2, 2)
    peer = ("2 CPUs", small)
    bench.report("ring to backlog, per event, 2 CPUs", small, "ns")
    bench.report("ring to backlog, per event, 64 CPUs", _cost(bench, 64, 64)[0], "ns", peer=peer)
    large, look = _cost(bench, 256, 256)
    bench.report("ring to backlog, per event, 256 CPUs", large, "ns", peer=peer, ratio_at_most=2)
    bench.report("the same, with 254 of the 256 idle", _cost(bench, 256, 2)[0], "ns", peer=peer)
    bench.report("looking at the rings of 256 idle CPUs", look * TICKS_PER_SECOND / 1e7, "% of a core",
                 at_most=0.2)
