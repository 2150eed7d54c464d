"""Which function the name in a uprobe stands for."""

import re

import pytest

from harness import Code, RpcError, Sandbox, need_tool, refused, samples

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


def hits(daemon, program, names):
    """All names go into one list, whose commas must be told from theirs."""
    events = ",".join(f"uprobe:{program}:{name}" for name in names)
    lines = samples(daemon.client("trace", "-e", f"{{{events}}}", "--", program).lines)
    return [(line["event"].removeprefix(f"uprobe:{program}:"), line.get("fields", {}).get("arg0"))
            for line in lines]


def choices(daemon, program, name):
    with refused((Code.PARAMS, Code.UNSUPPORTED)) as caught:
        daemon.call("event.describe", name=f"uprobe:{program}:{name}")
    return re.findall(r'"([^"]+)"', caught.value.message.partition("; ")[2])


def test_the_choices_for_an_ambiguous_name_can_be_typed(daemon, program):
    assert choices(daemon, program, "shop::sell") == ["shop::sell(long)", "shop::sell(long, long)"]
    names = choices(daemon, program, "shop::sell") + choices(daemon, program, "twin")
    assert hits(daemon, program, names) == list(zip(names, [2, 3, 6, 8]))


def test_cxx_names_are_found_as_stacks_show_them(daemon, sandbox):
    program = sandbox.compile("g++", "main.cc", """
        #define KEEP __attribute__((noipa))
        enum class N : long {};
        KEEP void plain(long n) { if (n > 99) throw 1; }
        namespace shop {
        KEEP __attribute__((abi_tag("v2"))) void tagged(long) {}
        KEEP __attribute__((abi_tag("v2"))) void untagged(long) {}
        template <class A, class B> KEEP void two(long) {}
        template <class A> KEEP void only(long) {}
        KEEP void operator,(N, N) {}
        KEEP void operator<(N, N) {}
        template <class A> KEEP void operator<<(N, A) {}
        }
        namespace { KEEP void hidden(long) {} }
        int main()
        {
            using namespace shop;
            plain(0); tagged(1); untagged(2); two<int, unsigned long>(3); two<char, void (*)(int, int)>(4);
            only<int>(5); N{6}, N{}; N{7} < N{}; N{8} << 'c'; hidden(9);
        }""", "-O2")
    names = ["plain", "shop::tagged[abi:v2]", "shop::untagged", "shop::two<int, unsigned long>",
             "shop::two<char,void(*)(int,int)>", "shop::only", "shop::operator,", "shop::operator<",
             "shop::operator<< <char>", "(anonymous namespace)::hidden"]
    assert hits(daemon, program, names) == list(zip(names, range(len(names))))


def test_go_and_rust_names_are_found_as_stacks_show_them(daemon, sandbox):
    symbols = {
        "net/http.(*conn).serve": None, "type:.eq.main.Order": None, "main.Map[int,chan<- int]": None,
        "_ZN45_$LT$shop..Cart$u20$as$u20$core..ops..Add$GT$3add17h0123456789abcdefE":
            "<shop::Cart as core::ops::Add>::add",
        "_ZN4shop4main28_$u7b$$u7b$closure$u7d$$u7d$17h0123456789abcdefE": "shop::main::{{closure}}",
        "_RNCNvCs1234_4shop3run0": "shop::run::{closure#0}"}
    numbers = range(len(symbols))
    source = "".join(f"void f{i}(long n) {{}}" for i in numbers)
    source += "int main(void) {" + "".join(f"f{i}({i});" for i in numbers) + "}"
    program = sandbox.compile("gcc", "main.c", source)
    renames = (f"--redefine-sym=f{i}={name}" for i, name in enumerate(symbols))
    sandbox.run(need_tool("objcopy"), *renames, program)
    names = [shown or name for name, shown in symbols.items()]
    # Rust's arguments are not known, so the order of the calls shows where each probe landed.
    assert [name for name, _ in hits(daemon, program, names[::-1])] == names


def test_versions_stubs_and_ifuncs(daemon, sandbox):
    (sandbox.path / "versions").write_text("V1 { global: *; }; V2 {} V1;")
    program = sandbox.compile("gcc", "main.c", """
        #include <unistd.h>
        __attribute__((symver("get@V1"))) void old(long n) {}
        __attribute__((symver("get@@V2"))) void new(long n) {}
        void slow(long n) {}
        void fast(long n) {}
        static void *pick(void) { return *(volatile char *)"" ? (void *)slow : (void *)fast; }
        void work(long) __attribute__((ifunc("pick")));
        int main(void) { old(0); new(1); close(-2); work(3); }""",
                              "-rdynamic", f"-Wl,--version-script={sandbox.path}/versions")
    assert sorted(choices(daemon, program, "work")) == ["fast", "slow", "work@plt"]
    sandbox.run(need_tool("strip"), program)
    found = hits(daemon, program, ["get@V1", "get", "close@plt", "fast"])
    assert [(name, value % 2**32) for name, value in found] == [
        ("get@V1", 0), ("get", 1), ("close@plt", 2**32 - 2), ("fast", 3)]


def test_a_name_is_found_in_the_debug_file_that_the_program_links_to(daemon, sandbox):
    program = sandbox.compile("gcc", "main.c", "static void churn(long n) {} int main(void) { churn(7); }")
    debug = sandbox.path / "program.debug"
    sandbox.run(need_tool("objcopy"), "--only-keep-debug", program, debug)
    sandbox.run(need_tool("objcopy"), "--strip-all", f"--add-gnu-debuglink={debug}", program)
    assert hits(daemon, program, ["churn"]) == [("churn", 7)]
