"""The installed service, and the host that it runs on."""

import json
import signal
import subprocess
from pathlib import Path

from harness import PATIENCE, Daemon, wait_until

PACKAGE = "/payload/perfstream.deb"
SOCKET = Path("/run/perfstream/perfstream.sock")


def run(*command, check=True):
    """A command's output, stripped."""
    done = subprocess.run([str(word) for word in command], stdin=subprocess.DEVNULL, capture_output=True,
                          text=True, timeout=4 * PATIENCE)
    assert not check or done.returncode == 0, f"{command}: {done.stdout}{done.stderr}"
    return done.stdout.strip()


def set_online(cpu, online):
    Path(f"/sys/devices/system/cpu/cpu{cpu}/online").write_text(str(int(online)))


def systemctl(*arguments):
    return run("systemctl", *arguments)


def unit_property(unit, name):
    return systemctl("show", "--value", "--property", name, unit)


def journal(*matches):
    return [json.loads(line) for line in run("journalctl", "--output=json", *matches).splitlines()]


def as_user(user, *command):
    """A command line that runs with the user's own groups, as after logging in."""
    return ["setpriv", "--reuid", user, "--regid", user, "--init-groups", *command]


class Service(Daemon):
    """The harness's Daemon, but run by systemd. A session with no target covers the whole guest."""

    def __init__(self, sandbox):
        self.sandbox, self.socket, self.connections = sandbox, SOCKET, []
        self.sessions_dir = Path("/etc/perfstream/sessions.d")

    @property
    def pid(self):
        return int(unit_property("perfstream.service", "MainPID"))

    @property
    def worker_pid(self):
        return self.status()["worker_pid"]

    @property
    def log(self):
        return run("journalctl", "--unit=perfstream*", "--lines=40")

    def start(self, name, target=None, **spec):
        if target:
            return super().start(name, target, **spec)
        return self.call("session.start", name=name, **spec)

    def wait_for_worker(self, other_than=None):
        def answer():
            try:
                status = self.status()
            except ConnectionError:
                return None
            return status["worker_pid"] != other_than and status

        return wait_until(answer, "the service to answer")

    def reload(self):
        pid = self.worker_pid
        systemctl("reload", "perfstream.service")
        return self.wait_for_worker(other_than=pid)

    def trace(self, *arguments):
        """A running `perfstream trace`, which has printed its `session` line. Its output is in `.path`."""
        path = self.sandbox.path / "trace"
        with path.open("wb") as output:
            process = self.spawn_client("trace", *arguments, stdout=output)
        wait_until(lambda: path.stat().st_size or process.poll() is not None, "the trace to begin")
        assert process.poll() is None, process.log.read_text()
        process.path = path
        return process

    def tidy(self):
        for connection in self.connections:
            connection.close()
        files = list(self.sessions_dir.glob("*"))
        for path in files:
            path.unlink()
        if files:
            self.reload()
        for name, info in self.sessions().items():
            if info.get("origin") == "api":
                self.stop(name)
        for name, info in self.sessions().items():
            if info["state"] == "stopped":
                self.call("history.forget", name=name)


def interrupt(process):
    """Ctrl-C, after which it must end well."""
    process.send_signal(signal.SIGINT)
    assert process.wait(PATIENCE) == 0, process.log.read_text()
