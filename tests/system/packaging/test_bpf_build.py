"""The BPF programs have code for each architecture, of which a build compiles only its own."""

import platform
import re

from harness import BUILD, SOURCE, need_tool


def test_programs_compile_for_the_other_architecture(sandbox):
    other, register = {"x86_64": ("arm64", b"orig_x0"), "aarch64": ("x86", b"orig_ax")}[platform.machine()]
    flags = sandbox.run("make", "-s", "--no-print-directory", "-C", BUILD, "--old-file=Makefile",
                        "print-bpf-flags", env={"MAKEFLAGS": ""}).text
    flags = re.sub(r"__TARGET_ARCH_\w*", f"__TARGET_ARCH_{other}", flags).splitlines()
    compiled = sandbox.run(need_tool("clang"), *flags, "-Werror", "-c", SOURCE / "daemon/bpf/syscalls.bpf.c",
                           "-o", "-")
    assert register in compiled.stdout
