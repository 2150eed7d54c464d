#include "client/lib/stream_reader.h"
#include "proto/rpc.h"
#include "proto/stream/cursor.h"
#include "proto/util/json_get.h"
#include "proto/util/text.h"

#include <errno.h>
#include <locale.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#define ENVELOPE "{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"m\""

/* 1, 0, or the code of the error. */
static int request_outcome(const char *line)
{
	struct rpc_request request;
	struct error error;
	int result = rpc_request_parse(line, strlen(line), &request, &error);

	rpc_request_clear(&request);
	return result < 0 ? error.code : result;
}

static void requests_are_json_and_nothing_like_it(void **state)
{
	const char *const values[] = { "NaN",
				       "Infinity",
				       "-Infinity",
				       "TRUE",
				       "Null",
				       "01",
				       "-01",
				       "1.",
				       "-",
				       "1e",
				       "'a'",
				       "{'a':1}",
				       "[1,]",
				       "\"a\tb\"",
				       "\"\xff\"",
				       "\"\xed\xa0\x80\"",
				       "/**/1",
				       "\"\\u0000\"",
				       "-9223372036854775809",
				       "{\"a\":1,\"a\":1}" };
	char line[256];

	(void)state;
	for (size_t i = 0; i < sizeof(values) / sizeof(*values); i++) {
		snprintf(line, sizeof(line), ENVELOPE ",\"params\":{\"v\":%s}}", values[i]);
		if (request_outcome(line) != ERROR_PARSE)
			fail_msg("%s was let through", values[i]);
	}
	assert_int_equal(
		request_outcome(ENVELOPE
				",\"params\":{\"v\":[-0.5e+3,0,18446744073709551615,-9223372036854775808,"
				"\"\\\\u0000\",{\"v\":null},{\"v\":true}]}}\r\n"),
		1);
}

static void envelope_faults_have_their_codes(void **state)
{
	(void)state;
	assert_int_equal(request_outcome(" \r\n"), 0);
	assert_int_equal(request_outcome(ENVELOPE), ERROR_PARSE);
	assert_int_equal(request_outcome(ENVELOPE "}{}"), ERROR_PARSE);
	assert_int_equal(request_outcome("null"), ERROR_REQUEST);
	assert_int_equal(request_outcome("[" ENVELOPE "}]"), ERROR_REQUEST);
	assert_int_equal(request_outcome("{\"id\":1,\"method\":\"m\"}"), ERROR_REQUEST);
	assert_int_equal(request_outcome("{\"jsonrpc\":\"2.0\",\"id\":[],\"method\":\"m\"}"), ERROR_REQUEST);
	assert_int_equal(request_outcome(ENVELOPE ",\"parms\":{}}"), ERROR_REQUEST);
	assert_int_equal(request_outcome(ENVELOPE ",\"params\":[]}"), ERROR_PARAMS);
}

static int nesting_outcome(int depth)
{
	static const char opening[] = "[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[",
			  closing[] = "]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]";
	char line[256];

	snprintf(line, sizeof(line), ENVELOPE ",\"params\":{\"v\":%.*s%.*s}}", depth - 2, opening, depth - 2,
		 closing);
	return request_outcome(line);
}

static void nesting_is_limited_to_32(void **state)
{
	(void)state;
	assert_int_equal(nesting_outcome(32), 1);
	assert_int_equal(nesting_outcome(33), ERROR_PARSE);
}

static void a_reply_is_one_line_of_utf8(void **state)
{
	struct json_object *id = json_object_new_string("a/b");
	struct error error;
	char *line;

	(void)state;
	error_set(&error, ERROR_NO_EVENT, "\xc3\xa9\n\xff\xc3");
	line = rpc_error_line(id, &error, NULL);
	assert_string_equal(
		line,
		"{\"jsonrpc\":\"2.0\",\"id\":\"a/b\",\"error\":{\"code\":4,\"message\":\"\u00e9\\n\ufffd\ufffd\"}}\n");
	free(line);
	json_object_put(id);
}

