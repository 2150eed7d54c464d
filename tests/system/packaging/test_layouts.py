"""tests/layouts: a layout that one worker leaves to the next cannot change without its version."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

SOURCE = Path(__file__).resolve().parents[3]
HEADER = "daemon/durable/layout.h"
FILES = {
    HEADER: "/* ROW(PART, 1, 1) */\n"
            "#define DURABLE_LAYOUT(id, ...) typedef void layout_of_##id(__VA_ARGS__)\n",
    "daemon/part.c": '#include "durable/layout.h"\n'
                     "struct inner { int first, second; enum { ON, OFF } mode; char name[16]; long wide; };\n"
                     "struct outer { struct inner rows[4]; char flag; short tail; };\n"
                     "DURABLE_LAYOUT(PART, struct outer, char (*)[128]);\n",
    "tests/layouts.txt": "",
}


def layouts(*arguments, **environment):
    return subprocess.run([SOURCE / "tests/layouts", *arguments], text=True, stdout=subprocess.PIPE,
                          env={**os.environ, **environment})


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.fixture
def tree(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert layouts("--update", tmp_path).returncode == 0
    return tmp_path


def test_no_layout_has_changed_without_its_version():
    result = layouts()
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize("old, new", [
    ("first, second", "second, first"),
    ("int first", "unsigned first"),
    ("ON, OFF", "OFF, ON"),
    ("[16]", "[15]"),
    ("short tail", "char in_padding; short tail"),
    ("short tail; }", "short tail; } __attribute__((packed))"),
    ("[128]", "[256]"),
])
def test_changed_layout_with_its_old_version_fails(tree, old, new):
    edit(tree / "daemon/part.c", old, new)
    result = layouts(tree)
    assert result.returncode == 1 and f"raise it to 2 in {HEADER}" in result.stdout


def test_change_is_recorded_only_once_its_version_is_raised(tree):
    edit(tree / "daemon/part.c", "[16]", "[32]")
    assert layouts("--update", tree).returncode == 1
    edit(tree / HEADER, "1, 1", "1, 2")
    assert [layouts(*options, tree).returncode for options in ([], ["--update"], [])] == [1, 0, 0]


def test_renamed_struct_is_the_same_layout(tree):
    edit(tree / "daemon/part.c", "inner", "renamed")
    assert layouts(tree).returncode == 0


@pytest.mark.skipif(not shutil.which("clang"), reason="needs clang")
def test_hash_is_the_same_with_another_compiler_for_arm64(tree):
    assert layouts(tree, CC="clang --target=aarch64-linux-gnu").returncode == 0
