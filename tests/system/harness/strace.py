"""Runs real programs under `strace -f` and a `syscall:*` session at once, and holds one against the other."""

import collections
import functools
import http.client
import os
import re
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

from .cgroup import Cgroup
from .environment import PATIENCE, need_tool, wait_until
from .lines import of_type, samples
from .metrics import free_port

CALL = re.compile(r"(\w+)\((.*?)(?: <unfinished \.\.\.>)?\)\s+= (\S+)(?: (E[A-Z_]+))?")
STRING = re.compile(r'"((?:\\x..)*)"')
NUMBER = re.compile(r"(0x[0-9a-f]+|-?\d+)(?: /\* ([\w|]+) \*/)?")
NUMBERS = re.compile(rf"{NUMBER.pattern}(?:\|{NUMBER.pattern})*")
# strace prints the arguments of these in another order, or in another form than they have in registers.
REARRANGED = ("clone", "clone3", "rt_sigreturn", "restart_syscall")

NGINX_CONFIG = """
daemon off; worker_processes 2; pid {folder}/nginx.pid; error_log stderr;
events {{}}
http {{
    access_log {folder}/access.log;
    client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder};
    uwsgi_temp_path {folder}; scgi_temp_path {folder};
    server {{ listen 127.0.0.1:{port}; root {folder}; }}
}}
"""
MAKEFILE = """
all.txt: one.txt two.txt
\tcat $^ > $@ && mkdir out && ln -s ../$@ out/link && mv one.txt 'out/a name' && rm two.txt
%.txt: Makefile
\tsed 's/all/$*/' $< | sort > $@
"""


def _split(text):
    """At the commas that lie outside all brackets. Strings are in hex, so they hold none."""
    parts, depth = [""], 0
    for letter in text:
        depth += (letter in "([{") - (letter in ")]}")
        if letter == "," and not depth:
            parts.append("")
        else:
            parts[-1] += letter
    return [part.strip() for part in parts if part]


def _strings(text):
    return [bytes.fromhex(each.replace("\\x", "")).decode(errors="replace") for each in STRING.findall(text)]


def _number(value):
    text = str(value)
    return int(text, 8) if re.fullmatch(r"0\d+", text) else int(text, 0)


def _same_number(theirs, ours):
    """The two may differ in whether they take a register as signed, and an `int` has 32 bits."""
    theirs, ours = _number(theirs), _number(ours)
    return (theirs - ours) % (1 << (32 if max(abs(theirs), abs(ours)) < 1 << 32 else 64)) == 0


def _flags(text):
    """strace joins some flags into one name, as the C headers do, and has the other name of one signal."""
    text = re.sub(r"(FUTEX_\w+)_PRIVATE\b", r"\1|FUTEX_PRIVATE_FLAG", text)
    return set(text.replace("SIGIO", "SIGPOLL").split("|"))


def _compare_argument(theirs, ours, name, compared):
    is_number = isinstance(ours, int) or isinstance(ours, str) and NUMBER.fullmatch(ours)
    if isinstance(ours, list) and theirs.startswith('["'):
        compared["argv"] += 1
        return _strings(theirs) == ours
    if STRING.fullmatch(theirs) and not is_number:
        compared["strings"] += 1
        return _strings(theirs) == [ours]
    if port := re.search(r'sin_port=htons\((\d+)\)|sin_port="\\x(..)\\x(..)"', theirs):
        compared["addresses"] += 1
        return ours == f"127.0.0.1:{port[1] or int(port[2] + port[3], 16)}"
    if NUMBERS.fullmatch(theirs) and is_number:
        numbers, names = zip(*NUMBER.findall(theirs))
        compared["numbers"] += 1
        if name and all(names):
            compared["names"] += 1
            if _flags(name) != _flags("|".join(names)):
                return False
        return _same_number(sum(map(_number, numbers)), ours)
    return True


