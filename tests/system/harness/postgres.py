"""A copy of the distribution's PostgreSQL."""

import shutil
import socket
import struct
from pathlib import Path

from harness import PATIENCE, SOURCE, unavailable, wait_until
from harness.metrics import free_port

NOBODY = {"user": 65534, "group": 65534, "extra_groups": [], "cwd": "/"}


class Postgres:
    """A server of the test's own on loopback, and one connection to it."""

    def __init__(self, sandbox, cgroup):
        found = [path for root in (SOURCE / "build-servers/usr", Path("/usr"))
                 for path in root.glob("lib/postgresql/*/bin/postgres")]
        if not found:
            unavailable("PostgreSQL is missing")
        root, version = found[0].parents[4], found[0].parents[1].name
        # The programs find their other files relative to themselves.
        folder = sandbox.path / f"lib/postgresql/{version}"
        (folder / "bin").mkdir(parents=True)
        (folder / "lib").mkdir()
        for name in ("bin/postgres", "bin/initdb", "lib/plpgsql.so", "lib/dict_snowball.so"):
            shutil.copy(found[0].parents[1] / name, folder / name)
        shutil.copytree(root / f"share/postgresql/{version}", sandbox.path / f"share/postgresql/{version}",
                        ignore=shutil.ignore_patterns("man"), ignore_dangling_symlinks=True)
        data = sandbox.path / "data"
        data.mkdir()
        shutil.chown(data, NOBODY["user"])
        sandbox.run(folder / "bin/initdb", "--no-sync", "--no-locale", "-A", "trust", "-U", "test", data,
                    **NOBODY)
        self.program, self.port = folder / "bin/postgres", free_port()
        self.process = sandbox.spawn(
            *cgroup.wrapper, "setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", self.program,
            "-D", data, "-h", "127.0.0.1", "-p", self.port, "-k", "", "-c", "jit=off", "-c", "fsync=off",
            cwd="/")
        sandbox.cleanup.callback(self.stop)
        wait_until(lambda: "ready to accept" in self.process.log.read_text(), "PostgreSQL to start")

    def stop(self):
        """Only an orderly end removes its shared memory."""
        self.process.terminate()
        self.process.wait(PATIENCE)

    def ask(self, *queries):
        """Sends them over a new connection, which the server forks for. Returns each one's kinds of reply."""
        address = ("127.0.0.1", self.port)
        with socket.create_connection(address, PATIENCE) as link, link.makefile("rb") as replies:
            def exchange(kind, body):
                link.sendall(kind + struct.pack(">I", len(body) + 4) + body)
                kinds = b""
                while not kinds.endswith(b"Z"):
                    kind, size = struct.unpack(">cI", replies.read(5))
                    replies.read(size - 4)
                    kinds += kind
                return kinds

            assert b"E" not in exchange(b"", b"\0\3\0\0user\0test\0database\0postgres\0\0")
            return [exchange(b"Q", query.encode() + b"\0") for query in queries]
