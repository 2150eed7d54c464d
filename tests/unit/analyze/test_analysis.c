#include "durable/durable.h"
#include "proto/util/json_get.h"
#include "proto/util/quantity.h"
#include "server/prometheus/exposition.h"
#include "tests/support/analysis_rig.h"

#include <event2/buffer.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#define FEED(rig, ...) rig_feed(rig, &(struct rig_hit){ __VA_ARGS__ })
#define PAIR(keys) "`pairs`: [{`name`: `p`, `start`: `test:begin`, `end`: `test:finish`, " keys "}]"
#define COUNTER(keys) "`metrics`: [{`name`: `n_total`, `kind`: `counter`, `event`: `test:begin`, " keys "}]"

static struct rig *rig_of(const char *keys)
{
	struct error error;
	struct rig *rig = rig_new(keys, &error);

	if (!rig) {
		fail_msg("%s", error.message);
		abort();
	}
	return rig;
}

/* Each line's values for the comma-separated keys, with ` for a double quote and ";" after each line. */
static void assert_lines(struct rig *rig, const char *keys, const char *expected)
{
	struct json_object *lines = rig_lines(rig);
	char *text, key[32];
	size_t size;
	FILE *out = open_memstream(&text, &size);

	for (size_t i = 0; i < array_length(lines); i++) {
		const char *space = "";

		for (const char *at = keys; sscanf(at, "%31[^,]", key) == 1;
		     at += strlen(key), at += *at == ',') {
			struct json_object *value = member(json_object_array_get_idx(lines, i), key);

			if (value)
				fprintf(out, "%s%s", space,
					json_object_to_json_string_ext(value,
								       JSON_C_TO_STRING_NOSLASHESCAPE));
			space = value ? " " : space;
		}
		fputc(';', out);
	}
	fclose(out);
	for (char *at = text; (at = strchr(at, '"'));)
		*at = '`';
	assert_string_equal(text, expected);
	free(text);
}

static void assert_ends_with_lines(struct rig *rig, const char *keys, const char *expected)
{
	analysis_finish(rig->analysis, 0);
	assert_lines(rig, keys, expected);
	rig_free(rig);
}

static void pairs_match_by_key_across_cpus(void **state)
{
	struct rig *rig = rig_of(PAIR("`key`: [`fields.id`, `fields.name`], `threshold`: `10ns`"));

	(void)state;
	FEED(rig, RIG_BEGIN, 100, .tid = 1, .cpu = 0, .id = 7, .name = "a", .comm = "first",
	     .unit = "u.service");
	FEED(rig, RIG_BEGIN, 110, .tid = 2, .cpu = 1, .id = 7, .name = "b", .comm = "second");
	FEED(rig, RIG_BEGIN, 120, .tid = 2, .cpu = 1, .id = 8, .name = "a");
	FEED(rig, RIG_FINISH, 129, .tid = 9, .cpu = 1, .id = 8, .name = "a");
	FEED(rig, RIG_FINISH, 130, .tid = 9, .cpu = 0, .id = 7, .name = "b");
	FEED(rig, RIG_FINISH, 150, .tid = 9, .cpu = 1, .id = 7, .name = "a", .comm = "other");
	FEED(rig, RIG_FINISH, 160, .tid = 9, .cpu = 1, .id = 7, .name = "a");
	assert_ends_with_lines(rig, "start,ts,duration,tid,comm,unit",
			       "110 130 20 2 `second`;100 150 50 1 `first` `u.service`;");
}

static void span_labels_read_both_ends(void **state)
{
	struct rig *rig =
		rig_of(PAIR("`key`: `tid`, `threshold`: 0, `labels`: {`path`: `start.fields.path`, "
			    "`arg`: `start.fields.args[1]`, `result`: `names.ret`, `was`: `start.comm`, "
			    "`is`: `comm`, `unit`: `unit`}"));

	(void)state;
	FEED(rig, RIG_BEGIN, 1, .tid = 5, .path = "/etc/x", .args = { 3, UINT64_MAX }, .comm = "sh");
	FEED(rig, RIG_FINISH, 2, .tid = 5, .path = "no", .ret = -2, .comm = "ls");
	assert_ends_with_lines(
		rig, "labels",
		"{`path`:`/etc/x`,`arg`:`18446744073709551615`,`result`:`ENOENT`,`was`:`sh`,`is`:`ls`};");
}