static void cursors_round_trip_and_nothing_else_parses(void **state)
{
	const char *const bad[] = { "",
				    "abc:1",
				    "00000000000000ff",
				    "00000000000000ff:",
				    "00000000000000ff:-1",
				    "00000000000000ff:1 ",
				    "0x000000000000ff:1",
				    "00000000000000ff:18446744073709551616" };
	struct cursor cursor;

	(void)state;
	assert_int_equal(cursor_parse("00000000000000ff:18446744073709551615", &cursor), 0);
	assert_int_equal(cursor.id, 255);
	assert_string_equal(cursor_text(cursor).text, "00000000000000ff:18446744073709551615");
	for (size_t i = 0; i < sizeof(bad) / sizeof(*bad); i++)
		assert_int_equal(cursor_parse(bad[i], &cursor), -EINVAL);
}

static void only_a_lines_own_position_moves_the_cursor(void **state)
{
	const char *const steps[][2] = {
		{ "{\"type\":\"session\",\"name\":\"\\\"id\\\":\\\"\",\"id\":\"000000000000000a\"}\n",
		  "000000000000000a:0" },
		{ "{\"type\":\"sample\",\"seq\":4,\"fields\":{\"seq\":9,\"to_seq\":9}}\n",
		  "000000000000000a:4" },
		{ "{\"type\":\"lost\",\"where\":\"subscriber\",\"from_seq\":5,\"to_seq\":70}\n",
		  "000000000000000a:70" },
		{ "{\"type\":\"lost\",\"where\":\"restart\",\"count\":null}\n", "000000000000000a:70" },
		{ "{\"type\":\"session\",\"id\":\"000000000000000a\"}\n", "000000000000000a:70" },
		{ "\n", "000000000000000a:70" },
	};
	struct cursor cursor = { 1, 99 };

	(void)state;
	for (size_t i = 0; i < sizeof(steps) / sizeof(*steps); i++) {
		cursor_advance(&cursor, steps[i][0], strlen(steps[i][0]));
		assert_string_equal(cursor_text(cursor).text, steps[i][1]);
	}
}

static void totals_keep_unknown_loss_apart(void **state)
{
	const char lines[] =
		"{\"type\":\"sample\",\"seq\":1}\n{\"type\":\"samples\"}\n"
		"{\"type\":\"lost\",\"where\":\"kernel\",\"count\":5}\n"
		"{\"type\":\"lost\",\"where\":\"paused\",\"count\":null}\n"
		"{\"type\":\"lost\",\"where\":\"kernel\",\"count\":2}\n{\"type\":\"end\",\"reason\":\"exited\"}\n";
	struct stream_totals totals = { 0 };

	(void)state;
	stream_totals_add(&totals, lines, sizeof(lines) - 1);
	assert_int_equal(totals.samples, 1);
	assert_int_equal(totals.lost, 7);
	assert_int_equal(totals.gaps, 1);
	assert_int_equal(totals.loss_count, 3);
	assert_int_equal(totals.losses[LOSS_KERNEL].count, 7);
	assert_int_equal(totals.losses[LOSS_PAUSED].gaps, 1);
	assert_string_equal(totals.end_reason, "exited");
}

static void printed_check(const char *text, size_t max_columns, const char *expected, size_t columns)
{
	char printed[128] = "";
	FILE *out = fmemopen(printed, sizeof(printed), "w");

	assert_int_equal(text_print(out, text, strlen(text), max_columns), columns);
	fclose(out);
	assert_string_equal(printed, expected);
}

static void text_cannot_command_a_terminal(void **state)
{
	(void)state;
	assert_non_null(setlocale(LC_CTYPE, "C.UTF-8"));
	printed_check("\033[2J\r\n", SIZE_MAX, "\\x1b[2J\\r\\n", 11);
	printed_check("\xc2\x9b\x9b\x7f", SIZE_MAX, "\\u009b\\x9b\\x7f", 14);
	printed_check("\xc0\x9b", SIZE_MAX, "\\xc0\\x9b", 8);
	printed_check("\u00e9\u65e5\u672c", SIZE_MAX, "\u00e9\u65e5\u672c", 5);
	printed_check("\u00e9\u65e5\u672c", 4, "\u00e9\u65e5", 3);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(requests_are_json_and_nothing_like_it),
		cmocka_unit_test(envelope_faults_have_their_codes),
		cmocka_unit_test(nesting_is_limited_to_32),
		cmocka_unit_test(a_reply_is_one_line_of_utf8),
		cmocka_unit_test(cursors_round_trip_and_nothing_else_parses),
		cmocka_unit_test(only_a_lines_own_position_moves_the_cursor),
		cmocka_unit_test(totals_keep_unknown_loss_apart),
		cmocka_unit_test(text_cannot_command_a_terminal),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
