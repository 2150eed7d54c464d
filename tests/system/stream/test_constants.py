"""A constant that a field cannot hold is refused, in a filter and in a `where`; one that it can, matches."""

import pytest
from harness import LSEEK, Code, refused, samples
from harness.metrics import total

LONG = "a-rather-long-program"
KEPT = 'write "a-rather-long-p"'
RENAME = "task:task_rename"
SOCKET = "sock:inet_sock_set_state"


def counting(event, where):
    metric = {"name": "hits_total", "kind": "counter", "event": event, "where": where}
    return {"events": [event], "metrics": [metric]}


@pytest.mark.parametrize("event, text, cause", [
    (LSEEK, f'comm == "{LONG}"', KEPT),
    (LSEEK, f'comm != "{LONG[:16]}"', KEPT),
    (LSEEK, 'comm == "ééééééééé"', '~ "ééééééé*"'),
    (LSEEK, 'comm ~ "a-rather-long-pr*"', "needs 16"),
    (LSEEK, 'comm ~ "*a-rather-long-[op]?"', "needs 16"),
    (RENAME, f'fields.newcomm == "{LONG}"', KEPT),
    ("sched:sched_process_fork", f'fields.child_comm == "{LONG}"', KEPT),
    ("block:block_rq_issue", 'fields.rwbs == "RRRRRRRRRR"', "holds only the first"),
    (LSEEK, "cpu == -1", "from 0 to 2147483647"),
    (SOCKET, "fields.sport == 65536", "from 0 to 65535"),
])
def test_filters_and_conditions_refuse_alike(daemon, cgroup, event, text, cause):
    with refused(Code.PARAMS, "bad filter", cause):
        daemon.start("s", cgroup, events=[{"event": event, "filter": text.removeprefix("fields.")}])
    with refused(Code.PARAMS, "cannot hold", cause):
        daemon.start("s", cgroup, **counting(event, text))


@pytest.mark.parametrize("event, text, cause", [
    (LSEEK, f"'{LONG}' == comm", KEPT),
    (LSEEK, "fields.fd < 0", "from 0 to 4294967295"),
    (LSEEK, "0 > fields.fd", "from 0 to 4294967295"),
    (LSEEK, "fields.fd & 0x100000000", "from 0 to 4294967295"),
    (LSEEK, "pid == 5000000000", "to 2147483647"),
    (LSEEK, "unit == 'nginx'", "nginx.service"),
    (LSEEK, "cgroup == 'system.slice'", "/system.slice"),
    ("raw_syscalls:sys_enter", "fields.args[0] == -100", "from 0 to"),
    ("syscalls:sys_exit_lseek", "names.ret == 'EWOULDBLOCK'", "EAGAIN"),
    ("signal:signal_generate", "names.sig == 'KILL'", "SIGKILL"),
    (SOCKET, "fields.saddr == 'localhost'", "10.0.0.1"),
    (SOCKET, "fields.saddr_v6 == '0:0::1'", '"::1"'),
    ("block:block_rq_issue", "fields.dev == 'sda'", "8:1"),
])
def test_a_condition_that_cannot_hold_is_refused(daemon, cgroup, event, text, cause):
    with refused(Code.PARAMS, "cannot hold", cause):
        daemon.start("s", cgroup, **counting(event, text))


@pytest.mark.parametrize("text, cause", [
    ("common_pid == 4294967297", "to 2147483647"),
    (f'filename.ustring == "{"a" * 256}"', "at most 255 bytes"),
], ids=["common_pid", "string"])
def test_a_filter_that_the_kernel_cannot_take_is_refused(daemon, cgroup, text, cause):
    with refused(Code.PARAMS, "bad filter", cause):
        daemon.start("s", cgroup, events=[{"event": "syscalls:sys_enter_openat", "filter": text}])


@pytest.mark.parametrize("text, matches", [
    ('comm == "a-rather-long-p"', [LONG[:15]]),
    ('comm ~ "a-rather-long-[op]*"', [LONG[:15]]),
    ('comm ~ "*sh"', ["bash"]),
    ('comm ~ "*long*"', [LONG[:15]]),
    ('comm ~ "7z*"', ["7zip"]),
])
def test_what_fits_matches(daemon, workload, text, matches):
    daemon.start("filter", workload, events=[{"event": LSEEK, "filter": text}])
    daemon.start("where", workload, **counting(LSEEK, text))
    workload.run(f"name={LONG} calls=1 name=bash calls=1 name=7zip calls=1")
    assert [line["comm"] for line in samples(daemon.collect("filter"))] == matches
    assert total(daemon.collect("where"), "hits_total") == len(matches)