static void a_spans_task_may_be_neither_of_the_running_ones(void **state)
{
	struct rig *rig = rig_of(PAIR("`key`: `fields.target`, `threshold`: 0, "
				      "`task`: {`tid`: `fields.target`, `comm`: `start.fields.name`}"));

	(void)state;
	FEED(rig, RIG_BEGIN, 1, .tid = 5, .target = 7, .name = "a\xff", .comm = "waker", .unit = "u.service");
	FEED(rig, RIG_FINISH, 2, .tid = 6, .target = 7, .comm = "previous");
	assert_ends_with_lines(rig, "pid,tid,comm,unit,bytes", "7 `a\xef\xbf\xbd` {`comm`:`61ff`};");
}

static void idle_task_pairs_with_nothing(void **state)
{
	static const char *const specs[] = { PAIR("`key`: `tid`, `threshold`: 0"),
					     PAIR("`key`: `pid`, `threshold`: 0"),
					     PAIR("`key`: `fields.target`, `threshold`: 0") };

	(void)state;
	for (size_t i = 0; i < 3; i++) {
		struct rig *rig = rig_of(specs[i]);

		for (int32_t tid = 0; tid < 2; tid++) {
			FEED(rig, RIG_BEGIN, 10, .tid = tid, .target = tid, .cpu = 0);
			FEED(rig, RIG_FINISH, 20 + tid, .tid = tid, .target = tid, .cpu = 1);
		}
		assert_ends_with_lines(rig, "duration", "11;");
	}
}

static void gaps_break_open_pairs(void **state)
{
	struct rig *rig = rig_of(PAIR("`key`: `tid`, `threshold`: 0"));

	(void)state;
	FEED(rig, RIG_BEGIN, 20, .tid = 1);
	analysis_gap_until(rig->analysis, 0);
	FEED(rig, RIG_FINISH, 25, .tid = 1);
	analysis_gap_until(rig->analysis, 40);
	FEED(rig, RIG_BEGIN, 39, .tid = 1);
	FEED(rig, RIG_FINISH, 45, .tid = 1);
	FEED(rig, RIG_BEGIN, 50, .tid = 1);
	FEED(rig, RIG_FINISH, 57, .tid = 1);
	assert_ends_with_lines(rig, "duration,labels,value", "7;{`pair`:`p`,`reason`:`gap`} 2;");
}

static void reused_thread_id_ends_no_pair(void **state)
{
	struct rig *rig = rig_of(PAIR("`key`: `tid`, `threshold`: 0"));
	struct record fork = { .type = PERF_RECORD_FORK, .task = { .tid = 4 } };

	(void)state;
	FEED(rig, RIG_BEGIN, 10, .tid = 4);
	FEED(rig, RIG_BEGIN, 11, .tid = 5);
	analysis_record(rig->analysis, &fork, &(struct sample_context){ 0 });
	FEED(rig, RIG_FINISH, 20, .tid = 4);
	FEED(rig, RIG_FINISH, 20, .tid = 5);
	assert_ends_with_lines(rig, "tid", "5;");
}

static void open_pairs_are_bounded_and_expire(void **state)
{
	struct rig *rig =
		rig_of(PAIR("`key`: `fields.id`, `threshold`: 0, `max_open`: 3, `timeout`: `100ns`"));

	(void)state;
	for (int id = 1; id <= 4; id++)
		FEED(rig, RIG_BEGIN, 10 * id, .id = id);
	FEED(rig, RIG_FINISH, 50, .id = 1);
	analysis_advance(rig->analysis, 125);
	FEED(rig, RIG_FINISH, 131, .id = 3);
	FEED(rig, RIG_FINISH, 140, .id = 4);
	assert_ends_with_lines(rig, "duration,labels,value",
			       "100;{`pair`:`p`,`reason`:`expired`} 2;{`pair`:`p`,`reason`:`full`} 1;");
}

static void overlapping_starts_restart_or_are_ambiguous(void **state)
{
	static const char *const specs[] = { PAIR("`key`: `fields.id`, `threshold`: 0"),
					     PAIR("`key`: `fields.id`, `threshold`: 0, `concurrent`: true") };
	static const char *const expected[] = { "10;5;", "5;{`pair`:`p`,`reason`:`ambiguous`} 2;" };

	(void)state;
	for (size_t i = 0; i < 2; i++) {
		struct rig *rig = rig_of(specs[i]);

		FEED(rig, RIG_BEGIN, 10);
		FEED(rig, RIG_BEGIN, 20);
		FEED(rig, RIG_FINISH, 30);
		FEED(rig, RIG_FINISH, 40);
		FEED(rig, RIG_BEGIN, 50);
		FEED(rig, RIG_FINISH, 55);
		assert_ends_with_lines(rig, "duration,labels,value", expected[i]);
	}
}

