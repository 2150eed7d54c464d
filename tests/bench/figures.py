"""What a benchmark is handed: a sandbox to work in, and the Markdown table that its figures go to.

A figure is a list with one value for each round, or a plain number where chance has no part, as in a count of
lost events. A machine's speed drifts, so both tools take turns, and ratios are taken within a round:

    ours, theirs = interleave(5, lambda: run_ours(bench), lambda: run_peer(bench))
    bench.report("Added to each call", ours, "ns", ("bpftrace", theirs), ratio_at_most=1 / 3)
"""

import contextlib
import io
import math
import operator
import os
import platform
import statistics

from harness import Sandbox

MET, NOISE, MISSED = "met", "within noise", "MISSED"
TARGETS = {
    "at_most": ("≤", operator.le),
    "at_least": ("≥", operator.ge),
    "ratio_at_most": ("≤", operator.le),
    "ratio_at_least": ("≥", operator.ge),
}


def interleave(rounds, *measures):
    """Calls the measures in turn, `rounds` times over. Returns a list of results for each."""
    return [list(results) for results in zip(*([measure() for measure in measures] for _ in range(rounds)))]


def spread(values):
    """The bounds that hold the true median with 93% confidence, whatever the distribution (the sign test).
    Up to seven rounds, they are the lowest and the highest value; fewer than five give less confidence."""
    ordered, count, outside = sorted(values), len(values), 0
    while 2 * sum(math.comb(count, below) for below in range(outside + 2)) / 2**count <= 0.07:
        outside += 1
    return ordered[outside], ordered[-1 - outside]


def judge(values, holds, limit):
    if holds(statistics.median(values), limit):
        return MET
    return NOISE if any(holds(bound, limit) for bound in spread(values)) else MISSED


def _rounds(figure):
    return list(figure) if isinstance(figure, (list, tuple)) else [figure]


def _ratios(ours, theirs):
    """A single value stands for every round. Noise can make a peer's added cost zero or less, and such a
    round counts against us."""
    ours, theirs = (each * len(other) if len(each) == 1 else each
                    for each, other in ((ours, theirs), (theirs, ours)))
    return [own / peer if peer > 0 else math.inf for own, peer in zip(ours, theirs, strict=True)]


def _number(value):
    return f"{value:,.0f}" if abs(value) >= 99.5 else f"{value:.3g}"


def _ratio(value):
    return f"1/{_number(1 / value)}" if 0 < value <= 0.1 else f"{value:.2f}"


def _with_spread(values, show, unit=""):
    low, high = map(show, spread(values))
    median = f"{show(statistics.median(values))} {unit}".rstrip()
    return median if low == high else f"{median} ({low} to {high})"


def print_heading():
    print(f"Linux {platform.release()}, {platform.machine()}, {os.cpu_count()} CPUs, "
          f"load {os.getloadavg()[0]:.1f}. Medians, with their spread in brackets.")


def print_table_heading(title):
    print(f"\n{title}\n\n| | perfstream | Peer | Ratio | Target |\n|---|---|---|---|---|", flush=True)


@contextlib.contextmanager
def logs_only_on_failure():
    with contextlib.redirect_stderr(io.StringIO()) as logs:
        try:
            yield
        except Exception:
            print(logs.getvalue()[-4000:])
            raise


class Bench(Sandbox):
    def __init__(self, verdicts):
        super().__init__()
        self.verdicts = verdicts

    def report(self, what, figure, unit, peer=None, **target):
        """Prints a row. `peer` is (name, figure), the ratio is ours over the peer's, and `target` is at most
        one of the keywords in TARGETS."""
        values, ratios, beside, goal = _rounds(figure), None, "", ""
        if peer:
            theirs = _rounds(peer[1])
            beside = f"{peer[0]}: {_number(statistics.median(theirs))} {unit}".rstrip()
            ratios = _ratios(values, theirs) if any(theirs) else None
        for kind, limit in target.items():
            sign, holds = TARGETS[kind]
            of_ratio = kind.startswith("ratio")
            self.verdicts.append(judge(ratios if of_ratio else values, holds, limit))
            goal = f"{sign} {_ratio(limit) if of_ratio else f'{_number(limit)} {unit}'.rstrip()}"
            goal += f", {self.verdicts[-1]}" if self.verdicts[-1] != MET else ""
        cells = (what.strip(), _with_spread(values, _number, unit), beside,
                 _with_spread(ratios, _ratio) if ratios else "", goal)
        print("|", " | ".join(cell.replace("|", r"\|") for cell in cells), "|", flush=True)
