#include "proto/spec.h"

#include <json-c/json.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include <cmocka.h>

/* Returns NULL after filling the error, whose message then has the line. */
static struct spec *file_load(const char *text, struct error *error)
{
	struct json_object *json = NULL;
	struct spec *spec = NULL;

	if (spec_read_text(text, strlen(text), "f", &json, error) == 0 && spec_parse(json, &spec, error) < 0)
		spec_locate_error(text, strlen(text), "f", error);
	json_object_put(json);
	return spec;
}

static struct spec *accepted(const char *members)
{
	struct error error = { 0 };
	struct spec *spec;
	char text[512];

	snprintf(text, sizeof(text), "{\"events\":[\"a:b\"],%s}", members);
	spec = file_load(text, &error);
	assert_string_equal(error.message, "");
	return spec;
}

static void refusal_check(const char *text, const char *expected)
{
	struct error error = { 0 };

	assert_null(file_load(text, &error));
	if (strncmp(error.message, expected, strlen(expected)) != 0)
		fail_msg("%s gave \"%s\", not \"%s...\"", text, error.message, expected);
}

static void sizes_are_read_however_they_are_typed(void **state)
{
	const char *const forms[] = {
		"\"64M\"",    "\"64m\"",     "\"64MiB\"", "\"64 MB\"",	  "\" 64mib \"",
		"\"65536K\"", "\"0.0625G\"", "67108864",  "\"67108864\"", "6.7108864e7"
	};

	(void)state;
	for (size_t i = 0; i < sizeof(forms) / sizeof(*forms); i++) {
		char members[64];
		struct spec *spec;

		snprintf(members, sizeof(members), "\"backlog\":%s", forms[i]);
		spec = accepted(members);
		assert_int_equal(spec->backlog_bytes, 64 << 20);
		spec_free(spec);
	}
}

static void durations_are_exact(void **state)
{
	const struct {
		const char *members;
		uint64_t ns;
	} cases[] = {
		{ "\"duration\":0.1", 100000000 },	  { "\"duration\":2", 2000000000 },
		{ "\"duration\":\"0.007s\"", 7000000 },	  { "\"duration\":\"1500us\"", 1500000 },
		{ "\"duration\":\"1.5m\"", 90000000000 }, { "\"duration\":\"1d\"", 86400000000000 },
	};

	(void)state;
	for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++) {
		struct spec *spec = accepted(cases[i].members);

		assert_int_equal(spec->duration_ns, cases[i].ns);
		spec_free(spec);
	}
}

static void values_are_made_fit_for_the_kernel(void **state)
{
	struct spec *spec =
		accepted("\"ring\":\"3M\",\"aux\":\"4M\",\"call_graph\":\"dwarf\",\"stack_size\":\"64K\","
			 "\"pids\":[7,9.0,7],\"records\":\"all\",\"cpus\":\"1-2\"");

	(void)state;
	assert_int_equal(spec->ring_bytes, 4 << 20);
	assert_int_equal(spec->aux_bytes, 4 << 20);
	assert_int_equal(spec->call_graph, SPEC_CALL_GRAPH_DWARF);
	assert_int_equal(spec->stack_bytes, 65528);
	assert_int_equal(spec->pid_count, 2);
	assert_int_equal(spec->pids[1], 9);
	assert_string_equal(spec->records.words[0], "all");
	assert_int_equal(cpu_set_count(&spec->cpus), 2);
	spec_free(spec);
}

static void a_file_as_people_save_it_reads_like_a_clean_one(void **state)
{
	struct error error;
	struct spec *spec = file_load(
		"\xef\xbb\xbf# it's \"new\"\r\n\r\n{ /* a,\r\n b */\r\n"
		"\t\"events\": [{\"event\": \"cpu//u\", \"filter\": \"a ~ \\\"/*#,]\\\"\"}, ], // c\r\n"
		"}\r\n// no newline",
		&error);

	(void)state;
	assert_non_null(spec);
	assert_int_equal(spec->event_count, 1);
	assert_string_equal(spec->events[0].names, "cpu//u");
	assert_string_equal(spec->events[0].filter, "a ~ \"/*#,]\"");
	spec_free(spec);
}

