"""`perfstream forward` against real NATS servers."""

import json
import random
import re
import select
import socket
import threading
import time

import pytest

from harness import (PATIENCE, frozen, lost, need_tool, numbers, of_type, parse_lines, program, samples,
                     wait_until)
from harness.history import run_within_backlog
from harness.metrics import free_port
from harness.nats import Server, cluster
from harness.nats_keys import Account

SECRET = "s3cret-w0rd"
ACCOUNT_OF_2G = """no_auth_user: u
accounts { A { jetstream { max_file: 2G }, users: [{user: u, password: p}] } }"""


@pytest.fixture(autouse=True)
def built_and_without_inherited_settings(sandbox):
    program("perfstream-forward")
    sandbox.env = {name: value for name, value in sandbox.env.items()
                   if not name.startswith(("NATS_", "PERFSTREAM_STREAM"))}


@pytest.fixture
def server(sandbox):
    return Server(sandbox)


def forward(daemon, url, *options, name="s", **popen):
    return daemon.spawn_client("forward", name, "--nats", url, *options, **popen)


def said(process, words):
    wait_until(lambda: words in process.log.read_text(), f"the forwarder to say {words!r}")


def finish(daemon, *forwarders, name="s"):
    for forwarder in forwarders:
        said(forwarder, "forwarding")
    daemon.stop(name)
    for forwarder in forwarders:
        assert forwarder.wait(PATIENCE) == 0, forwarder.log.read_text()


def caught_up(daemon, count, name="s"):
    """Waits until the daemon has `count` samples, and returns the number of its last line."""
    return wait_until(lambda: (info := daemon.status(name))["samples"] >= count and info)["last_seq"]


def only(streams):
    (lines,) = streams.values()
    return lines


def purge(server, *streams):
    for stream in streams:
        assert server.request(f"$JS.API.STREAM.PURGE.{stream}", b"")["success"]


def assert_whole(lines, count):
    assert numbers(lines) == list(range(count))
    assert [line["type"] for line in lines if line["type"] != "sample"] == ["session", "end"]
    assert [line["seq"] for line in lines[1:]] == list(range(1, count + 2))


def test_session_is_stored_from_the_backlog_start_in_a_bounded_stream(daemon, workload, server):
    info = daemon.start("s", workload)
    workload.run("calls=3000")
    forwarder = forward(daemon, server.url, "--host", "db1")
    workload.run("calls=1000")
    finish(daemon, forwarder)
    assert_whole(server.streams()[f"perfstream.db1.s.{info['id']}"], 4000)
    config = server.info()["config"]
    assert (config["max_bytes"], config["num_replicas"], config["storage"]) == (1 << 30, 1, "file")


def test_killed_forwarders_neither_repeat_nor_skip_beyond_the_duplicate_window(daemon, workload, server):
    server.create_stream(duplicate_window=100_000_000)
    daemon.start("s", workload)
    workload.begin("rate=10000 calls=endless")
    pauses = random.Random(8)
    for _ in range(8):
        forwarder = forward(daemon, server.url)
        said(forwarder, "forwarding")
        time.sleep(pauses.uniform(0, 0.05))
        forwarder.kill()
        time.sleep(pauses.choice([0, 0, 0.15]))
    count = workload.interrupt().next
    finish(daemon, forward(daemon, server.url))
    assert_whole(only(server.streams()), count)


def test_two_forwarders_at_once_store_each_line_once(daemon, workload, server):
    daemon.start("s", workload)
    twins = [forward(daemon, server.url) for _ in range(2)]
    workload.run("rate=10000 calls=3000")
    finish(daemon, *twins)
    assert_whole(only(server.streams()), 3000)


def test_forwarders_that_all_find_the_stream_missing_share_one(daemon, workload, server):
    daemon.start("s", workload)
    workload.run("calls=3")
    with frozen(server.process.pid):
        forwarders = [forward(daemon, server.url, "--host", f"h{number}") for number in range(8)]
        wait_until(lambda: daemon.status("s")["subscribers"] == 8, "the forwarders")
    finish(daemon, *forwarders)
    assert [numbers(lines) for lines in server.streams().values()] == [[0, 1, 2]] * 8


