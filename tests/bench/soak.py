"""Keeps one daemon under every kind of trouble at once, and checks that it loses and leaks nothing.

Throughout, a steady numbered stream and a fork storm are followed, sessions come and go, and subscribers get
stuck and vanish. Workers are killed in the first half only: a new worker would hide the last one's leaks, so
memory is compared between the third quarter and the fourth. A second daemon, whose worker is replaced to the
end, goes through the combinations of harness/combination.py."""

import argparse
import collections
import contextlib
import itertools
import random
import statistics
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "system"))

from figures import logs_only_on_failure  # noqa: E402
from harness import (LSEEK, Code, Connection, Daemon, RpcError, Sandbox, Stream, Workload,  # noqa: E402
                     descriptors, lost, memory, parse_line, samples, wait_until)
from harness.combination import Combination  # noqa: E402

STEADY_RATE = 20_000
MEMORY_SLACK = 1 << 20


class Soak:
    def __init__(self, sandbox, seconds):
        self.sandbox, self.seconds = sandbox, seconds
        self.daemon = Daemon(sandbox)
        self.over = threading.Event()
        self.counts = collections.Counter()
        self.start = time.monotonic()

    @property
    def progress(self):
        return (time.monotonic() - self.start) / self.seconds

    def subscribe(self, cleanup, name, start):
        connection = cleanup.enter_context(Connection(self.daemon.socket))
        return Stream(connection, "session.subscribe", {"name": name, "from": start})

    def follow(self, name, check):
        """Through the product's client, which has to resume after each kill."""
        follower = self.daemon.spawn_client("follow", name, "--from", "start")
        seq = 0
        for line in map(parse_line, follower.stdout):
            if line["type"] != "session":
                assert line.get("seq", line.get("from_seq")) == seq + 1, f"after line {seq} came {line}"
                seq = line.get("seq", line.get("to_seq"))
            if line["type"] == "sample":
                check(line)
                self.counts[f"{name}: received"] += 1
            elif line["type"] == "lost" and line.get("reason", "").startswith("records of execs were lost"):
                self.counts[f"{name}: doubts about execs"] += 1
            elif line["type"] == "lost":
                self.counts[f"{name}: reported lost"] += line["count"]
                self.counts[f"{name}: reported lost, {line['where']}"] += line["count"]
        assert follower.wait() == 0

    def check_steady(self, line):
        number = line["fields"]["offset"]
        assert number >= self.counts["steady: received"] and number > self.last_number, line
        self.last_number = number

    def check_storm(self, line):
        assert line["comm"] == ("parent", "child")[int(line["fields"]["offset"]) & 1], line

    def produce_steady(self, workload):
        workload.begin(f"rate={STEADY_RATE} hop=1000 calls=endless")
        self.over.wait()
        self.counts["steady: produced"] = workload.interrupt().next
        workload.exit()

    def produce_storm(self, workload):
        while not self.over.is_set():
            workload.run("name=parent storm=500 calls=1 name=child calls=1")
            self.counts["storm: produced"] += 1000
        workload.exit()

    def remove(self, name):
        try:
            self.daemon.stop(name)
        except RpcError as error:
            return error.code == Code.NO_SESSION
        except ConnectionError:
            return False
        return True

    def churn(self):
        choose = random.Random(1).choice
        while not self.over.wait(0.05):
            with Sandbox() as sandbox, contextlib.suppress(ConnectionError):
                workload = Workload(sandbox)
                self.daemon.start("churn", workload, ring=choose(["4K", "256K"]),
                                  backlog=choose(["16K", "1M"]),
                                  events=choose([[LSEEK], [{"event": LSEEK, "filter": "whence == 0"}]]))
                stream = self.subscribe(sandbox.cleanup, "churn", "start")
                workload.run("threads=2 calls=250")
                self.daemon.stop("churn")
                lines = stream.finish()
                if lines and lines[-1]["type"] == "end":
                    assert len(samples(lines)) + lost(lines) == 500, lines[-1]
                    self.counts["sessions started, checked and stopped"] += 1
            wait_until(lambda: self.remove("churn"), "the session to go")

    def misbehave(self):
        chance = random.Random(2)
        while not self.over.is_set():
            with contextlib.ExitStack() as cleanup, contextlib.suppress(ConnectionError):
                for _ in range(40):
                    stream = self.subscribe(cleanup, "steady", chance.choice(["start", "now"]))
                    stream.connection.file.read(chance.randrange(100_000))
                    if chance.random() < 0.7:
                        stream.close()
                    self.counts["subscribers stuck or vanished"] += 1
                    if self.over.wait(0.2):
                        break

    def kill(self):
        chance = random.Random(3)
        while not self.over.wait(chance.uniform(0, 5)) and self.progress < 0.5:
            chance.choice([self.daemon.kill_worker, self.daemon.kill_worker, self.daemon.reload])()
            self.counts["workers killed or replaced"] += 1

    def combine(self):
        daemon = Daemon(self.sandbox)
        for seed in itertools.takewhile(lambda _: not self.over.is_set(), itertools.count()):
            with Sandbox() as sandbox:
                combination = Combination(sandbox, daemon, seed)
                try:
                    self.counts["combinations: calls accounted for"] += combination.run()
                except AssertionError as error:
                    raise AssertionError(combination) from error
            while daemon.connections:
                daemon.connections.pop().close()
            self.counts["combinations: sessions"] += 1

    def watch(self, jobs):
        """Returns each quarter's readings of (keeper's heap, worker's heap, descriptors of both)."""
        quarters = [[], [], [], []]
        while (progress := self.progress) < 1 and not any(job.done() and job.exception() for job in jobs):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError, StopIteration):
                pids = (self.daemon.pid, self.daemon.worker_pid)
                heaps = [memory(pid, "Anonymous") for pid in pids]
                quarters[int(progress * 4)].append((*heaps, sum(len(descriptors(pid)) for pid in pids)))
            time.sleep(0.25)
        return quarters

    def run(self):
        daemon, empty = self.daemon, self.daemon.holdings()
        steady, storm = Workload(self.sandbox), Workload(self.sandbox)
        daemon.start("steady", steady)
        daemon.start("storm", storm)
        self.last_number = -1
        with ThreadPoolExecutor(8) as pool:
            jobs = [pool.submit(*job) for job in (
                (self.follow, "steady", self.check_steady), (self.follow, "storm", self.check_storm),
                (self.produce_steady, steady), (self.produce_storm, storm),
                (self.churn,), (self.misbehave,), (self.kill,), (self.combine,))]
            try:
                quarters = self.watch(jobs)
            finally:
                self.over.set()
        for job in jobs:
            job.result()
        self.report(quarters)
        assert daemon.status()["worker_restarts"] == self.counts["workers killed or replaced"], daemon.log
        daemon.stop("steady")
        daemon.stop("storm")
        daemon.wait_for_holdings(empty)

    def report(self, quarters):
        counts = self.counts
        for name in ("steady", "storm"):
            counts[f"{name}: unaccounted for"] = (
                counts[f"{name}: produced"] - counts[f"{name}: received"] - counts[f"{name}: reported lost"])
            counts[f"{name}: reported lost"] += 0
        for what, count in sorted(counts.items()):
            print(f"{what:<40}{count:>14,}")
        keeper, worker, fds = zip(*(map(statistics.median, zip(*rows)) for rows in quarters))
        print(f"\n{'median in each quarter':<28}" + "".join(f"{quarter:>10}" for quarter in (1, 2, 3, 4)))
        for what, row, unit in (("keeper's heap, KiB", keeper, 1024), ("worker's heap, KiB", worker, 1024),
                                ("descriptors", fds, 1)):
            print(f"{what:<28}" + "".join(f"{value / unit:>10,.0f}" for value in row))
        assert counts["steady: unaccounted for"] == counts["storm: unaccounted for"] == 0
        assert keeper[3] - keeper[0] < MEMORY_SLACK and worker[3] - worker[2] < MEMORY_SLACK, "memory grows"
        assert fds[3] < fds[0] * 1.5, "descriptors pile up"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1200)
    seconds = parser.parse_args().seconds
    with logs_only_on_failure(), Sandbox() as sandbox:
        Soak(sandbox, seconds).run()
    print("\nThe soak test passed.")


if __name__ == "__main__":
    main()
