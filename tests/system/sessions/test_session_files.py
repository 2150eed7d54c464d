"""Sessions from sessions.d: loading, reloading only the difference, and files that are wrong."""

import json

import pytest
from harness import LSEEK, PERFSTREAMD, Code, numbers, refused, samples, wait_until


@pytest.fixture
def daemon(make_daemon):
    return make_daemon(launch=False)


def check(daemon, status):
    result = daemon.sandbox.run(PERFSTREAMD, "--check", "--config-dir", daemon.config_dir, status=status)
    return result.text + result.stderr


def config_errors(daemon):
    return wait_until(lambda: daemon.status()["config_errors"], "a configuration error")


def test_file_starts_a_session_named_after_it(daemon, workload, spec):
    daemon.write_session_file("web.json", spec)
    daemon.write_session_file("other.json", spec | {"name": "given name"})
    for leftover in ("web.json~", "web.json.dpkg-old", ".web.json.swp", ".#web.json"):
        daemon.write_session_file(leftover, "not a session")
    daemon.launch()
    assert [daemon.wait_for_session(name)["origin"] for name in ("web", "given name")] == ["file"] * 2
    assert len(daemon.sessions()) == 2 and not daemon.status()["config_errors"]
    workload.run("calls=2")
    assert numbers(daemon.collect("web")) == [0, 1]


def test_files_work_as_people_save_them(daemon, spec):
    plain = json.dumps(spec | {"backlog": "64M"}, indent=2) + "\n"
    variants = {
        "crlf": plain.replace("\n", "\r\n"),
        "bom": "\ufeff" + plain,
        "comments": "// café\r\n/* two\nlines */\n" + plain.replace(",\n", ", // why\n") + "// end",
        "blank": "\n\n" + plain.replace("\n", "\n\n"),
        "lower": plain.replace("64M", "64m"),
        "iec": plain.replace("64M", "64MiB"),
    }
    for name, text in variants.items():
        daemon.write_session_file(f"{name}.json", text)
    check(daemon, 0)
    daemon.launch()
    for name in variants:
        assert daemon.wait_for_session(name)["backlog"] == 64 << 20


def test_reload_applies_only_the_difference(daemon, workload, spec):
    names = ("same", "reworded", "changed", "removed")
    paths = {name: daemon.write_session_file(f"{name}.json", spec) for name in names}
    daemon.launch()
    before = {name: daemon.wait_for_session(name)["id"] for name in names}
    before["api"] = daemon.start("api", workload)["id"]
    workload.run("calls=2")
    daemon.write_session_file("reworded.json", "// a comment\n" + json.dumps(dict(reversed(spec.items()))))
    daemon.write_session_file("changed.json", spec | {"backlog": "1M"})
    daemon.write_session_file("added.json", spec)
    paths["removed"].unlink()
    daemon.reload()

    daemon.wait_for_session("added")
    wait_until(lambda: daemon.wait_for_session("changed")["backlog"] == 1 << 20, "the new version")
    workload.run("calls=2")
    after = {name: info["id"] for name, info in daemon.sessions().items()}
    assert after.keys() == {"same", "reworded", "changed", "added", "api"}
    assert {name for name in after if after[name] == before.get(name)} == {"same", "reworded", "api"}
    assert numbers(daemon.collect("same")) == [0, 1, 2, 3]
    assert numbers(daemon.collect("changed")) == [2, 3]


BROKEN = {
    "syntax": ('{\n  "events": ["%s"],\n  "pids": [PID]\n  "ring": "1M"\n}\n' % LSEEK, ["web.json:4"]),
    "misspelt key": ('{\n  "events": ["%s"],\n  "pids": [PID],\n  "baclog": "1M"\n}\n' % LSEEK,
                     ["web.json:4", '"baclog"', '"backlog"']),
    "bad size": ('{\r\n  "events": ["%s"],\r\n  "ring": "lots",\r\n  "pids": [PID]\r\n}\r\n' % LSEEK,
                 ["web.json:3", "lots"]),
    "unknown event": ('{\n  "pids": [PID],\n  "events": ["sched:sched_swich"]\n}\n',
                      ["web.json:3", "sched:sched_switch"]),
    "empty": ("", ["web.json"]),
}


