"""What configure says on a system that is too old."""

from harness import SOURCE, need_tool


def test_configure_names_everything_that_is_too_old(sandbox):
    need_tool("cc")
    old = sandbox.path / "old"
    (old / "linux").mkdir(parents=True)
    (old / "linux/perf_event.h").write_text("enum { PERF_FORMAT_GROUP = 8 };\n")
    (old / "libbpf.pc").write_text("Name: libbpf\nDescription: as in Ubuntu 22.04\nVersion: 0.5.0\n")
    # configure refuses a source tree that has been configured in place, so it gets a view of this one.
    for name in ("configure", "build-aux", "proto"):
        (sandbox.path / name).symlink_to(SOURCE / name)
    result = sandbox.run("./configure", "--quiet", f"CPPFLAGS=-I{old}", cwd=sandbox.path,
                         env={"PKG_CONFIG_PATH": str(old)}, status=1)
    lacking = [line.strip() for line in result.stderr.splitlines() if line.startswith("  ")]
    assert len(lacking) == 2
    assert lacking[0] == "libbpf 1.0 or later (found 0.5.0)"
    assert "headers of Linux 6.0 or later" in lacking[1]
