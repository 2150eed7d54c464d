"""`top` ranks waits by the time that they took."""

import pytest
from harness.scripted import ScriptedDaemon, sample_line
from harness.terminal import Terminal


def wait(kind, function, ms):
    stack = [{"ip": "0xffffffff81000000", "symbol": "schedule", "dso": "[kernel]"},
             {"ip": "0x401000", "symbol": function, "dso": "/bin/app"}]
    if kind == "call":
        return sample_line(1, event="syscall:read", fields={"fd": 1, "duration": ms * 10**6}, stack=stack)
    return {"type": "span", "seq": 1, "ts": 5, "name": "off-cpu", "pid": 7, "tid": 7, "comm": "task",
            "start": 1, "duration": ms * 10**6, "stack": stack}


@pytest.mark.parametrize("kind", ["span", "call"])
def test_one_long_wait_outweighs_many_short_ones(sandbox, kind):
    scripted = ScriptedDaemon(sandbox)
    terminal = Terminal(sandbox, "--socket", scripted.socket, "top", "s")
    scripted.accept().stream(*[wait(kind, "quick", 5)] * 20, wait(kind, "slow", 400))
    terminal.wait_for(r"^WAITED .*\n 80\.0% +\d+ +1  app +slow\n 20\.0% +\d+ +20  app +quick$")


def test_waits_do_not_count_as_samples_of_a_profile(sandbox):
    scripted = ScriptedDaemon(sandbox)
    terminal = Terminal(sandbox, "--socket", scripted.socket, "top", "s")
    running = sample_line(1, event="cpu-clock",
                          stack=[{"ip": "0x401000", "symbol": "busy", "dso": "/bin/app"}])
    scripted.accept().stream(wait("call", "early", 50), running, wait("span", "late", 50), running)
    rows = terminal.wait_for(r"^ SHARE .*\n100\.0% +\d+ +2  app +busy$")
    assert not [row for row in rows if "early" in row or "late" in row]