class Tap:
    """Passes one connection on to a server, and can hold back what goes either way."""

    def __init__(self, sandbox, server, hold_messages=False):
        self.listener = sandbox.cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.url = f"nats://127.0.0.1:{self.listener.getsockname()[1]}"
        self.far = sandbox.cleanup.enter_context(socket.create_connection(("127.0.0.1", server.port)))
        self.hold_messages, self.drop_reply = hold_messages, False
        self.held = b""
        threading.Thread(target=self._pass_on, daemon=True).start()

    def wait_for_message(self):
        wait_until(lambda: b"}\n\r\n" in self.held, "a message")

    def release(self):
        self.far.sendall(self.held)
        self.hold_messages = False

    def _pass_on(self):
        with self.listener.accept()[0] as near:
            try:
                while data := (source := select.select([near, self.far], [], [])[0][0]).recv(1 << 16):
                    if source is near and self.hold_messages and (self.held or b"HPUB perfstream." in data):
                        self.held += data
                    elif source is self.far and self.drop_reply and re.search(rb'"perfstream", ?"seq"', data):
                        self.drop_reply = False
                    else:
                        (self.far if source is near else near).sendall(data)
            except (OSError, ValueError):
                pass


@pytest.mark.parametrize("late", [False, True], ids=["before its successor's", "after its successor's"])
def test_message_in_flight_from_a_killed_forwarder(sandbox, daemon, workload, server, late):
    server.create_stream(duplicate_window=100_000_000)
    daemon.start("s", workload)
    tap = Tap(sandbox, server)
    first = forward(daemon, tap.url)
    said(first, "forwarding")
    tap.hold_messages = True
    workload.run("calls=1")
    tap.wait_for_message()
    first.kill()
    workload.run("calls=9")
    caught_up(daemon, 10)

    # The successor has seen the server's state, and its own message is on the way too.
    other_tap = Tap(sandbox, server, hold_messages=True)
    second = forward(daemon, other_tap.url)
    other_tap.wait_for_message()
    for each in (other_tap, tap) if late else (tap, other_tap):
        count = server.info()["state"]["messages"]
        each.release()
        if count == 1:
            wait_until(lambda: server.info()["state"]["messages"] > 1, "the first to be stored")
            time.sleep(0.25)  # for the duplicate window to pass
    finish(daemon, second)
    assert_whole(only(server.streams()), 10)


@pytest.mark.long
def test_message_whose_acknowledgement_is_lost_is_not_sent_again(sandbox, daemon, workload, server):
    server.create_stream(duplicate_window=100_000_000)
    daemon.start("s", workload)
    tap = Tap(sandbox, server)
    forwarder = forward(daemon, tap.url)
    said(forwarder, "forwarding")
    tap.drop_reply = True
    workload.run("calls=100")
    finish(daemon, forwarder)
    assert not tap.drop_reply
    assert_whole(only(server.streams()), 100)


def test_unreachable_server_is_retried_and_a_stopped_session_waits_for_it(sandbox, daemon, workload):
    server = Server(sandbox, launch=False)
    daemon.start("s", workload)
    forwarder = forward(daemon, server.url)
    said(forwarder, f"cannot connect to {server.url}")
    workload.run("calls=500")
    daemon.stop("s")
    server.launch()
    assert forwarder.wait(PATIENCE) == 0
    assert forwarder.log.read_text().count("retrying") == 1
    assert_whole(only(server.streams()), 500)


@pytest.mark.parametrize("down", ["server", "forwarder"])
def test_outage_longer_than_the_backlog_is_an_exact_lost_line(daemon, workload, server, down):
    daemon.start("s", workload, backlog="64K", ring="8M")
    forwarder = forward(daemon, server.url)
    workload.run("calls=10")
    server.wait_for_line(10)
    (server if down == "server" else forwarder).kill()
    workload.run("rate=100000 calls=20000")
    caught_up(daemon, 20010)
    if down == "server":
        server.launch()
    else:
        forwarder = forward(daemon, server.url)
    finish(daemon, forwarder)

    lines = only(server.streams())
    assert lost(lines) == lost(lines, "subscriber") > 0
    missed = [n for gap in of_type(lines, "lost") for n in range(gap["from_seq"] - 1, gap["to_seq"])]
    assert len(missed) == lost(lines)
    assert sorted(numbers(lines) + missed) == list(range(20010))


