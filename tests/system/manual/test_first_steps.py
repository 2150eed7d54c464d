"""What a newcomer types first: the README's question, and the tutorial."""

import re
import textwrap

from harness import BUILD, SOURCE, need_root, need_tool
from harness.manual import BY_HAND, Shell, follow_tutorial, shows


def test_the_readme_gets_to_an_answer(sandbox, daemon):
    readme = (SOURCE / "README.md").read_text()
    [(command, shown)] = re.findall(r"^    \$ sudo build/(.*)\n((?:    .*\n)+)", readme, re.M)
    _, printed = Shell(sandbox, env={"PERFSTREAM_SOCKET": str(daemon.socket)}).type(f"{BUILD}/{command}")
    assert printed.startswith(textwrap.dedent(shown))


def test_the_tutorial(sandbox):
    need_root()
    need_tool("cc")
    shell = Shell(sandbox, env={"PATH": f"{BUILD}:/usr/bin"}, cwd=sandbox.path)
    follow_tutorial(shell, (SOURCE / "docs/tutorial.md").read_text(), BY_HAND)


def test_another_answer_is_not_taken_for_the_one_shown():
    shown = "12:00:00.5  77 shop  exited with status 1 after 2.1 ms\n...\n   19  prices  ENOENT\n"
    printed = "13:01:02.7 901 shop  exited with status 1 after 765 us\nmore\n    8  prices  ENOENT\n"
    assert shows(printed, shown)
    for right, wrong in (("status 1", "status 0"), ("ENOENT", "EACCES"), ("shop", "touch")):
        assert not shows(printed.replace(right, wrong), shown)
    assert not shows("perfstream: no daemon listens\n", "")
