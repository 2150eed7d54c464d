"""One session of an event, kind, target and stacks drawn from a seed, taken through troubles drawn from it.

Whatever is drawn, the calls that the session shows and those that it reports lost must be the calls that were
made. The workload numbers each call, so this file knows them all without asking the product."""

import os
import platform
import random
import shutil
import signal
from pathlib import Path

from .cgroup import Cgroup
from .environment import WORKLOAD, wait_until
from .history import history_lines
from .lines import numbers, of_type, samples
from .metrics import total
from .process import is_alive
from .workload import LSEEK, LSEEK_CALL, NUMBERED_FD, Workload

EVENTS = (LSEEK, LSEEK_CALL)
KINDS = ("stream", "tiny rings", "recorder", "count", "counter metric", "paired metric", "kernel pair metric")
TARGETS = ("process", "command", "thread", "cgroup")
STACKS = ({}, {"call_graph": "fp"}, {"call_graph": "auto"}, {"call_graph": "dwarf", "stack_size": "1K"})
TROUBLES = ("none", "pause", "reload", "kill")
ACTIVITIES = ("threads", "forks", "set_id", "rename")
NOBODY = 65534
ENTER, EXIT = "raw_syscalls:sys_enter", "raw_syscalls:sys_exit"
LSEEK_NUMBER = {"x86_64": 8, "aarch64": 62}[platform.machine()]


def spec_of(kind, event):
    def numbered(name):
        return {"event": name, "filter": f"fd == {NUMBERED_FD}"}

    # A `syscall:` event is stamped at the return, so it ends a pair that the tracepoint starts.
    end = numbered(event) if event == LSEEK_CALL else {"event": "syscalls:sys_exit_lseek"}
    return {"events": [numbered(event)]} | {
        "stream": {},
        "tiny rings": {"ring": "16K"},
        "recorder": {"recorder": True},
        "count": {"count": True},
        "counter metric": {"metrics": [{"name": "calls_total", "kind": "counter", "event": event}]},
        "paired metric": {"events": [numbered(LSEEK), end],
                          "pairs": [{"name": "call", "start": LSEEK, "end": end["event"], "key": "tid",
                                     "threshold": 0}],
                          "metrics": [{"name": "calls_total", "kind": "counter", "pair": "call"}]},
        "kernel pair metric": {"events": [{"event": ENTER, "filter": f"id == {LSEEK_NUMBER}"}, EXIT],
                               "pairs": [{"name": "call", "start": ENTER, "end": EXIT, "key": "tid",
                                          "threshold": 0}],
                               "metrics": [{"name": "calls_total", "kind": "counter", "pair": "call"}]},
    }[kind]


