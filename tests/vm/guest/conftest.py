"""Fixtures for tests in the guest, where they may change the host and trace all of it."""

import os

import pytest

pytest.register_assert_rewrite("harness", "guest")

import guest  # noqa: E402 (pytest explains a module's failed assertions only if told before the import)
import harness  # noqa: E402


def pytest_configure():
    if not os.environ.get("PERFSTREAM_GUEST"):
        raise pytest.UsageError("these tests change the host that they run on; use tests/vm/run")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: bool(item.get_closest_marker("last")))


@pytest.fixture(scope="session", autouse=True)
def installed():
    """The service's state right after the package is installed."""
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
