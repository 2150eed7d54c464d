#include "proto/spec.h"
#include "proto/util/json_get.h"
#include "recipes/recipe.h"
#include "tests/support/analysis_rig.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include <cmocka.h>

#define PAIR(keys) "`pairs`: [{`name`: `p`, `start`: `test:begin`, `end`: `test:finish`, " keys "}]"
#define METRIC(keys) "`metrics`: [{`event`: `test:begin`, " keys "}]"
#define COUNTER(keys) METRIC("`name`: `n_total`, `kind`: `counter`, " keys)
#define WHERE(text) COUNTER("`where`: `" text "`")

static void assert_message(const struct error *error, const char *place, const char *words)
{
	if (error->code != ERROR_PARAMS || strncmp(error->message, place, strlen(place)) != 0 ||
	    !strstr(error->message, words))
		fail_msg("expected %s ... %s, not: %s", place, words, error->message);
}

static void faults_are_refused_with_their_place(void **state)
{
	static const char *const cases[][3] = {
		{ WHERE("fields.rte < 0"), "metrics[0].where: ",
		  "did you mean \"ret\"? It has id, ret, big, args, name, target, path" },
		{ WHERE("rte < 0"), "metrics[0].where: ", "did you mean \"ret\"?" },
		{ WHERE("names.id == 'x'"), "metrics[0].where: ", "with names; it has ret" },
		{ WHERE("cpu == 1 && comm == 5"),
		  "metrics[0].where: ", "comm == 5 compares text with a number" },
		{ WHERE("cpu == 'EBADF'"), "metrics[0].where: ", "compares a number with text" },
		{ WHERE("comm < 'a'"), "metrics[0].where: ", "treats text as a number" },
		{ WHERE("tid ~ 1"), "metrics[0].where: ", "a pattern in quotes" },
		{ WHERE("fields.args"), "metrics[0].where: ", "fields.args[0]" },
		{ WHERE("fields.args[2]"), "metrics[0].where: ", "only 2 elements" },
		{ WHERE("tid = 1"), "metrics[0].where: ", "compare with \"==\"" },
		{ WHERE("(tid"), "metrics[0].where: ", "expected \")\"" },
		{ WHERE("tid >"), "metrics[0].where: ", "a value is missing" },
		{ WHERE("comm == 'a"), "metrics[0].where: ", "not closed" },
		{ WHERE("tid > 1.5"), "metrics[0].where: ", "neither a 64-bit integer nor a time" },
		{ WHERE("tid > 18446744073709551616"), "metrics[0].where: ", "neither a 64-bit integer" },
		{ WHERE("duration > 1ms"), "metrics[0].where: ", "no field \"duration\"" },
		{ COUNTER("`labels`: {`a`: `fields.x`}"),
		  "metrics[0].labels.a: ", "test:begin has no field \"x\"" },
		{ COUNTER("`labels`: {`a-b`: `comm`}"), "metrics[0].labels.a-b: ", "not a valid name" },
		{ COUNTER("`labels`: {`session`: `comm`}"), "metrics[0].labels.session: ", "reserved" },
		{ COUNTER("`labels`: {`a`: null}"), "metrics[0].labels.a: ", "must be a string" },
		{ COUNTER("`lables`: {}"), "metrics[0]: ", "did you mean \"labels\"" },
		{ COUNTER("`value`: `fields.id`"), "metrics[0].value: ", "use a sum" },
		{ COUNTER("`max_series`: 100001"), "metrics[0].max_series: ", "100000" },
		{ METRIC("`name`: `9 lives`, `kind`: `counter`"), "metrics[0].name: ", "not a valid name" },
		{ METRIC("`name`: `n`, `kind`: `counter`"), "metrics[0].name: ", "\"n_total\"" },
		{ METRIC("`name`: `n_sum`, `kind`: `histogram`"),
		  "metrics[0].name: ", "must not end in _sum" },
		{ METRIC("`name`: `perfstream_daemon_x_total`, `kind`: `counter`"),
		  "metrics[0].name: ", "daemon's own" },
		{ METRIC("`name`: `n_total`, `kind`: `sum`, `value`: `comm`"),
		  "metrics[0].value: ", "needs a number" },
		{ METRIC("`name`: `n`, `kind`: `histogram`"), "metrics[0]: ", "needs a \"value\"" },
		{ METRIC("`name`: `n`, `kind`: `histogram`, `value`: `cpu`, `buckets`: [2, 1]"),
		  "metrics[0].buckets[1]: ", "above the bound before it" },
		{ "`metrics`: [{`name`: `n_total`, `kind`: `counter`, `event`: `test:x`}]",
		  "metrics[0].event: ", "which are test:begin, test:finish, test:clock" },
		{ "`metrics`: [{`name`: `n_total`, `kind`: `counter`, `event`: `switch-in`}]",
		  "metrics[0].event: ", "\"records\": [\"switch\"]" },
		{ "`metrics`: [{`name`: `n_total`, `kind`: `counter`, `pair`: `q`}]",
		  "metrics[0].pair: ", "has none" },
		{ COUNTER("`labels`: {`a`: `cpu`}}, {`name`: `n_total`, `kind`: `counter`, `event`: `test:finish`"),
		  "metrics[1]: ", "an earlier metric is named n_total" },
		{ PAIR("`threshold`: 0"), "pairs[0].key: ", "such as \"tid\"" },
		{ PAIR("`key`: `tid`"), "pairs[0]: ", "nothing would show its spans" },
		{ PAIR("`key`: `tid`, `where`: `duration > 5`"), "pairs[0].where: ", "add a unit" },
		{ PAIR("`key`: `tid`, `task`: {`tid`: `end.comm`}"),
		  "pairs[0].task.tid: ", "must be a number" },
		{ PAIR("`key`: `tid`, `cancel`: {`event`: `test:begin`, `key`: `comm`}"),
		  "pairs[0].cancel.key: ", "is text" },
		{ PAIR("`key`: `tid`, `cancel`: `test:clock`"),
		  "pairs[0].cancel: ", "needs every hit of test:clock" },
		{ "`cpus`: `0`, " PAIR("`key`: `tid`"), "pairs[0].key: ", "different CPUs" },
		{ "`triggers`: [{`name`: `t`, `event`: `test:begin`}]", "triggers: ", "\"recorder\": true" },
		{ "`recorder`: true, `triggers`: [{`name`: `t`, `event`: `test:begin`, `over`: 1}]",
		  "triggers[0].over: ", "\"pair\"" },
	};

	(void)state;
	for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++) {
		struct error error;

		if (rig_new(cases[i][0], &error))
			fail_msg("accepted: %s", cases[i][0]);
		assert_message(&error, cases[i][1], cases[i][2]);
	}
}