class Combination:
    def __init__(self, sandbox, daemon, seed):
        self.sandbox, self.daemon, self.name = sandbox, daemon, f"seed-{seed}"
        chance = random.Random(seed)
        # Any 56 seeds in a row have each kind on each target with each event.
        self.kind = KINDS[seed % len(KINDS)]
        self.target = TARGETS[seed // len(KINDS) % len(TARGETS)]
        self.event = EVENTS[seed // (len(KINDS) * len(TARGETS)) % len(EVENTS)]
        self.stacks = {} if self.kind == "count" else chance.choice(STACKS)
        self.rounds = [(chance.choice(TROUBLES), chance.choice(ACTIVITIES)) for _ in range(4)]
        self.history = {"history": "8M"} if chance.random() < 0.5 and shutil.which("zstd") else {}
        self.thin = {"thin": 1} if self.kind not in ("count", "recorder") and chance.random() < 0.3 else {}
        self.comm = "workload"
        self.lane = self.next_call = 0
        self.due = {}  # the name of the task that made each call which the session must account for
        self.set_id_pids = []  # of the programs that the kernel took the session's events from

    def __str__(self):
        return (f"{self.name}: {self.kind} of {self.event} on a {self.target}, stacks {self.stacks}, "
                f"rounds {self.rounds}, history {self.history}, {self.thin}")

    def run(self):
        self.start()
        for trouble, activity in self.rounds:
            self.play(trouble, getattr(self, activity))
        self.workload.run("calls=1")
        self.expect_main(1)
        lines = self.read()
        self.check_gaps(lines)
        self.check_calls(lines)
        if self.history:
            self.check_history(lines)
        return len(self.due)

    def start(self):
        cgroup = self.target == "cgroup" and Cgroup(self.sandbox)
        self.workload = workload = Workload(self.sandbox, wrapper=cgroup.wrapper if cgroup else ())
        spec = spec_of(self.kind, self.event) | self.stacks | self.history | self.thin
        if self.target == "command":
            self.daemon.start(self.name, workload, on_exec=True, **spec)
            workload.run(f"exec={WORKLOAD} serve")
            return
        target = cgroup.target if cgroup else {"tids" if self.target == "thread" else "pids": [workload.pid]}
        finish = self.threads()
        self.daemon.start(self.name, **target, **spec)
        finish()

    def play(self, trouble, activity):
        """An activity's tasks come into being during the trouble, and make their calls after it."""
        if trouble == "pause":
            self.daemon.call("session.pause", name=self.name)
            self.next_call = self.workload.run("calls=5").next
        finish = activity()
        if trouble == "pause":
            self.daemon.call("session.resume", name=self.name)
        elif trouble != "none":
            self.workload.begin("rate=2000 hop=7 calls=40 rate=0")
            self.daemon.reload() if trouble == "reload" else self.daemon.kill_worker()
            self.workload.wait()
            self.expect_main(40)
        finish()

    def expect_main(self, calls):
        self.due |= dict.fromkeys(range(self.next_call, self.next_call + calls), self.comm)
        self.next_call += calls

    def expect_tasks(self, tasks, calls, comm, traced=True):
        for lane in range(self.lane + 1, self.lane + tasks + 1):
            if traced and self.target != "thread":
                self.due |= dict.fromkeys(range(lane << 32, (lane << 32) + calls), comm)
        self.lane += tasks

    def threads(self):
        self.workload.run("close chain=60 gate hop=1 calls=3")
        self.expect_tasks(60, 3, self.comm)
        return lambda: self.workload.run("open join")

    def forks(self):
        """A few children that wait for the gate, and then many that come and go."""
        parent = self.workload.run("close detach forks=8 gate hop=1 calls=3").child
        self.expect_tasks(1, 0, self.comm)
        self.expect_tasks(8, 3, self.comm)

        def finish():
            self.workload.run("open")
            wait_until(lambda: not is_alive(parent), "the children to exit")
            self.workload.run("storm=20 calls=2")
            self.expect_tasks(20, 2, self.comm)

        return finish

    def set_id(self):
        program = self.sandbox.path / "set-id"
        if not program.exists():
            shutil.copy(WORKLOAD, program)
            os.chown(program, NOBODY, NOBODY)
            program.chmod(0o4755)
        pid = self.workload.run(f"detach exec={program} name=waiting gate name=set-id calls=10").child
        followed = (self.target == "cgroup" or self.kind == "kernel pair metric" or
                    (self.event == LSEEK_CALL and self.kind != "paired metric"))
        self.expect_tasks(1, 10, "set-id", traced=followed)
        if self.target != "thread" and not followed:
            self.set_id_pids.append(pid)

        def finish():
            wait_until(lambda: Path(f"/proc/{pid}/comm").read_text() == "waiting\n", "the set-id program")
            os.kill(pid, signal.SIGUSR2)
            wait_until(lambda: not is_alive(pid), "the set-id program to exit")

        return finish

    def rename(self):
        self.comm = f"name-{self.next_call}-{self.lane}"
        self.workload.run(f"name={self.comm}")

        def finish():
            self.workload.run("calls=20")
            self.expect_main(20)

        return finish

    def read(self):
        if self.kind != "recorder":
            return self.daemon.collect(self.name)
        lines = self.daemon.stream("session.snapshot", name=self.name).finish()
        self.daemon.stop(self.name)
        return lines

    def check_history(self, lines):
        """A recorder's lines are those of its snapshot, which is no part of its stream."""
        stored = [line for line in history_lines(self.daemon, self.name) if line["type"] != "session"]
        assert stored[-1]["type"] == "end" and (self.kind == "recorder" or stored == lines[1:])
        self.daemon.call("history.forget", name=self.name)

    def check_gaps(self, lines):
        """A gap of unknown size has a cause that this file made, and each such cause has its line."""
        gaps = [line for line in of_type(lines, "lost") if line["count"] is None]
        pauses = [line for line in gaps if line["where"] == "paused"]
        assert len(pauses) == [trouble for trouble, _ in self.rounds].count("pause"), gaps
        others = [(line["where"], line.get("tid")) for line in gaps if line not in pauses]
        assert others == [("target", pid) for pid in self.set_id_pids], gaps

    def check_calls(self, lines):
        lost = sum(line["count"] or 0 for line in of_type(lines, "lost"))
        thinned = sum(line["count"] for line in of_type(lines, "lost") if line["where"] == "thinned")
        assert lost == thinned * bool(self.thin) or self.kind == "tiny rings", of_type(lines, "lost")
        if self.kind == "count":
            received = sum(line.get("value", 0) for line in of_type(lines, "counter"))
        elif "metric" in self.kind:
            received = total(lines, "calls_total")
            shown = [bool(span.get("stack")) for span in of_type(lines, "span")]
            assert shown == [bool(self.stacks)] * (received - thinned) * ("pair" in self.kind)
            lost -= thinned  # a metric counts these too
        else:
            received = len(samples(lines))
            assert len(set(numbers(lines))) == received, "a call came twice"
            for number, line in zip(numbers(lines), samples(lines)):
                assert number in self.due, line
                # A name may be unknown after an overflow, but it is never wrong.
                assert line.get("comm") == self.due[number] or (lost and "comm" not in line), line
        assert received + lost == len(self.due), f"{received} received and {lost} lost of {len(self.due)}"
