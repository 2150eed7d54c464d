"""The worker is a program of its own: how the keeper finds it, and what happens when it is the wrong one."""

import re
import signal
from pathlib import Path

import pytest

from harness import PERFSTREAMD, numbers, of_type, wait_until
from harness.installation import WORKER, Installation, install

MISMATCH = "perfstream-worker is from another version of perfstream"


def of_another_version(program):
    data, count = re.subn(rb"--worker=\d", b"--worker=X", program.read_bytes())
    assert count
    return data


@pytest.fixture
def prefix(sandbox):
    return Installation(sandbox.path)


def test_keeper_maps_no_library_that_decodes(daemon, workload):
    """It has libbpf, and libelf for that, but gives them only its built-in programs."""
    def decoders(pid):
        maps = Path(f"/proc/{pid}/maps").read_text()
        return set(re.findall(r"/lib(json-c|dw|capstone|ipt|traceevent|event_core)\b", maps))

    daemon.start("calls", workload)
    assert decoders(daemon.worker_pid) >= {"json-c", "dw"}
    assert not decoders(daemon.pid)


@pytest.mark.parametrize("mode", [[], ["--check"]])
@pytest.mark.parametrize("fault", ["missing", "mismatched", "no program"])
def test_start_fails_without_the_right_worker(sandbox, prefix, fault, mode):
    if fault == "missing":
        # Under another name, so that a perfstream that is installed on this machine does not stand in.
        install(PERFSTREAMD.read_bytes().replace(b"perfstream-worker", b"perfstream-absent"), prefix.keeper)
    else:
        install(of_another_version(WORKER) if fault == "mismatched" else b"text", prefix.worker)
    words = {"missing": "perfstream-absent is not installed in /", "mismatched": MISMATCH,
             "no program": f"cannot start {prefix.worker}"}
    path = sandbox.path / "socket"
    result = sandbox.run(prefix.keeper, "--socket", path, "--config-dir", sandbox.path, *mode, status=1)
    assert words[fault] in result.stderr and not path.exists()


def test_worker_that_is_run_by_hand_says_what_to_run(sandbox):
    assert "run perfstreamd" in sandbox.run(WORKER, status=1).stderr


@pytest.mark.parametrize("fault", ["missing", "mismatched"])
def test_reload_without_the_right_worker_loses_nothing(prefix, make_daemon, workload, fault):
    daemon = prefix.launch(make_daemon)
    daemon.start("calls", workload)
    prefix.worker.unlink()
    if fault == "mismatched":
        install(of_another_version(WORKER), prefix.worker)
    daemon.process.send_signal(signal.SIGHUP)
    words = MISMATCH if fault == "mismatched" else f"cannot start {prefix.worker} as the worker: No such file"
    wait_until(lambda: daemon.log.count(words) >= 2, "the keeper to try again")
    workload.run("calls=100")

    install(WORKER.read_bytes(), prefix.worker)
    daemon.wait_for_worker()
    lines = daemon.collect("calls")
    assert (of_type(lines, "lost"), numbers(lines)) == ([], list(range(100)))


def test_upgrade_of_both_programs_to_other_messages_restarts_in_full(prefix, make_daemon, workload):
    daemon = prefix.launch(make_daemon)
    daemon.start("calls", workload)
    install(of_another_version(PERFSTREAMD), prefix.keeper)
    install(of_another_version(WORKER), prefix.worker)
    status = daemon.reload()
    assert (status["pid"], status["worker_restarts"], status["restart_needed"]) == (daemon.pid, 0, False)

    daemon.wait_for_session("calls")
    workload.run("calls=3")
    lines = daemon.collect("calls")
    assert ([line["where"] for line in of_type(lines, "lost")], numbers(lines)) == (["restart"], [0, 1, 2])


def test_keeper_of_the_first_release_is_told_to_restart(sandbox):
    sandbox.run(PERFSTREAMD, "--worker=1.2", status=76)