static void late_samples_make_no_false_span(void **state)
{
	struct rig *rig = rig_of(PAIR("`key`: `fields.id`, `threshold`: 0"));

	(void)state;
	FEED(rig, RIG_FINISH, 20, .id = 1);
	FEED(rig, RIG_BEGIN, 10, .id = 1, .late = true);
	FEED(rig, RIG_FINISH, 90, .id = 1);
	FEED(rig, RIG_BEGIN, 100, .id = 2);
	FEED(rig, RIG_FINISH, 95, .id = 2, .late = true);
	FEED(rig, RIG_FINISH, 103, .id = 2);
	assert_ends_with_lines(rig, "duration,value", "3;1;");
}

static void daemons_own_samples_pair_only_for_other_tasks(void **state)
{
	struct rig *rig = rig_of(
		"`pairs`: [{`name`: `self`, `start`: `test:begin`, `end`: `test:finish`, `key`: `tid`, "
		"`threshold`: 0}, {`name`: `other`, `start`: `test:begin`, `end`: `test:finish`, "
		"`key`: `fields.target`, `threshold`: 0}], " COUNTER("`help`: `h`"));

	(void)state;
	FEED(rig, RIG_BEGIN, 1, .tid = 3, .target = 8, .own = true);
	FEED(rig, RIG_FINISH, 2, .tid = 3, .target = 8, .own = true);
	assert_ends_with_lines(rig, "name,value", "`other`;`n_total` 0;");
}

/* The model is an array by key; the table is small, so that it evicts and its chains collide. */
static void random_pairs_agree_with_a_model(void **state)
{
	enum {
		KEYS = 40,
		ROOM = 16
	};
	struct rig *rig = rig_of(PAIR("`key`: `fields.id`, `threshold`: 0, `max_open`: 16"));
	uint64_t started[KEYS] = { 0 }, spans = 0, sum = 0;
	struct json_object *lines;
	unsigned int seed = 1;

	(void)state;
	for (uint64_t ts = 1; ts < 20000; ts++) {
		int id = rand_r(&seed) % KEYS, open = 0, oldest = -1;
		bool begins = rand_r(&seed) % 2;

		FEED(rig, begins ? RIG_BEGIN : RIG_FINISH, ts, .id = id);
		spans += !begins && started[id];
		sum += !begins && started[id] ? ts - started[id] : 0;
		started[id] = begins ? ts : 0;
		for (int i = 0; i < KEYS; i++)
			if (started[i] && (++open == 1 || started[i] < started[oldest]))
				oldest = i;
		if (open > ROOM)
			started[oldest] = 0;
	}
	lines = rig_lines(rig);
	assert_int_equal(array_length(lines), spans);
	for (size_t i = 0; i < spans; i++)
		sum -= member_unsigned(json_object_array_get_idx(lines, i), "duration");
	assert_int_equal(sum, 0);
	rig_free(rig);
}

/* One of all the things that can happen to a pair, drawn from `seed`. */
static void random_step(struct rig *rig, uint64_t ts, unsigned int *seed)
{
	static const char *const texts[] = { "a", "bb", "a-longer-one", "d.service", "e", "f", NULL };
	int what = rand_r(seed) % 200, id = rand_r(seed) % 4;
	const char *key = texts[rand_r(seed) % 6], *comm = texts[rand_r(seed) % 7];
	const char *unit = texts[rand_r(seed) % 7];

	if (what == 0)
		analysis_gap_until(rig->analysis, ts + 10);
	else if (what < 8)
		analysis_advance(rig->analysis, ts);
	else
		FEED(rig, what % 2 ? RIG_BEGIN : RIG_FINISH, ts, .tid = 1 + id, .id = id, .name = key,
		     .comm = comm, .unit = unit, .path = unit);
}

