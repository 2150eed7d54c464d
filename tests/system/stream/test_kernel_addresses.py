"""A session with readers shows no kernel address, unless it is asked to. The names of functions stay."""

import json
import re

import pytest
from harness import LSEEK, of_type, samples

READERS = {"readers": ["61003"]}
KMALLOC, KFREE = "kmem:kmalloc", "kmem:kfree"
# The kernel's half of the address space, without the small negative numbers at its end.
KERNEL = range(0xff00000000000000, 2**64 - 2**24)
EVERYTHING = {
    "events": [KMALLOC, KFREE, "timer:hrtimer_start", "page-faults", "cpu-clock"], "call_graph": "fp",
    "sample": ["ip", "addr", "regs_intr"], "records": ["all"], "ring": "4M",
}
ALLOCATIONS = {
    "events": [KMALLOC, KFREE],
    "pairs": [{"name": "held", "start": KMALLOC, "end": KFREE, "key": "fields.ptr", "threshold": 0,
               "labels": {"at": "fields.ptr", "by": "start.names.call_site"}}],
    "metrics": [
        {"name": "calls_total", "kind": "counter", "event": KMALLOC, "where": "fields.ptr != 0",
         "labels": {"at": "fields.call_site", "by": "names.call_site"}},
        {"name": "addresses_total", "kind": "sum", "event": KMALLOC, "value": "fields.call_site"}],
}


def kernel_addresses(lines):
    """In hex, or as a number of either sign."""
    text = json.dumps(lines)
    values = [int(digits, 16) for digits in re.findall(r"0x([0-9a-f]{16})", text)]
    values += [int(digits) % 2**64 for digits in re.findall(r'[ "\[](-?\d{8,20})\b', text)]
    return [value for value in values if value in KERNEL]


def traced(daemon, cgroup, **spec):
    daemon.start("s", cgroup, **spec)
    daemon.sandbox.run(*cgroup.wrapper, "sh", "-c", "sleep 0.01; ls /proc/self/fd")
    return daemon.stream("session.snapshot", name="s").finish() if "recorder" in spec else daemon.collect("s")


@pytest.mark.parametrize("extra", [READERS, READERS | {"recorder": True}, {"kernel_addresses": False}],
                         ids=["stream", "snapshot", "no readers"])
def test_samples_keep_their_names_and_lose_their_addresses(daemon, cgroup, extra):
    lines = traced(daemon, cgroup, **EVERYTHING | extra)
    assert not kernel_addresses(lines)
    allocation = next(line for line in samples(lines) if line["event"] == KMALLOC)
    assert allocation["fields"]["bytes_alloc"] >= allocation["fields"]["bytes_req"] > 0
    assert "ptr" not in allocation["fields"] and allocation["names"]["call_site"]
    leaf = allocation["stack"][0]
    assert (allocation["ip"], leaf["ip"], leaf["dso"]) == ("0x0", "0x0", "[kernel]") and leaf["symbol"]
    assert any(line["fields"].get("ptr") == "0x0" for line in samples(lines) if line["event"] == KFREE)
    faults = [line for line in samples(lines) if line["event"] == "page-faults" and "regs_intr" in line]
    assert faults and all(int(line["addr"], 16) and line["ip"] == line["stack"][0]["ip"] != "0x0"
                          for line in faults)


@pytest.mark.parametrize("extra", [{}, READERS | {"kernel_addresses": True}], ids=["no readers", "asked for"])
def test_other_sessions_show_them(daemon, cgroup, extra):
    allocation = samples(traced(daemon, cgroup, events=[KMALLOC], call_graph="fp", **extra))[0]
    assert kernel_addresses(allocation["fields"]) and kernel_addresses(allocation["stack"])


def test_pairs_and_conditions_use_addresses_that_spans_and_metrics_do_not_show(daemon, cgroup):
    assert kernel_addresses(of_type(traced(daemon, cgroup, **ALLOCATIONS), "span"))
    lines = traced(daemon, cgroup, **ALLOCATIONS | READERS)
    assert not kernel_addresses(lines)
    calls = [line for line in of_type(lines, "metric") if line["name"] == "calls_total"]
    for some in (of_type(lines, "span"), calls):
        assert some and all(line["labels"].keys() == {"by"} for line in some)
    assert not any(line["value"] for line in of_type(lines, "metric") if line["name"] == "addresses_total")


def test_what_a_program_passes_to_a_system_call_is_shown_whatever_it_is(daemon, cgroup, sandbox):
    daemon.start("s", cgroup, **READERS)
    sandbox.run(*cgroup.wrapper, "perl", "-e", "sysseek(STDIN, -2**32, 1)")
    assert -2**32 in [line["fields"]["offset"] for line in samples(daemon.collect("s"))]


def test_a_flame_graph_still_tells_the_kernel_from_the_program(daemon, cgroup, client):
    lines = traced(daemon, cgroup, events=[KMALLOC], call_graph="fp", **READERS)

    def picture(text):
        return client("export", "--format", "svg", input=text.encode()).stdout

    hidden = "".join(json.dumps(line) + "\n" for line in lines)
    shown = hidden.replace('"0x0", "symbol"', '"0xffffffff81000000", "symbol"')
    assert shown != hidden and picture(shown) == picture(hidden)


def test_the_flag_asks_for_them(daemon, workload):
    daemon.client("start", "s", "-e", LSEEK, "-p", str(workload.pid), "--readers", "61003",
                  "--kernel-addresses")
    assert daemon.status("s")["spec"]["kernel_addresses"] is True
