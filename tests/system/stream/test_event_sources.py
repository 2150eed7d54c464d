"""Every kind of event that this machine has, live."""

import re
import shutil
from pathlib import Path

import pytest

from harness import (LSEEK, SOURCE, WORKLOAD, Code, RpcError, Sandbox, need_tool, numbers, of_type,
                     private_mounts, samples, wait_until)

PMUS = Path("/sys/bus/event_source/devices")


@pytest.fixture(scope="module")
def probed():
    """The program, and the addresses of its symbols."""
    with Sandbox() as sandbox:
        path = sandbox.path / "probed"
        sandbox.run(need_tool("cc"), "-O0", "-no-pie", "-o", path, SOURCE / "tests/system/programs/probed.c")
        rows = map(str.split, sandbox.run(need_tool("nm"), "--defined-only", path).text.splitlines())
        yield path, {name: int(address, 16) for address, _, name in rows}


def trace(daemon, *arguments):
    return samples(daemon.client("trace", *arguments).lines)


def refusal(daemon, workload, **spec):
    with pytest.raises(RpcError) as caught:
        daemon.start("s", workload, **spec)
    assert not daemon.sessions()
    return caught.value


def test_a_uprobe_sees_each_calls_arguments_and_result(daemon, probed):
    path, _ = probed
    lines = trace(daemon, "-e", f"uprobe:{path}:probed,uretprobe:{path}:probed", "--", path)
    assert [line["fields"] for line in lines[0::2]] == [
        {"arg0": i, "arg1": -i, "arg2": 2, "arg3": 3, "arg4": 4, "arg5": str(2**60)} for i in range(1000)]
    assert [line["fields"] for line in lines[1::2]] == [{"ret": -i} for i in range(1000)]
    assert [line["event"] for line in lines[:2]] == [f"uprobe:{path}:probed", f"uretprobe:{path}:probed"]


def test_a_probe_takes_a_filter_and_an_address(daemon, probed):
    path, symbols = probed
    event = f"uprobe:{path}:{symbols['probed']:#x}"
    lines = trace(daemon, "-e", event, "--args", "arg0:s64,arg1:s64", "--filter", "arg1 < -997", "--", path)
    assert [line["fields"]["arg0"] for line in lines] == [998, 999]


def test_an_address_is_taken_as_nm_shows_it_and_never_guessed(daemon, workload, probed):
    path, symbols = probed
    assert len(trace(daemon, "-e", f"uprobe:{path}:{symbols['probed']:016x}", "--", path)) == 1000
    assert "0x" in refusal(daemon, workload, events=[f"uprobe:{path}:{symbols['probed']:x}"]).message


def test_a_probed_file_that_is_replaced_leaves_a_marked_gap(daemon, sandbox, cgroup, probed):
    path = Path(shutil.copy(probed[0], sandbox.path / "upgraded"))
    for name in ("running", "stopped"):
        daemon.start(name, cgroup, events=[f"uprobe:{path}:probed"])
    sandbox.run(*cgroup.wrapper, path)
    Path(shutil.copy(path, sandbox.path / "new")).rename(path)
    lines = daemon.collect("stopped")
    [gap] = of_type(lines, "lost")
    assert len(samples(lines)) == 1000 and gap["count"] is None and f"{path}:probed" in gap["reason"]
    daemon.subscribe("running").until(lambda line: line["type"] == "lost")


def libc_of(workload):
    return re.search(r"/\S*/libc[.-]\S*", Path(f"/proc/{workload.pid}/maps").read_text())[0]


def test_a_stripped_library_can_be_probed_but_not_its_ifuncs(daemon, workload):
    libc = libc_of(workload)
    assert "picks an implementation" in str(refusal(daemon, workload, events=[f"uprobe:{libc}:memchr"]))
    daemon.start("s", workload, events=[f"uprobe:{libc}:fork"])
    workload.run("storm=3")
    assert len(samples(daemon.collect("s"))) == 3


def test_probes_leave_nothing_in_tracefs(sandbox, daemon, workload, probed):
    path, symbols = probed
    mounted = private_mounts("mount -t tracefs nodev /sys/kernel/tracing 2>/dev/null; true")

    def ours():
        rows = sandbox.run(*mounted, "cat", "/sys/kernel/tracing/uprobe_events").text.splitlines()
        return [row for row in rows if f":0x{offset:016x}" in row]

    # Other daemons may have probes meanwhile, but hardly at this place: the file's last function.
    offset = symbols["_fini"] - 0x400000
    daemon.start("s", workload, events=[f"uprobe:{path}:_fini"])
    assert len(ours()) == 1
    daemon.stop("s")
    refusal(daemon, workload, events=[f"uprobe:{path}:_fini", "no-such-event"])
    wait_until(lambda: not ours(), "the probes to go")


