"""Every instruction's inlined functions, files and lines, with the toolchain's own tools as judges."""

import os
import re
import shutil
from pathlib import Path

import pytest

from call_trees import build, build_go
from harness import SOURCE, need_tool, program
from harness.made_dwarf import named_last

RUST = """
    use std::collections::BTreeMap;
    fn main() {
        let mut counts = BTreeMap::new();
        for word in std::env::args().filter(|word| word.len() > 1) {
            *counts.entry(word).or_insert(0u64) += 1;
        }
        println!("{}", counts.values().map(|count| count * count).sum::<u64>());
    }"""


def instructions(sandbox, path, functions=""):
    """Their addresses, without the padding behind functions."""
    listing = sandbox.run(need_tool("objdump"), "-d", "--no-show-raw-insn", "-j", ".text", path).text
    return [address for text in listing.split("\n\n") if re.search(functions, text.partition("\n")[0])
            for address, name in re.findall(r"^ +(\w+):\t(.*)", text, re.M)
            if not re.search(r"nop|int3|xchg +%ax,%ax", name)]


def ours(sandbox, path, addresses):
    """For each address its symbol, and a list of (inlined function or "", file, line)."""
    text = sandbox.run(program("tests/tools/places"), path, input="\n".join(addresses).encode()).text
    rows = [line.split("\t") for line in text.split("\n")[:-1]]
    return [(row[0], [re.fullmatch(r"(.*) (\S*):(\d+)", place).groups() for place in row[1:]])
            for row in rows]


def tidy(places):
    return [(name, os.path.normpath(file), line) for name, file, line in places]


def addr2line(sandbox, path, addresses, tool="addr2line"):
    text = sandbox.run(need_tool(tool), "-a", "-f", "-i", "-e", path,
                       input="".join(f"0x{address}\n" for address in addresses).encode(), timeout=300).text
    text = sandbox.run(need_tool("c++filt"), "--no-params", "--no-verbose", input=text.encode()).text
    for block in re.split(r"^0x\w+\n", text, flags=re.M)[1:]:
        places = re.findall(r"(.*)\n(.*):(\d+|\?).*\n", block)
        places[-1] = ("", *places[-1][1:])
        yield [(name, file, line.replace("?", "0")) for name, file, line in places]


def assert_agrees(sandbox, path, functions="", tool="addr2line"):
    addresses = instructions(sandbox, path, functions)
    pairs = []
    for address, (symbol, found), expected in zip(addresses, ours(sandbox, path, addresses),
                                                  addr2line(sandbox, path, addresses, tool)):
        # GNU's gives an innermost function that has no mangled name that of the function around it.
        if len(found) > 1 and expected[0][0] == symbol:
            expected[0] = (found[0][0], *expected[0][1:])
        if found or expected[-1][2] != "0":
            pairs.append((address, tidy(found), tidy(expected)))
    wrong = [pair for pair in pairs if pair[1] != pair[2]]
    assert not wrong, f"{len(wrong)} of {len(pairs)} differ, such as {wrong[0]}"
    assert sum(len(found) > 3 for _, found, _ in pairs) > 100


def optimised(sandbox, *flags, name="program"):
    return build(sandbox.path / name, "-O2", "-g", *flags, source="inlines.cc")


def test_optimised_cxx_agrees_with_addr2line(sandbox):
    """In DWARF 5, binutils 2.40 takes the wrong file for lines that name none."""
    assert_agrees(sandbox, optimised(sandbox, "-gdwarf-4"))


@pytest.mark.skipif(not shutil.which("llvm-addr2line"), reason="LLVM is not installed")
def test_dwarf_5_agrees_with_the_addr2line_of_llvm(sandbox):
    assert_agrees(sandbox, optimised(sandbox, "-gdwarf-5"), tool="llvm-addr2line")


@pytest.mark.skipif(not shutil.which("rustc"), reason="rustc is not installed")
def test_optimised_rust_agrees_with_addr2line(sandbox):
    (sandbox.path / "counts.rs").write_text(RUST)
    sandbox.run("rustc", "-O", "-g", "-o", sandbox.path / "program", sandbox.path / "counts.rs", timeout=300,
                env={"HOME": str(Path.home())})
    assert_agrees(sandbox, sandbox.path / "program", functions="counts|btree")


