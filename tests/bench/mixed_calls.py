"""A real stream of mixed system calls: ordinary tools at work on a copy of the source tree."""

import shutil
import subprocess
import sys

from harness import SOURCE, wait_until

ROUND = f"""
find . -type f -newer Makefile.am -size +1 > ../found
tar -cf ../tree.tar .
mkdir ../copy && tar -xf ../tree.tar -C ../copy
grep -rl session ../copy > ../found
ls -lR ../copy > ../found
rm -r ../copy ../tree.tar
{sys.executable} -I -c 'import socket, json; a, b = socket.socketpair()
for i in range(500): a.send(json.dumps(i).encode()); b.recv(99)'
"""


class MixedCalls:
    """A shell that waits, and a session of all its system calls. `spec` adds to that, as with `history`."""

    def __init__(self, sandbox, daemon, name, **spec):
        self.daemon, self.name = daemon, name
        tree = sandbox.path / "mixed-calls/tree"
        if not tree.exists():
            for folder in ("client", "daemon", "proto", "docs"):
                shutil.copytree(SOURCE / folder, tree / folder)
            shutil.copy(SOURCE / "Makefile.am", tree)
        self.shell = sandbox.spawn("sh", "-ec", f"echo; while read -r _; do {ROUND} echo; done", cwd=tree,
                                   stdin=subprocess.PIPE, bufsize=0)
        self.shell.stdout.readline()
        daemon.start(name, pids=[self.shell.pid], events=["syscall:*"], **spec)

    def run(self, events):
        """Makes at least that many events, and stops the session. Returns its last status."""
        while self.daemon.status(self.name)["samples"] < events:
            self.shell.stdin.write(b"\n")
            assert self.shell.stdout.readline(), self.shell.log.read_text()
        status = self.daemon.stop(self.name)
        self.shell.stdin.close()
        wait_until(lambda: self.shell.poll() is not None, "the shell to exit")
        return status
