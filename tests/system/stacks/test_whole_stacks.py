"""Plain -g gives the whole stack, and every method marks a stack that is not whole."""

import http.client
import os
import platform
import shutil
import signal
from pathlib import Path

import pytest

from call_trees import (NO_FRAME_POINTERS, PROFILE, TREE, Paused, build, names, own, profile, running_in,
                        user_frames)
from harness import LSEEK, PATIENCE, SOURCE, Sandbox, lost, need_tool, samples, wait_until
from harness.metrics import free_port
from harness.postgres import Postgres
from harness.strace import NGINX_CONFIG

AUTO = PROFILE | {"call_graph": "auto"}
CALLS = ["leaf", "work", "drive", "main"]
x86_only = pytest.mark.skipif(platform.machine() != "x86_64", reason="it is about x86")


def is_whole(line):
    return "stack_truncated" not in line


@pytest.fixture
def probed(sandbox):
    return build(sandbox.path / "probed", *NO_FRAME_POINTERS, "-O2", "-foptimize-sibling-calls",
                 source="probed_chain.c")


def trace(daemon, *arguments):
    lines = daemon.client("trace", *arguments).lines
    assert not lost(lines)
    return samples(lines)


def load_nginx(sandbox, cgroup):
    port, config = free_port(), sandbox.path / "nginx.conf"
    config.write_text(NGINX_CONFIG.format(folder=sandbox.path, port=port).replace(
        "http {", "http { gzip on; gzip_types *; gzip_comp_level 6;"))
    (sandbox.path / "page").write_text(os.urandom(100_000).hex())
    server = sandbox.spawn(*cgroup.wrapper, need_tool("nginx"), "-e", "stderr", "-c", config)
    sandbox.cleanup.callback(lambda: (server.send_signal(signal.SIGTERM), server.wait(PATIENCE)))
    wait_until((sandbox.path / "nginx.pid").exists, "nginx to start")

    def load():
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
        for path in ["/page", *["/missing"] * 10] * 10:
            connection.request("GET", path, headers={"Accept-Encoding": "gzip"})
            assert connection.getresponse().read()
        connection.close()

    return Path(need_tool("nginx")), load


def load_postgres(sandbox, cgroup):
    server = Postgres(sandbox, cgroup)
    return server.program, lambda: server.ask(
        "create temporary table t as select n, md5(n::text) from generate_series(1, 30000) n",
        "create index on t (md5)", "update t set n = n + 1", "analyze t",
        *["select left(a.md5, 2), count(*) from t a join t b using (n) group by 1 order by 2"] * 3,
        *["select * from pg_stats limit 1"] * 30)


def load_python(sandbox, cgroup):
    script = ("import asyncio, json, re, threading, zlib\n"
              "def work():\n"
              "    for n in range(300):\n"
              "        text = json.dumps([{'key': [str(i)] * 5} for i in range(200)])\n"
              "        sorted(re.findall(r'\\d+', text), key=int)\n"
              "        json.loads(text), zlib.compress(text.encode())\n"
              "threading.Thread(target=work).start(); work()")
    return Path("/usr/bin/python3"), lambda: sandbox.run(*cgroup.wrapper, "/usr/bin/python3", "-c", script)


