"""What `syscall:execve` and `syscall:execveat` say of a command."""

import errno
import os
import re

import pytest

from harness.calls import fields, trace_script

LIMIT = 16384
SECRET = "only-in-the-environment"


@pytest.mark.parametrize("program, ret", [("/bin/true", 0), ("/absent", -errno.ENOENT)])
def test_argv_is_whole_up_to_its_limit(daemon, program, ret):
    cases = [["name", "", "two words", "\u00e9"], ["w" * size for size in range(1020, 1028)], [""] * 3000,
             ["x" * (LIMIT - 1)], ["x" * (LIMIT - 3), "y"], ["x" * (LIMIT - 3), "yz"],
             ["x" * (LIMIT - 1), "y"], ["x" * 100000]]
    (daemon.sandbox.path / "cases").write_text(ascii(cases))
    lines, _ = trace_script(daemon, f"""
        for words in eval(open("cases").read()):
            if not os.fork():
                array = (ctypes.c_char_p * (len(words) + 1))(*(word.encode() for word in words))
                libc.execve(b"{program}", array, (ctypes.c_char_p * 2)(b"NAME={SECRET}"))
                os._exit(0)
            os.wait()
    """, "execve")
    assert fields(lines, "filename", "ret") == [(program, ret)] * len(cases)
    assert [line["fields"]["argv"] for line in lines] == [*cases[:5], cases[4], cases[3], cases[3]]
    assert [line.get("cut") for line in lines] == [None] * 5 + [["argv"]] * 3
    assert SECRET not in str(lines)


def test_exec_tells_its_parent_user_and_folder(daemon, sandbox):
    lines, script = trace_script(daemon, """
        if not os.fork():
            os.setuid(65534)
            libc.execv(untouched(b"/bin/true\\0"), (P * 3)(untouched(b"never\\0"), untouched(b"touched\\0")))
        os.wait()
    """, "execve")
    assert fields(lines, "filename", "argv", "ppid", "uid", "cwd", "ret") == [
        ("/bin/true", ["never", "touched"], script.pid, 65534, str(sandbox.path), 0)]


@pytest.mark.parametrize("first_line", ["#!/bin/true", "#!/bin/true -x y", "#!./inner option"])
def test_script_keeps_the_words_that_it_was_given(daemon, sandbox, first_line):
    for name, text in ("script", first_line), ("inner", "#!/bin/true other"):
        (sandbox.path / name).write_text(text + "\n")
        (sandbox.path / name).chmod(0o755)
    lines, _ = trace_script(daemon, 'os.execv("./script", ["own name", "./script", "last"])', "execve")
    assert fields(lines, "filename", "argv") == [("./script", ["own name", "./script", "last"])]
    assert "cut" not in lines[0]


@pytest.mark.parametrize("word, source", [("w" * 63, "bytes"), ("w" * 4000, "bytes"), ("own", "untouched")],
                         ids=["longer", "long", "untouched"])
def test_first_word_of_a_script_is_right_or_marked(daemon, sandbox, word, source):
    (sandbox.path / "script").write_text("#!/bin/true\n")
    (sandbox.path / "script").chmod(0o755)
    lines, _ = trace_script(daemon, f"""
        first = {source}(b"{word}" + bytes(1))
        libc.execv(b"script", (P * 3)(ctypes.cast(first, P), ctypes.cast(b"last", P)))
    """, "execve")
    kernel = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    expected = (["script", "last"], ["argv"]) if source == "untouched" and kernel < (6, 10) else (
        [word, "last"], None)
    assert (lines[0]["fields"]["argv"], lines[0].get("cut")) == expected


@pytest.mark.parametrize("fd, opened, name", [(9, "/bin/true", ""), (100, "/bin", "true")])
def test_execveat_names_a_descriptor_that_it_closes(daemon, fd, opened, name):
    lines, _ = trace_script(daemon, f"""
        os.dup2(os.open("{opened}", os.O_PATH), {fd}, inheritable=False)
        libc.execveat({fd}, b"{name}", (ctypes.c_char_p * 2)(b"true"), None, 0x1000)
    """, "execveat")
    assert fields(lines, "fd", "filename", "argv", "ret") == [(fd, name, ["true"], 0)]
    assert lines[0]["names"]["fd"] == os.path.realpath(opened)


def test_exec_from_a_second_thread_is_followed(daemon):
    lines, script = trace_script(daemon, """
        threading.Thread(target=os.execv, args=("/bin/sh", ["sh", "-c", "cd /dev; exit 3"])).start()
        threading.Event().wait()
    """, "execve", "chdir", "exited", status=3)
    assert [(line["event"], line["tid"], line["comm"]) for line in lines] == [
        (f"syscall:{name}", script.pid, "sh") for name in ("execve", "chdir", "exited")]
    assert fields(lines, "filename", "status") == [("/bin/sh", None), ("/dev", None), (None, 3)]
