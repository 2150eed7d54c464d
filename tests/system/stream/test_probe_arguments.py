"""A probe's fields: where its arguments are found, their types, and --args."""

import json
import os
import platform
import subprocess

import pytest

from harness import RpcError, Sandbox, need_tool, samples
from harness.made_dwarf import named_last

# Each call passes values that the tests name, so a wrong register or width shows.
C = r"""
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#define F __attribute__((noinline, used))
#define USE(x) __asm__ volatile("" : : "g"(&x) : "memory")
struct pair { long a, b; };
struct mixed { double d; int i; };
struct floats { float x, y, z; };
struct big { long words[5]; };
F int pick(int x) { USE(x); return x; }
F bool narrow(signed char c, unsigned short h, bool b, const void *p, unsigned u) { USE(c); return b; }
F void shifted(double d, int a, struct pair p, int b, struct mixed m, struct floats f, struct big g, int c,
               long double l, int e, long last) { USE(d); }
F struct big made(int a, int b) { struct big g = { { a, b } }; return g; }
F void say(const char *text, int n) { USE(text); }
F void join(const char *left, const char *right) { USE(left); }
static char *repeated(size_t size) { return memset(calloc(size + 1, 1), 'x', size); }
int main(void) {
    char *edge = mmap(0, 2 << 16, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    munmap(edge + (1 << 16), 1 << 16);
    edge = strcpy(edge + (1 << 16) - 5, "edge");
    pick(5); pick(-11);
    narrow(-3, 65535, true, (void *)0x1230, 4000000000u);
    shifted(1.5, -1, (struct pair){ 7, 8 }, -2, (struct mixed){ 1, 9 }, (struct floats){ 0 },
            (struct big){ { 9 } }, -3, 2.5, -4, -5);
    volatile struct big kept = made(-6, -7);
    const char *texts[] = { "/etc/hosts", "", 0, (char *)8, repeated(1024), repeated(9000), edge, "/etc" };
    for (int i = 0; i < 8; i++) { say(texts[i], i); join(texts[i], "second"); }
    return 0;
}"""

CXX = r"""
#include <string>
#define F __attribute__((noinline, used))
struct Owner { long a, b; ~Owner(); };
F Owner::~Owner() { __asm__ volatile(""); }
struct Plain { long a, b; Plain(long a) : a(a), b(a) {} };
struct Shop {
    F int buy(Owner o, int a, Plain p, int b, std::string s, int c) { return o.a + s.size(); }
};
F int ignore(long, Owner unused, int a, Plain p, int b, std::string s, int c) { return a + b + c; }
F Owner make(int a) { return { a, a }; }
int main() {
    Shop().buy(make(-9), -1, Plain(7), -2, "s", -3);
    ignore(0, make(-9), -4, Plain(7), 0, "s", 0);
}"""

GO = r"""
package main
import "strings"
type point struct{ x, y int32; w float64 }
var kept string
//go:noinline
func add(a, b int) int { return a + b }
//go:noinline
func shifted(f float64, a int8, p point, list []int, pair [2]int, n int, b uint16, ok bool) int32 {
    return -11
}
//go:noinline
func say(text string, n int) string { kept = text; return text }
//go:noinline
func blank(a int, _ string, b int) int { return a + b }
func main() {
    blank(1, "", 2)
    add(111, 222)
    shifted(1.5, -3, point{1, 2, 3}, nil, [2]int{4, 5}, 6, 65535, true)
    long := strings.Repeat("x", 9000)
    for i, text := range []string{"/etc/hosts", "", "a\x00b", long[:1024], long, "/etc/hosts"[:4]} {
        say(text, i)
    }
}"""

STATIC = r"""
volatile int seen;
__attribute__((noinline)) static void changed(int unused, int constant, int x) { seen = constant + x; }
int main(int count, char **words) { changed(1, 7, -count); changed(2, 7, -2 * count); }"""

BARE_32_BITS = r"""
__attribute__((noinline)) int pick(int a, long long wide, short b) { __asm__ volatile(""); return a + b; }
void _start(void) { pick(-11, 1LL << 40, -2); __asm__ volatile("int $0x80" : : "a"(1), "b"(0)); }"""