@pytest.mark.parametrize("count", [100, pytest.param(2000, marks=pytest.mark.long)])
@pytest.mark.parametrize("start", [load_nginx, load_postgres, load_python])
def test_the_programs_of_the_distribution_have_whole_stacks(daemon, cgroup, sandbox, start, count):
    program, load = start(sandbox, cgroup)
    daemon.start("p", cgroup, events=["cpu-clock"], frequency=99, call_graph="auto")
    while daemon.status("p")["samples"] < count:
        load()
    lines = [line for line in samples(daemon.collect("p")) if user_frames(line)]
    # A thread starts at the entry point of the program or of the dynamic linker, or in libc's clone.
    roots = {(frame["dso"], frame.get("symbol"), frame.get("offset"))
             for frame in (user_frames(line)[-1] for line in lines if is_whole(line))}
    starts = {"_start", "_dl_start_user", "clone", "clone3", "__clone3", None}
    # A stack that is deeper than its copy goes on by frame pointers, and those end in libc.
    starts |= {"__libc_start_call_main", "start_thread"}
    assert {symbol for _, symbol, _ in roots} <= starts
    assert sum(symbol is None for _, symbol, _ in roots) <= 4, roots
    cut = [line for line in lines if not is_whole(line)]
    assert len(cut) <= max(len(lines) // 100, 3), cut[0]  # 1% of the short run would be a matter of luck
    assert sum(bool(own(line, program.resolve())) for line in lines) > len(lines) / 2


def test_it_crosses_libc_signals_the_vdso_and_threads(daemon, cgroup, sandbox):
    program = build(sandbox.path / "program", *NO_FRAME_POINTERS)
    lines = profile(daemon, cgroup, program, "ms=20", "sort", "signal", "thread", "deep=200", "clock",
                    spec=AUTO)
    hot = [line for line in samples(lines) if names(line)[:1] == ["hot"]]
    assert {" ".join(own(line, program)[3:]) for line in hot} == {
        "compare main _start", "handler raise_signal main _start", "in_thread",
        "recurse " * 200 + "main _start"}
    assert all(map(is_whole, hot + running_in(lines, "[vdso]")))


@pytest.mark.parametrize("step", ["spin", "sort", "signal"])
def test_frame_pointers_mark_a_chain_that_breaks_or_skips_a_function(daemon, cgroup, sandbox, step):
    program = build(sandbox.path / "program", *NO_FRAME_POINTERS * (step == "spin"))
    lines = running_in(profile(daemon, cgroup, program, "ms=30", step), program)
    if "compare" in names(lines[0]) and "qsort_r" in names(lines[0]) and is_whole(lines[0]):
        pytest.skip("this C library has frame pointers")
    assert not any(map(is_whole, lines))


def test_beyond_the_copy_frame_pointers_go_on(daemon, cgroup, sandbox):
    program = build(sandbox.path / "program", "-momit-leaf-frame-pointer")
    lines = profile(daemon, cgroup, program, "ms=30", "deep=80", spec=AUTO | {"stack_size": 256})
    for line in running_in(lines, program):
        assert own(line, program) == TREE[:3] + ["recurse"] * 80 + ["main"] and is_whole(line)


@pytest.mark.parametrize("event", ["syscall:lseek", "uprobe:{}:leaf"])
@pytest.mark.parametrize("recorder", [False, True])
def test_calls_and_probes_have_whole_stacks(daemon, cgroup, sandbox, probed, event, recorder):
    depth = 10 if event.startswith("syscall") else 2
    daemon.start("p", cgroup, events=[event.format(probed)], call_graph="auto", recorder=recorder)
    sandbox.run(*cgroup.wrapper, probed, 20, depth)
    lines = samples(daemon.stream("session.snapshot", name="p").finish() if recorder else daemon.collect("p"))
    lines = [line for line in lines if line["comm"] == "probed"]
    whole = ["leaf", "work", *["drive"] * depth, "main", "_start"]
    assert [own(line, probed) for line in lines] == [whole] * 20
    assert all(map(is_whole, lines))


@pytest.mark.parametrize("event", ["syscall:lseek", LSEEK])
def test_frequent_events_keep_their_nearest_callers(daemon, probed, event):
    lines = trace(daemon, "-e", event, "-g", "--", probed, 3000, 10)
    assert len(lines) == 3000 and not all(map(is_whole, lines))
    whole = ["leaf", "work", *["drive"] * 10, "main", "_start"]
    for line in lines:
        found = own(line, probed)
        assert len(found) >= 3 and found == whole[:len(found)] and is_whole(line) == (found == whole)


def test_an_event_can_have_its_own(daemon, probed):
    lines = trace(daemon, "-e", LSEEK, "--event-call-graph", "dwarf,16K", "-e", f"uprobe:{probed}:work", "-e",
                  f"uprobe:{probed}:leaf", "--event-call-graph", "none", "--call-graph", "fp",
                  "--", probed, 1, 10)
    at_work, at_leaf, call = lines
    assert own(at_work, probed)[:2] == ["work", "drive"] and not is_whole(at_work)
    assert "stack" not in at_leaf and own(call, probed)[-1] == "_start"
    refused = daemon.client("trace", "-e", "syscall:read", "--event-call-graph", "fp",
                            "-e", "syscall:write", "--", "true", status=None)
    assert "the syscall: events of a session share one" in refused.stderr
    refused = daemon.client("trace", "-e", LSEEK, "--event-call-graph", "fp", "-e", LSEEK, "--", "true",
                            status=None)
    assert "with different call graphs" in refused.stderr


@pytest.mark.parametrize("method", ["auto", "dwarf"])
def test_a_replaced_return_address_breaks_no_stack(daemon, probed, method):
    lines = trace(daemon, "-e", f"uprobe:{probed}:through,uretprobe:{probed}:through,uprobe:{probed}:leaf",
                  "--call-graph", method, "--", probed, 3)
    assert [own(line, probed)[:-1] for line in lines] == [["through", *CALLS[2:]], CALLS, CALLS[2:]] * 3
    assert all(map(is_whole, lines))


@pytest.mark.parametrize("recorder", [False, True])
@pytest.mark.parametrize("entry", [[], [{"filter": "arg1 == 99"}]], ids=["none", "filtered"])
def test_a_return_probe_needs_no_probe_on_the_entry_for_that(daemon, cgroup, sandbox, probed, recorder,
                                                             entry):
    events = [{"event": f"uprobe:{probed}:leaf"},
              {"event": f"uretprobe:{probed}:through", "args": "ret:s64", "filter": "ret < 0"},
              *({"event": f"uprobe:{probed}:through"} | keys for keys in entry)]
    daemon.start("p", cgroup, events=events, call_graph="auto", recorder=recorder)
    daemon.reload()
    sandbox.run(*cgroup.wrapper, probed, 3)
    lines = daemon.stream("session.snapshot", name="p").finish() if recorder else daemon.collect("p")
    assert [own(line, probed)[:-1] for line in samples(lines)] == [CALLS, CALLS[2:]] * 3
    assert all(map(is_whole, samples(lines))) and lines[-1]["samples"] == 6
    assert lines[0]["events"] == [event["event"] for event in events]


def test_a_profile_of_a_probed_program_has_whole_stacks(daemon, probed):
    """Most of its time goes into breakpoints, single steps and the trampoline."""
    probes = [f"{kind}:{probed}:{name}" for kind in ("uprobe", "uretprobe") for name in ("through", "work")]
    lines = samples(daemon.client("trace", "-e", ",".join(probes), "-e", "cpu-clock/freq=4000/", "-g", "--",
                                  probed, 800).lines)
    begin, *_, end = (index for index, line in enumerate(lines) if line["event"] in probes)
    ticks = [line for line in lines[begin:end] if line["event"] not in probes]
    wrong = [line for line in ticks if not is_whole(line) or own(line, probed)[-3:] != [*CALLS[2:], "_start"]]
    assert len(ticks) >= 20 and len(wrong) <= len(ticks) // 50, (len(ticks), len(wrong), wrong[:3])


@pytest.fixture(scope="module")
def go_program():
    with Sandbox() as box:
        box.run(need_tool("go"), "build", "-ldflags=-s -w", "-o", box.path / "spin",
                SOURCE / "tests/system/programs/spin.go", timeout=300,
                env={"HOME": str(Path.home()), "GOPROXY": "off"})
        yield box.path / "spin"


@pytest.mark.parametrize("spec", [AUTO, AUTO | {"stack_size": 256}, PROFILE], ids=["auto", "small", "fp"])
def test_a_goroutine_is_whole_unless_frame_pointers_skip_its_leaf(daemon, cgroup, go_program, spec):
    lines = [line for line in samples(profile(daemon, cgroup, go_program, spec=spec))
             if names(line)[:1] == ["main.leaf"]]
    assert len(lines) >= 10
    assert {(names(line).count("main.descend"), is_whole(line)) for line in lines} == {
        (59, False) if spec is PROFILE else (60, True)}


@x86_only
def test_a_system_call_of_32_bits_is_unwound_through_the_vdso(daemon, sandbox):
    source, program = sandbox.path / "narrow.c", sandbox.path / "narrow"
    source.write_text(r"""
        __attribute__((noipa)) void enter(long gate, long number) {
            __asm__ volatile("call *%%esi" : "+a"(number) : "S"(gate), "b"(0) : "memory");
        }
        void begin(long *word) {
            for (word += *word + 2; *word++;) {}
            while (*word != 32) word += 2; /* AT_SYSINFO */
            enter(word[1], 20); /* getpid */
            enter(word[1], 1);
        }
        __asm__(".globl _start; .type _start,@function; _start: .cfi_startproc; .cfi_undefined eip;"
                "push %esp; call begin; hlt; .cfi_endproc; .size _start,.-_start");""")
    sandbox.run(need_tool("gcc"), "-m32", "-O1", "-static", "-nostdlib", "-fno-pic", "-o", program, source)
    try:
        sandbox.run(program)
    except OSError:
        pytest.skip("this kernel runs no 32-bit programs")
    [line] = trace(daemon, "-e", "syscall:getpid", "-g", "--", program)
    assert own(line, program) == ["enter", "begin", "_start"] and is_whole(line)


@pytest.mark.parametrize("attach", [False, True], ids=["records", "proc"])
@pytest.mark.parametrize("mapped", ["-1", "file.fileno()"], ids=["anonymous", "files"])
def test_thousands_of_mappings_do_not_cost_libc_its_names(daemon, sandbox, mapped, attach):
    script = (f"import mmap, os; file = open('{shutil.copy('/bin/true', sandbox.path)}')\n"
              "def wait(): print(flush=True); input()\n"
              f"{attach} or wait()\n"
              "for n in range(5000):\n"
              "    libc.mmap(at(0x10000000 + n * 8192), 4096, mmap.PROT_READ | mmap.PROT_EXEC,\n"
              f"              mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS * ({mapped} < 0), {mapped}, 0)\n"
              f"{attach} and wait()\n"
              "os.lseek(file.fileno(), 77, 0); wait()")
    paused = Paused(sandbox, "/usr/bin/python3", "-c",
                    "from ctypes import CDLL, c_void_p as at; libc = CDLL(None)\n" + script)
    daemon.start("p", paused, events=[LSEEK], call_graph="dwarf")
    paused.step()
    [line] = samples(daemon.collect("p"))
    assert "libc" in user_frames(line)[0]["dso"] and "lseek" in names(line)[0] and is_whole(line)
