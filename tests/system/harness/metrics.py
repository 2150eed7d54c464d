"""Reading metrics: from a stream's lines, and from /metrics with a parser of the tests' own."""

import http.client
import re
import socket

from .daemon import Daemon
from .environment import PATIENCE
from .lines import of_type

_LABEL = r'(\w+)="((?:[^"\\\n]|\\[\\"n])*)"'
_SERIES = re.compile(rf"(\w+)(?:\{{((?:{_LABEL},?)+)\}})? (\S+)")


def series(lines, name, **labels):
    """The last `metric` line of each series that has this name and at least these labels."""
    last = {tuple(line["labels"].items()): line for line in of_type(lines, "metric") if line["name"] == name}
    return [line for line in last.values() if labels.items() <= line["labels"].items()]


def total(lines, name, key="value", **labels):
    return sum(line[key] for line in series(lines, name, **labels))


def spans(lines, **labels):
    return [line for line in of_type(lines, "span") if labels.items() <= line.get("labels", {}).items()]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Scrape:
    """`rows` has (name, labels, value) for each series. One that is repeated is an error."""

    def __init__(self, body):
        self.body, self.rows = body, []
        for line in body.decode().split("\n")[:-1]:
            if not line.startswith("#"):
                name, labels, *_, value = _SERIES.fullmatch(line).groups()
                labels = {key: re.sub(r"\\(.)", lambda m: m[1].replace("n", "\n"), text)
                          for key, text in re.findall(_LABEL, labels or "")}
                self.rows.append((name, labels, float(value)))
        assert len({(name, *labels.items()) for name, labels, _ in self.rows}) == len(self.rows)

    def values(self, name, **labels):
        return [value for each, has, value in self.rows if each == name and labels.items() <= has.items()]

    def total(self, name, **labels):
        return sum(self.values(name, **labels))


class MetricsDaemon(Daemon):
    """A daemon that serves /metrics on loopback."""

    def __init__(self, sandbox, *arguments):
        self.port = free_port()
        super().__init__(sandbox, "--metrics-listen", self.port, *arguments)

    def get(self, path="/metrics", method="GET"):
        """(status, body)"""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        try:
            connection.request(method, path)
            reply = connection.getresponse()
            return reply.status, reply.read()
        finally:
            connection.close()

    def scrape(self):
        status, body = self.get()
        assert status == 200
        return Scrape(body)
