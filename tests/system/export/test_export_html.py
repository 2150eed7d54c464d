"""The page, as a browser shows it. Its figures are held against `query` on the same file."""

import collections
import json
import random
import re
import shlex

import pytest
from harness import PERFSTREAM, Cgroup, Sandbox, of_type
from harness.browser import Browser
from harness.exports import END, HOSTILE, SESSION, encode, sample, span
from harness.made_history import time_text

START = 1_798_682_400 * 10**9
SECOND = 10**9
UNITS = ["web.service", "db.service", "it's \"odd\".scope", "/batch", None]
FAILED = "ret < 0 && ret != EAGAIN"
PLAIN = "a;b <script>&amp;]]>\"'\\ \\x1b[2J\\n\\x00\\u202e\uffff é😀"


def call(name, duration=1000, error=None, stack=(), **fields):
    line = sample(*stack, event=f"syscall:{name}", fields={"ret": 0, "duration": duration} | fields)
    if error:
        line["fields"]["ret"] = {"ENOENT": -2, "EAGAIN": -11, "EACCES": -13}[error]
        line["names"] = {"ret": error}
    return line


def at(seconds, line, unit=None):
    time = START + round(seconds * SECOND)
    return line | {"ts": time - START + SECOND, "time": time_text(time)} | (
        {"cgroup" if unit[0] == "/" else "unit": unit} if unit else {})


def mixed_lines(count):
    chance = random.Random(18)

    def duration():
        return int(2 ** chance.uniform(8, 31))

    def stack():
        return ["main", *chance.choices(["parse", "query", "sys_read"], k=chance.randint(1, 3))]

    kinds = [
        lambda: sample(*stack()),
        lambda: span(duration(), *stack()),
        lambda: call("read", duration(), chance.choice([None, "EAGAIN"]), stack()),
        lambda: call("openat", duration(), chance.choice([None, "ENOENT", "EACCES"]), stack(),
                     filename=f"/etc/{chance.randrange(3)}"),
        lambda: call("execve", duration(), None, stack(), filename="/bin/ls",
                     argv=["ls", str(chance.randrange(4))]),
    ]
    # Half lie on the edges of bins.
    times = sorted(round(chance.uniform(0, 300), chance.choice([0, 6])) for _ in range(count))
    return [at(time, chance.choice(kinds)(), chance.choice(UNITS)) for time in times]


@pytest.fixture(scope="module")
def browser():
    with Sandbox() as sandbox:
        (sandbox.path / "blank.html").write_text("<!DOCTYPE html>")
        yield Browser(sandbox, sandbox.path / "blank.html")


class Page:
    def __init__(self, sandbox, browser, data, *options, piped=False):
        self.sandbox, self.browser = sandbox, browser
        self.stream, self.path = sandbox.path / "stream.jsonl", sandbox.path / "incident.html"
        self.stream.write_bytes(data)
        self.stderr = sandbox.client("export", "-o", self.path, *options, "-" if piped else self.stream,
                                     input=data * piped, env={"TZ": "UTC"}).stderr
        browser.events.clear()
        browser.open(self.path)

    def texts(self, selector):
        return self.browser.evaluate(f"[...document.querySelectorAll({json.dumps(selector)})]"
                                     ".filter(each => each.checkVisibility()).map(each => each.textContent)")

    def rows(self, section):
        self.browser.evaluate(f"for (let more; (more = document.querySelector('#{section} .more'));) "
                              "more.click()")
        return self.browser.evaluate(f"[...document.querySelectorAll('#{section} tbody tr')].map(row => "
                                     "[...row.cells].map(cell => "
                                     "(cell.querySelector('summary') || cell).innerText.trim()))")

    def totals(self):
        return dict(zip(self.texts("#totals dt"), self.texts("#totals dd")))

    def frames(self, section):
        return self.browser.evaluate(f"[...document.querySelectorAll('#{section} .flame button')]"
                                     ".map(each => each.title)")

    def choose(self, selector, text):
        self.browser.evaluate(f"""{{ const menu = document.querySelector({json.dumps(selector)});
            menu.selectedIndex = [...menu.options].findIndex(each => each.text === {json.dumps(text)});
            menu.dispatchEvent(new Event('change')); }}""")

    def drag(self, start, end):
        self.browser.evaluate("scrollTo(0, 0)")
        self.browser.drag("overlay", start, end)

    def selected_lines(self):
        """What the command on the page prints."""
        program, *words = shlex.split(self.texts("#query")[0])
        assert program == "perfstream"
        return self.sandbox.run(PERFSTREAM, *words).stdout

    def assert_quiet(self):
        assert self.browser.complaints() == []
        assert [url for url in self.browser.requests() if url != "data:,"] == [self.path.as_uri()]


