"""Which instructions get a probe, and which are refused."""

import json
import os
import re
from pathlib import Path

import pytest

from harness import Sandbox, need_tool, program, samples

x86 = pytest.mark.skipif(os.uname().machine != "x86_64", reason="the assembly code is x86's")

# `dlopen` keeps the program from counting as plain C, in which any return address may be replaced.
ODD_CODE = r"""
    #include <dlfcn.h>
    #include <stdio.h>
    #define FUNCTION(name, body) long name(long *); \
        asm(".globl " #name "\n.type " #name ",@function\n" #name ":\n" body "\n.size " #name ",.-" #name);
    FUNCTION(wide, "movabs $0xc3c3c3c3c3c3c3, %rax\n second: ret")
    FUNCTION(holds_data, "mov the_data(%rip), %rax; jmp 1f\n the_data: .quad 0xc3c3\n 1: ret")
    FUNCTION(locks, "lock incq (%rdi); mov (%rdi), %rax; ret")
    FUNCTION(exchanges, "lock xadd %rsi, (%rdi); ret")
    FUNCTION(overlaps, "test %rdi, %rdi; jz 1f + 1\n 1: mov $0xc3, %eax; call *%rdi; ret")
    FUNCTION(odd_return, "call *%rdi; .byte 0x3e; ret")
    FUNCTION(subroutine, "call 1f; call *%rdi; ret\n 1: ret")
    FUNCTION(table_inside, "lea 1f(%rip), %rdx; movslq (%rdx), %rax; add %rdx, %rax; call *%rdi\n"
             "lea 1f(%rip), %rdx; add %rdx, %rax; jmp *%rax\n 1: .long 4\n ret")
    FUNCTION(endless, "call abort")
    int main(int count, char **words) {
        long value = 4;
        if (count > 1)
            dlopen(words[1], 0);
        fprintf(stderr, "%lx %lx\n", wide(0), holds_data(0));
        return locks(&value) != 5;
    }"""

SWITCH = """
    volatile long sink;
    __attribute__((cold, noipa)) void rare(void) {}
    __attribute__((noipa)) long pick(long n) {
        switch (n) {
        case 0: sink = 5; return 10;
        case 1: sink += 6; return 11;
        case 2: sink *= 7; return 12;
        case 3: sink ^= 8; return 13;
        case 4: sink |= 9; return 14;
        case 5: rare(); return 15;
        }
        return -1;
    }
    __attribute__((force_align_arg_pointer)) void _start(void) {
        for (long n = 0; n < 7; n++)
            pick(n);
    #ifdef __i386__
        asm("int $0x80" :: "a"(1), "b"(0));
    #else
        asm("syscall" :: "a"(60), "D"(0));
    #endif
    }"""


def compile_c(sandbox, text, *options, name="program.c"):
    return sandbox.compile("gcc", name, text, *options)


def symbols_of(sandbox, path):
    rows = map(str.split, sandbox.run(need_tool("nm"), "--defined-only", path).text.splitlines())
    return {name: int(address, 16) for address, _, name in rows}


def trace(daemon, event, path, status=0):
    return daemon.client("trace", "-e", event, "--", path, status=status)


def refusal(daemon, event, path):
    result = trace(daemon, event, path, status=None)
    assert result.status and not result.lines
    return result.stderr


@pytest.fixture(scope="module")
def odd():
    with Sandbox() as box:
        path = compile_c(box, ODD_CODE)
        yield path, symbols_of(box, path)


@x86
def test_bytes_that_look_like_a_return_are_left_alone(daemon, odd):
    path, _ = odd
    result = trace(daemon, f"uretprobe:{path}:wide,uretprobe:{path}:holds_data", path)
    assert "c3c3c3c3c3c3c3 c3c3\n" in result.stderr
    assert sorted(int(line["fields"]["ret"]) for line in samples(result.lines)) == [0xc3c3, 0xc3c3c3c3c3c3c3]


@x86
def test_an_address_must_be_that_of_an_instruction(daemon, odd):
    path, symbols = odd
    assert f"inside the instruction at {symbols['wide']:#x}" in refusal(
        daemon, f"uprobe:{path}:{symbols['wide'] + 3:#x}", path)
    assert "holds data" in refusal(daemon, f"uprobe:{path}:{symbols['the_data'] + 1:#x}", path)
    assert "the start of a function" in refusal(daemon, f"uretprobe:{path}:{symbols['second']:#x}", path)
    assert len(samples(trace(daemon, f"uprobe:{path}:{symbols['second']:#x}", path).lines)) == 1