def test_rerun_after_the_end_stores_nothing_and_succeeds(daemon, workload, server):
    daemon.start("s", workload)
    workload.run("calls=5")
    workload.exit()
    for _ in range(2):
        daemon.client("forward", "s", "--nats", server.url)
    assert_whole(only(server.streams()), 5)


def test_an_earlier_session_on_the_server_does_not_vouch_for_one_that_is_gone(daemon, workload, server):
    daemon.start("s", workload)
    finish(daemon, forward(daemon, server.url))
    daemon.start("s", workload)
    workload.run("calls=5")
    daemon.stop("s")
    assert 'no session "s"' in daemon.client("forward", "s", "--nats", server.url, status=1).stderr


@pytest.mark.long
def test_a_session_without_messages_and_position_is_sent_again_without_waiting(daemon, workload, server):
    daemon.start("s", workload)
    workload.run("calls=5")
    workload.exit()
    for _ in range(2):
        daemon.client("forward", "s", "--nats", server.url)
        purge(server, "perfstream", "perfstream-positions")
    # The server remembers the ids of the messages above for longer than a test waits.
    daemon.client("forward", "s", "--nats", server.url)
    assert_whole(only(server.streams()), 5)


@pytest.mark.parametrize("finished", [True, False])
def test_session_of_the_same_name_tells_whether_the_old_one_is_cut_off(daemon, workload, server, finished):
    daemon.start("s", workload)
    forwarder = forward(daemon, server.url)
    said(forwarder, "forwarding")
    if not finished:
        forwarder.kill()
    daemon.stop("s")
    forwarder.wait(PATIENCE)
    daemon.start("s", workload)
    workload.run("calls=3")
    finish(daemon, forward(daemon, server.url))
    _, new = server.streams().values()
    assert numbers(new) == [0, 1, 2]
    gaps = [(gap["where"], gap["count"]) for gap in of_type(new, "lost")]
    assert gaps == ([] if finished else [("restart", None)])


def test_worker_restart_costs_no_line(daemon, workload, server):
    daemon.start("s", workload)
    forwarder = forward(daemon, server.url)
    workload.run("calls=100")
    server.wait_for_line(100)
    daemon.kill_worker()
    workload.run("calls=100")
    server.wait_for_line(200)
    finish(daemon, forwarder)
    assert numbers(only(server.streams())) == list(range(200))


def test_session_that_a_daemon_restart_replaces_goes_on_under_its_new_id(daemon, workload, server):
    daemon.start("s", workload)
    forwarder = forward(daemon, server.url)
    workload.run("calls=5")
    server.wait_for_line(5)
    daemon.terminate()
    daemon.launch()
    info = wait_until(lambda: (each := daemon.sessions().get("s")) and each["state"] == "running" and each)
    workload.run("calls=5")
    server.wait_for_line(6, f"perfstream.*.s.{info['id']}")
    finish(daemon, forwarder)
    old, new = server.streams().values()
    assert numbers(old + new) == list(range(10))
    assert [gap["where"] for gap in of_type(old + new, "lost")] == ["restart"]


@pytest.mark.parametrize("removal", ["PURGE", "DELETE"])
def test_lines_that_the_server_has_discarded_are_not_sent_again(daemon, workload, server, removal):
    daemon.start("s", workload)
    forwarder = forward(daemon, server.url)
    workload.run("calls=10")
    server.wait_for_line(10)
    assert server.request(f"$JS.API.STREAM.{removal}.perfstream", b"")["success"]
    workload.run("calls=5")
    finish(daemon, forwarder)
    assert numbers(only(server.streams())) == list(range(10, 15))


def evict(server):
    """Fills a stream of 64 KiB with another host's messages."""
    for _ in range(5):
        assert "error" not in server.request("perfstream.noisy", bytes(15000))
    assert not own_lines(server)


def own_lines(server):
    return [line for message in server.messages() if message.subject != "perfstream.noisy"
            for line in parse_lines(message.data)]


def kill_when_settled(server, forwarder, seq):
    def settled():
        position = server.last("perfstream-positions.>", "perfstream-positions")
        return position and json.loads(position.data)["stored"] == seq

    said(forwarder, "forwarding")
    wait_until(settled, f"the position {seq}")
    forwarder.kill()


