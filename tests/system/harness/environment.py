"""Where the programs are, what this machine lets a test do, and how long a test waits."""

import os
import re
import shutil
import time
from pathlib import Path

import pytest

SOURCE = Path(__file__).resolve().parents[3]
BUILD = Path(os.environ.get("PERFSTREAM_BUILD", SOURCE / "build")).resolve()
PERFSTREAM = BUILD / "perfstream"
PERFSTREAMD = BUILD / "perfstreamd"
WORKLOAD = BUILD / "tests/tools/workload"
SANITIZED = WORKLOAD.exists() and b"__asan_init" in WORKLOAD.read_bytes()

# Seconds after which something that should happen is taken never to. Only a failing test waits this long.
PATIENCE = float(os.environ.get("PERFSTREAM_PATIENCE", 60))


def unavailable(reason):
    """Skips the test for want of rights or tools. In CI, which has them all, that is a failure."""
    if os.environ.get("CI"):
        pytest.fail(f"CI must not skip this test: {reason}")
    pytest.skip(reason)


def need_root():
    if os.geteuid() != 0:
        unavailable("tracing needs root")


def need_linux(*version):
    if tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) < version:
        pytest.skip("this needs Linux %d.%d" % version)


def need_tool(name):
    """The path of a program from the system."""
    servers = SOURCE / "build-servers/usr"  # where ./bootstrap unpacks those that it must not install
    path = f"{os.environ['PATH']}:/usr/sbin:{servers}/bin:{servers}/sbin"
    return shutil.which(name, path=path) or unavailable(f"{name} is missing")


def program(name):
    """The path of a program in the build tree, such as "tests/tools/workload"."""
    if not (BUILD / name).exists():
        unavailable(f"{BUILD / name} is not built")
    return BUILD / name


def corpus():
    """The folder of recordings made by others, which is no part of the source tree."""
    if not os.environ.get("PERFSTREAM_CORPUS"):
        pytest.skip("PERFSTREAM_CORPUS is not set")
    return Path(os.environ["PERFSTREAM_CORPUS"])


def wait_until(condition, what="the condition", timeout=PATIENCE):
    """Returns the first true value of condition()."""
    deadline = time.monotonic() + timeout
    pause = 0.001
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.02)
    return value