@pytest.fixture
def show(sandbox, browser):
    pages = []

    def show(lines, *options):
        data = lines if isinstance(lines, bytes) else encode([SESSION, *lines, END])
        pages.append(Page(sandbox, browser, data, *options))
        return pages[-1]

    yield show
    if pages:
        pages[-1].assert_quiet()


def number(text):
    return int(text.replace(",", ""))


def nanoseconds(text):
    value, unit = text.split()[:2]
    sizes = {"ns": 1, "µs": 1e3, "ms": 1e6, "s": 1e9, "min": 60e9}
    return pytest.approx(float(value) * sizes[unit], rel=0.005)


def summed(pairs):
    sums = collections.Counter()
    for key, count in pairs:
        sums[key] += count
    return sums


def assert_figures_equal_query(page):
    data = page.selected_lines()

    def ask(*question, of=None):
        answer = page.sandbox.client("query", "--file", "-", *question, input=data).stdout
        return [row for row in of_type(map(json.loads, answer.splitlines()), "row") if row.get("of") == of]

    events = {row["by"]["event"]: row["count"] for row in ask("--by", "event")}
    [spans] = ask("--by", "name", "--sum", "duration", of="span")
    assert {name: number(count) for count, _, name in page.rows("events")} == events | {
        "off-cpu (span)": spans["count"]}

    failures = {f"{row['names']['ret']} openat {row['by']['path']} in app": row["count"]
                for row in ask("--where", FAILED, "--by", "ret,path")}
    assert summed((row[2], number(row[0])) for row in page.rows("failures")) == failures
    commands = {" ".join(row["by"]["argv"]): row["count"]
                for row in ask("-e", "syscall:execve", "--by", "argv")}
    assert summed((row[2], number(row[1])) for row in page.rows("commands")) == commands

    totals = page.totals()
    assert [number(totals[name]) for name in ("Samples", "Spans", "Failures", "Commands")] == [
        sum(events.values()), spans["count"], sum(failures.values()), sum(commands.values())]
    assert number(page.texts(".lane.total > span > span")[1]) == sum(events.values()) + spans["count"]

    lines = list(map(json.loads, data.splitlines()))
    durations = [line.get("fields", line).get("duration", 0) for line in lines]
    assert [nanoseconds(row[0]) for row in page.rows("slowest")] == sorted(durations)[:-11:-1]

    [calls] = ask("-e", "syscall:*", "--sum", "duration", "--hist", "duration")
    waited, count = re.fullmatch(r"all: (.*) in (.*) waits, 100.0%", page.frames("waiting")[0]).groups()
    assert (nanoseconds(waited), number(count)) == (calls["sum"], calls["count"])
    heat = page.browser.evaluate("tallyBy(data.latency, item => groupOf(item) ? undefined : bucketOf(item))")
    assert {2 ** (row["key"] - 1): row["count"] for row in heat} == {
        low: count for low, _, count in calls["buckets"]}

    in_parse = sum(line.get("event") == "cpu-clock" and line["stack"][-2]["symbol"] == "parse"
                   for line in lines)
    frames = page.frames("running")
    assert frames[0] == f"all: {events['cpu-clock']:,} samples, 100.0%"
    assert f" {in_parse:,} samples" in next(each for each in frames if each.startswith("parse:"))
    return sum(events.values())