@pytest.mark.parametrize("calls", [0, 5])
def test_lines_evicted_while_no_forwarder_ran_are_not_sent_again(daemon, workload, server, calls):
    server.create_stream(max_bytes=64 << 10)
    daemon.start("s", workload)
    workload.run(f"calls={calls}")
    kill_when_settled(server, forward(daemon, server.url), calls)
    evict(server)
    workload.run("calls=3")
    workload.exit()
    daemon.client("forward", "s", "--nats", server.url)
    assert [line["seq"] for line in own_lines(server)] == list(range(calls + 1, calls + 5))
    evict(server)
    daemon.client("forward", "s", "--nats", server.url)
    assert not own_lines(server)


def test_message_of_the_first_release_is_resumed_from_and_remembered(daemon, workload, server):
    server.create_stream(max_bytes=64 << 10)
    info = daemon.start("s", workload)
    workload.run("calls=5")
    caught_up(daemon, 5)
    server.request(f"perfstream.h.s.{info['id']}", b'{"type":"sample","seq":5}\n',
                   {"Perfstream-Version": 1, "Perfstream-Cursor": f"{info['id']}:5"})
    kill_when_settled(server, forward(daemon, server.url, "--host", "h"), 5)
    assert server.info()["state"]["messages"] == 1
    evict(server)
    workload.run("calls=2")
    finish(daemon, forward(daemon, server.url, "--host", "h"))
    assert numbers(own_lines(server)) == [5, 6]


@pytest.mark.parametrize("fate", ["never arrives", "is stored and evicted"])
def test_unacknowledged_message_is_sent_again_only_if_never_stored(sandbox, daemon, workload, server, fate):
    server.create_stream(max_bytes=64 << 10)
    daemon.start("s", workload)
    workload.run("calls=1")
    kill_when_settled(server, forward(daemon, server.url), 1)
    evict(server)
    workload.run("calls=4")
    caught_up(daemon, 5)
    tap = Tap(sandbox, server, hold_messages=True)
    first = forward(daemon, tap.url)
    tap.wait_for_message()
    first.kill()
    if fate != "never arrives":
        tap.release()
        held = wait_until(lambda: own_lines(server))[-1]["seq"]
        evict(server)
    workload.run("calls=2")
    finish(daemon, forward(daemon, server.url))
    lines = own_lines(server)
    if fate == "never arrives":
        assert [line["seq"] for line in lines] == list(range(2, 9))
    else:
        assert numbers(lines) == list(range(held, 7))
        gaps = [(gap["from_seq"], gap["to_seq"], gap["count"]) for gap in of_type(lines, "lost")]
        assert gaps == [(2, held, None)]


def test_running_forwarder_loses_nothing_to_an_eviction(daemon, workload, server):
    server.create_stream(max_bytes=64 << 10)
    daemon.start("s", workload)
    forwarder = forward(daemon, server.url)
    workload.run("calls=5")
    server.wait_for_line(5)
    evict(server)
    workload.run("calls=2")
    finish(daemon, forwarder)
    assert [line["seq"] for line in own_lines(server)] == [6, 7, 8]


def test_earlier_session_that_was_cut_off_is_told_after_its_eviction(daemon, workload, server):
    daemon.start("s", workload)
    kill_when_settled(server, forward(daemon, server.url), 0)
    purge(server, "perfstream")
    daemon.stop("s")
    daemon.start("s", workload)
    finish(daemon, forward(daemon, server.url))
    assert [gap["where"] for gap in of_type(own_lines(server), "lost")] == ["restart"]


@pytest.mark.parametrize("config", [
    'no_auth_user: u\naccounts { A { jetstream { max_streams: 1 }, users: [{user: u, password: p}] } }',
    pytest.param('no_auth_user: u\nauthorization { users: [{user: u, password: p, permissions: '
                 '{publish: ["perfstream.>", "$JS.API.STREAM.*.perfstream", '
                 '"$JS.API.STREAM.MSG.GET.perfstream"]}}] }', marks=pytest.mark.long),
], ids=["limit", "permission"])
def test_account_with_one_stream_forwards_but_never_repeats(sandbox, daemon, workload, config):
    server = Server(sandbox, config)
    daemon.start("s", workload)
    workload.run("calls=5")
    workload.exit()
    assert "perfstream-positions" in daemon.client("forward", "s", "--nats", server.url).stderr
    assert_whole(only(server.streams()), 5)
    purge(server, "perfstream")
    assert "must not be sent again" in daemon.client("forward", "s", "--nats", server.url, status=1).stderr
    assert not server.messages()


