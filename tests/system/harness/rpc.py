"""The socket protocol, spoken without the product's client."""

import contextlib
import enum
import json
import socket

import pytest

from .environment import PATIENCE
from .lines import parse_line, parse_stream_line


class Code(enum.IntEnum):
    PARSE, REQUEST, METHOD, PARAMS = -32700, -32600, -32601, -32602
    DENIED, NO_SESSION, EXISTS, NO_EVENT, NO_TARGET, LIMIT, UNSUPPORTED, STATE, CURSOR, SYSTEM = range(1, 11)


class RpcError(Exception):
    def __init__(self, error):
        super().__init__(f"{error['code']}: {error['message']}")
        self.code, self.message, self.data = error["code"], error["message"], error.get("data")


@contextlib.contextmanager
def refused(codes, *words):
    """The block must raise an RpcError with that code, or one of those, whose message has all the words."""
    with pytest.raises(RpcError) as error:
        yield error
    assert error.value.code in (codes if isinstance(codes, tuple) else (codes,)), error.value
    for word in words:
        assert word in error.value.message


class Connection:
    def __init__(self, path):
        self.socket = socket.socket(socket.AF_UNIX)
        try:
            self.socket.connect(str(path))
        except OSError:
            self.socket.close()
            raise
        self.socket.settimeout(PATIENCE)
        self.file = self.socket.makefile("rb", 1 << 16)
        self.last_id = 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.file.close()
        self.socket.close()

    def send(self, data):
        self.socket.sendall(data)

    def read_line(self):
        """The bytes of a whole line, or None once the daemon has closed the connection."""
        try:
            data = self.file.readline()
        except ConnectionResetError:
            return None
        return data if data.endswith(b"\n") else None

    def receive(self):
        data = self.read_line()
        return data and parse_line(data)

    def request(self, method, params=None):
        self.last_id += 1
        request = {"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params or {}}
        self.send(json.dumps(request).encode() + b"\n")

    def call(self, method, params=None):
        """The result, or raises RpcError."""
        self.request(method, params)
        reply = self.receive()
        if reply is None:
            raise ConnectionResetError(f"the daemon closed the connection instead of answering {method}")
        assert reply["jsonrpc"] == "2.0"
        if "error" in reply:
            raise RpcError(reply["error"])
        assert reply["id"] == self.last_id
        return reply["result"]


class Stream:
    """The lines that follow a reply. It reads only when asked to; `lines` has all that were read."""

    def __init__(self, connection, method, params):
        self.connection = connection
        self.reply = connection.call(method, params)
        self.lines = []

    def __iter__(self):
        while data := self.connection.read_line():
            self.lines.append(parse_stream_line(data))
            yield self.lines[-1]

    def close(self):
        self.connection.close()

    def until(self, condition):
        """Reads up to the next line for which condition(line) holds, and returns that line."""
        for line in self:
            if condition(line):
                return line
        raise EOFError(f"the stream ended early, with {self.lines[-3:]}")

    def take(self, count, kind="sample"):
        """The next `count` lines of one type."""
        return [self.until(lambda line: line["type"] == kind) for _ in range(count)]

    def finish(self):
        """Reads until the daemon closes the connection, and returns every line since the first."""
        for _ in self:
            pass
        return self.lines

    @property
    def cursor(self):
        seqs = (line.get("seq", line.get("to_seq")) for line in reversed(self.lines))
        return f"{self.reply['id']}:{next((seq for seq in seqs if seq), self.reply['seq'])}"