@pytest.fixture(scope="module")
def build():
    """build(SOURCE, COMPILER, FLAG...) gives a program, which is made once."""
    made = {}
    with Sandbox() as box:
        def program(text, compiler, *flags):
            if (text, compiler, flags) not in made:
                path = box.path / f"program{len(made)}"
                source = path.with_suffix({GO: ".go", CXX: ".cc"}.get(text, ".c"))
                source.write_text(text)
                box.run(need_tool(compiler), *flags, "-o", path, source, timeout=None,
                        env={"GOCACHE": os.environ.get("GOCACHE", str(box.path / "cache")),
                             "CGO_ENABLED": "0"})
                made[text, compiler, flags] = path
            return made[text, compiler, flags]
        yield program


@pytest.fixture
def described(build):
    return build(C, "gcc", "-O0", "-g")


@pytest.fixture
def bare(build):
    return build(C, "gcc", "-O0")


def trace(daemon, path, function, *options, kind="uprobe"):
    return samples(daemon.client("trace", "-e", f"{kind}:{path}:{function}", *options, "--", path).lines)


def fields(*arguments, **options):
    return [line.get("fields", {}) for line in trace(*arguments, **options)]


def refusal(daemon, event, *options):
    return daemon.client("trace", "-e", event, *options, "--", "true", status=1).stderr


@pytest.mark.parametrize("compiler", [
    "gcc -O0", "gcc -O2 -fno-ipa-sra -fno-ipa-cp", "clang -O0", "gcc -O0 -gz"])
def test_arguments_have_their_declared_types_and_places(daemon, build, compiler):
    path = build(C, *compiler.split(), "-g")
    assert fields(daemon, path, "narrow,uprobe:{0}:shifted,uprobe:{0}:made".format(path)) == [
        {"arg0": -3, "arg1": 65535, "arg2": 1, "arg3": "0x1230", "arg4": 4000000000},
        {"arg1": -1, "arg3": -2, "arg7": -3, "arg9": -4, "arg10": -5},
        {"arg0": -6, "arg1": -7}]


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_arguments_that_the_optimizer_removed_are_left_out(daemon, sandbox, build, compiler):
    path = build(STATIC, compiler, "-O2", "-g")
    name, = [word for word in sandbox.run(need_tool("nm"), path).stdout.decode().split() if "changed" in word]
    assert fields(daemon, path, name) == [{"arg2": -1}, {"arg2": -2}]


def test_a_filter_on_an_int_result_sees_its_sign(daemon, described):
    assert fields(daemon, described, "pick", "--filter", "ret < 0", kind="uretprobe") == [{"ret": -11}]


def test_without_debug_information_a_filter_must_be_told_the_width(daemon, bare):
    assert "--args 'ret:s32'" in refusal(daemon, f"uretprobe:{bare}:pick", "--filter", "ret < 0")
    assert "--args '_,arg1:s32'" in refusal(daemon, f"uprobe:{bare}:say", "--filter", "arg1 == -1")
    assert fields(daemon, bare, "pick", "--filter", "ret < 0", "--args", "ret:s32", kind="uretprobe") == [
        {"ret": -11}]
    assert fields(daemon, bare, "pick", "--filter", "ret == 5", kind="uretprobe") == [{"ret": 5}]


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_classes_that_are_passed_by_address_take_one_register(daemon, build, compiler):
    path = build(CXX, compiler, "-O0", "-g", *(["-fstandalone-debug"] if compiler == "clang++" else []))
    made, bought, _ = fields(daemon, path, f"_Z4makei,uprobe:{path}:Shop::buy", "--args", "auto")
    assert made == {"a": -9}
    assert bought.pop("this") and bought == {"a": -1, "b": -2, "c": -3}
    assert fields(daemon, path, "ignore", "--args", "_,_,a:s32") == [{"a": -4}]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")
@pytest.mark.parametrize("debug, args", [(["-g"], "auto"), ([], "a:s32,wide:s64,b:s16")])
def test_a_32_bit_program_has_its_arguments_on_the_stack(daemon, build, debug, args):
    path = build(BARE_32_BITS, "gcc", "-m32", "-nostdlib", "-static", "-O0", *debug)
    try:
        subprocess.run(path, check=True)
    except OSError:
        pytest.skip("the kernel runs no 32-bit programs")
    assert fields(daemon, path, "pick", "--args", args) == [{"a": -11, "wide": 2**40, "b": -2}]
    assert fields(daemon, path, "pick", kind="uretprobe") == [{"ret": -13}]
    assert "32-bit address" in refusal(daemon, f"uprobe:{path}:pick", "--args", "a:str")