def _compare_call(row, line, keys, compared):
    name, arguments, ret, error = CALL.match(row).groups()
    fields, names = line["fields"], line.get("names", {})
    assert line["event"] == f"syscall:{name}", (row, line)
    if error:
        compared["errors"] += 1
        assert names["ret"] == error or (error.startswith("ERESTART") and fields["ret"] < 0), (row, line)
    elif ret == "?":
        assert line.get("unfinished"), (row, line)
    elif name not in REARRANGED[2:]:
        assert _same_number(ret, fields["ret"]), (row, line)
    for key, theirs in zip(keys, _split(arguments) if name not in REARRANGED else ()):
        assert _compare_argument(theirs, fields.get(key), names.get(key), compared), f"{key}: {row} {line}"
    compared["calls"] += 1


def compare(sandbox, daemon, command, meanwhile=lambda: None):
    """Fails unless each thread made the same calls for both. Returns how much of each kind was compared."""
    cgroup = Cgroup(sandbox)
    daemon.start("calls", cgroup, events=["syscall:*"])
    strace = sandbox.spawn(need_tool("strace"), "-ff", "-o", sandbox.path / "strace", "-qq", "-xx", "-X",
                           "verbose", "-s", "4096", "-e", "signal=none", *cgroup.wrapper, *command)
    meanwhile()
    assert strace.wait(PATIENCE) == 0, strace.log.read_text()
    lines = daemon.collect("calls")
    assert not [line for line in of_type(lines, "lost") if line["count"] != 0]

    ours, compared = collections.defaultdict(list), collections.Counter()
    for line in samples(lines):
        ours[line["tid"]].append(line)
    theirs = {int(path.suffix[1:]): path.read_text().splitlines() for path in sandbox.path.glob("strace.*")}
    assert ours.keys() == theirs.keys()
    # The first task joins the cgroup in the wrapper, so it is compared from the command's exec on.
    first = samples(lines)[0]["tid"]
    del ours[first][:[line["event"] for line in ours[first]].index("syscall:execve")]
    del theirs[first][:[index for index, row in enumerate(theirs[first]) if row.startswith("execve(")][1]]

    @functools.cache
    def argument_names(event):
        names = [field["name"] for field in daemon.call("event.describe", name=event)["fields"]]
        return names[:names.index("ret")]

    for tid, rows in theirs.items():
        for row, line in zip(rows, ours[tid], strict=True):
            _compare_call(row, line, argument_names(line["event"]), compared)
    return compared


def compare_python(sandbox, daemon):
    compared = compare(sandbox, daemon, [sys.executable, "-I", "-c", "import json"])
    assert compared["strings"] > 50 and compared["errors"] > 5 and compared["names"] > 50, compared


def compare_make(sandbox, daemon):
    (sandbox.path / "Makefile").write_text(MAKEFILE)
    compared = compare(sandbox, daemon, [need_tool("make"), "-s", "-j2", "-C", sandbox.path])
    assert compared["argv"] > 10 and compared["strings"] > 100, compared


def compare_nginx(sandbox, daemon):
    port, config = free_port(), sandbox.path / "nginx.conf"
    config.write_text(NGINX_CONFIG.format(folder=sandbox.path, port=port))
    (sandbox.path / "page").write_text("hello")

    def status(path):
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
        try:
            connection.request("GET", path)
            return connection.getresponse().status
        except ConnectionRefusedError:
            return None
        finally:
            connection.close()

    def load():
        wait_until(lambda: status("/page"), "nginx to answer")
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(status, ["/page", "/missing"] * 100)) == [200, 404] * 100
        os.kill(int((sandbox.path / "nginx.pid").read_text()), signal.SIGQUIT)

    compared = compare(sandbox, daemon, [need_tool("nginx"), "-e", "stderr", "-c", config], load)
    assert compared["addresses"] > 200 and compared["strings"] > 200 and compared["errors"] > 100, compared


PROGRAMS = (compare_python, compare_make, compare_nginx)
