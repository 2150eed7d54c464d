"""Fields and names of real kernel events, from programs whose every argument is known."""

import os
import platform
import resource
import signal
import sys

import pytest
from harness import WORKLOAD, need_linux, need_tool, of_type, samples
from harness.metrics import total


def trace(daemon, events, code):
    return daemon.client("trace", "-e", events, "--", sys.executable, "-IS", "-c", code, status=0).lines


def test_a_failed_openat_has_a_signed_descriptor_and_a_named_error(daemon):
    code = "import os\ntry: os.open('/no/such/file', os.O_WRONLY | os.O_EXCL)\nexcept OSError: os._exit(0)"
    *_, enter, leave = samples(trace(daemon, "syscalls:sys_enter_openat,syscalls:sys_exit_openat", code))
    assert enter["fields"]["dfd"] == -100
    assert enter["fields"]["flags"] == os.O_WRONLY | os.O_EXCL | os.O_CLOEXEC
    assert enter["fields"]["filename"].startswith("0x")
    assert (leave["fields"]["ret"], leave["names"]) == (-2, {"ret": "ENOENT"})


def test_system_calls_and_signals_are_named(daemon):
    code = "import os; from signal import *; signal(SIGUSR1, SIG_IGN); os.kill(os.getpid(), SIGUSR1)"
    lines = samples(trace(daemon, "raw_syscalls:sys_enter,signal:signal_generate", code))
    [sent] = [line for line in lines if line["fields"].get("sig") == signal.SIGUSR1]
    call = lines[lines.index(sent) - 1]
    assert (call["names"], call["fields"]["args"][:2]) == ({"id": "kill"}, [call["pid"], signal.SIGUSR1])
    assert sent["names"]["sig"] == "SIGUSR1"


@pytest.fixture
def narrow_program(sandbox):
    """Calls getpid, close(-1) and exit, whose numbers mean writev, lstat and write to a 64-bit program."""
    if platform.machine() != "x86_64":
        pytest.skip("the program is written for x86")
    source, path = sandbox.path / "narrow.s", sandbox.path / "narrow"
    calls = (f"mov ${number}, %eax; mov ${first}, %ebx; int $0x80\n"
             for number, first in [(20, 0), (6, -1), (1, 0)])
    source.write_text(".globl _start\n_start:\n" + "".join(calls))
    sandbox.run(need_tool("gcc"), "-m32", "-nostdlib", "-static", source, "-o", path)
    try:
        sandbox.run(path)
    except OSError:
        pytest.skip("this kernel runs no 32-bit programs")
    return path


def test_system_calls_of_a_32_bit_program_are_named_by_its_own_numbers(daemon, narrow_program):
    code = f"import os; os.writev(1, []); os.execv({str(narrow_program)!r}, ['narrow'])"
    lines = samples(trace(daemon, "raw_syscalls:sys_*", code))[-9:]
    assert [line["names"]["id"] for line in lines] == [*["writev"] * 2, *["execve"] * 2, *["getpid"] * 2,
                                                       *["close"] * 2, "exit"]
    assert not any("regs_user" in line for line in lines)


def test_metrics_tell_a_32_bit_call_from_the_64_bit_one_of_its_number(daemon, narrow_program):
    code = f"import os; os.writev(1, []); os.execv({str(narrow_program)!r}, ['narrow'])"
    lines = daemon.client("trace", "--recipe", "syscall-latency", "--", sys.executable, "-c", code).lines
    for name in ("writev", "getpid"):
        assert total(lines, "perfstream_syscall_duration_seconds", "count", syscall=name) == 1


def test_enumerators_and_functions_are_named_by_the_running_kernel(daemon):
    lines = samples(trace(daemon, "timer:hrtimer_start,sched:sched_switch", "import time; time.sleep(0.02)"))
    assert {"function": "hrtimer_wakeup", "mode": "ABS"} in [line.get("names") for line in lines]
    assert {line["names"]["prev_state"] for line in lines if line["fields"].get("prev_state") == 1} == {"S"}


def test_socket_addresses_have_their_usual_notation(daemon):
    code = """import socket
server = socket.create_server(("127.0.0.9", 0))
client = socket.create_connection(server.getsockname(), source_address=("127.0.0.8", 0))
client.send(b"x"), server.accept()[0].recv(1)"""
    lines = samples(trace(daemon, "sock:inet_sock_set_state,tcp:tcp_probe", code))
    [connect] = [line["fields"] for line in lines if line["fields"]["daddr"] == "127.0.0.9"
                 and line["names"]["newstate"] == "TCP_SYN_SENT"]
    assert (connect["saddr"], connect["daddr_v6"]) == ("127.0.0.8", "::ffff:127.0.0.9")
    assert f"127.0.0.9:{connect['dport']}" in {line["fields"]["saddr"] for line in lines}


def test_addresses_that_system_calls_take_as_integers_are_hex(daemon):
    lines = samples(daemon.client("trace", "-e", "syscalls:sys_enter_mprotect,syscalls:sys_enter_brk",
                                  "--", WORKLOAD, "calls=1").lines)
    shown = {name: value for line in lines for name, value in line["fields"].items()}
    assert shown["start"].startswith("0x") and shown["brk"].startswith("0x") and shown["len"] > 0


def test_the_kernel_writes_sample_fields_in_the_order_they_are_read(daemon, sandbox, cgroup):
    """A field that is out of place would spoil those behind it."""
    fields = ("addr,id,stream_id,read,regs_user,stack_user,weight,data_src,transaction,regs_intr,"
              "phys_addr,cgroup,data_page_size,code_page_size")
    need_linux(5, 11)
    daemon.start("all", cgroup, events=["page-faults:u"], period=1, sample=fields.split(","))
    sandbox.run(*cgroup.wrapper, WORKLOAD, "calls=1")
    stream = daemon.collect("all")
    lines = samples(stream)
    counter = "ip" if platform.machine() == "x86_64" else "pc"
    assert len(lines) > 10 and not of_type(stream, "lost")
    for line in lines:
        assert line["regs_user"][counter] == line["regs_intr"][counter] == line["ip"]
        assert line["read"]["values"][0]["value"] > 0 and line["cgroup_id"] > 0
        assert (line["weight"], line["transaction"]) == (0, {"value": "0x0", "flags": [], "abort_code": 0})
        assert list(line["data_src"]) == ["value"] and line["data_src"]["value"] != "0x0"
    assert resource.getpagesize() in {line.get("code_page_size") for line in lines}
    assert any(line.get("stack_user") for line in lines)
