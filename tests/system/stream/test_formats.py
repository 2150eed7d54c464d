"""Every format of the running kernel and of the corpus, beside libtraceevent's reading of it.

With `-rP`, pytest shows how many of them get all their names."""

import json
import re
import struct
import tarfile
from pathlib import Path

import pytest

import recording
from harness import Sandbox, corpus, need_root, private_mounts, program, samples

TABLE = re.compile(r"__print_(?:flags|symbolic)(?:_u64)?\([^,]*?REC->(\w+)")
STRING = re.compile(r'"(?:\\.|[^"\\])*"')
# An enumerator in a table's entry: a word in capitals. libtraceevent takes each for a number that it is not.
ENUMERATOR = re.compile(r"(?<![\w>])(?!REC\b|NULL\b)_*[A-Z][A-Za-z0-9_]*\b")


@pytest.fixture(scope="module")
def host():
    """tracefs's events folder, as mounted in the namespace of a process that waits."""
    need_root()
    with Sandbox() as box:
        tracefs = box.path / "tracefs"
        tracefs.mkdir()
        mounted = private_mounts(f"mount -t tracefs tracefs {tracefs} && echo")
        holder = box.spawn(*mounted, "sleep", "infinity")
        assert holder.stdout.readline()
        yield Path(f"/proc/{holder.pid}/root{tracefs}/events")


def compiled(sandbox, kernel, paths):
    leaks_are_libtraceevents = {"ASAN_OPTIONS": sandbox.env["ASAN_OPTIONS"] + ":detect_leaks=0"}
    result = sandbox.run(program("tests/tools/formats"), kernel, env=leaks_are_libtraceevents,
                         input="".join(f"{path}\n" for path in paths).encode())
    formats = [json.loads(line) for line in result.stdout.decode(errors="replace").split("\n")[:-1]]
    assert len(formats) == len(paths) > 0
    for each in formats:
        each["print"] = STRING.sub('""', Path(each["path"]).read_text().partition("print fmt:")[2])
    print(f"{sum(each['all_names'] for each in formats)} of {len(formats)} formats get all their names")
    return formats


def assert_libtraceevent_agrees(formats):
    """Returns how many names were compared."""
    compared = 0
    for each in formats:
        peer = {}
        for name, *place in each["peer_fields"]:
            peer.setdefault(name, place)
        ours = {name: place for name, *place in each["fields"]}
        assert all(ours.get(name) == place for name, place in peer.items()), each["path"]
        for trial in [] if ENUMERATOR.search(each["print"]) else each["trials"]:
            for name in trial["names"].values():
                # libtraceevent does not extend a field's sign, which shows in the bits that have no name.
                words = re.sub("0xffff[0-9a-f]+$", "", name).split()
                assert all(word in trial["text"] for word in words), (each["path"], trial)
                compared += 1
    return compared


def test_the_running_kernels_formats_get_every_name_that_it_knows(sandbox, host):
    # Other tests' probes come and go.
    paths = [path for system in host.iterdir() if not system.name.startswith("perfstream_")
             for path in system.glob("*/format")]
    formats = compiled(sandbox, "host", paths)
    known = {word for path in Path("/sys/kernel/btf").glob("*") for word in path.read_bytes().split(b"\0")}
    for each in formats:
        assert set(TABLE.findall(each["print"])) <= set(each["named"]), each["path"]
        # The compiler leaves out of BTF an enum that no variable has.
        unknown = [word for word in ENUMERATOR.findall(each["print"]) if word.encode() not in known]
        assert each["all_names"] or unknown, each["path"]
    assert assert_libtraceevent_agrees(formats) > 100


@pytest.mark.parametrize("kernel, long_size",
                         [("hammerhead", 4), ("flounder", 8), ("walleye", 8), ("picks", 8)])
def test_other_kernels_formats_lack_only_the_names_of_enumerators(sandbox, kernel, long_size):
    folder = corpus() / "tracefs-perfetto"
    for archive in folder.glob(f"*{kernel}*.tar.gz"):
        with tarfile.open(archive) as tar:
            wanted = [each for each in tar if each.name.endswith("/format") and each.isfile()]
            tar.extraction_filter = getattr(tarfile, "data_filter", None)
            tar.extractall(sandbox.path, wanted)
    paths = sorted(sandbox.path.glob("*/events/*/*/format")) or sorted((folder / kernel).glob("*.format"))
    formats = compiled(sandbox, long_size, paths)
    for each in formats:
        assert each["all_names"] or ENUMERATOR.search(each["print"]), each["path"]
    assert assert_libtraceevent_agrees(formats) > 0


def test_dma_map_sg_has_arrays_although_its_print_format_has_sizeof(sandbox, host):
    source = host / "dma/dma_map_sg/format"
    if not source.exists():
        pytest.skip("this kernel has no dma:dma_map_sg")
    text = source.read_text()
    offsets = {name: int(offset) for name, offset in re.findall(r"(\w+);\toffset:(\d+)", text)}
    raw = bytearray(128)
    arrays = {"phys_addrs": struct.pack("<2Q", 4096, 2**63), "lengths": struct.pack("<3I", 1, 2, 3)}
    for name, data in arrays.items():
        struct.pack_into("<HH", raw, offsets[name], len(raw), len(data))
        raw += data
    raw[offsets["dir"]] = 1
    number = int(re.search(r"ID: (\d+)", text)[1])
    attr = recording.attr(recording.TRACEPOINT, number, recording.FIELDS | recording.RAW)
    data = recording.pipe_form([recording.sample(1, rest=recording.raw(bytes(raw)))], [attr],
                               {recording.TRACING_DATA: recording.tracing_data("dma", [text])})
    [line] = samples(sandbox.client("replay", "-", input=data).lines)
    assert [line["fields"][name] for name in ("phys_addrs", "dma_addrs", "lengths")] == [
        [4096, str(2**63)], [], [1, 2, 3]]
    assert line["names"]["dir"] == "TO_DEVICE"