/* One rig is never disturbed. The other is killed before half of its commits, and does those passes again. */
static void killed_workers_give_the_spans_of_an_undisturbed_one(void **state)
{
#define PAIR_KEYS                                                                                            \
	"`key`: [`fields.name`, `fields.id`], `threshold`: 0, `max_open`: 12, `timeout`: `60ns`, "           \
	"`labels`: {`p`: `start.fields.path`, `e`: `start.event`, `c`: `start.cgroup`}"
	static const char *const specs[] = { PAIR(PAIR_KEYS), PAIR(PAIR_KEYS ", `concurrent`: true") };

	(void)state;
	for (size_t i = 0; i < 2; i++) {
		struct rig *calm = rig_of(specs[i]), *killed = rig_of(specs[i]);
		unsigned int plan = 1, seed = 2;
		size_t count = 0;

		for (uint64_t ts = 1; ts < 8000;) {
			uint64_t end = ts + 1 + rand_r(&plan) % 40;
			struct json_object *expected, *got;
			unsigned int again = seed;

			if (rand_r(&plan) % 2) {
				for (uint64_t at = ts; at < end; at++)
					random_step(killed, at, &again);
				rig_restart(killed);
				rig_lines(killed);
			}
			for (; ts < end; ts++) {
				again = seed;
				random_step(calm, ts, &again);
				random_step(killed, ts, &seed);
			}
			analysis_finish(calm->analysis, ts - 1);
			analysis_finish(killed->analysis, ts - 1);
			durable_commit(killed->wiring.durable);
			expected = rig_lines(calm);
			got = rig_lines(killed);
			assert_int_equal(array_length(got), array_length(expected));
			for (size_t j = 0; j < array_length(got); j++) {
				struct json_object *one = json_object_array_get_idx(got, j);
				struct json_object *other = json_object_array_get_idx(expected, j);

				json_object_object_del(one, "seq");
				json_object_object_del(other, "seq");
				assert_string_equal(json_object_to_json_string(one),
						    json_object_to_json_string(other));
				count += member(one, "duration") != NULL;
			}
		}
		assert_true(count > 200);
		rig_free(calm);
		rig_free(killed);
	}
}

static void a_gap_ends_more_pairs_than_the_undo_log_could_hold(void **state)
{
	struct rig *rig = rig_of(PAIR("`key`: `fields.id`, `threshold`: 0, `max_open`: 200000"));

	(void)state;
	for (int id = 0; id < 200000; id++)
		FEED(rig, RIG_BEGIN, 10, .id = id);
	durable_commit(rig->wiring.durable);
	analysis_gap_until(rig->analysis, 0);
	rig_restart(rig);
	FEED(rig, RIG_FINISH, 17, .id = 5);
	analysis_gap_until(rig->analysis, 0);
	durable_commit(rig->wiring.durable);
	rig_restart(rig);
	FEED(rig, RIG_FINISH, 19, .id = 6);
	assert_ends_with_lines(rig, "duration,value", "7;199999;");
}

static void conditions_follow_their_grammar(void **state)
{
	static const struct {
		const char *text;
		bool holds;
	} cases[] = {
		{ "fields.ret < 0 && fields.ret >= -4095", true },
		{ "fields.big > fields.ret", true },
		{ "fields.big == 0xffffffffffffffff && fields.big > -1", true },
		{ "fields.id == 012 && fields.id < 1K", true },
		{ "fields.id <= 9 || fields.id > 10", false },
		{ "fields.id&2&&!(fields.id&4)", true },
		{ "fields.id && tid", true },
		{ "1 || 0 && 0", true },
		{ "(1 || 0) && 0", false },
		{ "!0 && 0", false },
		{ "fields.args[1] > 1.5us", true },
		{ "names.ret == 'EBADF' && comm != \\`a\\`", true },
		{ "comm ~ 'ngin?*' && !(fields.path ~ '*.c')", true },
		{ "unit == '' || unit != ''", false },
		{ "fields.name", false },
		{ "!fields.absent? && !(fields.absent? == 0)", true },
		{ "event == 'test:begin' && cpu == 3", true },
	};

	(void)state;
	for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++) {
		char keys[256];
		struct rig *rig;

		snprintf(keys, sizeof(keys), COUNTER("`where`: `%s`"), cases[i].text);
		rig = rig_of(keys);
		FEED(rig, RIG_BEGIN, 1, .tid = 1, .cpu = 3, .id = 10, .ret = -9, .big = UINT64_MAX,
		     .args = { 0, 1501 }, .comm = "nginx", .path = "a.h");
		analysis_finish(rig->analysis, 0);
		if (member_unsigned(json_object_array_get_idx(rig_lines(rig), 0), "value") != cases[i].holds)
			fail_msg("%s", cases[i].text);
		rig_free(rig);
	}
}

static void a_bound_belongs_to_its_bucket(void **state)
{
	struct rig *rig =
		rig_of(PAIR("`key`: `tid`") ", `metrics`: [{`name`: `t`, `kind`: `histogram`, `pair`: `p`, "
					    "`buckets`: [0, 0.000000029, `1024ns`, 0.29]}]");
	static const uint64_t lengths[] = { 0, 1, 29, 30, 1024, 1025, 290000000, 290000001 };

	(void)state;
	for (size_t i = 0; i < sizeof(lengths) / sizeof(*lengths); i++) {
		FEED(rig, RIG_BEGIN, i << 32, .tid = 1);
		FEED(rig, RIG_FINISH, (i << 32) + lengths[i], .tid = 1);
	}
	assert_ends_with_lines(
		rig, "unit,count,sum,buckets",
		"`seconds` 8 0.58000211 [[0,1],[2.9e-08,2],[1.024e-06,2],[0.29,2],[`+Inf`,1]];");
}

