"""The units that log and forward a session."""

import json
import urllib.request
from pathlib import Path

from guest import run, systemctl
from harness import numbers, parse_lines, wait_until


def test_local_log_survives_restart_and_rotation(daemon, workload):
    name = "-my $log"
    instance = run("systemd-escape", "--", name)
    unit = f"perfstream-log@{instance}.service"
    log = Path(f"/var/log/perfstream/{instance}.jsonl")

    def logged():
        data = b"".join(path.read_bytes() for path in (Path(f"{log}.1"), log) if path.exists())
        return numbers(parse_lines(data[:data.rfind(b"\n") + 1]))

    def log_calls(upto):
        workload.run("calls=50")
        wait_until(lambda: len(logged()) >= upto, "the log to grow")

    daemon.start(name, workload)
    systemctl("start", unit)
    log_calls(50)
    systemctl("stop", unit)
    workload.run("calls=50")
    systemctl("start", unit)
    log_calls(150)
    run("logrotate", "--force", "/etc/logrotate.d/perfstream")
    wait_until(log.exists, "the log to be reopened")
    log_calls(200)
    systemctl("stop", unit)

    assert logged() == list(range(200))
    assert numbers(parse_lines(log.read_bytes())) == list(range(150, 200))


def test_forwarder_works_in_its_sandbox_as_a_mere_reader(daemon, sandbox, workload):
    def stored():
        with urllib.request.urlopen("http://127.0.0.1:8222/jsz") as reply:
            return json.load(reply)["messages"]

    server = sandbox.spawn("nats-server", "--addr", "127.0.0.1", "--http_port", "8222", "--jetstream",
                           "--store_dir", sandbox.path)
    wait_until(lambda: "Server is ready" in server.log.read_text(), "the NATS server")
    unit = "perfstream-forward@calls.service"
    files = {Path("/etc/perfstream/forward.env"): "NATS_URL=nats://127.0.0.1:4222\n",
             Path(f"/run/systemd/system/{unit}.d/reader.conf"):
             "[Service]\nSupplementaryGroups=\nSupplementaryGroups=dashboards\n"}
    for path, text in files.items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        sandbox.cleanup.callback(path.unlink)
    run("groupadd", "--force", "dashboards")

    daemon.start("calls", workload, readers=["dashboards"])
    systemctl("start", unit)
    sandbox.cleanup.callback(systemctl, "stop", unit)
    wait_until(lambda: daemon.status("calls")["subscribers"], "the forwarder")
    workload.run("calls=5")
    before = wait_until(stored, "the first calls to be stored")
    workload.run("calls=5")
    wait_until(lambda: stored() > before, "later calls to be stored")