def test_args_names_types_and_skips(daemon, bare, described):
    for path in (bare, described):
        assert fields(daemon, path, "narrow", "--args", "c:u8, _ ,flag:bool,p:ptr,u:s32") == [
            {"c": 253, "flag": 1, "p": "0x1230", "u": 4000000000 - 2**32}]
    assert fields(daemon, described, "shifted", "--args", "_,a:s64,_,b:s16") == [{"a": -1, "b": -2}]


@pytest.mark.parametrize("function, args, name", [
    ("say", "text:str", "text"), ("say", "auto", "text"), ("join", "left:str,right:str", "left")])
def test_strings_are_whole_or_marked_or_left_out(daemon, described, function, args, name):
    lines = trace(daemon, described, function, "--args", args)
    texts = [line.get("fields", {}).get(name) for line in lines]
    too_long = texts.pop(5)
    assert texts == ["/etc/hosts", "", None, None, "x" * 1024, "edge", "/etc"]
    assert too_long == "x" * 1032
    assert [line.get("cut") for line in lines] == [None] * 5 + [[name], None, None]
    assert function == "say" or [line["fields"]["right"] for line in lines] == ["second"] * 8


@pytest.mark.parametrize("function, condition, wanted", [
    ("say", 'text == "/etc"', ["/etc"]), ("say", 'text ~ "*ost*"', ["/etc/hosts"]),
    ("join", 'text == "/etc"', ["/etc"]),
    ("join", 'text == "/etc/hosts" && other != "secon"', ["/etc/hosts"]),
    ("join", 'text ~ "/e*c*" && other ~ "sec*"', ["/etc/hosts", "/etc"])])
def test_filters_compare_strings(daemon, bare, function, condition, wanted):
    args = "text:str" if function == "say" else "text:str,other:str"
    found = fields(daemon, bare, function, "--args", args, "--filter", condition)
    assert [each["text"] for each in found] == wanted


@pytest.mark.parametrize("condition, wanted", [
    ('path ~ "*c" || n == 6', [6, 7]), ('path ~ "!*x" && n > 3', [6, 7]),
    ('n > 3 && !(n == 7 || path ~ "x*x")', [6]), ('!(n < 4 || !path ~ "?d[a-z]e")', [6]),
    ('path ~ "%s*"' % ("x" * 200), [4, 5]), ('n > 3 && path != "%s"' % ("x" * 200), [4, 5, 6, 7]),
    ('path ~ "*s" && comm ~ "program*" && common_pid > 0', [0]),
    ('path ~ "*s" || comm == "other" || common_pid == 0', [0])], ids=range(8))
def test_the_daemon_makes_the_comparisons_that_the_kernel_cannot(daemon, bare, condition, wanted):
    found = fields(daemon, bare, "say", "--args", "path:str,n:s32", "--filter", condition)
    assert [each["n"] for each in found] == wanted


def test_a_count_refuses_a_filter_that_needs_the_daemon(daemon, bare):
    assert "use a counter metric" in daemon.client(
        "stat", "-e", f"uprobe:{bare}:say", "--args", "text:str", "--filter", 'text ~ "*s"', "--", bare,
        status=1).stderr


def test_labels_and_pairs_use_arguments(daemon, sandbox, bare):
    say, join = f"uprobe:{bare}:say", f"uprobe:{bare}:join"
    spec = sandbox.path / "spec.json"
    spec.write_text(json.dumps({
        "events": [{"event": say, "args": "text:str"}, {"event": join, "args": "text:str,other:str"}],
        "pairs": [{"name": "both", "start": say, "end": join, "key": "fields.text", "threshold": "1ns",
                   "where": "fields.text ~ '/etc/*' || fields.text ~ 'x*'",
                   "labels": {"text": "start.fields.text", "other": "fields.other"}}]}))
    lines = daemon.client("trace", "--spec", spec, "--", bare).lines
    assert [line["labels"] for line in lines if line["type"] == "span"] == [
        {"text": text, "other": "second"} for text in ("/etc/hosts", "x" * 255, "x" * 255)]


def test_describe_shows_what_a_session_would_record(daemon, described):
    def shown(**params):
        reply = daemon.call("event.describe", name=f"uprobe:{described}:say", **params)
        return [(field["name"], field["json_type"], field["size"]) for field in reply["fields"]]
    assert shown() == [("arg0", "hex string", 8), ("arg1", "integer", 4)]
    assert [each[:2] for each in shown(args="auto")] == [("text", "string"), ("n", "integer")]
    assert b"count" in daemon.client("describe", f"uprobe:{described}:say", "--args", "_,count:u8").stdout


