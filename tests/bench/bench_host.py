"""What the recipe `host` takes from the throughput of real servers."""

import re
import socket

from figures import interleave
from harness import Cgroup, Daemon, need_tool, wait_until
from harness.metrics import free_port
from harness.strace import NGINX_CONFIG

ROUNDS = 9


def answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def compare(bench, what, port, server, load, rate_pattern):
    """Only the server is in the traced cgroup. Each traced round has a session of its own, so the untraced
    rounds run with no program attached."""
    daemon, cgroup = Daemon(bench), Cgroup(bench)
    idle = daemon.holdings()
    bench.spawn(*cgroup.wrapper, *server)
    wait_until(lambda: answers(port), f"{what} to listen")

    def untraced():
        return float(re.search(rate_pattern, bench.run(*load).text)[1])

    def traced():
        daemon.start("host", cgroup, recipe="host", history="64M")
        rate = untraced()
        assert daemon.stop("host")["samples"] > 0
        daemon.wait_for_holdings(idle)
        return rate

    untraced()
    ours, theirs = interleave(ROUNDS, traced, untraced)
    bench.report(f"{what} under `host`", ours, "requests/s", ("untraced", theirs), ratio_at_least=0.95)


def bench_nginx(bench):
    port, config = free_port(), bench.path / "nginx.conf"
    config.write_text(NGINX_CONFIG.format(folder=bench.path, port=port)
                      .replace("worker_processes 2", "worker_processes 1"))
    (bench.path / "page").write_text("x" * 1000)
    bench.path.chmod(0o755)
    compare(bench, "nginx and wrk", port, [need_tool("nginx"), "-e", "stderr", "-c", config],
            [need_tool("wrk"), "-t1", "-c32", "-d1s", f"http://127.0.0.1:{port}/page"],
            r"(?s)\A(?!.*Non-2xx).*Requests/sec: +([\d.]+)")


def bench_redis(bench):
    port = free_port()
    compare(bench, "Redis and redis-benchmark", port,
            [need_tool("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", "",
             "--dir", bench.path, "--logfile", bench.path / "redis.log"],
            [need_tool("redis-benchmark"), "-p", port, "-t", "get", "-n", 60_000, "--csv"],
            r'"GET","([\d.]+)"')