static void a_deep_condition_is_refused(void **state)
{
	static char keys[200000], nesting[100000];
	struct error error;

	(void)state;
	memset(nesting, '(', sizeof(nesting) - 1);
	snprintf(keys, sizeof(keys), WHERE("%s"), nesting);
	assert_null(rig_new(keys, &error));
	assert_message(&error, "metrics[0].where: ", "more than 128");
}

static void samples_are_streamed_only_on_request(void **state)
{
	struct error error;
	struct rig *rigs[] = { rig_new("`name`: `plain`", &error), rig_new(WHERE("tid"), &error),
			       rig_new("`stream`: true, " WHERE("tid"), &error) };

	(void)state;
	assert_null(rigs[0]->analysis);
	assert_false(analysis_streams_samples(rigs[1]->analysis));
	assert_true(analysis_streams_samples(rigs[2]->analysis));
	assert_true(analysis_uses(rigs[1]->analysis, rigs[1]->events[RIG_BEGIN]));
	assert_false(analysis_uses(rigs[1]->analysis, rigs[1]->events[RIG_FINISH]));
	for (size_t i = 0; i < 3; i++)
		rig_free(rigs[i]);
}

static struct json_object *expand(const char *text, struct error *error)
{
	struct json_object *spec = json_tokener_parse(text), *expanded = NULL;

