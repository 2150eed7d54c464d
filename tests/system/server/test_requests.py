"""Whatever a client sends, it gets a JSON-RPC error or a closed connection, and nobody else notices."""

import contextlib
import json
import socket

import pytest
from harness import SANITIZED, Code, memory, numbers, wait_until

STATUS = b'{"jsonrpc":"2.0","id":7,"method":"daemon.status"}'


def request(method, params):
    return b'{"jsonrpc":"2.0","id":7,"method":"%s","params":%s}' % (method, params)


@pytest.fixture
def daemon(daemon, workload):
    """With a bystander, whose stream must come out whole and from the same worker."""
    daemon.start("bystander", workload)
    stream, worker = daemon.subscribe("bystander"), daemon.worker_pid
    yield daemon
    workload.run("calls=3")
    assert numbers(stream.take(3)) == [0, 1, 2] and daemon.worker_pid == worker


MALFORMED = [
    (b"hello", Code.PARSE),
    (STATUS[:-1], Code.PARSE),
    (STATUS + b" trailing", Code.PARSE),
    (STATUS + STATUS, Code.PARSE),
    (STATUS + b"\0", Code.PARSE),
    (b"\xff\xfe{}", Code.PARSE),
    (request(b"\xc3\x28", b"{}"), Code.PARSE),
    (b"[" * 100000, Code.PARSE),
    (request(b"daemon.status", b'{"a":' * 40 + b"1" + b"}" * 40), Code.PARSE),
    (STATUS + b"// a comment", Code.PARSE),
    *((request(b"daemon.status", params), Code.PARSE)
      for params in [b'{"a":1,}', b'{"a":[1,]}', b"{'a':1}", b'{"a":TRUE}', b"{/**/}", b'{"a":01}']),
    (b"42", Code.REQUEST),
    (b"null", Code.REQUEST),
    (b"[]", Code.REQUEST),
    (b'{"id":7,"method":"daemon.status"}', Code.REQUEST),
    (b'{"jsonrpc":"1.0","id":7,"method":"daemon.status"}', Code.REQUEST),
    (b'{"jsonrpc":"2.0","id":7}', Code.REQUEST),
    (b'{"jsonrpc":"2.0","id":7,"method":5}', Code.REQUEST),
    (b'{"jsonrpc":"2.0","id":{},"method":"daemon.status"}', Code.REQUEST),
    (b'{"jsonrpc":"2.0","id":NaN,"method":"daemon.status"}', (Code.PARSE, Code.REQUEST)),
    (request(b"session.strat", b"{}"), Code.METHOD),
    (request("é".encode() * 3000, b"{}"), Code.METHOD),
    (request(b"x" + "é".encode() * 3000, b"{}"), Code.METHOD),
    (request(b"daemon.status\\u0000x", b"{}"), (Code.METHOD, Code.REQUEST, Code.PARSE)),
    (request(b"session.stop", b'"bystander"'), (Code.PARAMS, Code.REQUEST)),
    (request(b"session.stop", b"{}"), Code.PARAMS),
    (request(b"session.stop", b'{"name":null}'), Code.PARAMS),
    (request(b"session.stop", b'{"name":["bystander"]}'), Code.PARAMS),
    (request(b"session.stop", b'{"name":"bystander\\u0000x"}'), (Code.PARAMS, Code.NO_SESSION, Code.PARSE)),
    (request(b"session.stop", b'{"name":"\\ud800"}'), (Code.PARAMS, Code.NO_SESSION, Code.PARSE)),
    (request(b"session.subscribe", b'{"name":"bystander","form":"start"}'), Code.PARAMS),
    (request(b"session.subscribe", b'{"name":"bystander","from":3}'), Code.PARAMS),
    (request(b"session.subscribe", b'{"name":"bystander","events":7}'), Code.PARAMS),
    (request(b"session.subscribe", b'{"name":"bystander","events":[null]}'), Code.PARAMS),
    (request(b"event.describe", b'{"name":"..:.."}'), (Code.NO_EVENT, Code.PARAMS)),
    (request(b"snapshot.fetch", b'{"snapshot":"../../../etc/passwd"}'), (Code.NO_SESSION, Code.PARAMS)),
]


