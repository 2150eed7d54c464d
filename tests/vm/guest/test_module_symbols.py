"""Frames in a kernel module."""

from harness import need_tool, samples, wait_until


def test_a_module_that_is_loaded_during_a_session_has_symbols(daemon, cgroup, sandbox):
    def frames_of_a_new_device():
        stream = daemon.subscribe("stacks", "now")
        sandbox.run(*cgroup.wrapper, "unshare", "--net", need_tool("ip"), "link", "add", "type", "dummy")
        last = daemon.status("stacks")["last_seq"]
        stream.until(lambda line: line.get("seq", 0) >= last)
        return {frame.get("symbol") for line in samples(stream.lines) for frame in line["stack"]
                if frame.get("dso") == "[dummy]"}

    daemon.start("stacks", cgroup, events=["percpu:percpu_alloc_percpu"], call_graph="fp")
    sandbox.run(*cgroup.wrapper, "unshare", "--net", "true")
    assert daemon.subscribe("stacks").take(1)[0]["stack"][0]["symbol"]
    assert "[dummy]" not in sandbox.run("cat", "/proc/kallsyms").text
    sandbox.run(need_tool("modprobe"), "dummy", "numdummies=0")
    assert wait_until(frames_of_a_new_device, "a frame in the module") == {"dummy_dev_init"}
