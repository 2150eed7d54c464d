"""What the recipe `host` takes from the throughput of real servers."""

import re
import socket

from figures import interleave
from harness import Cgroup, Daemon, need_tool, wait_until
from harness.metrics import free_port
from harness.strace import NGINX_CONFIG
from measure import empty_hooks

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

    def traced(**spec):
        daemon.start("host", cgroup, history="64M", **spec)
        rate = untraced()
        assert daemon.stop("host")["samples"] > 0
        daemon.wait_for_holdings(idle)
        return rate

    def hooked():
        with empty_hooks(bench):
            return untraced()

    untraced()
    ours, hooks, profile, bare = interleave(ROUNDS, lambda: traced(recipe="host"), hooked,
                                            lambda: traced(recipe="profile", frequency=19), untraced)
    peer = ("untraced", bare)
    bench.report(f"{what} under `host`", ours, "requests/s", peer, ratio_at_least=0.95)
    bench.report("the same under an empty BPF program on each call", hooks, "requests/s", peer)
    bench.report("the same under the profile of `host` alone", profile, "requests/s", peer)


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