static void sums_neither_wrap_nor_fall(void **state)
{
	struct rig *rig = rig_of(
		"`metrics`: [{`name`: `a_total`, `kind`: `sum`, `event`: `test:begin`, `value`: `fields.big`},"
		"{`name`: `b_total`, `kind`: `sum`, `event`: `test:begin`, `value`: `fields.ret`, `scale`: 512},"
		"{`name`: `c`, `kind`: `histogram`, `event`: `test:begin`, `value`: `fields.ret`, `buckets`: [-1]}]");

	(void)state;
	FEED(rig, RIG_BEGIN, 1, .big = 10000000000000000000ULL, .ret = 3);
	FEED(rig, RIG_BEGIN, 2, .big = 10000000000000000000ULL, .ret = -9);
	assert_ends_with_lines(rig, "value,sum,buckets", "2e+19;1536;-6 [[-1,1],[`+Inf`,1]];");
}

static void label_sets_beyond_the_cap_overflow_visibly(void **state)
{
	struct rig *rig = rig_of(COUNTER("`labels`: {`id`: `fields.id`}, `max_series`: 2"));

	(void)state;
	for (int i = 0; i < 2000; i++)
		FEED(rig, RIG_BEGIN, 1, .id = -(i % 1000));
	assert_ends_with_lines(rig, "labels,value", "{`overflow`:`true`} 1996;{`id`:`0`} 2;{`id`:`-1`} 2;");
}

static void labels_that_would_look_alike_are_one_series(void **state)
{
	struct rig *rig = rig_of(COUNTER("`labels`: {`c`: `comm`, `p`: `fields.path`}"));
	char path[400] = "", expected[512];

	(void)state;
	FEED(rig, RIG_BEGIN, 1, .comm = "a\xff");
	FEED(rig, RIG_BEGIN, 1, .comm = "a\xfe");
	FEED(rig, RIG_BEGIN, 1, .comm = "a\xef\xbf\xbd");
	memset(path, 'x', 254);
	snprintf(expected, sizeof(expected), "{`c`:`a\xef\xbf\xbd`} 3;{`p`:`%s`} 2;", path);
	FEED(rig, RIG_BEGIN, 1, .path = path);
	memcpy(path + 254, "\xc3\xa9", 3);
	FEED(rig, RIG_BEGIN, 1, .path = path);
	assert_ends_with_lines(rig, "labels,value", expected);
}

static void each_interval_has_the_series_that_changed(void **state)
{
	struct rig *rig = rig_of("`interval`: 1, " COUNTER("`labels`: {`id`: `fields.id`}"));

	(void)state;
	analysis_advance(rig->analysis, 1000000000);
	FEED(rig, RIG_BEGIN, 1, .id = 1);
	FEED(rig, RIG_BEGIN, 1, .id = 2);
	analysis_advance(rig->analysis, 1999999999);
	assert_lines(rig, "value", "");
	analysis_advance(rig->analysis, 2020000000);
	assert_lines(rig, "value", "1;1;");
	FEED(rig, RIG_BEGIN, 1, .id = 2);
	analysis_advance(rig->analysis, 3000000000);
	assert_lines(rig, "labels,value", "{`id`:`2`} 2;");
	assert_ends_with_lines(rig, "value", "1;2;");
}

static void a_restart_keeps_exactly_what_was_committed(void **state)
{
	struct rig *rig = rig_of(COUNTER("`labels`: {`id`: `fields.id`}, `max_series`: 2"));

	(void)state;
	FEED(rig, RIG_BEGIN, 1, .id = 1);
	durable_commit(rig->wiring.durable);
	for (int id = 1; id <= 3; id++)
		FEED(rig, RIG_BEGIN, 2, .id = id);
	rig_restart(rig);
	FEED(rig, RIG_BEGIN, 2, .id = 1);
	FEED(rig, RIG_BEGIN, 2, .id = 4);
	assert_ends_with_lines(rig, "labels,value", "{`id`:`1`} 2;{`id`:`4`} 1;");
}

