"""The log records who started what on which target, and who paused or stopped it."""

import os
import re

from harness import LSEEK, wait_until


def test_each_change_names_its_author(daemon, workload):
    daemon.start("web", workload)
    for method in ("pause", "resume", "stop"):
        daemon.call(f"session.{method}", name="web")
    lines = [re.sub(r", login uid \d+", "", line) for line in re.findall('session "web": (.*)', daemon.log)]
    who = f"by uid 0 (pid {os.getpid()})"
    assert lines == [f"started {who} on pid {workload.pid}: {LSEEK}", f"paused {who}", f"resumed {who}",
                     f"stopped {who}"]


def test_a_file_is_named_with_its_target_and_recipe(daemon, cgroup):
    path = daemon.write_session_file("web.json", cgroup.target | {"recipe": "profile"})
    daemon.reload()
    line = f"started from {path} on cgroup {cgroup.path}: recipe profile"
    wait_until(lambda: line in daemon.log, "the line")


def test_a_flood_of_changes_hides_none(daemon, workload):
    daemon.start("web", workload)
    for _ in range(60):
        daemon.call("session.resume", name="web")
    daemon.stop("web")
    assert daemon.log.count("resumed by") == 60 and "stopped by" in daemon.log