def test_figures_equal_those_of_query_before_and_after_narrowing(show):
    page = show(mixed_lines(6000))
    counts = [assert_figures_equal_query(page)]
    page.drag(0.62, 0.21)
    assert "--since 2026-12-31T02:01:03Z --until 2026-12-31T02:03:07Z" in page.texts("#query")[0]
    counts.append(assert_figures_equal_query(page))
    for unit in ("db.service", UNITS[2], "/batch", "(no unit)"):
        page.choose("#unit", unit)
        counts.append(assert_figures_equal_query(page))
    assert counts[0] > 2 * counts[1] > 4 * max(counts[2:])
    page.browser.mouse("reset", click=True)
    assert number(page.totals()["Samples"]) == counts[0]


def test_order_of_the_pieces_changes_no_figure(show):
    lines = [line | {"seq": seq} for seq, line in enumerate(mixed_lines(900), 1)]
    page = show(encode([SESSION, *lines[600:], END, SESSION, *lines[:400], SESSION, *lines[300:600]]))
    page.drag(0.3, 0.8)
    assert_figures_equal_query(page)
    assert not page.texts("#incomplete")


def test_keyboard_alone_narrows_and_zooms(show):
    page = show([at(second, sample("main", "late" if second > 2 else "early"), UNITS[second % 2])
                 for second in range(300)])
    keys = page.browser.keys
    keys(["Tab", "ArrowDown"])
    assert page.totals() == {"Samples": "150"} and "db.service" in page.texts("#query")[0]
    keys(["Tab", "Enter", "ArrowRight", "ArrowRight"])
    keys(["PageDown", "ArrowLeft"], shift=True)
    assert page.texts("#stretch") == ["02:00:01 – 02:00:11 (10 s)"] and page.totals() == {"Samples": "10"}
    keys(["Tab"] * 3 + ["ArrowDown"] * 3 + ["ArrowRight"])
    assert page.texts("#running .frame-details") == ["early: 2 samples, 20.0%"]
    keys(["Enter"])
    assert [frame.split(":")[0] for frame in page.frames("running")] == ["all", "app", "main", "early"]
    keys(["Escape"])
    assert len(page.frames("running")) == 5


def test_real_commands_and_failures_are_shown(sandbox, daemon, show):
    group = Cgroup(sandbox)
    daemon.start("s", group, events=["syscall:execve", "syscall:exited", "syscall:openat"])
    stream = daemon.spawn_client("follow", "s", "--from", "start")
    first = stream.stdout.readline()
    sandbox.run(*group.wrapper, "cat", "/no such/file", status=1)
    daemon.stop("s")
    page = show(first + stream.stdout.read())
    assert [row[1:] for row in page.rows("commands")] == [["1", "cat '/no such/file'"]]
    assert {"ENOENT openat /no such/file in cat", "cat exited with status 1"} <= {
        " ".join(row[2].split()) for row in page.rows("failures")}


def test_missing_locale_files_share_a_row_and_failures_can_be_found(show):
    paths = ["/usr/lib/locale/C/LC_TIME", "/usr/lib/locale/C/LC_NAME", "/usr/lib/locale.conf"]
    page = show([at(0, call("openat", 5, "ENOENT", filename=path)) for path in paths])
    assert [row[::2] for row in page.rows("failures")] == [["2", "ENOENT openat /usr/lib/locale/* in app"],
                                                           ["1", "ENOENT openat /usr/lib/locale.conf in app"]]
    page.browser.keys(["Tab", "Tab", *".conf"])
    assert [row[0] for row in page.rows("failures")] == ["1"]


def test_query_of_a_history_reaches_no_further_than_the_page(sandbox, browser):
    gap = {"type": "gap", "where": "unrecorded", "since": time_text(START - 86400 * SECOND),
           "until": time_text(START)}
    lines = [SESSION, gap, at(2, sample()), at(1001, sample()), END]
    page = Page(sandbox, browser, encode(lines), piped=True)
    assert page.texts("#query") == [f"perfstream query s --since {time_text(START + 2 * SECOND)} "
                                    f"--until {time_text(START + 1001 * SECOND + 1)}"]
    assert page.rows("gaps") == [["2026-12-30 02:00:00.000", "02:00:00.000", "unrecorded", "unknown"]]
    assert "not on record" in page.texts("#incomplete")[0]


