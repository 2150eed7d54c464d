"""Static probes: their arguments, sites and semaphores, globs, and notes that are moved or damaged."""

import os
import shutil
import struct
import subprocess

import pytest

from harness import SOURCE, RpcError, Sandbox, need_tool, samples, wait_until

PROGRAM = SOURCE / "tests/system/programs/static_probes.c"
WIDE = 0x1122334480F0F0F0
HITS = [
    ("shop:widths", [-0x10, 0xF0, -0x0F10, 0xF0F0, 0x80F0F0F0 - 2**32, 0x80F0F0F0, -WIDE, 2**64 - WIDE]),
    ("shop:constants", [-5, 4_000_000_000, -2**63]),
    ("shop:twelve", list(range(1, 13))),
    ("shop:sites", [2]),
    ("shop:sites", [-42]),
    ("shop:sites", [-7]),
    ("till:bare", []),
]
PROBES = ["shop:constants", "shop:floating", "shop:globals", "shop:guarded", "shop:indexed", "shop:memory",
          "shop:sites", "shop:twelve", "shop:widths", "till:bare"]
x86_only = pytest.mark.skipif(os.uname().machine != "x86_64", reason="the operands are those of x86-64")


def build(box, compiler="gcc", *flags):
    box.run(need_tool(compiler), *(flags or ["-O2"]), "-o", box.path / "shop", PROGRAM)
    return box.path / "shop"


@pytest.fixture(scope="module")
def original():
    with Sandbox() as box:
        yield build(box)


@pytest.fixture
def shop(sandbox, original):
    shutil.copy(original, sandbox.path / "shop")
    return sandbox.path / "shop"


def hits(result):
    """(PROVIDER:NAME, fields) for each sample."""
    return [(line["event"].split(":", 2)[2], line.get("fields", {})) for line in samples(result.lines)]


def numbered(values):
    return {f"arg{i}": value if abs(value) < 2**53 else str(value) for i, value in enumerate(values)}


def trace(daemon, shop, probe, *options, **how):
    return daemon.client("trace", "-e", f"usdt:{shop}:{probe}", *options, "--", shop, **how)


def refusal(daemon, name):
    with pytest.raises(RpcError) as caught:
        daemon.call("event.describe", name=name)
    return caught.value.message


def patch(path, probe, change):
    """Calls change(data, at) for each note of the probe, where `at` is the offset of its three addresses."""
    data, at = bytearray(path.read_bytes()), 0
    for _ in range(data.count(name := probe.replace(":", "\0").encode() + b"\0")):
        at = data.index(name, at + 1)
        change(data, at - 24)
    assert at
    path.write_bytes(data)


def add(offset, amount, form="<Q"):
    def change(data, at):
        struct.pack_into(form, data, at + offset, struct.unpack_from(form, data, at + offset)[0] + amount)
    return change


@pytest.mark.parametrize("how", ["gcc -O0", "gcc -O2", "gcc -O2 -fno-pie -no-pie", "clang -O2"])
def test_every_argument_has_the_value_that_was_passed(daemon, sandbox, how):
    if not shutil.which(how.split()[0]):
        pytest.skip("the compiler is missing")
    shop = build(sandbox, *how.split())
    found = hits(daemon.client(
        "trace", "-e", f"usdt:{shop}:shop:[cstw]*,usdt:{shop}:till:bare",
        "-e", f"usdt:{shop}:shop:memory,usdt:{shop}:shop:globals", "--args", "number:s64,change:s32,item:str",
        "-e", f"usdt:{shop}:shop:guarded", "--args", "item:str", "--", shop))
    named = {name: fields for name, fields in found if name not in dict(HITS)}
    assert [hit for hit in found if hit[0] not in named] == [(name, numbered(each)) for name, each in HITS]
    assert named["shop:memory"] == {"number": 31, "change": -32, "item": "fig"}
    assert named["shop:globals"] == {"number": 41, "change": -42, "item": "pear"}
    assert named["shop:guarded"] == {"item": "fig"}


def test_a_filter_holds_at_every_site(daemon, shop):
    assert hits(trace(daemon, shop, "shop:sites", "--filter", "arg0 < 0")) == [
        ("shop:sites", {"arg0": -42}), ("shop:sites", {"arg0": -7})]


