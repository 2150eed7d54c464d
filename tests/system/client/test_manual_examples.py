"""The reference pages' examples that trace a command run as written, and links to headings lead somewhere.

The examples of query.md, probes.md, profiling.md, protocol.md and history.md are in those features' tests.
"""

import re
import shlex

import pytest
from harness import PERFSTREAM, SOURCE, parse_lines

PAGES = ["conditions", "events", "metrics", "recipes", "security", "syscalls"]
EXAMPLE = re.compile(r"^    (?:\$ )?perfstream (.* -- .*)\n((?:    (?!perfstream).*\n|\n(?=    ))*)", re.M)
# These trace the whole system or need systemd, which is for the guest.
NOT_HERE = re.compile(r" -a |systemd-run")
# Stands in for the reader's own program. It runs commands, misses a file, fails to connect, and waits.
PROGRAM = """#!/bin/sh
cat absent
socat -u /dev/null UNIX-CONNECT:absent
sleep 1.2 | cat
"""
# The names of events and metrics, in the output that a page shows.
NAMES = re.compile(r"\b(?:(?:sched|signal|syscall):\w+|\w+_(?:total|seconds))\b|"
                   r"\bcpu-clock\b|\b\w+(?=\(AT_FDCWD)")


def examples():
    for page in PAGES:
        text = (SOURCE / f"docs/{page}.md").read_text()
        found = EXAMPLE.findall(text)
        assert found, page
        for number, (command, shown) in enumerate(found):
            if not NOT_HERE.search(command):
                yield pytest.param(text, command, shown, id=f"{page}-{number}")


@pytest.mark.parametrize("text, command, shown", list(examples()))
def test_an_example_gives_events_and_the_names_that_its_page_shows(sandbox, daemon, text, command, shown):
    for name in "deploy", "demo", "make":
        (sandbox.path / name).write_text(PROGRAM)
        (sandbox.path / name).chmod(0o755)
    verb, *words = shlex.split(command, comments=True)
    if "--spec" in words:
        spec = re.search(r"```json\n(.*?)```", text, re.S)[1]
        (sandbox.path / words[words.index("--spec") + 1]).write_text(spec)
    result = sandbox.run(PERFSTREAM, "--socket", daemon.socket, verb, "-o", "stream", *words, status=None,
                         cwd=sandbox.path, env={"PATH": f"{sandbox.path}:/usr/bin:/bin"})
    stream = (sandbox.path / "stream").read_text()
    lines = parse_lines(stream)
    assert lines[-1].get("reason") in ("exited", "stopped", "duration"), result.stderr
    assert {line["type"] for line in lines} & {"sample", "span", "metric", "counter"}
    events = {line.get("event") or line.get("name") for line in lines[1:]}
    assert {name for name in NAMES.findall(shown) if not {name, f"syscall:{name}"} & events} == set()


def anchors(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
    titles = re.findall(r"^#+ (.*)", prose, re.M)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_link_to_a_heading_has_that_heading():
    pages = [SOURCE / "README.md", SOURCE / "CHANGELOG.md", *(SOURCE / "docs").glob("*.md")]
    links = [(page, *link) for page in pages
             for link in re.findall(r"\]\(([\w./-]*)#([^)]+)\)", page.read_text())]
    assert links
    assert [(page.name, target, anchor) for page, target, anchor in links
            if anchor not in anchors(page.parent / target if target else page)] == []
