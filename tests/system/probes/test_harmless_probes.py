"""Programs whose stacks move, unwind or are switched do the same under a probe as without."""

import json
from pathlib import Path

import pytest

from harness import SOURCE, Sandbox, lost, need_tool, of_type, samples

PROGRAMS = SOURCE / "tests/system/programs"


def trace(daemon, program, function, *options, key="tid", arguments=()):
    """Pairs the function's entries with its returns. Gives the program's output and the stream."""
    entry, end = f"uprobe:{program}:{function}", f"uretprobe:{program}:{function}"
    spec, output = daemon.sandbox.path / "spec.json", daemon.sandbox.path / "output"
    spec.write_text(json.dumps({"events": [entry, end], "stream": True, "pairs": [
        {"name": "call", "start": entry, "end": end, "key": [key], "threshold": 0}]}))
    lines = daemon.client("trace", "--spec", spec, *options, "--",
                          "sh", "-c", 'exec "$@" >"$0"', output, program, *arguments).lines
    assert not lost(lines)
    return output.read_text(), lines


def hits(lines, kind):
    return [line for line in samples(lines) if line["event"].startswith(kind)]


def results(lines):
    return [line["fields"]["ret"] for line in hits(lines, "uretprobe")]


def refusal(daemon, program, function):
    return daemon.client("trace", "-e", f"uretprobe:{program}:{function}", "--", program, status=None).stderr


@pytest.fixture(scope="module")
def go_server():
    with Sandbox() as box:
        box.run(need_tool("go"), "build", "-o", box.path / "server", PROGRAMS / "http_server.go", timeout=300,
                env={"HOME": str(Path.home()), "GOPROXY": "off"})
        yield box.path / "server"


def test_a_go_server_gives_a_span_for_each_call_that_returns(daemon, sandbox, go_server):
    output, lines = trace(daemon, go_server, "main.handle", key="fields.goroutine")
    replies, goroutines = zip(*map(str.split, output.splitlines()))
    assert list(replies) == sandbox.run(go_server).text.split()[::2]
    entered = sorted(line["fields"]["goroutine"] for line in hits(lines, "uprobe"))
    assert entered == sorted(map(int, goroutines))
    returned = sorted(int(goroutine) for reply, goroutine in zip(replies, goroutines) if reply != "failed")
    assert sorted(line["fields"]["goroutine"] for line in hits(lines, "uretprobe")) == returned
    spans = of_type(lines, "span")
    assert len(spans) == len(returned) == 360
    assert min(span["duration"] for span in spans) >= 1_000_000  # which the handler sleeps


def test_a_go_function_that_is_preempted_fires_once_for_each_call(daemon, go_server):
    _, lines = trace(daemon, go_server, "main.tick", key="fields.goroutine", arguments=["3000"])
    assert len(hits(lines, "uprobe")) == len(hits(lines, "uretprobe")) == len(of_type(lines, "span")) == 3000


def test_a_go_function_that_begins_with_a_loop_is_refused(daemon, go_server):
    result = daemon.client("trace", "-e", f"uprobe:{go_server}:main.drain", "--", "true", status=None)
    assert "begins with a loop" in result.stderr


@pytest.fixture(scope="module")
def throwing_server():
    with Sandbox() as box:
        yield box.compile("g++", "server.cc", (PROGRAMS / "throwing_server.cc").read_text(), "-O2",
                          "-pthread", "-rdynamic")


@pytest.mark.parametrize("stripped", [False, True])
def test_a_server_that_throws_gives_a_span_for_each_return(daemon, sandbox, throwing_server, stripped):
    program = sandbox.path / "server"
    sandbox.run(need_tool("objcopy"), *["--strip-all"] * stripped, throwing_server, program)
    output, lines = trace(daemon, program, "handle")
    assert output == sandbox.run(program).text
    assert len(hits(lines, "uprobe")) == 400
    assert sorted(results(lines)) == sorted(reply for reply in map(int, output.split()) if reply != -3)
    assert len(of_type(lines, "span")) == 360


def test_a_rust_panic_passes_a_probed_function(daemon, sandbox):
    program = sandbox.compile("rustc", "panics.rs", """
        #[no_mangle] #[inline(never)]
        pub fn handle(n: i64) -> i64 { if n % 10 == 3 { panic!() } n * 2 }
        fn main() {
            std::panic::set_hook(Box::new(|_| {}));
            for n in 0..100 { println!("{}", std::panic::catch_unwind(|| handle(n)).unwrap_or(-1)); }
        }""", "-O")
    output, lines = trace(daemon, program, "handle")
    assert output == sandbox.run(program).text
    assert len(of_type(lines, "span")) == 90