	assert_non_null(spec);
	recipe_expand(spec, NULL, &expanded, error);
	json_object_put(spec);
	return expanded;
}

static void every_recipe_is_a_spec(void **state)
{
	struct json_object *list;
	struct error error;

	(void)state;
	assert_int_equal(recipe_list(&list, &error), 0);
	assert_int_equal(array_length(member(list, "recipes")), 17);
	for (size_t i = 0; i < array_length(member(list, "recipes")); i++) {
		const char *name =
			member_string(json_object_array_get_idx(member(list, "recipes"), i), "name");
		struct json_object *once;
		struct spec *spec;
		char text[64];

		snprintf(text, sizeof(text), "{'recipe': '%s'}", name);
		once = expand(text, &error);
		assert_non_null(once);
		assert_int_equal(spec_parse(once, &spec, &error), 0);
		spec_free(spec);
		json_object_put(once);
	}
	json_object_put(list);
}

static void users_keys_change_and_extend_a_recipe(void **state)
{
	struct error error;
	struct json_object *spec =
		expand("{'recipe': 'syscall-latency', 'pairs': [{'name': 'syscall', 'threshold': '1ms'}],"
		       "'events': ['a:b', {'event': 'raw_syscalls:sys_exit', 'filter': 'id == 8'}]}",
		       &error);
	struct json_object *pair = json_object_array_get_idx(member(spec, "pairs"), 0);

	(void)state;
	assert_string_equal(member_string(pair, "threshold"), "1ms");
	assert_string_equal(member_string(pair, "key"), "tid");
	assert_string_equal(
		json_object_to_json_string_ext(member(spec, "events"), 0),
		"[\"raw_syscalls:sys_enter\",{\"event\":\"raw_syscalls:sys_exit\",\"call_graph\":\"none\",\"filter\":\"id == 8\"},\"a:b\"]");
	json_object_put(spec);

	spec = expand(
		"{'recipe': 'signals', 'metrics': [{'name': 'perfstream_signals_total', 'max_series': 7}]}",
		&error);
	for (size_t i = 0; i < 3; i++)
		assert_int_equal(
			member_unsigned(json_object_array_get_idx(member(spec, "metrics"), i), "max_series"),
			i < 2 ? 7 : 0);
	json_object_put(spec);

	spec = expand("{'recipe': 'profile', 'period': 1000000}", &error);
	assert_null(member(spec, "frequency"));
	json_object_put(spec);
}

static void a_recipe_refuses_what_it_cannot_attribute(void **state)
{
	static const char *const cases[][3] = {
		{ "{'recipe': 'runqueue-latency', 'cpus': '0'}",
		  "the recipe runqueue-latency cannot trace only some CPUs", "another CPU" },
		{ "{'recipe': 'block-latency', 'unit': 'a'}", "the recipe block-latency cannot trace a unit",
		  "interrupt" },
		{ "{'recipe': 'signals', 'tids': [1]}", "the recipe signals",
		  "it can trace the whole system, a command" },
		{ "{'recipe': 'off-cpu', 'cpus': '0'}", "the recipe off-cpu cannot trace only some CPUs",
		  "another CPU" },
		{ "{'targets': {'allowed': ['pid'], 'reason': 'why'}}",
		  "this spec cannot trace the whole system", "why" },
		{ "{'targets': {'allowed': ['pids'], 'reason': 'why'}}", "targets.allowed: ", "pid," },
		{ "{'recipe': 'of-cpu'}", "recipe: ", "did you mean \"off-cpu\"" },
	};

	(void)state;
	for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++) {
		struct error error;

		assert_null(expand(cases[i][0], &error));
		assert_message(&error, cases[i][1], cases[i][2]);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(faults_are_refused_with_their_place),
		cmocka_unit_test(a_deep_condition_is_refused),
		cmocka_unit_test(samples_are_streamed_only_on_request),
		cmocka_unit_test(every_recipe_is_a_spec),
		cmocka_unit_test(users_keys_change_and_extend_a_recipe),
		cmocka_unit_test(a_recipe_refuses_what_it_cannot_attribute),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