static void a_trigger_covers_its_span_and_cools_down_across_restarts(void **state)
{
	struct rig *rig = rig_of("`recorder`: true, " PAIR(
		"`key`: `tid`") ", `triggers`: [{`name`: `slow`, `pair`: `p`, "
				"`over`: `50ms`, `before`: `70ms`, `after`: `30ms`, `cooldown`: 1}]");
	static const uint64_t spans[][3] = {
		{ 100, 149, 0 }, { 200, 260, 1 }, { 300, 1259, 1 }, { 1300, 1400, 2 }
	};

	(void)state;
	for (size_t i = 0; i < 4; i++) {
		FEED(rig, RIG_BEGIN, spans[i][0] * NS_PER_MS, .tid = 1);
		FEED(rig, RIG_FINISH, spans[i][1] * NS_PER_MS, .tid = 1);
		assert_int_equal(rig->hit_count, spans[i][2]);
		durable_commit(rig->wiring.durable);
		rig_restart(rig);
	}
	assert_string_equal(rig->last_hit.name, "slow");
	assert_int_equal(rig->last_hit.ts - rig->last_hit.before_ns, 1230 * NS_PER_MS);
	assert_int_equal(rig->last_hit.ts + rig->last_hit.after_ns, 1430 * NS_PER_MS);
	rig_free(rig);
}

static char *scrape(const struct metrics_view *view, size_t piece)
{
	struct evbuffer *out = evbuffer_new();
	struct metrics_cursor cursor = { 0 };
	char *text;

	while (metrics_text_write(view, &cursor, piece, out) > 0)
		;
	text = strndup((const char *)evbuffer_pullup(out, -1), evbuffer_get_length(out));
	evbuffer_free(out);
	return text;
}

static void assert_scrape(struct rig *rig, const char *overflow, const char *expected)
{
	struct metrics_session session = { "s", rig->analysis };
	char *text = scrape(&(struct metrics_view){ .sessions = &session, .session_count = 1 }, 1);

	assert_non_null(strstr(text, overflow));
	assert_string_equal(strstr(text, "# TYPE n_total counter\n") + strlen("# TYPE n_total counter\n"),
			    expected);
	free(text);
}

static void idle_series_show_a_zero_and_then_make_room(void **state)
{
	const uint64_t minute = 60 * NS_PER_SECOND;
	struct rig *rig = rig_of(COUNTER("`labels`: {`id`: `fields.id`}, `max_series`: 2"));

	(void)state;
	for (int i = 0; i < 3; i++)
		FEED(rig, RIG_BEGIN, 1, .id = 1);
	analysis_advance(rig->analysis, minute);
	analysis_advance(rig->analysis, 100 * minute);
	assert_lines(rig, "value,retired", "3;"); /* there is room, so it stays */

	FEED(rig, RIG_BEGIN, 1, .id = 2);
	FEED(rig, RIG_BEGIN, 1, .id = 3);
	analysis_advance(rig->analysis, 102 * minute);
	assert_lines(rig, "labels,value,retired",
		     "{`id`:`1`} 0 true;{`overflow`:`idle`} 3;{`overflow`:`true`} 1;{`id`:`2`} 1;");
	analysis_advance(rig->analysis, 106 * minute);
	assert_scrape(rig, "_overflow_total{session=\"s\",metric=\"n_total\"} 1\n",
		      "n_total{session=\"s\",overflow=\"true\"} 1\n"
		      "n_total{session=\"s\",id=\"1\"} 0\nn_total{session=\"s\",id=\"2\"} 1\n");

	analysis_advance(rig->analysis, 108 * minute);
	FEED(rig, RIG_BEGIN, 1, .id = 3);
	FEED(rig, RIG_BEGIN, 1, .id = 1);
	assert_ends_with_lines(rig, "labels,value",
			       "{`overflow`:`true`} 2;{`overflow`:`idle`} 3;{`id`:`3`} 1;{`id`:`2`} 1;");
}

static void a_series_that_returns_during_a_scrape_is_not_in_it_twice(void **state)
{
	struct rig *rig = rig_of(COUNTER("`labels`: {`id`: `fields.id`}, `max_series`: 2, `max_idle`: 1"));
	struct metrics_session session = { "s", rig->analysis };
	struct metrics_view view = { .sessions = &session, .session_count = 1 };
	struct evbuffer *out = evbuffer_new();
	struct metrics_cursor cursor = { 0 };

	(void)state;
	FEED(rig, RIG_BEGIN, 1, .id = 1);
	FEED(rig, RIG_BEGIN, 1, .id = 2);
	while (evbuffer_search(out, "id=\"1\"", 6, NULL).pos < 0)
		assert_int_equal(metrics_text_write(&view, &cursor, 1, out), 1);
	for (uint64_t second = 1; second < 5; second++)
		analysis_advance(rig->analysis, second * NS_PER_SECOND);
	FEED(rig, RIG_BEGIN, 1, .id = 1);
	evbuffer_drain(out, evbuffer_get_length(out));
	assert_int_equal(metrics_text_write(&view, &cursor, 1 << 20, out), 0);
	assert_int_equal(evbuffer_get_length(out), 0);
	evbuffer_free(out);
	assert_scrape(rig, "\"n_total\"} 0\n", "n_total{session=\"s\",id=\"1\"} 1\n");
	rig_free(rig);
}

