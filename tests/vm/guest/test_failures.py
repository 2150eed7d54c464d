"""What an operator sees of a session that fails or waits, under systemd."""

import os
from pathlib import Path

from guest import as_user, journal, run, systemctl
from harness import LSEEK, PERFSTREAMD, wait_until

MISSPELT = "sched:sched_swich"


def messages(*matches):
    return "\n".join(entry["MESSAGE"] for entry in journal(*matches))


def test_member_checks_files_through_the_service(daemon, sandbox, make_user):
    member = make_user("checker", "perfstream")
    daemon.write_session_file("good.json", {"events": [LSEEK]})
    assert "good.json: ok" in run(*as_user(member, PERFSTREAMD, "--check"))
    daemon.write_session_file("bad.json", {"events": [MISSPELT]})
    assert "sched:sched_switch" in sandbox.run(*as_user(member, PERFSTREAMD, "--check"), status=1).stderr


def test_check_before_the_service_starts_does_not_wait_for_it(daemon, sandbox):
    drop_in = Path("/run/systemd/system/perfstream.service.d/check.conf")
    drop_in.parent.mkdir(exist_ok=True)
    drop_in.write_text(f"[Service]\nExecStartPre={PERFSTREAMD} --check\n")
    sandbox.cleanup.callback(systemctl, "daemon-reload")
    sandbox.cleanup.callback(drop_in.unlink)
    daemon.write_session_file("checked.json", {"events": [LSEEK], "pids": [os.getpid()]})
    systemctl("daemon-reload")
    systemctl("restart", "perfstream.service")
    assert daemon.wait_for_session("checked")["state"] == "running"


def test_units_of_a_failed_session_give_the_reason(daemon, sandbox):
    daemon.write_session_file("refused.json", {"events": [MISSPELT]})
    systemctl("restart", "perfstream.service")
    assert daemon.wait_for_session("refused")["state"] == "failed"
    settings = Path("/etc/perfstream/forward.env")
    settings.write_text("NATS_URL=nats://127.0.0.1:4222\n")
    sandbox.cleanup.callback(settings.unlink)
    for unit in ("perfstream-log@refused.service", "perfstream-forward@refused.service"):
        systemctl("start", unit)
        sandbox.cleanup.callback(systemctl, "stop", unit)
        wait_until(lambda: MISSPELT in messages(f"--unit={unit}"), f"{unit} to say why it waits")


def test_misspelt_unit_is_told_from_one_that_is_stopped(daemon):
    def warnings(unit):
        return " ".join(daemon.start(unit, unit=unit, events=[LSEEK]).get("warnings", []))

    assert 'did you mean "systemd-journald.service"' in warnings("systemd-jornald")
    assert "is not running" in warnings("perfstream-log@idle")
    assert not warnings("systemd-journald")


def test_journal_names_the_user_who_started_a_session(daemon, make_user, workload):
    member = make_user("starter", "perfstream")
    run(*as_user(member, "perfstream", "start", "audited", "-e", LSEEK, "-p", workload.pid))
    line = wait_until(lambda: messages("PERFSTREAM_SESSION=audited"), "the journal")
    assert f"started by uid {run('id', '--user', member)} " in line
    assert f"on pid {workload.pid}: {LSEEK}" in line
