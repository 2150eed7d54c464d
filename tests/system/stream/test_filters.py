"""Kernel filters hold for the values that lines show, or are refused with the cause."""

import operator
import random
import sys
import tempfile

import pytest
from harness import BUILD, LSEEK, WORKLOAD, Code, numbers, refused, samples

SIGNS = {"==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le, ">": operator.gt,
         ">=": operator.ge, "&": operator.and_}
OPENAT = "syscalls:sys_enter_openat"
GETPRIORITY = "syscalls:sys_enter_getpriority"

# Makes a system call with each pair of whole registers on its input. No descriptor of these is open.
CALLER = """import ctypes, sys
libc = ctypes.CDLL(None)
for line in sys.stdin:
    first, second = (ctypes.c_ulong(int(word)) for word in line.split())
    libc.getpriority(first, second) if sys.argv[1] == "getpriority" else libc.lseek(first, second, 77)
"""


def edges(least, most, rng):
    near = [least, least + 1, -101, -100, -99, -1, 0, 1, 2, 100, most // 2, most // 2 + 1, most - 1, most]
    return [value for value in near if value >= least] + [rng.randint(least, most) for _ in range(4)]


@pytest.mark.parametrize("event, field, least, most", [
    (GETPRIORITY, "who", -2**31, 2**31 - 1),
    (LSEEK, "fd", 0, 2**32 - 1),
    (LSEEK, "offset", -2**63, 2**63 - 1),
], ids=["int", "unsigned int", "off_t"])
def test_an_argument_is_compared_as_it_is_shown(daemon, sandbox, cgroup, event, field, least, most):
    rng = random.Random(2)
    values = edges(least, most, rng)
    # What lies above a narrow argument in its register is no part of it.
    registers = [value % 2**64 if field == "offset" else value % 2**32 | above << 32
                 for value in values for above in (0, 2**32 - 1, rng.getrandbits(32))]
    shown = [value for value in values for _ in range(3)]
    tests = [(sign, value, rng.choice(["", "!"])) for sign in SIGNS for value in rng.sample(values, 6)]
    ours = "whence == 77" if event == LSEEK else "which == 77"
    for index, (sign, value, negation) in enumerate(tests):
        text = f"{negation}{field} {sign} {value} && {ours}"
        daemon.start(f"s{index}", cgroup, events=[{"event": event, "filter": text}], ring="64K", backlog="1M")
    calls = "".join(f"{each} 0\n" if field == "fd" else f"77 {each}\n" for each in registers)
    sandbox.run(*cgroup.wrapper, sys.executable, "-c", CALLER, event.split("_")[-1], input=calls.encode())
    for index, (sign, value, negation) in enumerate(tests):
        received = [int(line["fields"][field]) for line in samples(daemon.collect(f"s{index}"))]
        assert received == [each for each in shown if bool(SIGNS[sign](each, value)) != bool(negation)], (
            sign, value, negation)


def test_brackets_negation_and_strings_keep_their_meaning(daemon, workload):
    text = '!(offset<2||offset>=8)&&(comm~"work*" || comm == \')\') && !(offset & 0x1) || offset==011'
    daemon.start("s", workload, events=[{"event": LSEEK, "filter": text}])
    workload.run("calls=12")
    assert numbers(daemon.collect("s")) == [2, 4, 6, 9]


def test_a_mask_may_hold_the_sign_bit(daemon, workload):
    text = f"!(ret & {2**63:#x})"
    daemon.start("s", workload, events=[{"event": "syscalls:sys_exit_lseek", "filter": text}])
    workload.run("calls=3")
    assert [line["fields"]["ret"] for line in samples(daemon.collect("s"))] == [0] * 3


def test_an_address_is_written_as_lines_show_it(daemon):
    code = "import socket; [socket.create_server((f'127.0.0.{host}', 0)) for host in (8, 9)]"
    lines = daemon.client("trace", "-e", "sock:inet_sock_set_state", "--filter", 'saddr == "127.0.0.9"',
                          "--", sys.executable, "-c", code).lines
    assert {line["fields"]["saddr"] for line in samples(lines)} == {"127.0.0.9"}


def test_a_device_is_written_as_lines_show_it(daemon):
    def devices(*options):
        with tempfile.NamedTemporaryFile(dir=BUILD) as file:
            lines = daemon.client("trace", "-e", "filemap:mm_filemap_add_to_page_cache", *options,
                                  "--", "cp", WORKLOAD, file.name).lines
        return [line["fields"]["s_dev"] for line in samples(lines)]

    if not (written := devices()):
        pytest.skip("the build folder's file system has no page cache")
    assert set(devices("--filter", f's_dev == "{written[-1]}"')) == {written[-1]}
    assert written[-1] not in devices("--filter", f's_dev != "{written[-1]}"')


@pytest.mark.parametrize("event, text, cause", [
    (LSEEK, 'comm == "workload', "is not closed"),
    (LSEEK, "fd == 1 and offset == 1", '&& || at "and'),
    (LSEEK, "fd == 1 & offset == 1", "expected one of"),
    (LSEEK, "fd == 1)", ") too many"),
    (LSEEK, "(fd == 1", 'expected ")"'),
    (LSEEK, "fd == 1 &&", "missing at the end"),
    (LSEEK, "fd 1", "expected one of"),
    (LSEEK, "fd == -1", "from 0 to 4294967295"),
    (LSEEK, "offset == 9223372036854775808", "to 9223372036854775807"),
    (LSEEK, "offset == 09", "octal"),
    (LSEEK, "offset ~ 1", "a pattern in quotes"),
    (LSEEK, "comm == workload", "in quotes"),
    (LSEEK, 'comm < "a"', "==, != and ~"),
    (LSEEK, "common_nothing == 1", "this kernel refuses it"),
    (OPENAT, 'filename == "/etc/passwd"', "filename.ustring"),
    (OPENAT, " || ".join(["dfd == -100"] * 20), "fewer comparisons"),
    (OPENAT, 'filename.ustring ~ "/etc/*" && flags == mode', "only the kernel can read"),
    ("sock:inet_sock_set_state", "newstate == TCP_SYN_SNT", 'did you mean "TCP_SYN_SENT"'),
    ("sock:inet_sock_set_state", "saddr == 0x7f000001", "takes an address"),
    ("sock:inet_sock_set_state", 'saddr == "127.0.0"', "an address such as"),
    ("filemap:mm_filemap_add_to_page_cache", 's_dev == "8:0000000000000017"', "a device's numbers"),
    ("sched:sched_switch", "prev_pid < 5000000000", "to 2147483647"),
    ("sock:inet_sock_set_state", "saddr_v6 == 1", "cannot compare"),
], ids=lambda value: value[-24:])
def test_a_filter_that_cannot_work_is_refused_with_its_cause(daemon, cgroup, event, text, cause):
    with refused(Code.PARAMS, "bad filter", cause):
        daemon.start("s", cgroup, events=[{"event": event, "filter": text}])
    assert not daemon.sessions()
