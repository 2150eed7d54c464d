"""Output fits the terminal, and says so where it leaves something out."""

import re

import pytest
from harness import LSEEK, of_type, wait_until
from harness.scripted import ScriptedDaemon, end_line, sample_line
from harness.terminal import Terminal

TCP = {"skaddr": "0xffff888004a1c000", "oldstate": 2, "newstate": 1, "sport": 41000, "dport": 80,
       "family": 2, "protocol": 6, "saddr": "10.0.0.1", "daddr": "10.0.0.2",
       "saddr_v6": "::ffff:10.0.0.1", "daddr_v6": "::ffff:10.0.0.2"}
STATES = {"oldstate": "TCP_SYN_SENT", "newstate": "TCP_ESTABLISHED"}


def screen(terminal):
    """The rows as the program wrote them: tmux joins any that the terminal had to wrap."""
    terminal.wait_for("^status 0")
    text = terminal.tmux("capture-pane", "-p", "-J", "-S", "-")
    return [row.rstrip() for row in text.partition("status 0")[0].splitlines()]


def follow(sandbox, columns, *lines):
    scripted = ScriptedDaemon(sandbox)
    terminal = Terminal(sandbox, "--socket", scripted.socket, "follow", "s", columns=columns)
    scripted.accept().stream(*lines, end_line(99))
    rows = screen(terminal)
    assert max(map(len, rows)) <= columns
    return "\n".join(rows)


@pytest.mark.parametrize("columns, rest", [(80, "+2"), (120, "+2"),
                                           (180, "skaddr=0xffff888004a1c000 protocol=6")])
def test_a_tcp_row_begins_with_its_ends_and_states(sandbox, columns, rest):
    event = "sock:inet_sock_set_state"
    text = follow(sandbox, columns, sample_line(1, event=event, fields=TCP, names=STATES),
                  sample_line(2, event=event, fields=TCP | {"saddr_v6": "::1", "daddr_v6": "fe80::2"}))
    words = " ".join(text.split())
    assert f"{event} 10.0.0.1:41000->10.0.0.2:80 SYN_SENT->ESTABLISHED {rest}" in words
    assert "[::1]:41000->[fe80::2]:80 2->1" in words
    assert text.count("+N counts") == text.count("--- CPU and TID") == (columns < 132)


@pytest.mark.parametrize("columns", [40, 80])
def test_a_long_row_goes_on_below_and_loses_nothing(sandbox, columns):
    argv = ["cc", "/long" * 50, "日本語" * 30, *(f"-D{i}" for i in range(40))]
    text = follow(sandbox, columns, sample_line(1, event="syscall:execve", fields={"argv": argv, "ret": 0}))
    call = text[text.index("execve"):].partition("perfstream:")[0]
    assert "".join(call.split()) == "execve([" + ",".join(f'"{word}"' for word in argv) + "])=0"
    assert all(row.startswith("    ") for row in call.splitlines()[1:])


def test_a_flood_is_told_from_a_loss(sandbox):
    thinned = {"type": "lost", "seq": 1, "where": "thinned", "count": 18674, "event": "syscall:openat",
               "unit": "x.service"}
    assert "--- thinned out of a flood: 18,674 syscall:openat of x.service\n" in follow(sandbox, 80, thinned)


@pytest.mark.parametrize("reason, helps", [
    (None, True), ("the ring was full at the end", True),
    ("the kernel dropped them although the ring had room", False)])
def test_a_larger_ring_is_suggested_only_where_one_was_full(sandbox, reason, helps):
    lost = {"type": "lost", "seq": 1, "where": "kernel", "count": 3} | ({"reason": reason} if reason else {})
    assert ("a larger -m may help" in follow(sandbox, 100, lost)) == helps


def test_status_of_hundreds_of_events_fits_a_screen_and_names_thinning(sandbox, daemon, workload):
    daemon.start("s", workload, events=["syscall:*"], thin=1,
                 metrics=[{"name": "n_total", "kind": "counter", "event": "syscall:lseek"}], stream=True)
    workload.run("calls=1000")
    thinned = wait_until(lambda: daemon.status("s").get("thinned"), "the count of the flood")
    rows = screen(Terminal(sandbox, "--socket", daemon.socket, "status", "s", columns=80))
    assert len(rows) < 30 and 900 < thinned < 1000
    assert re.search(r"more \(see --json\).* of these, thinned 9\d\d ", " ".join(" ".join(rows).split()))
    # The metric has counted them, so a reader who comes later has missed nothing.
    late = daemon.subscribe("s", "now")
    daemon.stop("s")
    assert not [line for line in of_type(late.finish(), "lost") if "seq" not in line]


def test_a_span_without_a_pid_keeps_its_tid(sandbox):
    span = {"type": "span", "seq": 1, "ts": 5, "tid": 8, "comm": "task", "name": "wait", "duration": 2000}
    assert "took 2 us tid=8" in follow(sandbox, 80, span)


@pytest.mark.parametrize("command, shown", [
    ("sessions", f"events: {LSEEK}"), ("status a-session-with-a-long-name", LSEEK),
    ("recipes", "tcp-retransmits"), ("describe sock:inet_sock_set_state", "daddr_v6")])
def test_replies_fit_80_columns(sandbox, daemon, workload, command, shown):
    daemon.start("a-session-with-a-long-name", workload, history="16M", description="many words " * 20)
    rows = screen(Terminal(sandbox, "--socket", daemon.socket, *command.split(), columns=80))
    assert max(map(len, rows)) <= 80
    assert shown in re.sub(r"\s+", " ", "\n".join(rows))