def test_names_cannot_change_the_subject(daemon, workload, server):
    names = {"a.b": "a%2Eb", "a%2Eb": "a%252Eb", "*": "%2A", "> x": "%3E%20x", "é": "%C3%A9"}
    expected = set()
    for name, token in names.items():
        info = daemon.start(name, workload)
        finish(daemon, forward(daemon, server.url, "--host", "db.example *", name=name), name=name)
        expected.add(f"perfstream.db%2Eexample%20%2A.{token}.{info['id']}")
    assert server.streams().keys() == expected


def test_existing_stream_keeps_its_own_subjects_and_limits(daemon, workload, server):
    server.create_stream("TRACES", subjects=["other", "site.traces.>"], max_msg_size=2000)
    info = daemon.start("s", workload)
    workload.run("calls=100")
    finish(daemon, forward(daemon, server.url, "--stream", "TRACES", "--host", "h"))
    assert_whole(server.streams("TRACES")[f"site.traces.h.s.{info['id']}"], 100)


def test_line_beyond_the_server_limit_is_reported_and_counted(sandbox, daemon, workload):
    server = Server(sandbox, "max_payload: 760")
    daemon.start("s", workload, sample=["regs_user"])
    workload.run("calls=3")
    forwarder = forward(daemon, server.url)
    finish(daemon, forwarder)
    lines = only(server.streams())
    assert "max_payload" in forwarder.log.read_text()
    assert not samples(lines) and lines[-1]["type"] == "end"
    assert [(gap["from_seq"], gap["count"]) for gap in of_type(lines, "lost")] == [(1, 1), (2, 1), (3, 1)]


def test_password_works_and_a_wrong_one_is_named_but_never_shown(sandbox, daemon, workload):
    server = Server(sandbox, f'authorization {{ user: u, password: "{SECRET}" }}',
                    login={"user": "u", "pass": SECRET})
    daemon.start("s", workload)
    for env in ({}, {"NATS_USER": "u", "NATS_PASSWORD": SECRET + "x"}, {"NATS_TOKEN": SECRET}):
        message = daemon.client("forward", "s", "--nats", server.url, env=env, status=1).stderr
        assert "refused the credentials" in message and SECRET not in message
    url = server.url.replace("//", f"//u:{SECRET}@")
    message = daemon.client("forward", "s", "--nats", url, status=2).stderr
    assert "NATS_PASSWORD" in message and SECRET not in message
    env = {"NATS_URL": server.url, "NATS_USER": "u", "NATS_PASSWORD": SECRET}
    finish(daemon, daemon.spawn_client("forward", "--", "s", env=env))
    assert_whole(only(server.streams()), 0)


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"], ids=["LF", "CRLF"])
def test_credentials_file_works_and_a_wrong_one_is_named_but_never_shown(sandbox, daemon, workload, newline):
    account, good, foreign = Account(sandbox), sandbox.path / "good.creds", sandbox.path / "foreign.creds"
    server = Server(sandbox, account.config, login=account.login)
    account.credentials(good)
    good.write_bytes(good.read_bytes().replace(b"\n", newline))
    secret = Account(sandbox).credentials(foreign)
    (sandbox.path / "empty.creds").touch()
    daemon.start("s", workload)
    for name, cause in [("foreign", "refused the credentials"), ("missing", "missing.creds: No such file"),
                        ("empty", "empty.creds is no NATS credentials file")]:
        path = sandbox.path / f"{name}.creds"
        message = daemon.client("forward", "s", "--nats", server.url, "--creds", path, status=1).stderr
        assert cause in message and secret not in message
    workload.run("calls=3")
    finish(daemon, forward(daemon, server.url, "--creds", good))
    assert_whole(only(server.streams()), 3)


