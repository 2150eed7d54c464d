"""What a benchmark is handed: a sandbox to work in, and the table that its figures go to."""

import contextlib
import io
import operator
import os
import platform

from harness import Sandbox

ROW = "  {:<50} {:>16}  {:<40} {:>7}  {:<20} {}"
TARGETS = {
    "at_most": ("<= {} {unit}", operator.le),
    "at_least": (">= {} {unit}", operator.ge),
    "ratio_at_most": ("ratio <= {}", operator.le),
    "ratio_at_least": ("ratio >= {}", operator.ge),
}


def _number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def print_heading():
    print(f"Linux {platform.release()}, {platform.machine()}, {os.cpu_count()} CPUs, "
          f"load {os.getloadavg()[0]:.1f}\n")
    print(ROW.format("", "perfstream", "peer", "ratio", "target", "").rstrip())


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

    def report(self, what, value, unit, peer=None, **target):
        """Prints a row. `peer` is (name, value), the ratio is ours over the peer's, and `target` is at most
        one of the keywords in TARGETS."""
        ratio = value / peer[1] if peer and peer[1] else None
        goal = verdict = ""
        for kind, limit in target.items():
            text, holds = TARGETS[kind]
            self.verdicts.append(holds(ratio if kind.startswith("ratio") else value, limit))
            goal, verdict = text.format(_number(limit), unit=unit), "met" if self.verdicts[-1] else "MISSED"
        print(ROW.format(what, f"{_number(value)} {unit}",
                         f"{peer[0]}: {_number(peer[1])} {unit}" if peer else "",
                         "" if ratio is None else _number(ratio), goal, verdict).rstrip(), flush=True)
