"""How many requests the start of a session makes of the keeper."""

import os

from harness import of_type, samples


def test_requests_do_not_grow_with_the_processes_on_the_host(sandbox, make_daemon, workload):
    daemon, observer = make_daemon(), make_daemon()

    def requests(name):
        """The keeper takes each request with one recvmsg."""
        observer.start(name, pids=[daemon.pid], events=["syscalls:sys_exit_recvmsg"])
        daemon.start(name, workload)
        lines = observer.collect(name)
        assert not of_type(lines, "lost")
        return sum(line["pid"] == daemon.pid for line in samples(lines))

    few = requests("few")
    for _ in range(300):
        sandbox.spawn("sleep", "600")
    many = requests("many")
    # Each CPU takes a ring and events.
    limit = 48 + 6 * os.cpu_count()
    assert 0 < few <= limit and 0 < many <= limit