def test_tls_is_verified_and_never_left_out(sandbox, daemon, workload, server):
    certificate, key = sandbox.path / "cert.pem", sandbox.path / "key.pem"
    sandbox.run(need_tool("openssl"), "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256",
                "-nodes", "-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost",
                "-out", certificate, "-keyout", key)
    secure = Server(sandbox, f'tls {{ cert_file: "{certificate}", key_file: "{key}", '
                             f'ca_file: "{certificate}", verify: true }}')
    identity = ["--tls-cert", certificate, "--tls-key", key]
    daemon.start("s", workload)

    def refusal(url, *options):
        return daemon.client("forward", "s", "--nats", url, *options, status=1).stderr

    assert "does not offer TLS" in refusal(f"tls://127.0.0.1:{server.port}")
    assert "certificate" in refusal(f"tls://localhost:{secure.port}", *identity)
    assert "mismatch" in refusal(f"tls://127.0.0.1:{secure.port}", "--tls-ca", certificate, *identity)
    finish(daemon, forward(daemon, f"tls://localhost:{secure.port}", "--tls-ca", certificate, *identity))


@pytest.mark.parametrize("setup, stream, options, cause", [
    ({"jetstream": False}, None, [], "JetStream is not enabled"),
    ({"config": "max_payload: 400"}, None, [], "max_payload"),
    ({}, None, ["--max-bytes", "100G"], "--max-bytes"),
    ({}, {"retention": "interest"}, [], 'retention "limits"'),
    ({}, {"subjects": ["a.*.>"]}, [], "PREFIX.>"),
    ({"config": 'no_auth_user: u\nauthorization { users: [{user: u, password: p, permissions: '
                '{publish: "$JS.API.>"}}] }'}, None, [], "may not publish"),
])
def test_unsuitable_server_is_named(sandbox, daemon, workload, setup, stream, options, cause):
    server = Server(sandbox, **setup)
    if stream:
        server.create_stream(**stream)
    daemon.start("s", workload)
    assert cause in daemon.client("forward", "s", "--nats", server.url, *options, status=1).stderr


def test_lone_server_needs_room_for_one_copy_only(sandbox, daemon, workload):
    server = Server(sandbox, config=ACCOUNT_OF_2G)
    daemon.start("s", workload)
    refusal = daemon.client("forward", "s", "--nats", server.url, "--max-bytes", "3G", status=1).stderr
    assert "3 GiB (--max-bytes) on 1 server " in refusal
    finish(daemon, forward(daemon, server.url))
    config = server.info()["config"]
    assert (config["max_bytes"], config["num_replicas"]) == (1 << 30, 1)


@pytest.mark.long
def test_cluster_without_room_for_three_copies_gets_no_lesser_stream(sandbox, daemon, workload):
    first, *_ = cluster(sandbox, config=ACCOUNT_OF_2G)
    daemon.start("s", workload)
    assert "1 GiB (--max-bytes) on 3 servers" in daemon.client("forward", "s", "--nats", first.url,
                                                               status=1).stderr
    (names,) = first.requests([("$JS.API.STREAM.NAMES", {})])
    assert names["total"] == 0 and "error" not in names


def test_message_of_an_unknown_version_is_not_built_on(daemon, workload, server):
    server.create_stream()
    info = daemon.start("s", workload)
    server.request(f"perfstream.h.s.{info['id']}", b"{}\n",
                   {"Perfstream-Version": 2, "Perfstream-Cursor": f"{info['id']}:0"})
    assert "version" in daemon.client("forward", "s", "--nats", server.url, "--host", "h", status=1).stderr


@pytest.mark.parametrize("options, cause", [
    (["--stream", "a.b"], "stream's name"),
    (["--max-bytes", "1"], "--max-bytes"),
    (["--replicas", "0"], "--replicas"),
    (["--tls-key", "/dev/null"], "go together"),
    ([f"--password={SECRET}"], "no option --password;"),
    (["another"], "one session"),
])
def test_usage_errors(sandbox, client, options, cause):
    result = client("--socket", sandbox.path / "none", "forward", "s", "--nats",
                    f"nats://127.0.0.1:{free_port()}", *options, status=2)
    assert cause in result.stderr and SECRET not in result.stderr


