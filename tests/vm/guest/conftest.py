"""Fixtures for tests in the guest, where they may change the host and trace all of it."""

import os
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness", "guest")

import guest  # noqa: E402 (pytest explains a module's failed assertions only if told before the import)
import harness  # noqa: E402

STAGES = ("before_reboot", "after_reboot", "last")
REBOOT_WANTED, REBOOTED = Path("/run/reboot-wanted"), Path("/var/tmp/rebooted")


def pytest_configure():
    if not os.environ.get("PERFSTREAM_GUEST"):
        raise pytest.UsageError("these tests change the host that they run on; use tests/vm/run")


def stage(item):
    return next((number for number, marker in enumerate(STAGES, 1) if item.get_closest_marker(marker)), 0)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """If a test needs a reboot, the suite runs in two halves; see `main`."""
    items.sort(key=stage)
    second = STAGES.index("after_reboot") + 1
    if any(stage(item) == second for item in items):
        items[:] = [item for item in items if (stage(item) >= second) == REBOOTED.exists()]
        REBOOT_WANTED.touch()


@pytest.fixture(scope="session", autouse=True)
def installed():
    """The service's state right after the package is installed."""
    if not REBOOTED.exists():
        guest.run("dpkg", "--install", guest.PACKAGE)
    return guest.unit_property("perfstream.service", "ActiveState")


@pytest.fixture
def sandbox():
    with harness.Sandbox() as box:
        yield box


@pytest.fixture
def daemon(sandbox):
    """The service. Its sessions and session files are removed afterwards."""
    service = guest.Service(sandbox)
    yield service
    try:
        if service.socket.exists():
            service.tidy()
    finally:
        print(service.log)


@pytest.fixture
def workload(sandbox):
    return harness.Workload(sandbox)


@pytest.fixture
def cgroup(sandbox):
    return harness.Cgroup(sandbox)


@pytest.fixture
def make_user():
    """make_user(NAME, GROUP...) adds a user, and those of the groups that do not exist."""
    names = []

    def make(name, *groups):
        for group in groups:
            guest.run("groupadd", "--force", group)
        guest.run("useradd", "--create-home", "--password=*", "--groups=" + ",".join(groups), name)
        names.append(name)
        return name

    yield make
    for name in names:
        guest.run("userdel", "--force", "--remove", name)
