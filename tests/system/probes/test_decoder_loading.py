"""Capstone takes megabytes, so a worker loads it only for its first user probe."""

import os
from pathlib import Path

import pytest

from harness import samples
from harness.daemon import private_mounts

pytestmark = pytest.mark.skipif(os.uname().machine != "x86_64", reason="only x86 code needs Capstone")


def capstone_of(daemon):
    lines = Path(f"/proc/{daemon.worker_pid}/maps").read_text().splitlines()
    return next((line.split()[-1] for line in lines if "libcapstone" in line), None)


def test_capstone_is_needed_only_by_a_user_probe(sandbox, make_daemon):
    path = sandbox.compile("gcc", "program.c", "int main(void) { return 0; }")
    trace = ("trace", "-e", f"uretprobe:{path}:main", "--", path)

    daemon = make_daemon()
    assert not capstone_of(daemon)
    assert len(samples(daemon.client(*trace).lines)) == 1

    lacking = make_daemon(wrapper=private_mounts(f"mount --bind /dev/null {capstone_of(daemon)}"))
    result = lacking.client(*trace, status=None)
    assert result.status and "cannot load libcapstone" in result.stderr
