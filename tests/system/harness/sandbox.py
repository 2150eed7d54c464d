"""One test's folder and processes. Closing it ends them, and fails if a sanitizer had anything to say."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from .environment import PATIENCE, PERFSTREAM, need_tool
from .lines import parse_lines

REPORT = re.compile(rb"^.*(\d: runtime error: |==ERROR: \w+Sanitizer|Sanitizer has encountered)", re.M)
# All that LeakSanitizer writes if a process is killed during the search for leaks at its exit.
KILLED_WHILE_CHECKED = re.compile(r"(==\d+==Unable to get registers from thread \d+\.\n)+")


def assert_no_report(output):
    """gcc's UBSan writes to standard error whatever log_path says."""
    report = REPORT.search(output or b"")
    assert not report, output[report.start():][:8000].decode(errors="replace")


class Result:
    def __init__(self, done):
        self.status = done.returncode
        self.stdout = done.stdout
        self.stderr = (done.stderr or b"").decode(errors="replace")

    @property
    def text(self):
        return self.stdout.decode()

    @property
    def lines(self):
        return parse_lines(self.stdout)


def _words(command):
    return [word if isinstance(word, bytes) else str(word) for word in command]


class Sandbox:
    def __init__(self):
        # Unlike pytest's own folders, this is short enough for sockets, and the worker's user can reach it.
        self.path = Path(tempfile.mkdtemp(prefix="perfstream-"))
        self.path.chmod(0o755)
        self.reports = self.path / "reports"
        self.reports.mkdir()
        self.reports.chmod(0o1777)
        self.env = {name: value for name, value in os.environ.items()
                    if not name.startswith(("NOTIFY_", "WATCHDOG_", "LISTEN_", "JOURNAL_"))}
        self.env["ASAN_OPTIONS"] = f"log_path={self.reports}/asan:exitcode=99"
        self.env["UBSAN_OPTIONS"] = f"log_path={self.reports}/ubsan:exitcode=99:print_stacktrace=1"
        self.cleanup = contextlib.ExitStack()
        self.cleanup.callback(shutil.rmtree, self.path)
        self.cleanup.callback(self._check_reports)
        self._spawned = 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.cleanup.close()

    def _check_reports(self):
        reports = [path.read_text(errors="replace") for path in self.reports.iterdir()]
        reports = [report for report in reports if not KILLED_WHILE_CHECKED.fullmatch(report)]
        assert not reports, "\n".join(reports)[:8000]

    def run(self, *command, status=0, env=None, timeout=PATIENCE, **options):
        """Runs a program to its end, which must be with `status` unless that is None."""
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        done = subprocess.run(_words(command), env=self.env | (env or {}), timeout=timeout, **options)
        assert_no_report(done.stderr)
        result = Result(done)
        assert status in (None, result.status), f"exit status {result.status}: {result.stderr}"
        return result

    def spawn(self, *command, env=None, **options):
        """A Popen in a process group of its own. Standard error goes to the file `.log` by default."""
        self._spawned += 1
        log = self.path / f"stderr-{self._spawned}"
        with log.open("ab") as stderr:
            defaults = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": stderr,
                        "start_new_session": True}
            process = subprocess.Popen(_words(command), env=self.env | (env or {}), **(defaults | options))
        process.log = log
        self.cleanup.callback(self._end, process)
        return process

    def keep_perf_from_linking(self):
        """For a perf that has this folder as its HOME. It puts hard links to programs into its cache where it
        can. That marks libc as changed, and then other tests' recordings go without its names."""
        cache = self.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="perfstream-", dir="/dev/shm"))
        (self.path / ".debug").symlink_to(cache)

    def client(self, *arguments, **options):
        return self.run(PERFSTREAM, *arguments, **options)

    def compile(self, compiler, name, text, *options):
        """Saves `text` as the source file `name`, and returns the program that is built from it."""
        (self.path / name).write_text(text)
        self.run(need_tool(compiler), "-o", self.path / "program", self.path / name, *options)
        return self.path / "program"

    @staticmethod
    def _end(process):
        if process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.kill()
            process.wait()
        for pipe in filter(None, (process.stdin, process.stdout, process.stderr)):
            with contextlib.suppress(BrokenPipeError):
                pipe.close()
        assert_no_report(process.log.read_bytes())