/* A window of busy keys wanders on, and old keys return. The reader keeps the last line of each series. */
static void totals_add_up_while_series_retire_and_workers_die(void **state)
{
	struct rig *rig = rig_of("`metrics`: [{`name`: `h`, `kind`: `histogram`, `event`: `test:begin`, "
				 "`value`: `fields.ret`, `buckets`: [4], `labels`: {`id`: `fields.id`}, "
				 "`max_series`: 60, `max_idle`: `4s`}]");
	struct json_object *last = json_object_new_object();
	uint64_t made = 0, sum = 0, low = 0, retired = 0;
	unsigned int seed = 3;

	(void)state;
	for (int second = 1; second < 600; second++) {
		bool dies = rand_r(&seed) % 4 == 0;
		struct json_object *lines;
		uint64_t seen[3] = { 0 };

		analysis_advance(rig->analysis, second * NS_PER_SECOND);
		for (int i = 0; i < 5; i++) {
			int id = second / 2 + rand_r(&seed) % 4 - (second % 7 ? 0 : rand_r(&seed) % 60);
			int value = rand_r(&seed) % 10;

			FEED(rig, RIG_BEGIN, 1, .id = id, .ret = value);
			made += !dies;
			sum += dies ? 0 : value;
			low += !dies && value <= 4;
		}
		analysis_finish(rig->analysis, second * NS_PER_SECOND);
		lines = rig_lines(rig);
		if (dies) {
			rig_restart(rig);
			continue;
		}
		durable_commit(rig->wiring.durable);
		for (size_t i = 0; i < array_length(lines); i++) {
			struct json_object *line = json_object_array_get_idx(lines, i);

			retired += member(line, "retired") != NULL;
			json_object_object_add(last, json_object_to_json_string(member(line, "labels")),
					       json_object_get(line));
		}
		json_object_object_foreach(last, labels, line)
		{
			struct json_object *bucket = json_object_array_get_idx(member(line, "buckets"), 0);

			assert_null(strstr(labels, "true"));
			seen[0] += member_unsigned(line, "count");
			seen[1] += member_unsigned(line, "sum");
			seen[2] += json_object_get_uint64(json_object_array_get_idx(bucket, 1));
		}
		assert_int_equal(seen[0], made);
		assert_int_equal(seen[1], sum);
		assert_int_equal(seen[2], low);
	}
	assert_true(retired > 200);
	json_object_put(last);
	rig_free(rig);
}

static void units_made_for_one_use_share_a_series(void **state)
{
#define ID "4f1c9e0b7a2d4c6e8f0a1b3c5d7e9f00"
	static const char *const cases[][2] = {
		{ "session-12.scope", "session-*.scope" },
		{ "session-c3.scope", "session-*.scope" },
		{ "run-r" ID ".scope", "run-*.scope" },
		{ "run-r" ID ".service", "run-*.service" },
		{ "run-u41.service", "run-*.service" },
		{ "run-p812-i813.service", "run-*.service" },
		{ "docker-" ID ID ".scope", "docker-*.scope" },
		{ "cri-containerd-" ID ID ".scope", "cri-containerd-*.scope" },
		{ "snap.lxd.lxc.0b7a2d4c-6e8f-4a1b-8c5d-7e9f004f1c9e.scope", "snap.lxd.lxc.*.scope" },
		{ ID ID "-5d7e9f00.service", "*.service" },
		{ "sshd@7-10.0.0.1:22-10.0.0.9:50122.service", "sshd@*.service" },
		{ "sshd@7-4099-::1:22-fe80::1:50122.service", "sshd@*.service" },
		{ "systemd-coredump@0-8193-644_645-0.service", "systemd-coredump@*.service" },
		{ "echo@3-unknown.service", "echo@*.service" },
		{ "init.scope" },
		{ "k3s.scope" },
		{ "machine-web.scope" },
		{ "user@1000.service" },
		{ "getty@tty1.service" },
		{ "postgresql@15-main.service" },
		{ "postgresql@15-db.service" },
		{ "php8.2-fpm.service" },
		{ "run-backup2.service" },
		{ "run-.service" },
		{ "a@.service" },
		{ "run-user-1000.mount" },
	};
	char expected[512];

	(void)state;
	for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++) {
		struct rig *rig =
			rig_of(PAIR("`key`: `tid`, `threshold`: 0, `labels`: {`u`: `unit`}") ", " COUNTER(
				"`labels`: {`u`: `unit`}"));

		FEED(rig, RIG_BEGIN, 1, .tid = 1, .unit = cases[i][0]);
		FEED(rig, RIG_FINISH, 2, .tid = 1, .unit = cases[i][0]);
		snprintf(expected, sizeof(expected), "`span` {`u`:`%s`};`metric` {`u`:`%s`};", cases[i][0],
			 cases[i][1] ?: cases[i][0]);
		assert_ends_with_lines(rig, "type,labels", expected);
	}
}