def test_only_the_parts_with_data_are_shown(show):
    assert show([at(0, sample("main"))]).texts("h2") == [
        "Events over time", "Where it ran", "Events by name", "The lines behind these figures"]
    page = show([at(0, call("read"))])
    assert page.texts("h2")[1:-2] == ["Slowest calls and waits"] and page.texts("#heat")


def test_stream_without_a_wall_clock_is_drawn_by_its_own(show):
    page = show([sample("main", ts=(5 + second) * SECOND) for second in range(200)])
    page.drag(0.001, 0.249)
    assert page.texts("#stretch") == ["5.0 s – 55.0 s (50 s)"] and page.totals() == {"Samples": "50"}
    assert "--since" not in page.texts("#query")[0] and "no wall clock" in page.texts("#query-help")[0]


def test_names_stay_text(show):
    text = HOSTILE + "</script><!--<img src=x>"
    plain = PLAIN + "</script><!--<img src=x>"
    lines = [sample(text, comm=text), sample(event=text), span(9, text, name=text, labels={text: text}),
             call("openat", 5, "ENOENT", [text], filename=text), call("execve", argv=[text]),
             {"type": "lost", "where": "<img src=x>", "count": 1}]
    page = show(encode([SESSION | {"name": text, "host": text}, *(at(0, line, text) for line in lines),
                        at(0, sample()), END]))
    assert page.texts("h1") == [f"{plain} on {plain}"]
    assert page.rows("failures")[0][2:] == [f"ENOENT openat {plain} in app", plain]
    assert page.rows("commands")[0][2] == "'" + plain.replace("'", "'\\''") + "'"
    assert page.rows("slowest")[1][2] == f"{plain} {plain}={plain} in app"
    assert page.frames("running")[3].startswith(plain) and page.frames("waiting")[3].startswith(plain)
    page.choose("#unit", plain)
    assert page.totals()["Samples"] == "4" and "\\x1b" in page.texts("#query")[0]
    assert page.browser.evaluate("[document.scripts.length, document.images.length]") == [2, 0]
    assert not re.search("[\0\x1b\u202e]", "".join(page.texts("header, main")))
    assert show([], "--title", b"<b>\xff").texts("h1") == ["<b>\ufffd"]


def test_stream_without_samples_says_so(show):
    page = show([{"type": "lost", "where": "kernel", "count": 7}])
    assert page.texts(".notice") == ["This stream has no samples or spans, so there is nothing to draw.",
                                     "The stream is incomplete: lost 7 samples (kernel 7)."]
    assert "has no samples or spans" in page.stderr


def test_stream_that_is_cut_off_says_so(show):
    page = show(encode([SESSION, at(0, sample("main")), at(1, sample("main"))])[:-9])
    assert "cut short" in page.texts("#incomplete")[0] and page.totals() == {"Samples": "1"}


def test_gaps_are_marked_where_they_lie(show):
    page = show([at(0, sample()), at(20, sample()), {"type": "lost", "where": "kernel", "count": 5},
                 at(30, sample()),
                 {"type": "lost", "where": "paused", "count": None, "ts": 51 * SECOND, "until": 101 * SECOND},
                 at(149, sample()), END, SESSION | {"id": "b2"}, at(180, sample()), at(199, sample())])
    assert page.rows("gaps") == [["02:00:20.000", "02:00:30.000", "kernel", "5 samples"],
                                 ["02:00:50.000", "02:01:40.000", "paused", "unknown"],
                                 ["02:02:29.000", "02:03:00.000", "unrecorded", "unknown"]]
    whole, pause = page.browser.box("overlay"), page.browser.box("byId('holes').children[1]")
    assert [(pause[side] - whole["left"]) / whole["width"] for side in ("left", "right")] == pytest.approx(
        [0.25, 0.5], abs=0.005)
    assert page.totals()["Lost samples"] == "≥ 5"
    page.drag(0.01, 0.2)
    assert page.totals()["Lost samples"] == "5"