def test_a_wider_type_does_not_show_the_rest_of_the_register(daemon, shop):
    [(_, fields)] = hits(trace(daemon, shop, "shop:widths", "--args", "a:s64,b:u64,_,_,c:s64,d:u8"))
    assert fields == {"a": -0x10, "b": 0xF0, "c": 0x80F0F0F0 - 2**32, "d": 0xF0}


@x86_only
def test_an_operand_that_cannot_be_fetched_costs_only_its_argument(daemon, shop):
    assert hits(trace(daemon, shop, "shop:indexed")) == [("shop:indexed", {"arg1": 2})]
    assert hits(trace(daemon, shop, "shop:indexed", "--args", "_,index:s64")) == [
        ("shop:indexed", {"index": 2})]
    message = trace(daemon, shop, "shop:indexed", "--args", "value:s32,index:s64", status=1).stderr
    assert "would have to compute ((%rdi,%rsi,4))" in message and "Skip it with _" in message


@x86_only
def test_a_floating_point_number_is_not_shown_as_an_integer_unasked(daemon, shop):
    assert hits(trace(daemon, shop, "shop:floating")) == [("shop:floating", {"arg1": 2})]
    [(_, fields)] = hits(trace(daemon, shop, "shop:floating", "--args", "bits:u64"))
    assert struct.pack("<Q", int(fields["bits"])) == struct.pack("<d", 1.5)


@x86_only
def test_a_stripped_variable_is_found_in_the_debug_file_or_named_as_the_cause(daemon, sandbox, shop):
    sandbox.run(need_tool("objcopy"), "--only-keep-debug", shop, f"{shop}.debug")
    sandbox.run(need_tool("strip"), shop)
    message = trace(daemon, shop, "shop:globals", "--args", "n:s64", status=1).stderr
    assert "no longer has (last(%rip))" in message
    sandbox.run(need_tool("objcopy"), f"--add-gnu-debuglink={shop}.debug", shop)
    assert hits(trace(daemon, shop, "shop:globals", "--args", "n:s64")) == [("shop:globals", {"n": 41})]


def test_the_semaphore_of_a_running_program_is_set_while_the_session_lasts(daemon, sandbox, shop):
    traced, other = (sandbox.spawn(shop, "ask", stdin=subprocess.PIPE, bufsize=0) for _ in range(2))

    def semaphore(process):
        process.stdin.write(b"\n")
        return int(process.stdout.readline()) != 0

    assert not semaphore(traced) and not semaphore(other)
    daemon.start("shop", pids=[traced.pid],
                 events=[{"event": f"usdt:{shop}:shop:guarded", "args": "item:str"}])
    assert (semaphore(traced), semaphore(traced), semaphore(other)) == (True, True, False)
    assert samples(daemon.collect("shop"))[0]["fields"] == {"item": "fig"}
    wait_until(lambda: not semaphore(traced), "the semaphore to be cleared")


def test_a_semaphore_that_the_kernel_would_miss_is_refused_with_a_remedy_that_works(daemon, sandbox):
    if not shutil.which("ld.lld"):
        pytest.skip("lld is missing")
    shop = build(sandbox, "gcc", "-fuse-ld=lld")
    assert "-z separate-loadable-segments" in refusal(daemon, f"usdt:{shop}:shop:guarded")
    build(sandbox, "gcc", "-fuse-ld=lld", "-Wl,-z,separate-loadable-segments")
    assert [name for name, _ in hits(trace(daemon, shop, "shop:guarded"))] == ["shop:guarded"]


def test_a_prelinked_file_is_probed_where_its_code_is_now(daemon, shop):
    for offset in (0, 8, 16):
        patch(shop, "shop:guarded", add(offset, 0x7000000))
    assert hits(trace(daemon, shop, "shop:guarded", "--args", "item:str")) == [
        ("shop:guarded", {"item": "fig"})]


def test_a_bare_name_is_the_targets_file_and_an_upgrade_gets_its_own_operands(daemon, sandbox, shop, cgroup):
    old = sandbox.spawn(*cgroup.wrapper, shop, "ask", stdin=subprocess.PIPE, bufsize=0)
    old.stdin.write(b"\n")
    assert old.stdout.readline() == b"0\n"
    daemon.start("shop", cgroup, events=[{"event": "usdt:shop:shop:gua*", "args": "item:str"}])
    stream = daemon.subscribe("shop")
    (sandbox.path / "new").mkdir()
    sandbox.run("gcc", "-O0", "-o", sandbox.path / "new/shop", PROGRAM)
    (sandbox.path / "new/shop").rename(shop)
    assert stream.take(1, "lost")[0]["where"] == "target"
    sandbox.run(*cgroup.wrapper, shop)
    old.communicate()
    assert [(line["event"], line["fields"]) for line in samples(daemon.collect("shop"))] == [
        ("usdt:shop:shop:guarded", {"item": "fig"})] * 2


