"""The commands of docs/history.md work, and a history of the first version still opens."""

import json
import re
import shutil
from pathlib import Path

import pytest
from harness import SOURCE, need_tool, numbers, of_type, parse_lines
from harness.history import history_files, zstdcat

STORED = Path(__file__).parents[1] / "stored/history-1"
FOLDER = "/var/lib/perfstream/data/history/web"


@pytest.mark.parametrize("tool", ["zstdcat", "duckdb"])
def test_other_tools_read_a_history_as_the_manual_shows(sandbox, daemon, workload, tool):
    if tool == "duckdb" and not shutil.which(tool):
        pytest.skip("DuckDB is optional, and is not installed")
    need_tool("zstdcat")
    for steps in ("opens=7 calls=2000", "opens=5"):
        daemon.start("web", workload, history="1M", events=["syscall:openat", "syscall:lseek"])
        workload.run(steps)
        daemon.stop("web")
    [command] = re.findall(rf"^    ({tool} (?:.|\n     )*)", (SOURCE / "docs/history.md").read_text(), re.M)
    folder = history_files(daemon, "web")[0].parent
    assert FOLDER in command
    output = sandbox.run("bash", "-o", "pipefail", "-c", command.replace(FOLDER, str(folder))).text
    if tool == "zstdcat":
        assert len(output.splitlines()) == 12 and len(set(output.splitlines())) == 1
    else:
        assert re.findall(r"syscall:(\w+)\W+(\d+)", output) == [("lseek", "2000"), ("openat", "12")]


def test_a_history_of_version_1_is_listed_and_continued(daemon, workload):
    daemon.terminate()
    data = daemon.state_dir / "data"
    shutil.copytree(STORED, data / "history/web")
    for path in data.rglob("*"):
        shutil.chown(path, data.stat().st_uid, data.stat().st_gid)
        path.chmod(0o700)
    stored = {path.name: path.read_bytes() for path in STORED.glob("*.zst")}
    daemon.launch()
    info = daemon.status("web")["history"]
    assert (info["bytes"], info["limit"]) == (sum(map(len, stored.values())),
                                              json.loads((STORED / "history.json").read_text())["limit"])
    daemon.start("web", workload, history="1M")
    workload.run("from=60 calls=30")
    daemon.stop("web")
    files = history_files(daemon, "web")
    assert {path.name: path.read_bytes() for path in files[:-1]} == stored
    for lines in (parse_lines(zstdcat(*files)), daemon.client("query", "web").lines):
        assert numbers(lines) == list(range(90)) and len(of_type(lines, "session")) == 3