@pytest.mark.parametrize("function, args, message", [
    ("say", "text:string", 'no type "string"; the types are s8, s16'),
    ("say", "text", "has no type"), ("say", "text:str,", "has no type"),
    ("say", "a b:str", "cannot name a field"), ("say", "a=%di:u8", "cannot name a field"),
    ("say", "common_pid:u8", "cannot name a field"), ("say", "a:u8,a:u8", 'two arguments are named "a"'),
    ("say", "_,_,c:u8", "too many arguments; it has 2"), ("say", "_," * 40 + "a:u8", "too many arguments"),
    ("say", ",".join(f"a{i}:u8" for i in range(13)), "name at most 12"),
    ("say", "_,n:str", "too small to be the address"), ("shifted", "d:u64", "floating-point value")])
def test_bad_args_are_refused_with_the_cause(daemon, described, function, args, message):
    with pytest.raises(RpcError) as caught:
        daemon.call("event.describe", name=f"uprobe:{described}:{function}", args=args)
    assert message in caught.value.message


def test_args_that_cannot_apply_are_refused(daemon, bare, described):
    assert "no debug information" in refusal(daemon, f"uprobe:{bare}:say", "--args", "auto")
    assert "write ret:TYPE" in refusal(daemon, f"uretprobe:{bare}:say", "--args", "a:u8")
    assert "returns nothing" in refusal(daemon, f"uretprobe:{described}:say", "--args", "ret:u8")
    assert "only probes take --args" in refusal(daemon, "cs", "--args", "a:u8")
    say = f"uprobe:{bare}:say"
    assert "different --args" in refusal(daemon, say, "-e", say, "--args", "a:u8")
    assert "must follow the -e" in daemon.client("trace", "--args", "auto", status=2).stderr


def test_damaged_debug_information_costs_only_the_types(daemon, sandbox, described):
    noise, path = sandbox.path / "noise", sandbox.path / "damaged"
    noise.write_bytes(b"\x40\0\0\0\x63\0" + b"\xff" * 80)
    sandbox.run(need_tool("objcopy"), "--update-section", f".debug_info={noise}", described, path)
    assert "damaged" in refusal(daemon, f"uprobe:{path}:pick", "--args", "auto")
    assert fields(daemon, path, "pick", "--args", "x:s32") == [{"x": 5}, {"x": -11}]


def test_a_parameter_whose_name_has_no_end_counts_as_unnamed(daemon, sandbox):
    for ended, name in (True, "last"), (False, "arg0"):
        assert fields(daemon, named_last(sandbox, "inline", ended), "main", "--args", "auto") == [{name: 1}]


def go_fields(*arguments, **options):
    return [{name: value for name, value in each.items() if name != "goroutine"}
            for each in fields(*arguments, **options)]


def test_go_arguments_follow_its_own_convention(daemon, build):
    path = build(GO, "go", "build")
    assert go_fields(daemon, path, f"main.add,uprobe:{path}:main.shifted") == [
        {"arg0": 111, "arg1": 222}, {"arg1": -3, "arg5": 6, "arg6": 65535, "arg7": 1}]
    assert go_fields(daemon, path, "main.shifted", kind="uretprobe") == [{"ret": -11}]
    assert go_fields(daemon, path, "main.blank", "--args", "auto") == [{"a": 1, "b": 2}]
    assert go_fields(daemon, path, "main.blank") in ([{"arg0": 1}], [{"arg0": 1, "arg2": 2}])


@pytest.mark.parametrize("flags, args", [([], "auto"), (["-ldflags=-w"], "text:str,n:s64")])
def test_go_strings_have_their_length(daemon, build, flags, args):
    path = build(GO, "go", "build", *flags)
    lines = trace(daemon, path, "main.say", "--args", args)
    assert [(line["fields"]["text"], line["fields"]["n"], line.get("cut")) for line in lines] == [
        ("/etc/hosts", 0, None), ("", 1, None), ("a\0b", 2, None), ("x" * 1024, 3, None),
        ("x" * 1032, 4, ["text"]), ("/etc", 5, None)]
    for condition, wanted in {'text == "/etc"': [5], 'text ~ "/etc/*" || text == ""': [0, 1],
                              'text ~ "*ost?"': [0], 'text ~ "/*c"': [5]}.items():
        found = fields(daemon, path, "main.say", "--args", args, "--filter", condition)
        assert [each["n"] for each in found] == wanted
    assert go_fields(daemon, path, "main.say", "--args", "ret:str", kind="uretprobe")[-1] == {"ret": "/etc"}
