"""Runs perf's own export-to-sqlite.py, the peer of the SQLite export."""

import importlib.util
from pathlib import Path

from .environment import need_tool, unavailable
from .exports import need_sqlite

SCRIPT = "scripts/python/export-to-sqlite.py"


def perf_export_command(sandbox, recording, database, *options):
    need_sqlite()
    perf = need_tool("perf")
    script = Path(sandbox.run(perf, "--exec-path").text.strip()) / SCRIPT
    if not script.exists() or not importlib.util.find_spec("PySide2"):
        unavailable("perf's export-to-sqlite.py, or the PySide2 that it needs, is missing")
    return [perf, "script", "-i", recording, *options, "-s", script, database, "all", "calls", "callchains"]
