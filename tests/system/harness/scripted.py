"""A stand-in for the daemon, for what a real one cannot do on cue: cut a line, or send any line."""

import json
import socket

from .environment import PATIENCE, PERFSTREAM

SESSION_ID = "00000000000000aa"


def encode(*lines):
    return b"".join(json.dumps(line, separators=(",", ":")).encode() + b"\n" for line in lines)


def session_line(id=SESSION_ID, **keys):
    return {"type": "session", "version": 1, "name": "s", "id": id} | keys


def sample_line(seq, **keys):
    return {"type": "sample", "seq": seq, "ts": seq, "event": "a:b", "cpu": 0, "pid": 7, "tid": 8,
            "comm": "task"} | keys


def end_line(seq, reason="stopped"):
    return {"type": "end", "seq": seq, "samples": 0, "lost": 0, "reason": reason}


class Call:
    """The first request on a connection, and the means to answer it."""

    def __init__(self, connection):
        self.connection = connection
        self.file = connection.makefile("rb")
        self.next()

    def next(self):
        self.request = json.loads(self.file.readline())
        self.method, self.params = self.request["method"], self.request["params"]
        return self

    def send(self, *lines):
        self.connection.sendall(b"".join(line if isinstance(line, bytes) else encode(line) for line in lines))
        return self

    def answer(self, **result):
        return self.send({"jsonrpc": "2.0", "id": self.request["id"], "result": result})

    def refuse(self, code, message="refused", **data):
        error = {"code": code, "message": message, "data": data}
        return self.send({"jsonrpc": "2.0", "id": self.request["id"], "error": error})

    def stream(self, *lines, id=SESSION_ID, seq=0, **keys):
        assert self.method == "session.subscribe"
        return self.answer(name="s", id=id, seq=seq).send(session_line(id, **keys), *lines)

    def close(self):
        self.file.close()
        self.connection.close()


class ScriptedDaemon:
    def __init__(self, sandbox):
        self.sandbox = sandbox
        self.socket = sandbox.path / "scripted"
        self.listener = sandbox.cleanup.enter_context(socket.socket(socket.AF_UNIX))
        self.listener.bind(str(self.socket))
        self.listener.listen()
        self.listener.settimeout(PATIENCE)

    def spawn_client(self, *arguments, **options):
        return self.sandbox.spawn(PERFSTREAM, "--socket", self.socket, *arguments, **options)

    def accept(self):
        connection, _ = self.listener.accept()
        connection.settimeout(PATIENCE)
        call = Call(connection)
        self.sandbox.cleanup.callback(call.close)
        return call
