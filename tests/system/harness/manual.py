"""Takes the commands out of the manual's Markdown, and types them as a reader would."""

import fcntl
import os
import pty
import re
import select
import struct
import subprocess
import termios
import time

from .environment import PATIENCE

COLUMNS = 120
# The tutorial's two ways to have a daemon. A code block after such a paragraph is for that way only.
SERVICE, BY_HAND = "**With the package**", "**With a build of your own**"
# The one-liners after this heading name no target.
WHOLE_HOST = "## On the whole host"
# What differs from one run to the next.
VARYING = [re.compile(pattern, re.M) for pattern in (
    r"(\d{4}-\d\d-\d\d[ T])?\d\d:\d\d:\d\d(\.\d+)?( +\d+(?= [a-z]))?",  # a time, and the pid after it
    r"\b[\d.]+ (ns|us|ms|s|B|KiB|MiB)\b",
    r"\b0x[0-9a-f]+",
    r'\b(ppid|uid|cwd)=\S+',
    r"/[\w./-]*/(?=shop|orders)",  # the tutorial's folder
    r"\bpid \d+|\b\d+ (?=events|samples)",
    r"^ *\d+(?=  )",  # a row's count
    r"(?<=#) +\d+ +#+$| +# = \d+$",  # an interval's count and bar, and the bars' scale
    r"(?<=# UTC )(to # UTC|for #)( \(restart\))?",  # a gap's end; its cause shows once it is on disk
)]
# These change nothing, and may be typed again until what they are to show has happened.
REPEATABLE = re.compile(r"perfstream (query|sessions)\b")


def table_rows(text):
    """{first cell: the other cells} of each table row that has a perfstream command."""
    rows = [[cell.strip().replace(r"\|", "|") for cell in re.split(r"(?<!\\)\|", row)[1:-1]]
            for row in re.findall(r"^\|.*`perfstream .*", text, re.M)]
    table = {row[0]: row[1:] for row in rows}
    assert len(table) == len(rows), "two rows have the same title"
    return table


def commands_in(cell):
    return re.findall(r"`((?:perfstream|strace|perf|bpftrace) [^`]*)`", cell)


def steady(text):
    for pattern in VARYING:
        text = pattern.sub("#", text)
    return " ".join(text.split())


def shows(printed, shown):
    """Whether the rows shown were printed, in order. A busy machine adds rows, such as further slow calls."""
    rows = [re.escape(steady(row)) for row in shown.splitlines() if row.strip() != "..."]
    return re.search(".*".join(rows), steady(printed)) if rows else not printed


class Shell:
    """One bash with a terminal as its output, which keeps its variables and jobs from command to command."""

    def __init__(self, sandbox, *wrapper, **options):
        self.sandbox = sandbox
        self.screen, terminal = pty.openpty()
        sandbox.cleanup.callback(os.close, self.screen)
        fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 50, COLUMNS, 0, 0))
        self.process = sandbox.spawn(*wrapper, "env", "-u", "COLUMNS", "TERM=dumb", "LC_ALL=C", "bash",
                                     stdin=subprocess.PIPE, stdout=terminal, stderr=terminal, bufsize=0,
                                     **options)
        os.close(terminal)

    def type(self, command):
        """Returns the exit status and what was printed. There need be no sudo: a test is root already."""
        if command.startswith("sudo "):
            done = self.sandbox.run("bash", "-c", command[5:], status=None, stderr=subprocess.STDOUT)
            return done.status, done.text
        self.process.stdin.write(f"{{ {command}\n}} </dev/null; printf '\\1%d\\2' $?\n".encode())
        printed = b""
        while not (end := re.search(rb"\x01(\d+)\x02", printed)):
            assert select.select([self.screen], [], [], PATIENCE)[0], f"{command} hangs after: {printed}"
            printed += os.read(self.screen, 65536)
        return int(end[1]), printed[:end.start()].decode().replace("\r\n", "\n")


def tutorial_steps(text, way):
    """Each (command, output) in order. A file to be saved comes as a command that writes it."""
    for paragraph, language, block in re.findall(r"((?:^.+\n)+)\n```(\w+)\n((?s:.*?))^```$", text, re.M):
        if paragraph.startswith((SERVICE, BY_HAND)) and not paragraph.startswith(way):
            continue
        if language == "console":
            yield from re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.M)
        else:
            [name] = re.findall(r"Save this as\s`(.*?)`", paragraph)
            yield f"cat >{name} <<'END'\n{block}END", ""


def follow_tutorial(shell, text, way):
    """Every command must print what the tutorial shows, and succeed unless it traces the failing script."""
    page = ""
    for command, shown in tutorial_steps(text, way):
        deadline = time.monotonic() + PATIENCE
        while True:
            status, printed = shell.type(command)
            good = shows(printed, shown) and status == int(command.startswith("perfstream trace"))
            if good or not REPEATABLE.match(command) or time.monotonic() > deadline:
                break
        print(f"$ {command}\n{printed}", end="")
        assert good, f"{command} ended with {status} and printed:\n{printed}\nand not:\n{shown}"
        if command.endswith(".html"):
            page = shell.type(f"cat {command.split()[-1]}")[1]
    assert page.lower().startswith("<!doctype html>") and "prices" in page and "save_order" in page