@x86
def test_an_instruction_that_the_kernel_cannot_probe_is_passed_or_refused(daemon, odd):
    path, symbols = odd
    assert len(samples(trace(daemon, f"uprobe:{path}:locks", path).lines)) == 1
    assert f"the next one is at {symbols['exchanges'] + 5:#x}" in refusal(
        daemon, f"uprobe:{path}:exchanges", path)


@x86
@pytest.mark.parametrize("function, reason", [
    ("overlaps", "a jump into the middle of an instruction"),
    ("odd_return", "a return instruction that the kernel cannot probe"),
    ("subroutine", "a call into its own code"),
    ("table_inside", "data that cannot be told from its instructions"),
    ("endless", "never returns")])
def test_returns_that_cannot_be_found_are_refused(daemon, odd, function, reason):
    assert reason in refusal(daemon, f"uretprobe:{odd[0]}:{function}", odd[0])


@x86
@pytest.mark.parametrize("stripped", [False, True])
@pytest.mark.parametrize("options", ["-m64 -fpie -static-pie", "-m64 -fno-pie -static",
                                     "-m32 -fpie -static-pie", "-m32 -fno-pie -static"])
def test_each_case_of_a_switch_returns(daemon, sandbox, options, stripped):
    path = compile_c(sandbox, SWITCH, "-O2", "-nostdlib", *options.split())
    symbols = symbols_of(sandbox, path)
    assert "pick.cold" in symbols
    if stripped:
        sandbox.run(need_tool("strip"), path)
    try:
        sandbox.run(path)
    except OSError:
        pytest.skip("this kernel runs no 32-bit programs")
    lines = samples(trace(daemon, f"uretprobe:{path}:{symbols['pick']:#x}", path).lines)
    assert [line["fields"]["ret"] for line in lines] == [10, 11, 12, 13, 14, 15, -1]


def test_inlined_functions_are_named_as_such(daemon, sandbox):
    path = compile_c(sandbox, """
        volatile long sink;
        namespace shop { static inline void gone(long n) { sink = n; } }
        extern "C" void both(long n) { sink += n; }
        extern "C" __attribute__((noipa)) void host(long n) { shop::gone(n); both(n); }
        int main() { host(1); shop::gone(2); }""", "-O2", "-g", name="program.cc")
    message = refusal(daemon, f"uprobe:{path}:shop::gone", path)
    assert "inlined" in message and "host" in message and "main" in message and "noinline" in message
    assert "1 inlined copy" in trace(daemon, f"uprobe:{path}:both", path).stderr
    assert "inlined" not in trace(daemon, f"uprobe:{path}:host", path).stderr


@pytest.mark.long
@pytest.mark.parametrize("architecture", ["amd64", "386", "arm64"])
def test_the_scan_agrees_with_the_disassembler_of_go(sandbox, architecture):
    go, path = need_tool("go"), sandbox.path / "program"
    env = {"HOME": str(Path.home()), "GOARCH": architecture, "CGO_ENABLED": "0"}
    (sandbox.path / "main.go").write_text("package main\nfunc main() {}")
    sandbox.run(go, "build", "-o", path, sandbox.path / "main.go", env=env, timeout=300)
    listing = sandbox.run(go, "tool", "objdump", path, env=env, timeout=300).text
    functions = [re.findall(r"^ +\S+\s+(0x\w+)\s+\w+\s+(.*?)\s*$", text, re.M)
                 for text in listing.split("TEXT ")[1:] if text.split("\n")[0].endswith(".go")]
    found = sandbox.run(program("tests/tools/returns"), path,
                        input="".join(f"{function[0][0]}\n" for function in functions).encode()).text
    assert len(found.splitlines()) == len(functions) > 500
    for function, scan in zip(functions, map(json.loads, found.splitlines())):
        assert not scan["obstacle"], function[0]
        assert sorted(scan["returns"]) == [int(address, 16) for address, text in function if text == "RET"]
        restarts = any("runtime.morestack" in text and text.startswith("CALL") for _, text in function)
        assert (scan["entry"] != int(function[0][0], 16)) == restarts, function[0]
