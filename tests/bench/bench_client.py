"""What the client adds to a stream, fed faster than any daemon would."""

import subprocess
import time

from harness import cpu_seconds, wait_until
from harness.scripted import ScriptedDaemon, encode, sample_line

LINE = encode(sample_line(123456789, time="2026-12-31T02:37:59.032835121Z", event="syscalls:sys_enter_lseek",
                          fields={"__syscall_nr": 8, "fd": 100, "offset": 123456789, "whence": 0}))
BLOCK_LINES, BLOCKS = 1000, 5000


def bench_client_pass_through(bench):
    scripted = ScriptedDaemon(bench)
    follower = scripted.spawn_client("follow", "s")
    bench.spawn("cat", stdin=follower.stdout, stdout=subprocess.DEVNULL)
    call = scripted.accept().stream()
    block, began = LINE * BLOCK_LINES, time.monotonic()
    for _ in range(BLOCKS):
        call.connection.sendall(block)
    seconds, cpu = time.monotonic() - began, cpu_seconds(follower.pid)
    follower.terminate()
    wait_until(lambda: follower.poll() == 0)
    bench.report("client, JSON into a pipe", len(block) * BLOCKS / seconds / 1e6, "MB/s", at_least=300)
    bench.report("client CPU per line", cpu / (BLOCK_LINES * BLOCKS) * 1e9, "ns")
