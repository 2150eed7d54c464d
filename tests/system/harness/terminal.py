"""perfstream in a real terminal."""

import re
import shlex

import pytest

from .environment import PERFSTREAM, need_tool, wait_until


class Terminal:
    """A tmux server of the test's own, which runs perfstream and then reports how that left the terminal."""

    def __init__(self, sandbox, *arguments, columns=100, rows=20):
        self.sandbox = sandbox
        command = shlex.join(map(str, (PERFSTREAM, *arguments)))
        self.tmux("new-session", "-d", "-x", columns, "-y", rows, "sh", "-c",
                  f'trap : INT; before=$(stty -g); {command}; echo "status $?"; '
                  '[ "$before" = "$(stty -g)" ] && echo restored; cat')
        sandbox.cleanup.callback(self.tmux, "kill-server")

    def tmux(self, *arguments):
        return self.sandbox.run(need_tool("tmux"), "-u", "-f", "/dev/null", "-S", self.sandbox.path / "tmux",
                                *arguments).text

    def wait_for(self, pattern):
        def shown():
            screen = self.tmux("capture-pane", "-p")
            return re.search(pattern, screen, re.MULTILINE) and screen.splitlines()

        try:
            return wait_until(shown, pattern)
        except TimeoutError:
            pytest.fail(f"{pattern} never appeared in:\n{self.tmux('capture-pane', '-p')}")