@pytest.mark.parametrize("form", ["zlib-gabi", "zlib-gnu", "dwz", "split"])
def test_other_forms_of_dwarf_give_the_same_places(sandbox, form):
    original, path = optimised(sandbox, name="original"), optimised(sandbox)
    if form == "dwz":
        sandbox.run(need_tool("dwz"), "-r", "-m", sandbox.path / "common", path,
                    optimised(sandbox, name="twin"))
    elif form == "split":
        path = optimised(sandbox, "-gsplit-dwarf")
    else:
        sandbox.run(need_tool("objcopy"), f"--compress-debug-sections={form}", path)
    addresses = instructions(sandbox, path)
    expected = ours(sandbox, original, addresses)
    assert ours(sandbox, path, addresses) == expected and any(len(places) > 3 for _, places in expected)


@pytest.mark.parametrize("place", ["inline", "str", "line_str"])
def test_a_name_without_an_end_is_not_read_beyond_its_section(sandbox, place):
    def inlined(ended):
        path = named_last(sandbox, place, ended)
        [(symbol, places)] = ours(sandbox, path, instructions(sandbox, path, "<main>")[:1])
        assert symbol == "main"
        return [name for name, _, _ in places if name]

    assert inlined(ended=True) == ["last"]
    assert inlined(ended=False) == []


def test_a_unit_whose_folder_has_no_end_is_left_out(sandbox):
    for ended, places in (True, [("", "last/main.c", "1")]), (False, []):
        path = named_last(sandbox, "folder", ended)
        assert ours(sandbox, path, instructions(sandbox, path, "<main>")[:1]) == [("main", places)]


@pytest.mark.parametrize("form", ["dwz", "split"])
def test_strings_without_an_end_are_refused_in_a_second_file(sandbox, form):
    if form == "dwz":
        path, second, section = optimised(sandbox), sandbox.path / "common", ".debug_str"
        sandbox.run(need_tool("dwz"), "-r", "-m", second, path, optimised(sandbox, name="twin"))
    else:
        text = (SOURCE / "tests/system/programs/inlines.cc").read_text()
        path = sandbox.compile("g++", "inlines.cc", text, "-O2", "-g", "-gsplit-dwarf")
        (second,), section = sandbox.path.glob("*.dwo"), ".debug_str.dwo"
    addresses = instructions(sandbox, path)
    assert any(places for _, places in ours(sandbox, path, addresses))
    table = sandbox.run(need_tool("readelf"), "-SW", second).text
    offset, size = re.search(rf"{section} +\w+ +\w+ (\w+) (\w+)", table).groups()
    with second.open("r+b") as file:
        file.seek(int(offset, 16) + int(size, 16) - 1)
        file.write(b"x")
    assert not any(places for _, places in ours(sandbox, path, addresses))


@pytest.mark.parametrize("flags, link, architecture", [
    ((), "", "amd64"),
    *(pytest.param(*each, marks=pytest.mark.long) for each in [
        (("-buildmode=pie",), "", "amd64"), (("-buildmode=pie",), "-linkmode=external", "amd64"),
        (("-buildmode=pie",), "-linkmode=external -extldflags=-fuse-ld=lld", "amd64"),
        ((), "", "386"), ((), "", "arm64")])])
def test_stripped_go_has_the_names_and_lines_of_the_whole_program(sandbox, flags, link, architecture):
    whole = build_go(sandbox, "whole", *flags, f"-ldflags={link}", architecture=architecture)
    stripped = build_go(sandbox, "stripped", *flags, f"-ldflags=-s -w {link}", architecture=architecture)
    # The table shortens the names of generic functions, and the linker marks no local assembly wrapper.
    rows = re.findall(r"^(\w+) (\w+) [Tt] ((?:runtime|main|fmt|math|syscall)[./][^\[\n]*)(?<!Wrapper)$",
                      sandbox.run(need_tool("nm"), "-S", whole).text, re.M)
    places = [(f"{int(start, 16) + at:x}", name) for start, size, name in rows
              for at in range(0, int(size, 16), 64)]
    addresses = [address for address, _ in places]
    found, described = ours(sandbox, stripped, addresses), ours(sandbox, whole, addresses)
    wrong = {(symbol, name) for (symbol, _), (_, name) in zip(found, places) if symbol != name}
    assert len(rows) > 1000 and not wrong
    # Go's DWARF does not say what was inlined into a generated wrapper.
    wrong = [(address, a, b) for address, (_, a), (_, b) in zip(addresses, found, described)
             if tidy(a) != tidy(b) and a[-1][1] != "<autogenerated>"]
    assert not wrong, f"{len(wrong)} of {len(found)} differ, such as {wrong[:4]}"
    assert sum(len(each) > 2 for _, each in found) > 100
