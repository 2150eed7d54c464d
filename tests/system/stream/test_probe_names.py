"""Which function the name in a uprobe stands for."""

import pytest

from harness import RpcError, Sandbox, need_tool, samples

# Each function is called with a number of its own, so `arg0` shows where a probe landed.
SOURCES = {
    "main.cc": """
        namespace shop { void buy(long) {} void sell(long) {} void sell(long, long) {} }
        extern "C" { void first(void); void second(void); void shadowed(long) {} }
        int main() { shop::buy(1); shop::sell(2); shop::sell(3, 0); shadowed(4); first(); second(); }""",
    "first.c": """
        static void shadowed(long n) {}
        static void twin(long n) {}
        static void lone(long n) {}
        void first(void) { shadowed(5); twin(6); lone(7); }""",
    "second.c": """
        static void twin(long n) {}
        void second(void) { twin(8); }""",
}


@pytest.fixture(scope="module")
def program():
    need_tool("g++")
    with Sandbox() as box:
        for name, text in SOURCES.items():
            (box.path / name).write_text(text)
        box.run(need_tool("gcc"), "-O0", "-o", box.path / "shop", *(box.path / name for name in SOURCES))
        yield box.path / "shop"


def test_each_name_finds_its_own_function(daemon, program):
    wanted = {"shop::buy": 1, "_ZN4shop4sellEll": 3, "shadowed": 4, "lone": 7}
    events = ",".join(f"uprobe:{program}:{name}" for name in wanted)
    lines = samples(daemon.client("trace", "-e", events, "--", program).lines)
    assert [(line["event"], line["fields"]["arg0"]) for line in lines] == [
        (f"uprobe:{program}:{name}", number) for name, number in wanted.items()]


def test_a_name_that_is_not_one_function_is_refused(daemon, program):
    for name, message in {"shop::sell": "several functions", "twin": "several functions",
                          "shop::buyy": 'did you mean "shop::buy"?', "_end": "not in the code",
                          "__libc_start_main": "no function"}.items():
        with pytest.raises(RpcError) as caught:
            daemon.call("event.describe", name=f"uprobe:{program}:{name}")
        assert message in caught.value.message
