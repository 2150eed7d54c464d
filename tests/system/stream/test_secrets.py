"""No secret of a command line, no environment and no data leaves the daemon."""

import pytest
from harness import Code, refused, samples, wait_until
from harness.faults import python
from harness.metrics import MetricsDaemon, series

SECRET = "hunter2"
EXEC = "syscall:execve"


def assert_absent(data, secret=SECRET):
    assert secret.encode() not in data and secret.encode().hex().encode() not in data


def argvs(lines):
    return [line["fields"]["argv"] for line in samples(lines) if line["event"] == EXEC]


def trace(daemon, *options, **keys):
    return daemon.client("trace", "-e", EXEC, *options, **keys)


def test_secrets_are_masked_also_in_a_script_and_a_failed_exec(daemon):
    script = f"env API_KEY={SECRET} /absent --password {SECRET} --keyboard us db://me:{SECRET}@host; :"
    result = trace(daemon, "--sample", "raw", "--", "/bin/sh", "-c", script)
    assert_absent(result.stdout)
    failed = ["/absent", "--password", "***", "--keyboard", "us", "db://me:***@host"]
    assert argvs(result.lines) == [["/bin/sh", "-c", script.replace(SECRET, "***")],
                                   ["env", "API_KEY=***", *failed], failed]


@pytest.mark.parametrize("start, shown", [("--token=", "--token=***"), ("db://me:", "db://me:***")])
def test_a_secret_that_is_cut_is_masked(daemon, start, shown):
    result = trace(daemon, "--", "/bin/true", "x" * 16000, f"{start}{SECRET * 100}@host")
    assert_absent(result.stdout)
    [line] = samples(result.lines)
    assert line["cut"] == ["argv"] and line["fields"]["argv"][2:] == [shown]


def test_a_url_that_is_tried_as_a_path_is_masked(daemon):
    url, shown = f"db://me:{SECRET}@host/a", "db://me:***@host/a"
    program = python("import os, sys\n"
                     "url = sys.argv[1]\n"
                     "os.access('key=a:b', 0)\n"
                     "try: os.rename(url, url + '2')\n"
                     "except OSError: pass\n"
                     "try: os.execv(url, [url])\n"
                     "except OSError: pass")
    result = daemon.client("trace", "-e", "syscall:%file", "--", *program, url)
    assert_absent(result.stdout)
    fields = [line["fields"] for line in samples(result.lines)]
    assert any(one.get("filename") == "key=a:b" for one in fields)
    assert [one["newname"] for one in fields if one.get("oldname") == shown] == [shown + "2"]
    assert [one["argv"] for one in fields if one.get("filename") == shown] == [[shown]]


def test_masks_that_are_longer_than_their_secrets_all_fit(daemon):
    [line] = samples(trace(daemon, "--", "/bin/true", *["pw=a"] * 3000, cwd="/usr").lines)
    assert line["fields"]["argv"][1:] == ["pw=***"] * 3000 and line["fields"]["cwd"] == "/usr"
    assert "cut" not in line


def test_patterns_are_added_and_masking_is_turned_off(daemon):
    command = ("--", "/bin/true", "MY_DSN=a", "-pb", "--token=c")
    assert argvs(trace(daemon, "--mask", "*_dsn,-p", *command).lines)[0][1:] == [
        "MY_DSN=***", "-p***", "--token=***"]
    assert argvs(trace(daemon, "--no-mask", *command).lines) == [list(command[1:])]
    assert "cannot be combined" in trace(daemon, "--no-mask", "--mask", "x", *command, status=2).stderr


@pytest.mark.parametrize("mask", ["false", 0, [1], [""]])
def test_a_bad_mask_is_refused(daemon, workload, mask):
    with refused(Code.PARAMS, "mask"):
        daemon.start("s", workload, mask=mask)


def test_no_filter_can_guess_a_secret(daemon):
    command = ("--", "/bin/true", f"--key={SECRET}")
    assert not argvs(trace(daemon, "--filter", f'argv ~ "*{SECRET}*"', *command).lines)
    assert argvs(trace(daemon, "--filter", 'argv ~ "*--key=*"', *command).lines)


def test_labels_conditions_and_snapshots_see_only_the_mask(sandbox, cgroup):
    daemon = MetricsDaemon(sandbox)
    counter = {"kind": "counter", "event": EXEC}
    daemon.start("s", cgroup, events=[EXEC], recorder=True,
                 triggers=[{"name": "exec", "event": EXEC, "after": 0}],
                 metrics=[counter | {"name": "all_total", "labels": {"argv": "fields.argv"}},
                          counter | {"name": "guessed_total", "labels": {"comm": "comm"},
                                     "where": f"fields.argv ~ '*{SECRET[1:]}*'"}])
    stream = daemon.subscribe("s")
    sandbox.run(*cgroup.wrapper, "/bin/true", "--secret", SECRET)
    stream.take(1, "snapshot")
    assert wait_until(lambda: daemon.scrape().values("all_total", argv="/bin/true --secret ***"))
    assert_absent(daemon.scrape().body)
    assert argvs(daemon.client("snapshot", "s").lines) == [["/bin/true", "--secret", "***"]]
    stored = b"".join(path.read_bytes() for path in daemon.state_dir.rglob("*") if path.is_file())
    assert b'"--secret","***"' in stored
    assert_absent(stored)
    assert not series(daemon.collect("s"), "guessed_total")


def test_the_environment_and_data_never_appear(daemon, sandbox):
    """Unmasked and with the raw records, so this is about what the kernel hands over."""
    program = python("import os, socket, sys\n"
                     "data = os.environb[b'PLAIN']\n"
                     "fd = os.open(sys.argv[1], os.O_RDWR | os.O_CREAT)\n"
                     "os.write(fd, data); os.writev(fd, [data]); os.pread(fd, 99, 0)\n"
                     "a, b = socket.socketpair(type=socket.SOCK_DGRAM)\n"
                     "a.send(data); b.recvfrom(99); a.sendmsg([data]); b.recvmsg(99)\n"
                     "try: os.execve('/absent', ['absent'], {'PLAIN': data})\n"
                     "except OSError: os.execve('/bin/true', ['true'], {'PLAIN': data})")
    result = daemon.client("trace", "-e", "syscall:*", "--no-mask", "--sample", "raw", "--", *program,
                           sandbox.path / "data", env={"PLAIN": SECRET})
    assert {f"syscall:{name}" for name in ("write", "writev", "pread64", "sendto", "recvmsg")} <= {
        line["event"] for line in samples(result.lines)}
    assert argvs(result.lines)[1:] == [["absent"], ["true"]]
    assert_absent(result.stdout)
    assert_absent(result.stdout, "PLAIN=")
