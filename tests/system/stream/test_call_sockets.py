"""The addresses that `syscall:` events take from arguments and from sockets."""

import errno
import socket

import pytest

from harness.calls import fields, trace_script


def by_call(lines):
    return {line["event"].partition(":")[2]: line for line in lines}


@pytest.mark.parametrize("host, shown", [("127.0.0.1", "127.0.0.1"), ("::1", "[::1]")])
def test_both_ends_of_a_connection_name_their_peers(daemon, host, shown):
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host, 0), family=family).close()
    except OSError:
        pytest.skip(f"this host lacks the address {host}")
    lines, script = trace_script(daemon, f"""
        server = socket.create_server(("{host}", 0), family={int(family)})
        client = socket.socket({int(family)})
        client.connect(server.getsockname())
        accepted = libc.accept4(server.fileno(), None, None, 0)
        print(server.getsockname()[1], client.getsockname()[1])
        libc.shutdown(accepted, 0)
    """, "connect", "accept4", "shutdown")
    server, client = (f"{shown}:{port}" for port in script.output.split())
    calls = by_call(lines)
    assert calls["connect"]["fields"]["uservaddr"] == calls["connect"]["names"]["fd"] == server
    assert calls["accept4"]["fields"]["upeer_sockaddr"] == calls["shutdown"]["names"]["fd"] == client
    assert server in calls["accept4"]["names"]["fd"]


@pytest.mark.parametrize("name", ["socket", "s" * 107, "\0abstract"])
def test_unix_socket_is_named_as_it_was_bound(daemon, sandbox, name):
    name += sandbox.path.name if name[0] == "\0" else ""
    lines, _ = trace_script(daemon, f"""
        server, client = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
        server.bind({name!r}), server.listen(), client.connect({name!r})
    """, "connect")
    assert lines[0]["fields"]["uservaddr"] == lines[0]["names"]["fd"] == name.replace("\0", "@")


def test_datagrams_name_the_other_end_and_never_their_data(daemon):
    lines, script = trace_script(daemon, """
        sender, receiver = (socket.socket(type=socket.SOCK_DGRAM) for _ in range(2))
        sender.bind(("127.0.0.1", 0)), receiver.bind(("127.0.0.1", 0))
        to = receiver.getsockname()
        print(sender.getsockname()[1], to[1])
        sender.sendto(b"private", to), receiver.recvfrom(9)
        sender.sendmsg([b"private"], [], 0, to), receiver.recvmsg(9)
        sender.sendto(b"private", to)
        room = ctypes.create_string_buffer(b"ABCDEFGHIJKLMNOP")
        libc.recvfrom(receiver.fileno(), None, 0, 0, room, ctypes.byref(ctypes.c_int(4)))
        libc.recvfrom(receiver.fileno(), None, 0, socket.MSG_DONTWAIT, room, ctypes.byref(ctypes.c_int(16)))
    """, "sendto", "recvfrom", "sendmsg", "recvmsg")
    sender, receiver = (f"127.0.0.1:{port}" for port in script.output.split())
    assert fields(lines[:5], "addr") == [(receiver,), (sender,), (receiver,), (sender,), (receiver,)]
    assert "private" not in str(lines) and "69.70.71.72" not in str(lines[5])
    assert fields(lines[6:], "addr", "ret") == [(None, -errno.EAGAIN)]


def test_connect_that_fails_keeps_its_address(daemon):
    lines, script = trace_script(daemon, """
        deaf, client = socket.socket(), socket.socket()
        deaf.bind(("127.0.0.1", 0))
        print(deaf.getsockname()[1])
        client.connect_ex(deaf.getsockname())
        libc.connect(client.fileno(), P(4096), 16)
        libc.connect(client.fileno(), bytes(300), 300)
    """, "connect")
    assert fields(lines, "uservaddr", "ret") == [(f"127.0.0.1:{int(script.output)}", -errno.ECONNREFUSED),
                                                 (None, -errno.EFAULT), (None, -errno.EINVAL)]