static void faults_are_named_with_their_line(void **state)
{
	const char *const cases[][2] = {
		{ "{\n\"evnts\":[]}", "f:2: unknown key \"evnts\"; did you mean \"events\"?" },
		{ "{\"events\":[\"a\",\n{\"event\":\"b\",\n\"filtr\":1}]}",
		  "f:3: events[1]: unknown key \"filtr\"; did you" },
		{ "{\"events\":[\n\"a\",\n7]}", "f:3: events[1]: expected an event's name" },
		{ "// \"ring\"\n{\"description\":\"ring\",\"events\":\"a\",\n\"ring\":\"1Q\"}",
		  "f:3: ring: expected a size such" },
		{ "{\"events\":\"a\"\n\"ring\":1}", "f:2: invalid JSON" },
		{ "{\"events\":\"a\",\n\"\\u0065vents\":\"b\"}", "f:2: the key \"events\" is given twice" },
		{ "{\"events\":\"a\",\n\"period\":18446744073709551616}",
		  "f:2: invalid JSON: an integer does not fit" },
		{ "{\"events\":\"a\"}\n{}", "f:2: invalid JSON" },
		{ "{\"events\":\"a\"} /* open", "f:1: invalid JSON" },
		{ "{\"events\":\n\"caf\xe9\"}", "f:2: invalid JSON: a string is not UTF-8" },
		{ "// nothing\n", "f:2: invalid JSON: unexpected end" },
		{ "[]", "f:1: a session spec is one JSON object" },
		{ "{\"new\":1,\n\"version\":2}",
		  "f:2: version: this perfstream reads specs of version 1, not 2" },
		{ "{}", "f:1: events: name at least one event" },
	};

	(void)state;
	for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++)
		refusal_check(cases[i][0], cases[i][1]);
}

static void bad_values_are_refused_not_bent(void **state)
{
	const char *const cases[][2] = {
		{ "\"pids\":[]", "pids: the list is empty" },
		{ "\"pids\":[0]", "pids: 0 is not" },
		{ "\"pids\":[-1]", "pids: -1 is not" },
		{ "\"pids\":[4294967297]", "pids: 4294967297 is not" },
		{ "\"pids\":null", "pids: expected a list" },
		{ "\"unit\":\"\"", "unit: expected some text" },
		{ "\"cpus\":\" \"", "cpus: \" \" is not a list" },
		{ "\"frequency\":1.5", "frequency: expected a whole number" },
		{ "\"period\":-1", "period: expected a whole number" },
		{ "\"ring\":\"2G\"", "ring: expected a size from 4 KiB to 1 GiB" },
		{ "\"ring\":\"17179869184G\"", "ring: expected a size from" },
		{ "\"ring\":-4096", "ring: expected a size" },
		{ "\"duration\":\"1,5s\"", "duration: expected a duration such" },
		{ "\"duration\":1e400", "duration: expected a duration" },
		{ "\"cpu_budget\":0", "cpu_budget: expected a number" },
		{ "\"recorder\":\"yes\"", "recorder: expected true or false" },
		{ "\"call_graph\":\"dwraf\"",
		  "call_graph: unknown value \"dwraf\"; did you mean \"dwarf\"?" },
		{ "\"period\":1,\"frequency\":1", "period: it cannot be combined with frequency" },
		{ "\"unit\":\"u\",\"pids\":[1]", "unit: it cannot be combined with pids" },
		{ "\"on_exec\":true", "on_exec: it needs the pids" },
		{ "\"name\":\"a/b\"", "name: \"a/b\" cannot name a session" },
		{ "\"name\":\"a\\u009b\"", "name: " },
	};

	(void)state;
	for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++) {
		char text[256], expected[256];

		snprintf(text, sizeof(text), "{\"events\":\"a\",\n%s}", cases[i][0]);
		snprintf(expected, sizeof(expected), "f:2: %s", cases[i][1]);
		refusal_check(text, expected);
	}
}

static void faults_of_later_stages_are_located(void **state)
{
	const char text[] =
		"{\"events\":[\n\"a:b\",\n\"a:c,a:d\"],\n\"metrics\":[{\"labels\":{\"x\":1}},\n{\"labels\":{\n\"x\":2}}]}";
	const char *const cases[][2] = {
		{ "no event \"a:d\"", "f:3: " },
		{ "metrics[1].labels.x: bad", "f:6: " },
		{ "metrics[1].name: missing", "f:5: " },
		{ "no memory", "f:1: " },
	};

	(void)state;
	for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++) {
		struct error error;

		error_set(&error, ERROR_PARAMS, "%s", cases[i][0]);
		spec_locate_error(text, sizeof(text) - 1, "f", &error);
		assert_memory_equal(error.message, cases[i][1], 5);
		assert_string_equal(error.message + 5, cases[i][0]);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(sizes_are_read_however_they_are_typed),
		cmocka_unit_test(durations_are_exact),
		cmocka_unit_test(values_are_made_fit_for_the_kernel),
		cmocka_unit_test(a_file_as_people_save_it_reads_like_a_clean_one),
		cmocka_unit_test(faults_are_named_with_their_line),
		cmocka_unit_test(bad_values_are_refused_not_bent),
		cmocka_unit_test(faults_of_later_stages_are_located),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
