"""The pipeline on hosts larger than this one, from simulated rings."""

from figures import interleave
from harness import BUILD

TICKS_PER_SECOND = 50


def _cost(bench, cpus, busy):
    """ns per event, and ns per look at quiet rings."""
    return [float(word) for word in bench.run(BUILD / "tests/bench/scale", cpus, busy).stdout.split()[:2]]


def bench_simulated_hosts(bench):
    rounds = interleave(3, lambda: _cost(bench, 2, 2), lambda: _cost(bench, 64, 64),
                        lambda: _cost(bench, 256, 256), lambda: _cost(bench, 256, 2))
    (small, _), (medium, _), (large, looks), (idle, _) = (zip(*each) for each in rounds)
    peer = ("2 CPUs", small)
    bench.report("ring to backlog, per event, 2 CPUs", small, "ns")
    bench.report("ring to backlog, per event, 64 CPUs", medium, "ns", peer=peer)
    bench.report("ring to backlog, per event, 256 CPUs", large, "ns", peer=peer, ratio_at_most=2)
    bench.report("the same, with 254 of the 256 idle", idle, "ns", peer=peer)
    bench.report("looking at the rings of 256 idle CPUs", [look * TICKS_PER_SECOND / 1e7 for look in looks],
                 "% of a core", at_most=0.2)
