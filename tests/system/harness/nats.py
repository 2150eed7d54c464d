"""Real NATS servers on loopback, and just enough of a client to see what they have stored."""

import base64
import collections
import json
import socket
import subprocess
import tempfile
from pathlib import Path

from .environment import need_tool, wait_until
from .lines import parse_lines
from .metrics import free_port

Message = collections.namedtuple("Message", "subject headers data")


class Server:
    """`config` is added to the configuration file, and `login` to this client's CONNECT."""

    def __init__(self, sandbox, config="", jetstream=True, login=None, launch=True):
        self.sandbox, self.login, self.port = sandbox, login or {}, free_port()
        self.url = f"nats://127.0.0.1:{self.port}"
        self.path = Path(tempfile.mkdtemp(prefix="nats-", dir=sandbox.path))
        self.name = self.path.name
        storage = f'jetstream {{ store_dir: "{self.path}", max_file: 4G }}' if jetstream else ""
        (self.path / "conf").write_text(
            f"listen: 127.0.0.1:{self.port}\nserver_name: {self.name}\n{storage}\n{config}\n")
        if launch:
            self.launch()

    def launch(self):
        self.process = self.sandbox.spawn(need_tool("nats-server"), "-c", self.path / "conf",
                                          stdout=subprocess.DEVNULL)

        def ready():
            assert self.process.poll() is None, self.process.log.read_text()
            return "Server is ready" in self.process.log.read_text()

        wait_until(ready, "nats-server to start")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def terminate(self):
        self.process.terminate()
        self.process.wait()

    def requests(self, requests):
        """Yields the reply to each (subject, body[, headers]); None where there is none."""
        with socket.create_connection(("127.0.0.1", self.port), timeout=3) as link:
            reader = link.makefile("rb")
            link.sendall(b"CONNECT %s\r\nSUB reply 1\r\n" % json.dumps(
                {"verbose": False, "headers": True} | self.login).encode())
            for subject, body, *headers in requests:
                body = body if isinstance(body, bytes) else json.dumps(body).encode()
                head = "".join(["NATS/1.0\r\n", *(f"{k}: {v}\r\n" for h in headers for k, v in h.items()),
                                "\r\n"]).encode()
                link.sendall(b"HPUB %s reply %d %d\r\n%s%s\r\n"
                             % (subject.encode(), len(head), len(head) + len(body), head, body))
                try:
                    while not (line := reader.readline()).startswith(b"MSG "):
                        assert line, "the server hung up"
                        if line.startswith(b"PING"):
                            link.sendall(b"PONG\r\n")
                    yield json.loads(reader.read(int(line.split()[-1]) + 2))
                except TimeoutError:
                    yield None

    def request(self, *request):
        return next(self.requests([request]))

    def create_stream(self, name="perfstream", **config):
        reply = self.request(f"$JS.API.STREAM.CREATE.{name}",
                             {"name": name, "subjects": [f"{name}.>"]} | config)
        assert "error" not in reply, reply

    def info(self, stream="perfstream"):
        """Waits until the stream exists and has a leader."""
        def answer():
            reply = self.request(f"$JS.API.STREAM.INFO.{stream}", b"")
            exists = reply and "error" not in reply
            return exists and ("cluster" not in reply or reply["cluster"].get("leader")) and reply

        return wait_until(answer, f"the stream {stream}")

    def _get(self, stream, queries):
        for reply in self.requests((f"$JS.API.STREAM.MSG.GET.{stream}", query) for query in queries):
            stored = (reply or {}).get("message")
            head = base64.b64decode(stored.get("hdrs", "")).decode().split("\r\n")[1:-2] if stored else []
            yield stored and Message(stored["subject"], dict(line.split(": ", 1) for line in head),
                                     base64.b64decode(stored["data"]))

    def last(self, subject="perfstream.>", stream="perfstream"):
        return next(self._get(stream, [{"last_by_subj": subject}]))

    def wait_for_line(self, seq, subject="perfstream.>", stream="perfstream"):
        # nats-server 2.9 crashes on a read from a stream that is still being created.
        wait_until(lambda: self.info(stream)["state"]["messages"], "a message")

        def reached():
            last = self.last(subject, stream)
            return last and int(last.headers["Perfstream-Cursor"].split(":")[1]) >= seq

        wait_until(reached, f"line {seq} under {subject}")

    def messages(self, stream="perfstream"):
        state = self.info(stream)["state"]
        numbers = range(state["first_seq"], state["last_seq"] + 1) if state["messages"] else []
        messages = list(self._get(stream, ({"seq": number} for number in numbers)))
        assert None not in messages
        return messages

    def streams(self, stream="perfstream"):
        """{subject: lines}. Each message must hold whole lines."""
        result = {}
        for message in self.messages(stream):
            assert message.data
            result.setdefault(message.subject, []).extend(parse_lines(message.data))
        return result


def cluster(sandbox, size=3, config=""):
    ports = [free_port() for _ in range(size)]
    routes = ", ".join(f'"nats://127.0.0.1:{port}"' for port in ports)
    return [Server(sandbox, f"cluster {{ name: test, listen: 127.0.0.1:{port}, routes: [{routes}] }}\n"
                   + config) for port in ports]
