"""The manual's recipes for Java, Node and Python, and what is said when names are missing."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from call_trees import build, names
from harness import SOURCE, need_root, need_tool, samples, wait_until
from harness.environment import PERFSTREAM

SCRIPTS = {
    "app.js": """function inner(n) { return n < 2 ? n : inner(n - 1) + inner(n - 2) }
                 function outer() { while (process.cpuUsage().user < 700e3) inner(23) }
                 outer()""",
    "app.py": """import time
def inner(): return sum(i * i for i in range(10000))
def outer():
    while time.process_time() < 0.7: inner()
outer()""",
}


def runtime(name):
    """These are too large to ask of everyone who runs the tests."""
    return shutil.which(name) or pytest.skip(f"{name} is not on the PATH")


def python_with_perf_maps():
    programs = ["python3", *(f"python3.{minor}" for minor in range(12, 20))]
    for path in filter(None, map(shutil.which, programs)):
        if subprocess.run([path, "-c", "import sys; sys.activate_stack_trampoline('perf'); import os; "
                           "os.unlink(f'/tmp/perf-{os.getpid()}.map')"], capture_output=True).returncode == 0:
            return path
    pytest.skip("no Python 3.12 or later is on the PATH")


def recipe(heading):
    manual = (SOURCE / "docs/profiling.md").read_text()
    return re.search(rf"^### {heading}\n.*?```sh\n(.*?)```", manual, re.S | re.M)[1].replace("\\\n", "")


def shell(daemon, script):
    """Runs commands from the manual, and returns the folded stacks of what they traced."""
    folder = daemon.sandbox.path
    for name, text in SCRIPTS.items():
        (folder / name).write_text(text)
    result = daemon.sandbox.run(
        "bash", "-e", "-o", "pipefail", "-c",
        f'perfstream() {{ {PERFSTREAM} --socket {daemon.socket} "$@"; }}\n'
        + script.replace("| perfstream export", f"| tee stream | {PERFSTREAM} export"), cwd=folder)
    for pid in re.findall(r'"pid":(\d+)', (folder / "stream").read_text())[:1]:
        Path(f"/tmp/perf-{pid}.map").unlink(missing_ok=True)
    assert next(folder.glob("*.svg")).stat().st_size and "lack names" not in result.stderr
    rows = daemon.sandbox.client("export", "-f", "folded", folder / "stream").text.splitlines()
    return [stack for stack, _, count in (row.rpartition(" ") for row in rows) for _ in range(int(count))]


def assert_calls(stacks, outer, inner):
    inside = [stack for stack in stacks if re.search(inner, stack)]
    assert len(inside) >= 10, stacks[:20]
    called = [stack for stack in inside if re.search(f"{outer}.*;.*{inner}", stack)]
    assert len(called) >= 0.9 * len(inside), set(inside) - set(called)


def java(sandbox):
    """A warm JVM, started as in the manual. It moves on to its second method once the file `go` exists."""
    command = recipe("Java").splitlines()[0].replace("-jar app.jar &", "").split()
    process = sandbox.spawn(runtime(command[0]), *command[1:], "-Xmx128m", "-XX:CompileCommand=quiet",
                            "-XX:CompileCommand=dontinline,Phases::*",
                            SOURCE / "tests/system/programs/Phases.java", sandbox.path / "go")
    sandbox.cleanup.callback(Path(f"/tmp/perf-{process.pid}.map").unlink, missing_ok=True)
    assert process.stdout.readline() == b"warm\n", process.log.read_text()
    return process


def test_java_as_in_the_manual_and_with_a_map_that_is_rewritten(daemon, sandbox):
    jcmd, pid = runtime("jcmd"), java(sandbox).pid
    daemon.start("p", pids=[pid], events=["cpu-clock"], frequency=499, call_graph="fp")
    stream = daemon.subscribe("p")

    def named_after_rewrite(method):
        sandbox.run(jcmd, pid, "Compiler.perfmap")
        fresh = daemon.subscribe("p", "now")
        lines = (fresh.until(lambda line: line["type"] == "sample") for _ in range(50))
        return any(method in str(names(line)[:1]) for line in lines)

    stream.until(lambda line: line["type"] == "sample")
    wait_until(lambda: named_after_rewrite("Phases.first"), "the first method's name")
    (sandbox.path / "go").touch()
    wait_until(lambda: named_after_rewrite("Phases.second"), "the second method's name")
    script = recipe("Java").split("\n", 1)[1].replace("$!", str(pid)).replace("30s", "2s")
    assert_calls(shell(daemon, script), "(Phases.main|Interpreter)", "Phases.second")


def test_node_as_in_the_manual(daemon):
    runtime("node")
    assert_calls(shell(daemon, recipe("Node")), "outer ", "inner ")


def test_python_as_in_the_manual(daemon):
    script = recipe("Python").replace("python3", python_with_perf_maps())
    assert_calls(shell(daemon, script), "py::<module>.*py::outer", "py::inner")


def test_a_recording_from_perf_inject_has_the_names_that_perf_script_has(sandbox):
    need_root()
    (sandbox.path / "app.js").write_text(SCRIPTS["app.js"].replace("700", "150"))
    perf, there = need_tool("perf"), {"cwd": sandbox.path, "env": {"HOME": str(sandbox.path)}}
    sandbox.keep_perf_from_linking()
    sandbox.run(perf, "record", "--no-bpf-event", "-k", "mono", "-e", "cpu-clock", "-o", "raw.data", "--",
                runtime("node"), "--perf-prof", "app.js", **there)
    sandbox.run(perf, "inject", "--jit", "-i", "raw.data", "-o", "jit.data", **there)
    script = sandbox.run(perf, "script", "-i", "jit.data", "-F", "ip,sym,dso", **there).text
    expected = re.findall(r"^ *[0-9a-f]+ (.*inner .*) \(\S+/jitted-", script, re.M)
    lines = samples(sandbox.client("replay", "jit.data", **there).lines)
    found = [line["stack"][0].get("symbol", "") for line in lines]
    assert expected and [name for name in found if "inner " in name] == expected


@pytest.mark.parametrize("flags, step, advice", [
    ((), "unnamed", "jcmd PID Compiler.perfmap"), (("-s",), "spin", "{}, which is stripped"),
    ((), "spin", None)], ids=["jit", "stripped", "named"])
def test_missing_names_are_explained_once(daemon, sandbox, flags, step, advice):
    program, stream = build(sandbox.path / "program", *flags), sandbox.path / "stream"
    trace = ("trace", "-e", "cpu-clock", "-F", "2000", "-g")
    piped = daemon.client(*trace, "--", program, "ms=50", step)
    told = [daemon.client(*trace, "-o", stream, "--", program, "ms=50", step).stderr,
            piped.stderr + sandbox.client("export", "-f", "folded", input=piped.stdout).stderr]
    for text in told:
        assert text.count("lack names") == bool(advice) and (advice or "").format(program) in text
