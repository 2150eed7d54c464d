import functools
import resource
import signal

import pytest

pytest.register_assert_rewrite("harness")

import harness  # noqa: E402 (pytest explains a module's failed assertions only if told before the import)


def pytest_configure():
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    # A shell's background job ignores SIGINT, and the programs under test would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def sandbox():
    with harness.Sandbox() as box:
        yield box


@pytest.fixture
def client(sandbox):
    """Runs perfstream with no socket named."""
    return sandbox.client


@pytest.fixture(scope="session")
def tracepoints_held():
    """Only the last close of a tracepoint is slow. While this session lasts, no test's is the last."""
    with harness.Sandbox() as box:
        harness.Daemon(box).start("held", harness.Workload(box), events=["syscalls:sys_e*_lseek"])
        yield


@pytest.fixture
def make_daemon(sandbox, tracepoints_held):
    return functools.partial(harness.Daemon, sandbox)


@pytest.fixture
def daemon(make_daemon):
    return make_daemon()


@pytest.fixture
def make_workload(sandbox):
    return functools.partial(harness.Workload, sandbox)


@pytest.fixture
def workload(make_workload):
    return make_workload()


@pytest.fixture
def cgroup(sandbox):
    return harness.Cgroup(sandbox)


@pytest.fixture
def own_slice(cgroup):
    return cgroup.as_slice()


@pytest.fixture
def spec(workload):
    return {"events": [harness.LSEEK]} | workload.target