def thinned(since, until, count, unit, **subject):
    return {"type": "lost", "where": "thinned", "count": count, "ts": round((since + 1) * SECOND),
            "until": round((until + 1) * SECOND), "unit": unit} | (subject or {"event": "syscall:openat"})


def test_thinned_lines_are_no_gap_and_are_counted_as_query_counts_them(show):
    def failure(second, unit):
        return at(second, call("openat", 5, "ENOENT", filename="/a"), unit)

    page = show([failure(0, "loud.service"), failure(1, "calm.service"), thinned(1, 8, 812, "loud.service"),
                 failure(150, "loud.service"), thinned(150, 155, 40, "loud.service"),
                 thinned(150, 155, 7, "silent.service", name="runqueue"), failure(199, "calm.service")])
    assert not page.texts("#incomplete, #gaps, .hole") and "incomplete" not in page.stderr
    assert re.search("859 lines .* syscall:openat of loud.service", page.texts("#thinned")[0])
    assert page.totals().items() >= {"Samples": "4", "Failures": "≥ 4", "Thinned out": "859"}.items()
    assert {row[3]: row[0] for row in page.rows("failures")} == {"loud.service": "≥ 2", "calm.service": "2"}
    assert page.rows("events") == [["4", "852", "", "syscall:openat"], ["0", "7", "", "runqueue (span)"]]
    assert [row[2:4] for row in page.rows("units")] == [["2", "852"], ["0", "7"], ["2", "–"]]
    for stretch, count in (((0.02, 0.5), 812), ((0.3, 0.6), 0), ((0.76, 0.9), 47)):
        page.drag(*stretch)
        lost = of_type(map(json.loads, page.selected_lines().splitlines()), "lost")
        assert number(page.totals()["Thinned out"]) == sum(line["count"] for line in lost) == count
    page.choose("#unit", "silent.service")
    assert page.totals()["Thinned out"] == "7" and page.totals()["Failures"] == "0"


def test_flood_before_the_first_line_of_a_window_is_placed_by_the_wall_clock(show):
    page = show([thinned(100, 105, 9, "a.service"), at(101, sample()), at(300, sample())])
    for stretch, count in (((0.01, 0.1), "9"), ((0.1, 0.9), "0")):
        page.drag(*stretch)
        assert page.totals()["Thinned out"] == count


def test_endless_floods_keep_their_sum_and_their_place(show):
    page = show([at(0, sample()), *(thinned(second, second + 1, 3, "a.service") for second in range(39999)),
                 at(39999, sample())])
    assert page.totals()["Thinned out"] == "119,997" and "were joined" in page.texts("#notes")[0]
    page.drag(0.001, 0.499)
    assert number(page.totals()["Thinned out"]) == pytest.approx(60000, rel=0.02)


def reading(second, seq, counts, name="wait_seconds", **labels):
    return at(second, {"type": "metric", "seq": seq, "name": name, "kind": "histogram", "labels": labels,
                       "unit": "seconds", "count": sum(counts), "sum": 1,
                       "buckets": list(zip([1e-6, 1e-3, "+Inf"], counts))})


def metric_tiles(page):
    tiles = page.browser.evaluate("heatMaps.at(-1).tiles().map(t => [t.from, t.to, t.low, t.count])")
    return sorted(map(tuple, tiles))


def test_histograms_of_metrics_have_a_heat_map(show):
    lines = [reading(60, 1, [5, 1, 0], device="a"), reading(60, 2, [2, 0, 0], device="b"),
             reading(120, 3, [5, 4, 2], device="a"), reading(180, 4, [0, 0, 9], name="<b>"),
             reading(300, 5, [6, 4, 2], device="a")]
    page = show(encode([SESSION | {"started": time_text(START)}, *lines, END]))
    assert not page.texts(".notice") and page.texts("#metric-name") == ["wait"] and page.stderr == ""
    assert metric_tiles(page) == [(0, 60, 0, 7), (0, 60, 1000, 1), (61, 120, 1000, 3), (61, 120, 10**6, 2),
                                  (240, 300, 0, 1)]
    answer = page.sandbox.client("query", "--file", page.stream, "--hist", "duration").stdout
    assert {row["name"]: row["count"] for row in of_type(map(json.loads, answer.splitlines()), "row")} == {
        "wait_seconds": 14, "<b>": 9}
    page.choose("#metric", "<b>")
    assert page.texts("#metric-name") == ["<b>"] and metric_tiles(page) == [(121, 180, 10**6, 9)]


