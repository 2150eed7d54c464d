"""A history under the service's restrictions, and across a power cut."""

import fcntl
import os
import signal
import struct
import time

import guest
from harness import SOURCE, Daemon, numbers, of_type
from harness.history import assert_accounted

# Stops ext4 at once, without writing its journal or any data: the disk is left as a power cut leaves it.
EXT4_IOC_SHUTDOWN = 0x8004587D
NO_LOG_FLUSH = 2
PROMISED_SECONDS = 5


def test_service_keeps_a_history_across_a_restart(daemon, workload):
    daemon.start("kept", workload, history="1M")
    workload.run("calls=500")
    guest.systemctl("restart", "perfstream.service")
    workload.run("calls=500")
    daemon.stop("kept")
    assert numbers(daemon.client("query", "kept").lines) == list(range(1000))
    daemon.client("forget", "kept")


def cut_power(folder):
    fd = os.open(folder, os.O_RDONLY)
    fcntl.ioctl(fd, EXT4_IOC_SHUTDOWN, struct.pack("I", NO_LOG_FLUSH))
    os.close(fd)


def test_power_cut_costs_only_the_last_seconds_and_is_marked(sandbox, workload):
    daemon = Daemon(sandbox, launch=False)
    # With this interval, the file system writes its journal only when the daemon asks for that.
    mount = ["mount", "-o", "loop,commit=600", SOURCE / "empty.ext4", daemon.state_dir]
    guest.run(*mount)
    sandbox.cleanup.callback(guest.run, "umount", "--lazy", daemon.state_dir)
    daemon.launch()
    daemon.start("web", workload, history="1M")
    promised = workload.run("rate=2000 calls=3000").next
    workload.begin("calls=endless")
    time.sleep(PROMISED_SECONDS)
    cut_power(daemon.state_dir)
    daemon.terminate(signal.SIGKILL)
    workload.interrupt()
    guest.run("umount", daemon.state_dir)
    guest.run(*mount)

    daemon.launch()
    calls = workload.run("calls=100").next
    daemon.stop("web")
    lines = daemon.client("query", "web").lines
    assert_accounted(lines, calls)
    assert numbers(lines)[:promised] == list(range(promised))
    assert numbers(lines)[-100:] == list(range(calls - 100, calls))
    assert [line["where"] for line in of_type(lines, "lost")][-2:] == ["history", "restart"]
