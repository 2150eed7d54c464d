"""What people see: the table of each kind of line, and `top` in a real terminal."""

import pytest
from harness import LSEEK, PATIENCE, wait_until
from harness.scripted import ScriptedDaemon, end_line, sample_line
from harness.terminal import Terminal

TIME = {"ts": 5, "time": "2026-12-31T02:37:59.032835121Z"}
TASK = {"cpu": 1, "pid": 7, "tid": 8, "comm": "task"}
HISTOGRAM = {"type": "metric", "seq": 1, **TIME, "name": "wait", "kind": "histogram",
             "labels": {"dev": "sda"}, "unit": "seconds", "count": 11, "sum": 0.033,
             "buckets": [[0.0001, 0], [0.001, 10], [0.01, 0], ["+Inf", 1]]}


def table(sandbox, *lines):
    scripted = ScriptedDaemon(sandbox)
    process = scripted.spawn_client("follow", "s", "--table", env={"TZ": "XYZ-1"})
    scripted.accept().stream(*lines, end_line(99), events=["syscalls:exit"])
    return process.communicate(timeout=PATIENCE)[0].decode().splitlines()


def test_inlined_functions_come_above_the_frame_that_holds_them(sandbox):
    stack = [{"ip": "0x1", "symbol": "f", "dso": "/bin/x", "file": "a\n.c", "line": 7,
              "inlined": [{"symbol": "g", "file": "b.h", "line": 2}, {"symbol": "h"}]}]
    assert table(sandbox, sample_line(1, stack=stack))[2:5] == [
        "        g (inlined) at b.h:2", "        h (inlined)", "        f (/bin/x) at a\\n.c:7"]


def test_events_line_up_and_names_stay_text(sandbox):
    stack = [{"ip": "0x1", "symbol": "f\x1b[2J", "dso": "/bin/x"}, {"ip": "0x2"}]
    assert table(
        sandbox,
        sample_line(1, **TIME, event="syscalls:exit", fields={"ret": -2, "path": "a b"},
                    names={"ret": "ENOENT"}),
        sample_line(2, ts=1_500_000_000, comm="日本\n", period=9, ip="0x1", stack=stack, stack_truncated=True),
        {"type": "lost", "seq": 3, "where": "kernel", "count": 5, "cpu": 1},
        {"type": "span", "seq": 4, **TIME, **TASK, "name": "io", "duration": 20_100_000,
         "labels": {"a": "b"}},
        {"type": "branch", "seq": 5, **TIME, **TASK, "kind": "call", "from": "0x1", "to": "0x2",
         "to_symbol": "g"},
        {"type": "fork", "seq": 6, **TIME, "pid": 9, "ppid": 7},
        {"type": "snapshot", "seq": 7, "snapshot": "s-1", "trigger": "slow", "bytes": 2048},
    ) == [
        "TIME            CPU     PID     TID COMM            EVENT         DETAILS",
        '03:37:59.032835   0       7       8 task            syscalls:exit ret=-2(ENOENT) path="a b"',
        "       1.500000   0       7       8 日本\\n          a:b           period=9",
        "        f\\x1b[2J (/bin/x)",
        "        0x2",
        "        ... (the stack is cut short)",
        "--- lost 5 samples: kernel cpu=1",
        "03:37:59.032835   1       7       8 task            io            took 20.1 ms a=b",
        "03:37:59.032835   1       7       8 task            call          0x1 => g",
        "03:37:59.032835   -       9       - -               fork          ppid=7",
        "--- the trigger slow took a snapshot of 2 KiB: perfstream snapshot --fetch s-1",
    ]


def test_a_histogram_has_bars(sandbox):
    assert table(sandbox, HISTOGRAM) == [
        "",
        "--- totals at 03:37:59.032835",
        "wait dev=sda: 11 in all, mean 3 ms",
        "  <=      1 ms         10 " + "#" * 50,
        "  <=     10 ms          0",
        "   >     10 ms          1 #####",
    ]


def test_a_histogram_of_many_series_has_a_row_for_each(sandbox):
    counts = {"a": [50, 49, 1, 0], "b": [49, 0, 0, 50], "c": [0, 0, 2, 0], "d": [0, 0, 0, 0]}
    lines = [HISTOGRAM | {"seq": seq, "labels": {"dev": dev}, "count": sum(row), "sum": sum(row) * 0.002,
                          "buckets": list(zip([0.0001, 0.001, 0.01, "+Inf"], row))}
             for seq, (dev, row) in enumerate(counts.items(), 1)]
    assert table(sandbox, *lines, HISTOGRAM | {"seq": 5, "name": "zone"})[2:9] == [
        "wait (P50, P99 and MAX are upper bounds)",
        "     COUNT       SUM      MEAN       P50       P99       MAX",
        "       100    200 ms      2 ms    100 us      1 ms     10 ms  dev=a",
        "        99    198 ms      2 ms    >10 ms    >10 ms    >10 ms  dev=b",
        "         2      4 ms      2 ms     10 ms     10 ms     10 ms  dev=c",
        "         0      0 ns         -         -         -         -  dev=d",
        "zone dev=sda: 11 in all, mean 3 ms",
    ]


def test_counters_say_when_they_are_estimates_and_end_in_totals(sandbox):
    counter = {"type": "counter", "seq": 1, **TIME, "event": "cycles", "enabled": 100, "running": 25}
    assert table(sandbox, counter | {"total": 0}, counter | {"value": 1000, "total": 1000, "scaled": True},
                 counter | {"value": 1234567, "total": 1235567}) == [
        "TIME                           COUNT  EVENT",
        "03:37:59.032835          not counted  cycles",
        "03:37:59.032835                1,000  cycles, scaled: it ran 25% of the time",
        "03:37:59.032835            1,234,567  cycles",
        "",
        "total                      1,235,567  cycles",
    ]


