"""`perfstream events` on a file: its static probes and its functions."""

import json

import pytest

from harness import PERFSTREAM, SOURCE, RpcError, Sandbox, need_tool

PROGRAM = """
#include <sys/sdt.h>
namespace shop { void buy(long) {} void sell(long) {} void sell(long, long) {} int stock; }
extern "C" { void pay_cash(int n) { STAP_PROBE1(till, paid, n); STAP_PROBE1(till, paid, 1); } }
extern "C" { static void pay_card(void) { STAP_PROBE(bank, asked); } }
int main() { pay_card(); }
"""


@pytest.fixture(scope="module")
def shop():
    with Sandbox() as box:
        box.run(need_tool("g++"), "-xc++", "-o", box.path / "shop", "-", input=PROGRAM.encode())
        yield box.path / "shop"


def listed(daemon, prefix, glob):
    events = daemon.call("event.list", glob=prefix + glob)["events"]
    assert all(event["name"].startswith(prefix) and event["kind"] == "probe" for event in events)
    return [event["name"].removeprefix(prefix) for event in events]


def test_static_probes_are_listed_once_each(daemon, shop):
    for glob, names in {"*": ["bank:asked", "till:paid"], "": ["bank:asked", "till:paid"], "none*": [],
                        "till:*": ["till:paid"], "*:a*": ["bank:asked"], "ask": ["bank:asked"]}.items():
        assert listed(daemon, f"usdt:{shop}:", glob) == names


def test_functions_are_listed_by_names_that_can_be_probed(daemon, shop):
    assert listed(daemon, f"uprobe:{shop}:", "pay_*") == ["pay_card", "pay_cash"]
    assert listed(daemon, f"uretprobe:{shop}:", "cash") == ["pay_cash"]
    assert listed(daemon, f"uprobe:{shop}:", "shop::*") == [
        "shop::buy", "shop::sell(long)", "shop::sell(long, long)"]
    for name in listed(daemon, f"uprobe:{shop}:", "*"):
        assert daemon.call("event.describe", name=f"uprobe:{shop}:{name}")["kind"] == "probe"


def test_the_client_takes_a_relative_path(daemon, shop):
    result = daemon.client("events", "--json", "usdt:./shop:till:*", cwd=shop.parent)
    assert [json.loads(line)["name"] for line in result.text.splitlines()] == [f"usdt:{shop}:till:paid"]


def test_bash_completes_a_files_probes(daemon, sandbox, shop):
    script = 'source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _perfstream; echo "${COMPREPLY[@]}"'
    result = sandbox.run("bash", "-c", script, SOURCE / "client/cli/perfstream.bash", PERFSTREAM, "--socket",
                         daemon.socket, "trace", "-e", "usdt", ":", shop, ":", "till", ":", "p")
    assert result.text == "paid\n"


def test_a_listing_past_the_limit_is_refused(daemon, sandbox):
    names = [f"f{n}" for n in range(20_000)]
    text = "".join(f".type {name}, @function\n{name}: nop\n" for name in [*names, "other"])
    sandbox.run("gcc", "-shared", "-nostdlib", "-xassembler", "-o", sandbox.path / "many", "-",
                input=text.encode())
    assert listed(daemon, f"uprobe:{sandbox.path}/many:", "f*") == sorted(names)
    with pytest.raises(RpcError, match="more than 20000 names"):
        listed(daemon, f"uprobe:{sandbox.path}/many:", "*")


def test_a_file_that_cannot_be_listed_is_an_error(daemon, shop):
    for glob, message in {f"usdt:{shop}.gone:*": "No such file", "uprobe:/etc/passwd:*": "no ELF program",
                          "usdt:*": "usdt:PATH:", "uprobe:*": "path"}.items():
        with pytest.raises(RpcError) as caught:
            daemon.call("event.list", glob=glob)
        assert message in caught.value.message
