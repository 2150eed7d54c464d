"""What `make install` makes of a clone needs nothing but its prefix, and is enough for the tutorial."""

import re
import shutil

import pytest
from harness import BUILD, LSEEK, NUMBERED_FD, WORKLOAD, need_root, need_tool, numbers
from harness.manual import BY_HAND, Shell, follow_tutorial

BUILD_SECONDS = 1800


def clone(sandbox, folder):
    """Of a repository with the files that `make dist` ships and git does not ignore."""
    origin = sandbox.path / "origin"
    sandbox.run("make", "-C", BUILD, "distdir", f"distdir={origin}", timeout=BUILD_SECONDS)
    for words in (["init"], ["add", "--all"], ["commit", "--message=Everything"],
                  ["clone", origin.as_uri(), folder]):
        sandbox.run(need_tool("git"), "-c", "user.name=test", "-c", "user.email=test@localhost", *words,
                    cwd=origin)
    shutil.rmtree(origin)


@pytest.mark.long
def test_installed_programs_work_with_the_source_tree_gone(sandbox):
    need_root()
    source, prefix = sandbox.path / "source", sandbox.path / "prefix"
    sandbox.env.pop("MAKEFLAGS", None)
    clone(sandbox, source)
    tutorial = (source / "docs/tutorial.md").read_text()
    build, install, path = re.search(r"^ +(\./bootstrap .*)\n +sudo (.*)\n +sudo -s\n +(PATH=.*)",
                                     tutorial.replace("/opt/perfstream", str(prefix)), re.M).groups()
    traced = sandbox.run("sh", "-c", f"{build} CFLAGS=-O0", cwd=source, timeout=BUILD_SECONDS)
    assert '"comm":"ls"' in traced.text
    sandbox.run("sh", "-c", install, cwd=source, timeout=BUILD_SECONDS)
    shutil.rmtree(source)

    shell = Shell(sandbox, env={"PATH": "/usr/bin"}, cwd=sandbox.path)
    shell.type(path)
    follow_tutorial(shell, tutorial, BY_HAND)

    def perfstream(*arguments, **options):
        return sandbox.run(prefix / "bin/perfstream", *arguments, cwd="/", **options)

    trace = perfstream("trace", "-e", LSEEK, "--filter", f"fd == {NUMBERED_FD}", "--", WORKLOAD, "calls=3")
    assert numbers(trace.lines) == [0, 1, 2]
    perfstream("export", "--format", "chrome", "-o", sandbox.path / "chrome.json", input=trace.stdout)
    assert (sandbox.path / "chrome.json").read_text().count("lseek") >= 3
    assert "perf.data" in perfstream("replay", "-", input=b"something else" * 100, status=1).stderr
    assert perfstream("recipes").stdout
    sandbox.run(prefix / "sbin/perfstreamd", "--check", "--config-dir", sandbox.path)