def test_top_ranks_follows_keys_and_a_resize_and_restores_the_terminal(sandbox):
    scripted = ScriptedDaemon(sandbox)
    terminal = Terminal(sandbox, "--socket", scripted.socket, "top", "s")
    hot = {"unit": "web.service", "fields": {"comm": "decoy", "text": '"}],'},
           "stack": [{"ip": "0x1", "symbol": "hot_" + "x" * 60, "dso": "/lib/libc.so"},
                     {"ip": "0x2", "symbol": "main"}]}
    cold = {"comm": "evil\x1b[2J", "pid": 9, "stack": [{"ip": "0x1"}, {"ip": "0x2", "symbol": "main"}]}
    scripted.accept().stream(*(sample_line(1, **keys) for keys in [hot] * 3 + [cold]), HISTOGRAM,
                             {"type": "lost", "seq": 2, "where": "kernel", "count": 5})

    screen = terminal.wait_for(r"^ 75\.0% +\d+ +3  libc\.so +hot_x+\n 25\.0% +\d+ +1  - +\(unknown\)$")
    assert "4 in all; lost 5" in screen[0] and len(screen[3]) == 100
    terminal.tmux("resize-window", "-x", "50", "-y", "10")
    assert len(terminal.wait_for(r"^ 75\.0%.*libc\.so   hot_x+\n 25\.0%")[3]) == 50
    for key, pattern in (("t", r"3  7 +task\n.*1  9 +evil\\x1b\[2J$"), ("u", r"3  web\.service$"),
                         ("Tab", r"^100\.0% .* 4  a:b$"), ("m", r"1 ms +10 #{24}$"),
                         ("q", "^status 0\nrestored")):
        terminal.tmux("send-keys", key)
        terminal.wait_for(pattern)


def test_top_runs_a_session_of_its_own(sandbox, daemon, workload):
    terminal = Terminal(sandbox, "--socket", daemon.socket, "top", "-p", workload.pid)
    terminal.wait_for("No samples yet|cpu-clock")
    workload.run("spin=300")
    terminal.wait_for(r"FILE +SYMBOL *\n *\d+\.\d%")
    terminal.tmux("send-keys", "C-c")
    terminal.wait_for("^status 0\nrestored")
    wait_until(lambda: not daemon.sessions(), "the session to go")


def test_top_says_that_it_waits_for_a_unit(sandbox, daemon):
    terminal = Terminal(sandbox, "--socket", daemon.socket, "top", "--unit", "perfstream-test-absent")
    terminal.wait_for('^perfstream top.*\nthere is no unit "perfstream-test-absent.service"; waiting')


@pytest.mark.parametrize("state", ["running", "ended"])
def test_top_shows_series_that_changed_before_it_began(sandbox, daemon, workload, state):
    daemon.start("slow", workload, metrics=[{"name": "calls_total", "kind": "counter", "event": LSEEK}])
    workload.run("calls=17")
    daemon.subscribe("slow").until(lambda line: line.get("value") == 17)
    if state == "ended":
        workload.exit()
        wait_until(lambda: daemon.status("slow")["state"] == state)
    terminal = Terminal(sandbox, "--socket", daemon.socket, "top", "slow")
    screen = terminal.wait_for("calls_total.*17|17.*calls_total")
    assert not any("samples/s" in row for row in screen)


def test_top_forgets_retired_series(sandbox, daemon, workload):
    daemon.start("s", workload, metrics=[{"name": "calls_total", "kind": "counter", "event": LSEEK,
                                          "labels": {"at": "fields.offset"}, "max_series": 1,
                                          "max_idle": 0.1}])
    terminal = Terminal(sandbox, "--socket", daemon.socket, "top", "s")
    wait_until(lambda: daemon.status("s")["subscribers"])
    workload.run("calls=1")
    assert not any("at=0" in row for row in terminal.wait_for("overflow=idle"))


def test_top_tells_that_metrics_miss_a_pause_from_before_it_began(sandbox, daemon, workload):
    daemon.start("s", workload, metrics=[{"name": "calls_total", "kind": "counter", "event": LSEEK}])
    daemon.call("session.pause", name="s")
    daemon.call("session.resume", name="s")
    daemon.subscribe("s").take(1, "lost")
    Terminal(sandbox, "--socket", daemon.socket, "top", "s").wait_for("some may be lost")


def test_top_gives_a_session_that_has_ended_its_totals_and_no_rate(sandbox, daemon, workload):
    daemon.start("over", workload)
    workload.run("calls=3")
    workload.exit()
    wait_until(lambda: daemon.status("over")["state"] == "ended")
    terminal = Terminal(sandbox, "--socket", daemon.socket, "top", "over")
    terminal.wait_for(rf": 0 samples/s, 3 in all(.|\n)*^100\.0% +0 +3  {LSEEK}")


def test_a_terminal_gets_a_table_and_ctrl_c_sums_up(sandbox, daemon, workload):
    terminal = Terminal(sandbox, "--socket", daemon.socket, "trace", "-e", LSEEK, "-p", workload.pid,
                        columns=140)
    wait_until(lambda: any(info.get("subscribers") for info in daemon.sessions().values()), "a subscriber")
    workload.run("calls=2")
    terminal.wait_for(rf"^TIME +CPU(.|\n)* {workload.pid} workload +{LSEEK} ")
    terminal.tmux("send-keys", "C-c")
    terminal.wait_for("2 samples, 0 lost\nstatus 0")