static void a_scrape_groups_sessions_whatever_its_pieces(void **state)
{
	struct rig *rigs[] = { rig_of(COUNTER("`labels`: {`c`: `comm`}")),
			       rig_of(COUNTER("`help`: `a\\\\b\\n`")),
			       rig_of("`expose`: false, " COUNTER("`help`: `h`")) };
	struct metrics_session sessions[] = { { "z\"", rigs[0]->analysis },
					      { "a", rigs[1]->analysis },
					      { "hidden", rigs[2]->analysis },
					      { "plain" } };
	struct metrics_view view = { .sessions = sessions, .session_count = 4 };
	char *whole, *pieced;

	(void)state;
	FEED(rigs[0], RIG_BEGIN, 1, .comm = "\"\\\n");
	FEED(rigs[0], RIG_BEGIN, 1, .comm = "b");
	whole = scrape(&view, 1 << 20);
	pieced = scrape(&view, 1);
	assert_string_equal(whole, pieced);
	assert_string_equal(strstr(whole, "# HELP n_total"),
			    "# HELP n_total a\\\\b\\n\n# TYPE n_total counter\n"
			    "n_total{session=\"a\"} 0\n"
			    "n_total{session=\"z\\\"\",c=\"\\\"\\\\\\n\"} 1\n"
			    "n_total{session=\"z\\\"\",c=\"b\"} 1\n");
	assert_null(strstr(whole, "\"hidden\""));
	assert_null(strstr(whole, "\"plain\""));
	free(whole);
	free(pieced);
	for (size_t i = 0; i < 3; i++)
		rig_free(rigs[i]);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(pairs_match_by_key_across_cpus),
		cmocka_unit_test(span_labels_read_both_ends),
		cmocka_unit_test(a_spans_task_may_be_neither_of_the_running_ones),
		cmocka_unit_test(idle_task_pairs_with_nothing),
		cmocka_unit_test(gaps_break_open_pairs),
		cmocka_unit_test(reused_thread_id_ends_no_pair),
		cmocka_unit_test(open_pairs_are_bounded_and_expire),
		cmocka_unit_test(overlapping_starts_restart_or_are_ambiguous),
		cmocka_unit_test(late_samples_make_no_false_span),
		cmocka_unit_test(daemons_own_samples_pair_only_for_other_tasks),
		cmocka_unit_test(random_pairs_agree_with_a_model),
		cmocka_unit_test(killed_workers_give_the_spans_of_an_undisturbed_one),
		cmocka_unit_test(a_gap_ends_more_pairs_than_the_undo_log_could_hold),
		cmocka_unit_test(conditions_follow_their_grammar),
		cmocka_unit_test(a_bound_belongs_to_its_bucket),
		cmocka_unit_test(sums_neither_wrap_nor_fall),
		cmocka_unit_test(label_sets_beyond_the_cap_overflow_visibly),
		cmocka_unit_test(labels_that_would_look_alike_are_one_series),
		cmocka_unit_test(each_interval_has_the_series_that_changed),
		cmocka_unit_test(a_restart_keeps_exactly_what_was_committed),
		cmocka_unit_test(a_trigger_covers_its_span_and_cools_down_across_restarts),
		cmocka_unit_test(idle_series_show_a_zero_and_then_make_room),
		cmocka_unit_test(a_series_that_returns_during_a_scrape_is_not_in_it_twice),
		cmocka_unit_test(totals_add_up_while_series_retire_and_workers_die),
		cmocka_unit_test(units_made_for_one_use_share_a_series),
		cmocka_unit_test(a_scrape_groups_sessions_whatever_its_pieces),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