@pytest.mark.parametrize("fault", BROKEN)
def test_broken_file_is_located_and_the_others_run(daemon, workload, spec, fault):
    text, words = BROKEN[fault]
    daemon.write_session_file("web.json", text.replace("PID", str(workload.pid)))
    daemon.write_session_file("zebra.json", spec)
    report = check(daemon, 1)
    daemon.launch()
    daemon.wait_for_session("zebra")
    (error,) = config_errors(daemon)
    for word in words:
        assert word in report and word in error and word in daemon.log
    assert {name: info["state"] for name, info in daemon.sessions().items()} == {"zebra": "running",
                                                                                 "web": "failed"}
    assert daemon.status("web")["reason"] == error


@pytest.mark.parametrize("fault", ["syntax", "unknown event", "bad filter"])
def test_old_version_keeps_running_until_a_broken_file_is_mended(daemon, workload, spec, fault):
    daemon.write_session_file("web.json", spec)
    daemon.launch()
    old = daemon.wait_for_session("web")
    broken = BROKEN[fault][0] if fault in BROKEN else json.dumps(
        spec | {"events": [{"event": LSEEK, "filter": 'comm == "workload'}]})
    daemon.write_session_file("web.json", broken.replace("PID", str(workload.pid)))
    assert "web.json" in check(daemon, 1)
    for replace_worker in (daemon.reload, daemon.kill_worker):
        replace_worker()
        assert "web.json" in config_errors(daemon)[0]
        workload.run("calls=1")
        assert daemon.status("web")["id"] == old["id"]
    assert numbers(daemon.subscribe("web").take(2)) == [0, 1]
    daemon.write_session_file("web.json", spec)
    daemon.reload()
    assert not daemon.status()["config_errors"] and daemon.status("web")["id"] == old["id"]


def test_a_renamed_file_that_breaks_later_keeps_its_session(daemon, spec):
    daemon.write_session_file("old.json", spec | {"name": "kept"})
    daemon.launch()
    old = daemon.wait_for_session("kept")
    folder = daemon.config_dir / "sessions.d"
    (folder / "old.json").rename(folder / "new.json")
    daemon.reload()
    daemon.write_session_file("new.json", "{")
    daemon.reload()
    assert config_errors(daemon) and daemon.status("kept")["id"] == old["id"]


def test_a_cursor_at_the_end_of_a_replaced_session_leads_to_the_new_one(daemon, spec):
    daemon.write_session_file("web.json", spec)
    daemon.launch()
    old = daemon.wait_for_session("web")
    daemon.write_session_file("web.json", spec | {"backlog": "1M"})
    daemon.reload()
    wait_until(lambda: daemon.status("web")["id"] != old["id"], "the new version")
    end = daemon.subscribe("web", f"{old['id']}:0").finish()[-1]
    with refused(Code.CURSOR):
        daemon.subscribe("web", f"{old['id']}:{end['seq']}")


def test_check_does_not_pass_a_mistyped_folder(sandbox):
    result = sandbox.run(PERFSTREAMD, "--check", "--config-dir", sandbox.path / "absent", status=1)
    assert "absent: No such file" in result.stderr


def test_two_files_cannot_have_one_name(daemon, spec):
    daemon.write_session_file("first.json", spec | {"name": "twin"})
    daemon.write_session_file("second.json", spec | {"name": "twin", "backlog": "1M"})
    assert "second.json" in check(daemon, 1)
    daemon.launch()
    assert "twin" in config_errors(daemon)[0]
    assert daemon.wait_for_session("twin")["backlog"] != 1 << 20


def test_odd_things_in_the_folder_do_not_stop_the_daemon(daemon, spec):
    (daemon.sessions_dir / "folder.json").mkdir()
    (daemon.sessions_dir / "dangling.json").symlink_to("nowhere")
    daemon.write_session_file("huge.json", b" " * (20 << 20))
    daemon.write_session_file("latin\udce9.json", spec)
    daemon.write_session_file("utf16.json", json.dumps(spec).encode("utf-16"))
    daemon.write_session_file("web.json", spec)
    daemon.launch()
    daemon.wait_for_session("web")
    assert "huge.json" in " ".join(config_errors(daemon))


def test_file_removed_while_the_daemon_was_down_does_not_come_back(daemon, workload, spec):
    gone = daemon.write_session_file("gone.json", spec)
    daemon.write_session_file("kept.json", spec)
    daemon.launch()
    daemon.wait_for_session("gone")
    daemon.wait_for_session("kept")
    daemon.terminate()
    gone.unlink()
    daemon.launch()
    daemon.wait_for_session("kept")
    assert daemon.sessions().keys() == {"kept"}
    workload.run("calls=1")
    lines = daemon.collect("kept")
    assert lines[1].get("where") == "restart" and len(samples(lines)) == 1
