"""What `make install` makes of a release tarball needs nothing but its prefix."""

import os
import shutil

import pytest
from harness import BUILD, LSEEK, NUMBERED_FD, WORKLOAD, need_root, numbers

BUILD_SECONDS = 1800


@pytest.mark.long
def test_installed_programs_work_with_the_source_tree_gone(sandbox):
    need_root()
    source, prefix = sandbox.path / "source", sandbox.path / "prefix"
    sandbox.env.pop("MAKEFLAGS", None)
    sandbox.run("make", "-C", BUILD, "distdir", f"distdir={source}", timeout=BUILD_SECONDS)
    sandbox.run("./configure", f"--prefix={prefix}", "CFLAGS=-O0", cwd=source, timeout=BUILD_SECONDS)
    sandbox.run("make", f"-j{os.cpu_count()}", "install", cwd=source, timeout=BUILD_SECONDS)
    shutil.rmtree(source)

    def perfstream(*arguments, **options):
        return sandbox.run(prefix / "bin/perfstream", *arguments, cwd="/", **options)

    trace = perfstream("trace", "-e", LSEEK, "--filter", f"fd == {NUMBERED_FD}", "--", WORKLOAD, "calls=3")
    assert numbers(trace.lines) == [0, 1, 2]
    perfstream("export", "--format", "chrome", "-o", sandbox.path / "chrome.json", input=trace.stdout)
    assert (sandbox.path / "chrome.json").read_text().count("lseek") >= 3
    assert "perf.data" in perfstream("replay", "-", input=b"something else" * 100, status=1).stderr
    assert perfstream("recipes").stdout
    sandbox.run(prefix / "sbin/perfstreamd", "--check", "--config-dir", sandbox.path)