def test_malformed_request_gets_its_error(daemon):
    wrong = []
    for text, codes in MALFORMED:
        with daemon.connect() as connection:
            connection.send(text + b"\n")
            reply = connection.receive()
        code = reply.get("error", {}).get("code")
        if code not in (codes if isinstance(codes, tuple) else (codes,)) or reply["id"] not in (7, None):
            wrong.append((text[:100], reply))
    assert not wrong


def test_crlf_blank_lines_and_split_writes_are_accepted(daemon):
    connection = daemon.connect()
    for byte in b"\r\n\n" + STATUS + b"\r\n":
        connection.send(bytes([byte]))
    assert connection.receive()["result"]["pid"] == daemon.pid


def test_ids_come_back_as_sent_and_in_order(daemon, workload):
    ids = [0, -1, 2**53 + 1, "", "é\"\n", 1.5]
    start = {"name": "slow", "events": ["cpu-clock"]} | workload.target
    requests = [{"method": "session.start", "params": start, "id": "first"}, {"method": "daemon.status"}]
    requests += [{"method": "session.status", "params": {"name": "slow"}, "id": each} for each in ids]
    connection = daemon.connect()
    connection.send(b"".join(json.dumps({"jsonrpc": "2.0"} | each).encode() + b"\n" for each in requests))
    connection.socket.shutdown(socket.SHUT_WR)
    replies = list(iter(connection.receive, None))
    assert [(reply["id"], reply["result"]["name"]) for reply in replies] == [
        (each, "slow") for each in ["first", *ids]]


def test_request_size_limit_is_exact(daemon):
    limit = daemon.status()["limits"]["request_bytes"]
    connection = daemon.connect()
    connection.send(STATUS.ljust(limit - 1) + b"\n")
    assert "result" in connection.receive()
    with contextlib.suppress(ConnectionError):
        connection.send(STATUS.ljust(limit + 1))
    assert connection.receive()["error"]["code"] in (Code.LIMIT, Code.REQUEST)
    assert connection.receive() is None


def test_half_sent_requests_hold_up_nobody(daemon):
    for _ in range(20):
        daemon.connect().send(STATUS[:20])
        with daemon.connect() as leaving:
            leaving.send(STATUS[:20])
    wait_until(lambda: daemon.status()["connections"] == 20 + 2)


@pytest.mark.parametrize("subscribed", [False, True], ids=["requests", "subscriber"])
def test_client_that_writes_and_never_reads_cannot_grow_the_daemon(daemon, subscribed):
    connection = daemon.subscribe("bystander").connection if subscribed else daemon.connect()
    connection.socket.settimeout(0.3)
    before, sent = memory(daemon.worker_pid), 0
    with contextlib.suppress(TimeoutError, ConnectionError):
        while sent < 128 << 20:
            sent += connection.socket.send((STATUS + b"\n") * 1000)
    assert daemon.status()["pid"] == daemon.pid
    assert sent < 16 << 20 or (subscribed and (SANITIZED or memory(daemon.worker_pid) - before < 16 << 20))


def test_connection_limit_is_enforced_and_lifted(daemon):
    limit = daemon.status()["limits"]["connections"]
    crowd = [daemon.connect() for _ in range(limit - 1)]
    assert crowd[-1].call("daemon.status")["connections"] == limit
    error = daemon.connect().receive()["error"]
    assert error["code"] == Code.LIMIT and str(limit) in error["message"]
    crowd.pop().close()
    wait_until(lambda: crowd[0].call("daemon.status")["connections"] < limit)
    assert daemon.status()["connections"] == limit