def test_a_glob_can_have_exceptions(daemon, shop):
    found = hits(trace(daemon, shop, "*", "-e", f"!usdt:{shop}:shop:[c-s]*"))
    assert [name for name, _ in found] == ["shop:widths", "shop:twelve", "till:bare"]


@pytest.mark.parametrize("change, cause", [
    (add(0, 1), "not the no-op"), (add(0, 2**40), "not in the file's code"), (add(16, 64), "semaphore"),
    (add(16, 1), "semaphore"), (add(-16, 2**31, "<I"), "size"), (add(-16, 8, "<I"), "size")])
def test_a_damaged_note_costs_only_its_probe(daemon, shop, change, cause):
    patch(shop, "shop:widths", change)
    message = refusal(daemon, f"usdt:{shop}:shop:widths")
    assert "damaged" in message and cause in message
    result = trace(daemon, shop, "*:[bw]*")
    assert hits(result) == [("till:bare", {})]
    assert f'skipped "usdt:{shop}:shop:widths"' in result.stderr
    assert "damaged" in trace(daemon, shop, "shop:w*", status=1).stderr
    listed = daemon.call("event.list", glob=f"usdt:{shop}:*")["events"]
    assert [event["name"] for event in listed] == [f"usdt:{shop}:{name}" for name in PROBES]


def test_a_glob_with_a_skipped_probe_outlives_its_worker(daemon, sandbox, shop):
    patch(shop, "shop:widths", add(0, 1))
    process = sandbox.spawn(shop, "ask", stdin=subprocess.PIPE)
    daemon.start("shop", pids=[process.pid], events=[f"usdt:{shop}:shop:[sw]*"])
    daemon.kill_worker()
    assert "shop:widths" in daemon.status("shop")["warnings"][0]
    stream = daemon.subscribe("shop")
    process.communicate()
    assert [line["fields"]["arg0"] for line in samples(stream.finish())] == [2, -42, -7]


def test_an_argument_whose_size_differs_between_sites_is_never_shown_wrong(daemon, sandbox):
    shop = sandbox.path / "shop"
    sandbox.run(need_tool("g++"), "-O2", "-xc++", "-o", shop, "-", input=b"""
        #include <sys/sdt.h>
        template <class T> __attribute__((noipa)) void pay(T amount) { STAP_PROBE2(till, paid, amount, 1); }
        int main() { pay(-3); pay(-4L); }""")
    assert hits(trace(daemon, shop, "till:paid")) == [("till:paid", {"arg1": 1})] * 2
    assert "different sizes" in trace(daemon, shop, "till:paid", "--args", "amount:s64", status=1).stderr
    found = hits(trace(daemon, shop, "till:paid", "--args", "amount:s32"))
    assert [fields["amount"] for _, fields in found] == [-3, -4]


def test_an_unknown_probe_gets_the_cause_and_a_way_on(daemon, sandbox, shop):
    plain = shutil.copy("/bin/true", sandbox.path)
    for name, message in {f"{shop}:shop:width": 'did you mean "shop:widths"?',
                          f"{shop}:bare": 'did you mean "till:bare"?',
                          f"{shop}:shop:bare": 'did you mean "till:bare"?',
                          f"{shop}:something:else": f"perfstream events 'usdt:{shop}:*' lists them",
                          f"{shop}:none:*": "no static probe", f"{plain}:a:b": "has no static probes",
                          f"{shop}": "usdt:PATH:PROVIDER:NAME", "": "usdt:PATH:PROVIDER:NAME",
                          f"{shop}:*": "names 10 events"}.items():
        assert message in refusal(daemon, f"usdt:{name}")


def test_describe_shows_the_sizes_and_signs_of_the_note(daemon, shop):
    fields = daemon.call("event.describe", name=f"usdt:{shop}:shop:widths")["fields"]
    assert [(field["name"], field["c_type"], field["size"]) for field in fields] == [
        (f"arg{i}", f"{'su'[i % 2]}{8 << i // 2}", 1 << i // 2) for i in range(8)]