def test_total_from_before_the_window_is_not_drawn(show):
    page = show([reading(0, 70, [900, 0, 0]), reading(300, 71, [901, 0, 0])])
    assert [tile[3] for tile in metric_tiles(page)] == [1]
    assert "leaves out 1 metric line," in page.texts("#notes")[0]


def test_stream_full_of_gaps_keeps_their_sum(show):
    page = show([line for second in range(10000)
                 for line in (at(second, sample()), {"type": "lost", "where": "kernel", "count": 3})])
    assert page.totals()["Lost samples"] == "30,000" and "gaps were joined" in "".join(page.texts("#notes"))


def test_flood_is_gathered_and_hides_nothing_else(show):
    """Every line of the flood has a long path and a stack of its own."""
    flood = [at(number / 100, call("openat", 1000 + number, "ENOENT", ["main", f"f{number}" * 40],
                                   filename=f"/{number}" * 100), "flood.service") for number in range(24000)]
    late = [at(240, call("openat", 9, "EACCES", filename="/etc/app.conf"), "web.service")]
    common = [at(241, call("openat", 9, "ENOENT", filename="/common"), "flood.service")] * 50
    page = show(late + flood + common)
    assert page.path.stat().st_size <= 10**7
    assert page.totals()["Failures"] == "24,051"
    assert page.frames("waiting")[0].endswith("in 24,000 waits, 100.0%")
    notes = "".join(page.texts("#notes"))
    assert "the rarest failures were gathered" in notes and "the rarest stacks of waits" in notes
    rarer, second = [page.texts(f"#failures tbody tr:nth-child({row}) td") for row in (1, 2)]
    assert "(rarer ones)" in rarer[2] and f"{rarer[0]} failures in all" in notes
    assert (second[0], second[2]) == ("≥ 50", "ENOENT openat /common in app")
    page.choose("#unit", "web.service")
    assert page.rows("failures") == [["1", "", "EACCES openat /etc/app.conf in app"]]


def test_list_of_the_slowest_has_no_hole_when_room_is_short(show):
    lines = [at(number // 10, call("read", 10**6 * (1 + number % 10), None, [f"{number}x" * 50] * 12))
             for number in range(3990)]
    page = show(lines)
    page.drag(0.5, 0.5)
    listed = [row[0] for row in page.rows("slowest")]
    assert 0 < len(listed) < 10 and listed == [f"{10 - rank} ms" for rank in range(len(listed))]
    assert f"no room for others of up to {10 - len(listed)} ms" in page.texts("#slowest .heading p")[0]


def test_many_busy_units_cost_detail_of_time_and_not_of_stacks(show):
    """Each line is alone in its unit and bin."""
    line = '{"type":"sample","event":"cpu-clock","ts":%d,"unit":"u%d","comm":"app"}\n'
    lines = "".join(line % ((5 + second) * SECOND, unit) for second in range(390) for unit in range(520))
    page = show(encode([SESSION]) + lines.encode() + encode([END]))
    assert page.frames("running") == ["all: 202,800 samples, 100.0%", "app: 202,800 samples, 100.0%"]
    assert page.texts("#bin-key")[0].startswith("A bar is 5 s") and "rarer" not in page.texts("#notes")[0]


def test_units_and_events_beyond_the_limits_are_gathered(show):
    page = show([at(number / 50, sample(event=f"e{number}"), f"u{number}") for number in range(5000)])
    assert page.totals() == {"Samples": "5,000"}
    assert page.texts("#units tbody tr:first-child td")[::2] == ["(other units)", "904"]
    assert page.texts("#events tbody tr:first-child td")[::2] == ["2,952", "(others)"]