def test_a_cancelled_thread_runs_its_clean_ups(daemon, sandbox):
    program = sandbox.compile("gcc", "cancel.c", """
        #include <pthread.h>
        #include <stdio.h>
        static void clean(int *unused) { puts("cleaned"); }
        long wait_for(void) { pthread_cancel(pthread_self()); pthread_testcancel(); return 1; }
        void *run(void *none) { __attribute__((cleanup(clean))) int guard; wait_for(); return none; }
        int main(void) { pthread_t thread; pthread_create(&thread, 0, run, 0); pthread_join(thread, 0); }
        """, "-fexceptions", "-pthread")
    output, lines = trace(daemon, program, "wait_for")
    assert (output, results(lines)) == ("cleaned\n", [])


COROUTINES = """
    #include <stdio.h>
    #include <ucontext.h>
    static ucontext_t self, others[2];
    static char stacks[2][65536];
    __attribute__((noipa)) long yield(long n) { swapcontext(&others[n], &self); return n + 10; }
    __attribute__((noipa)) long forward(long n) { return yield(n); }
    static void run(int n) { printf("%ld\\n", forward(n)); }
    int main(void) {
        for (int n = 0; n < 2; n++) {
            getcontext(&others[n]);
            others[n].uc_stack = (stack_t){ stacks[n], 0, sizeof(stacks[n]) };
            others[n].uc_link = &self;
            makecontext(&others[n], (void (*)(void))run, 1, n);
        }
        for (int turn = 0; turn < 4; turn++)
            swapcontext(&self, &others[turn % 2]);
    }"""


def test_coroutines_return_in_any_order(daemon, sandbox):
    program = sandbox.compile("gcc", "coroutines.c", COROUTINES, "-O2")
    output, lines = trace(daemon, program, "yield")
    assert (output, results(lines)) == ("10\n11\n", [10, 11])
    assert "a jump to yield (a tail call)" in refusal(daemon, program, "forward")


def test_a_tail_call_is_refused_only_where_an_exception_can_pass(daemon, sandbox):
    program = sandbox.compile("g++", "tail.cc", """
        #include <cstring>
        #define FUNCTION extern "C" __attribute__((noipa)) long
        FUNCTION risky(long n) { if (n > 5) throw n; return n; }
        FUNCTION to_risky(long n) { return n ? risky(n) : -1; }
        FUNCTION to_pointer(long (*function)(long)) { return function(1); }
        FUNCTION to_strlen(const char *text) { return text ? strlen(text) : -1; }
        int main() { to_risky(1); to_pointer(risky); to_strlen("four"); to_strlen(nullptr); }""", "-O2")
    assert "a jump to risky (a tail call)" in refusal(daemon, program, "to_risky")
    assert "a jump to a function through a pointer" in refusal(daemon, program, "to_pointer")
    assert results(trace(daemon, program, "to_strlen")[1]) == [4, -1]


def test_a_plain_c_program_shows_the_results_of_tail_calls(daemon, sandbox):
    program = sandbox.compile("gcc", "tail.c", """
        __attribute__((noipa)) long twice(long n) { return 2 * n; }
        __attribute__((noipa)) long apply(long (*function)(long), long n) { return n ? function(n) : -1; }
        int main(void) { apply(twice, 4); apply(twice, 0); twice(5); }""", "-O2")
    assert results(trace(daemon, program, "apply")[1]) == [8, -1]


@pytest.mark.parametrize("call_graph", ["fp", "dwarf"])
def test_stacks_at_entry_and_return_have_every_caller(daemon, sandbox, call_graph):
    program = sandbox.compile("gcc", "stack.c", """
        long again(long n) { return n ? again(n - 1) + 1 : 0; }
        long caller(void) { return again(2); }
        int main(void) { return caller() != 2; }""", "-O0")
    _, lines = trace(daemon, program, "again", "--call-graph", call_graph)
    stacks = [[frame.get("symbol") for frame in line["stack"]] for line in samples(lines)]
    del stacks[2]  # Before Linux 6.12, an entry's stack can lack one of several equal frames.
    assert [stack[:stack.index("main")] for stack in stacks] == [
        ["again"] * depth + ["caller"] for depth in (1, 2, 3, 2, 1)]


def test_a_function_that_only_returns_is_entered_first(daemon, sandbox):
    program = sandbox.compile("gcc", "empty.c", """
        __attribute__((noipa)) void empty(void) {}
        int main(void) { empty(); empty(); }""", "-O2", "-fcf-protection=none")
    lines = trace(daemon, program, "empty")[1]
    assert [line["event"].split(":")[0] for line in samples(lines)] == ["uprobe", "uretprobe"] * 2