def test_describing_a_probe_gives_the_fields_that_it_will_have(daemon, probed):
    fields = daemon.call("event.describe", name=f"uretprobe:{probed[0]}:probed")["fields"]
    assert [(field["name"], field["json_type"]) for field in fields] == [("ret", "integer")]


def test_a_breakpoint_sees_each_write(daemon, probed):
    path, symbols = probed
    event = f"mem:{symbols['watched']:#x}/8:w:u"
    lines = trace(daemon, "-e", event, "--", path)
    assert [int(line["addr"], 16) for line in lines] == [symbols["watched"]] * 1000
    counts = of_type(daemon.client("stat", "-e", event, "--", path).lines, "counter")
    assert sum(line["value"] for line in counts) == 1000


def test_counters_add_up_over_intervals_threads_and_workers(daemon, workload):
    daemon.start("s", workload, events=[f"{{{LSEEK},task-clock}}"], count=True, interval="20ms")
    stream = daemon.subscribe("s")
    workload.run("hop=50 threads=3 calls=1000")
    stream.until(lambda line: line.get("total") == 3000)
    daemon.kill_worker()
    workload.run("forks=2 calls=500")
    lines = of_type(daemon.collect("s"), "counter")
    calls = [line for line in lines if line["event"] == LSEEK]
    assert sum(line["value"] for line in calls) == calls[-1]["total"] == 4000
    assert len(calls) > 1 and not any(line["scaled"] for line in lines)
    assert lines[-1]["event"] == "task-clock" and lines[-1]["unit"] == "ns" and lines[-1]["total"] > 0


def test_a_pmu_from_sysfs_counts(daemon):
    if not (PMUS / "msr/events/tsc").exists():
        pytest.skip("this machine has no msr PMU")
    lines = of_type(daemon.client("stat", "-e", "msr/tsc/", "--", WORKLOAD, "spin=20").lines, "counter")
    assert lines[-1]["total"] > 10**7


def test_an_event_that_this_machine_lacks_is_reported_as_such(daemon, workload):
    assert refusal(daemon, workload, events=["no_such_pmu/event=1/"]).code == Code.UNSUPPORTED
    if not (PMUS / "cpu").exists() and not list(PMUS.glob("*/cpus")):
        assert "no hardware counters" in str(refusal(daemon, workload, events=["cycles"]))
    if not (PMUS / "kprobe").exists():
        assert "CONFIG_KPROBE_EVENTS" in str(refusal(daemon, workload, events=["kprobe:vfs_read"]))
    assert "max_sample_rate" in str(refusal(daemon, workload, events=["cpu-clock"], frequency=900000))


def test_every_nth_hit_can_be_sampled(daemon):
    lines = trace(daemon, "-e", f"{LSEEK}/period=10/", "--", WORKLOAD, "cpu=0", "calls=100")
    assert {line["period"] for line in lines} == {10}
    # Older kernels also sample the very first hit.
    assert [number for number in numbers(lines) if number] == list(range(9, 100, 10))


def test_a_hit_that_counts_for_more_than_one_has_its_period(daemon):
    lines = trace(daemon, "-e", f"sched:sched_stat_runtime,{LSEEK}", "--", WORKLOAD, "spin=20", "calls=1")
    weighed = [line for line in lines if line["event"] != LSEEK]
    assert weighed and all(line.get("period", 1) == line["fields"]["runtime"] for line in weighed)
    assert ["period" in line for line in lines if line["event"] == LSEEK] == [False]


def test_a_clock_period_that_the_kernel_would_not_keep_is_refused(daemon, workload):
    assert "below 10000" in refusal(daemon, workload, events=["cpu-clock"], period=5000).message


def test_a_leader_carries_its_groups_values(daemon, workload, cgroup):
    workload.run("cpu=0")
    cgroup.add(workload.pid)
    daemon.start("s", cgroup, events=[f"{{{LSEEK},syscalls:sys_exit_lseek}}:S"])
    workload.run("calls=5")
    lines = samples(daemon.collect("s"))
    values = [[each["value"] for each in line["read"]["values"]] for line in lines]
    assert values == [[i + 1, i] for i in range(5)]


def test_sample_fields_and_records_come_when_asked_for(daemon):
    fields = ["ip", "addr", "id", "stream_id", "regs_user", "regs_intr", "weight", "data_src", "transaction"]
    lines = daemon.client("trace", "-e", "page-faults", "--sample", ",".join(fields), "--records", "all",
                          "--", WORKLOAD, "forks=1", "sleep=1").lines
    assert samples(lines)[0].keys() >= set(fields)
    assert {line["type"] for line in lines} >= {"mmap", "comm", "fork", "exit", "switch", "namespaces"}
    plain = daemon.client("trace", "-e", "page-faults", "--", WORKLOAD).lines
    assert {line["type"] for line in plain} == {"session", "sample", "end"}
    assert samples(plain)[0].keys() & set(fields) == {"ip", "addr"}
