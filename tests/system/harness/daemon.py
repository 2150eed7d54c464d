"""A real perfstreamd, with a socket, configuration and state of its own."""

import collections
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from .environment import PATIENCE, PERFSTREAM, PERFSTREAMD, need_root, wait_until
from .process import children, descriptors, frozen, is_alive, mappings
from .rpc import Connection, Stream
from .workload import LSEEK


def private_mounts(script):
    """A wrapper under which a program sees the mounts that a shell script makes, and nobody else does."""
    return ["unshare", "--mount", "sh", "-c", f'{script} && exec "$@"', "sh"]


class Daemon:
    """`arguments` go to perfstreamd, `wrapper` is a command to run it under, `options` go to Popen."""

    def __init__(self, sandbox, *arguments, launch=True, wrapper=(), **options):
        need_root()
        self.sandbox, self.arguments, self.wrapper, self.options = sandbox, arguments, wrapper, options
        self.path = Path(tempfile.mkdtemp(prefix="daemon-", dir=sandbox.path))
        self.path.chmod(0o755)
        self.socket = self.path / "socket"
        self.config_dir = self.path / "config"
        self.sessions_dir = self.config_dir / "sessions.d"
        self.sessions_dir.mkdir(parents=True)
        self.state_dir = self.path / "state"
        self.state_dir.mkdir()
        self.process = None
        self.connections = []
        if launch:
            self.launch()

    @property
    def command(self):
        return [PERFSTREAMD, "--socket", self.socket, "--config-dir", self.config_dir,
                "--state-dir", self.state_dir, *self.arguments]

    def launch(self):
        """Starts it, or starts it again after `terminate`, and waits until it answers."""
        self.process = self.sandbox.spawn(*self.wrapper, *self.command, stdout=subprocess.DEVNULL,
                                          **self.options)
        self.sandbox.cleanup.callback(self._close, self.process)
        self.pid = self.process.pid
        self.wait_for_worker()

    def terminate(self, how=signal.SIGTERM):
        workers = children(self.pid)
        self.process.send_signal(how)
        assert self.process.wait(PATIENCE) == (-how if how == signal.SIGKILL else 0), self.log
        wait_until(lambda: not any(map(is_alive, workers)), "the worker to follow its keeper")

    def _close(self, process):
        for connection in self.connections:
            connection.close()
        try:
            if process.poll() is None:
                self.terminate()
            assert process.returncode in (0, -signal.SIGKILL), f"exit status {process.returncode}"
        finally:
            sys.stderr.write(process.log.read_text(errors="replace"))

    @property
    def log(self):
        return self.process.log.read_text(errors="replace")

    @property
    def worker_pid(self):
        return wait_until(lambda: [pid for pid in children(self.pid) if is_alive(pid)], "a worker")[0]

    def wait_for_worker(self, other_than=None):
        """Returns the daemon's status as soon as a worker, other than the one with that pid, gives it."""
        def answer():
            assert self.process.poll() is None, f"perfstreamd exited: {self.log}"
            try:
                status = self.call("daemon.status")
            except (FileNotFoundError, ConnectionError):
                return None
            return status["worker_pid"] != other_than and status

        return wait_until(answer, "the daemon to answer")

    def kill_worker(self, how=signal.SIGKILL):
        """Returns once the next worker answers."""
        pid = self.worker_pid
        os.kill(pid, how)
        return self.wait_for_worker(other_than=pid)

    def reload(self):
        pid = self.worker_pid
        self.process.send_signal(signal.SIGHUP)
        return self.wait_for_worker(other_than=pid)

    def frozen(self):
        """A context in which nothing drains the rings. Keep it short of the keeper's watchdog."""
        return frozen(self.worker_pid)

    def holdings(self):
        """How much it holds of all that a session could leak."""
        with Connection(self.socket) as connection:
            status = connection.call("daemon.status")
        held = collections.Counter(budget=status["memory"]["used"])
        for role, pid in (("keeper", self.pid), ("worker", status["worker_pid"])):
            names = descriptors(pid) + mappings(pid)
            held.update(f"{role} {name}" for name in names if "perf_event" in name or "memfd:" in name)
            held[f"{role} files"] = sum(name.startswith(("/proc", "/sys", "/tmp")) for name in names)
        return held

    def wait_for_holdings(self, limit):
        with contextlib.suppress(TimeoutError):
            wait_until(lambda: not self.holdings() - limit)
        assert not self.holdings() - limit

    def write_session_file(self, name, content):
        """`content` is a spec, or the file's text or bytes."""
        content = json.dumps(content, indent=2) if isinstance(content, dict) else content
        path = self.sessions_dir / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def connect(self):
        self.connections.append(Connection(self.socket))
        return self.connections[-1]

    def call(self, method, **params):
        with Connection(self.socket) as connection:
            return connection.call(method, params)

    def start(self, name, target=None, **spec):
        """Starts a session on a Workload or a Cgroup; with no events or recipe, on the numbered calls."""
        spec = (target.target if target else {}) | spec
        assert spec.keys() & {"pids", "tids", "cgroup", "unit"}, "tests trace only their own processes"
        if "recipe" not in spec:
            spec.setdefault("events", [LSEEK])
        return self.call("session.start", name=name, **spec)

    def stop(self, name):
        return self.call("session.stop", name=name)

    def status(self, name=None):
        return self.call("session.status", name=name) if name else self.call("daemon.status")

    def sessions(self):
        listed = self.call("session.list")
        return {info["name"]: info for info in listed["sessions"] + listed.get("stopped", [])}

    def wait_for_session(self, name):
        """For those that the daemon starts by itself."""
        def started():
            info = self.sessions().get(name)
            return info and info["state"] != "starting" and info

        return wait_until(started, f"the session {name}")

    def subscribe(self, name, start="start", **params):
        return Stream(self.connect(), "session.subscribe", {"name": name, "from": start} | params)

    def stream(self, method, **params):
        """For the other methods whose reply is followed by lines."""
        return Stream(self.connect(), method, params)

    def collect(self, name):
        """Stops a session and returns all the lines of its backlog."""
        stream = self.subscribe(name)
        self.stop(name)
        return stream.finish()

    def client(self, *arguments, **options):
        return self.sandbox.client("--socket", self.socket, *arguments, **options)

    def spawn_client(self, *arguments, **options):
        return self.sandbox.spawn(PERFSTREAM, "--socket", self.socket, *arguments, **options)