@pytest.mark.long
def test_cluster_keeps_every_event_of_three_hosts_once_and_in_order(sandbox, make_daemon, make_workload):
    servers = cluster(sandbox)
    urls = ",".join(server.url for server in servers)
    hosts = {f"host{i}": (make_daemon(), make_workload()) for i in range(3)}
    forwarders = {}
    pauses = random.Random(3)

    def launch(host):
        if host in forwarders:
            assert forwarders[host].poll() is None, forwarders[host].log.read_text()
            forwarders[host].kill()
        forwarders[host] = forward(hosts[host][0], urls, "--host", host)

    def alive():
        return next(server for server in servers if server.process.poll() is None)

    def all_advance():
        for host, (daemon, _) in hosts.items():
            alive().wait_for_line(daemon.status("s")["last_seq"] + 1, f"perfstream.{host}.>")

    def kill_forwarders():
        for host in pauses.choices(list(hosts), k=12):
            time.sleep(pauses.uniform(0, 0.15))
            launch(host)

    for host, (daemon, workload) in hosts.items():
        daemon.start("s", workload, ring="4M", backlog="128M")
        workload.begin("rate=1000 calls=endless")
        launch(host)
    all_advance()
    assert alive().info()["config"]["num_replicas"] == 3

    for with_forwarders in (False, True):
        name = alive().info()["cluster"]["leader"]
        leader = next(server for server in servers if server.name == name)
        leader.kill()
        if with_forwarders:
            kill_forwarders()
        all_advance()
        leader.launch()
        kill_forwarders()
        wait_until(lambda: all(peer["current"] for peer in alive().info()["cluster"]["replicas"]))

    for server in servers:
        server.terminate()
    kill_forwarders()
    for server in servers:
        server.launch()
    all_advance()

    counts = {}
    for host, (daemon, workload) in hosts.items():
        counts[host] = workload.interrupt().next
        finish(daemon, forwarders[host])
    streams = alive().streams()
    assert sorted(subject.split(".")[1] for subject in streams) == list(hosts)
    for subject, lines in streams.items():
        assert_whole(lines, counts[subject.split(".")[1]])


@pytest.mark.long
def test_forwarders_that_race_inside_a_cluster_store_each_line_once(sandbox, daemon, workload):
    servers = cluster(sandbox)
    daemon.start("s", workload, ring="4M")
    rivals = [forward(daemon, server.url) for server in servers]
    for rival in rivals:
        said(rival, "forwarding")
    workload.run("rate=1000 calls=5000")
    finish(daemon, *rivals)
    assert_whole(only(servers[0].streams()), 5000)


def outgrow_the_backlog(daemon, workload):
    count = run_within_backlog(daemon, workload, 6000)
    assert daemon.status("s")["first_seq"] > 1000
    return count


def test_a_history_outlasts_an_outage_with_a_restart_in_it(daemon, cgroup, make_workload, server):
    workload = make_workload(wrapper=cgroup.wrapper)
    daemon.start("s", cgroup, history="64M", backlog="1M")
    forwarder = forward(daemon, server.url)
    workload.run("calls=10")
    server.wait_for_line(10)
    server.terminate()
    first = outgrow_the_backlog(daemon, workload)
    daemon.terminate()
    daemon.launch()
    daemon.wait_for_session("s")
    count = outgrow_the_backlog(daemon, workload)
    server.launch()
    server.wait_for_line(count - first + 1, f"perfstream.*.s.{daemon.status('s')['id']}")
    finish(daemon, forwarder)
    earlier, later = server.streams().values()
    assert numbers(earlier) == list(range(first)) and numbers(later) == list(range(first, count))
    assert [line["where"] for line in of_type(earlier + later, "lost")] == ["restart"]


def test_a_new_forwarder_finishes_every_session_of_the_history_once(daemon, workload, server):
    daemon.start("s", workload, history="64M", backlog="1M")
    forwarder = forward(daemon, server.url)
    for _ in range(2):
        count = outgrow_the_backlog(daemon, workload)
    server.wait_for_line(count)
    forwarder.kill()
    for _ in range(2):
        outgrow_the_backlog(daemon, workload)
        daemon.stop("s")
        daemon.start("s", workload, history="64M", backlog="1M")
    count = workload.run("calls=5").next
    daemon.stop("s")
    for _ in range(2):
        again = forward(daemon, server.url)
        assert again.wait(PATIENCE) == 0, again.log.read_text()
        streams = list(server.streams().values())
        assert [(lines[0]["type"], lines[-1]["type"]) for lines in streams] == [("session", "end")] * 3
        assert numbers(sum(streams, [])) == list(range(count))
