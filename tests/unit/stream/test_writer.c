/* The line writer against printf, gmtime and json-c, and the members that every line has. */
#include "stream/encode/encode.h"
#include "tests/support/dice.h"

#include <inttypes.h>
#include <json.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include <cmocka.h>

static char buffer[1 << 15];
static struct json json;

static struct json *fresh(void)
{
	json = (struct json){ buffer, buffer + sizeof(buffer) - 1 };
	return &json;
}

static __attribute__((format(printf, 1, 2))) void assert_written(const char *format, ...)
{
	static char expected[sizeof(buffer)];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(expected, sizeof(expected), format, arguments);
	va_end(arguments);
	assert_false(json.full);
	*json.at = '\0';
	assert_string_equal(buffer, expected);
}

static void check_integer(uint64_t value)
{
	const int64_t with_sign = (int64_t)value, exact = 9007199254740991;
	const char *quote = value > (uint64_t)exact ? "\"" : "";

	json_bare(fresh(), value);
	assert_written("%" PRIu64, value);
	json_unsigned(fresh(), value);
	assert_written("%s%" PRIu64 "%s", quote, value, quote);
	json_address(fresh(), value);
	assert_written("\"0x%" PRIx64 "\"", value);
	quote = with_sign > exact || with_sign < -exact ? "\"" : "";
	json_signed(fresh(), with_sign);
	assert_written("%s%" PRId64 "%s", quote, with_sign, quote);
}

static void integers_agree_with_printf(void **state)
{
	uint64_t dice = 1, ten = 1;

	(void)state;
	for (unsigned int power = 0; power < 64; power++, ten *= 10) {
		for (uint64_t near = (uint64_t)-2; near != 3; near++) {
			check_integer((1ULL << power) + near);
			check_integer(-(1ULL << power) + near);
			check_integer(ten + near);
		}
	}
	/* The two halves of eight digits are worked out apart. */
	for (uint64_t half = 0; half < 10000; half++)
		check_integer(half * 10001);
	for (int round = 0; round < 20000; round++)
		check_integer(dice_any_size(&dice));
}

static void strings_are_escaped_and_broken_ones_replaced(void **state)
{
	/* The broken ones are the examples of the Unicode standard's chapter 3. ? stands for U+FFFD. */
	static const char *const cases[][2] = {
		{ "a\"b\\c\n\t\r\x01\x1b\x7f", "a\\\"b\\\\c\\n\\t\\r\\u0001\\u001b\\u007f" },
		{ "é€😀\xc2\x9b\xc2\xa0", "é€😀\\u009b\xc2\xa0" },
		{ "\xc0\xaf\xe0\x80\xbf\xf0\x81\x82\x41", "????????A" },
		{ "\xed\xa0\x80\xed\xbf\xbf\xed\xaf\x41", "????????A" },
		{ "\xf4\x91\x92\x93\xff\x41\x80\xbf\x42", "?????A??B" },
		{ "\xe1\x80\xe2\xf0\x91\x92\xf1\xbf\x41", "????A" },
		{ "cut \xc2", "cut ?" },
	};

	(void)state;
	for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
		char expected[128], *at = expected;

		for (const char *from = cases[i][1]; *from; from++)
			at = *from == '?' ? stpcpy(at, "\xef\xbf\xbd") : mempcpy(at, from, 1);
		*at = '\0';
		assert_int_equal(json_text(fresh(), cases[i][0]), !strchr(cases[i][1], '?'));
		assert_written("\"%s\"", expected);
	}
}

static void any_ascii_byte_at_any_place_comes_back(void **state)
{
	struct json_tokener *tokener = json_tokener_new();

	(void)state;
	json_tokener_set_flags(tokener, JSON_TOKENER_STRICT);
	for (int place = 0; place < 20 * 128; place++) {
		char text[20];
		struct json_object *parsed;

		memset(text, '~', sizeof(text));
		text[place / 128] = (char)(place % 128);
		assert_true(json_string(fresh(), text, sizeof(text)));
		for (const char *at = buffer; at < json.at; at++)
			assert_in_range(*at, ' ', '~');
		parsed = json_tokener_parse_ex(tokener, buffer, (int)(json.at - buffer));
		assert_int_equal(json_object_get_string_len(parsed), sizeof(text));
		assert_memory_equal(json_object_get_string(parsed), text, sizeof(text));
		json_object_put(parsed);
	}
	json_tokener_free(tokener);
}

static void a_buffer_is_used_to_its_last_byte_and_no_further(void **state)
{
	static const char expected[] = "\"a\\n\"-5\"0xf\"\"61\"\"18446744073709551615\"";

	(void)state;
	for (size_t size = 1; size < sizeof(expected) + 40; size++) {
		char *room = malloc(size);
		struct json small = { room, room + size };

		json_text(&small, "a\n");
		json_signed(&small, -5);
		json_address(&small, 15);
		json_hex(&small, "a", 1);
		json_unsigned(&small, UINT64_MAX);
		assert_int_equal(small.full, size < strlen(expected));
		if (!small.full)
			assert_memory_equal(room, expected, strlen(expected));
		free(room);
	}
}

static void times_agree_with_gmtime_whichever_way_they_jump(void **state)
{
	struct encoder *encoder = encoder_new(0);
	uint64_t dice = 1, ts = 0;
	int64_t offset = 0;

	(void)state;
	encode_time(encoder, fresh(), 5);
	assert_written(",\"ts\":5");
	for (int round = 0; round < 20000; round++) {
		char date[32];
		struct tm parts;
		time_t seconds;

		if (round % 100 == 0) {
			encoder_set_wall_offset(encoder, offset = (int64_t)(dice_any_size(&dice) >> 2));
			ts = dice_any_size(&dice) >> 2;
		}
		ts += dice_below(&dice, 60000000);
		ts -= dice_below(&dice, ts < 40000000 ? 1 : 40000000);
		seconds = (time_t)((ts + (uint64_t)offset) / 1000000000);
		strftime(date, sizeof(date), "%FT%T", gmtime_r(&seconds, &parts));
		encode_time(encoder, fresh(), ts);
		assert_written(",\"ts\":%" PRIu64 ",\"time\":\"%s.%09" PRIu64 "Z\"", ts, date,
			       (ts + (uint64_t)offset) % 1000000000);
	}
	encoder_free(encoder);
}

static void a_kept_text_is_never_another_tasks(void **state)
{
	struct encoder *encoder = encoder_new(0);
	struct task task = { 0, 1, 2, "old" };
	struct cgroup cgroup = { 1, "/a", "a.service" };
	char path[5000] = { 0 };

	(void)state;
	for (int again = 0; again < 2; again++) {
		encode_task(encoder, fresh(), 1, 2, &(struct sample_context){ &task, &cgroup });
		assert_written(
			",\"pid\":1,\"tid\":2,\"comm\":\"old\",\"cgroup\":\"/a\",\"unit\":\"a.service\"");
	}
	encode_task(encoder, fresh(), 1, 2, &(struct sample_context){ 0 });
	assert_written(",\"pid\":1,\"tid\":2");
	task = (struct task){ 1, 1, 2,
			      "\xff"
			      "A" };
	cgroup = (struct cgroup){ 65, "/\xfe" };
	for (int again = 0; again < 2; again++) {
		encode_task(encoder, fresh(), 1, 2, &(struct sample_context){ &task, &cgroup });
		assert_written(
			",\"pid\":1,\"tid\":2,\"comm\":\"\ufffdA\",\"cgroup\":\"/\ufffd\",\"bytes\":{\"comm\":\"ff41\",\"cgroup\":\"2ffe\"}");
	}
	cgroup = (struct cgroup){ 129, memset(path, 'p', sizeof(path) - 1) };
	task = (struct task){ 2, .comm = "\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1" };
	for (int again = 0; again < 2; again++) {
		encode_task(encoder, fresh(), INT32_MAX, INT32_MAX,
			    &(struct sample_context){ &task, &cgroup });
		assert_int_equal(json.at - buffer, 2 * 17 + 10 + 15 * 6 + 12 + strlen(path));
	}
	encoder_free(encoder);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(integers_agree_with_printf),
		cmocka_unit_test(strings_are_escaped_and_broken_ones_replaced),
		cmocka_unit_test(any_ascii_byte_at_any_place_comes_back),
		cmocka_unit_test(a_buffer_is_used_to_its_last_byte_and_no_further),
		cmocka_unit_test(times_agree_with_gmtime_whichever_way_they_jump),
		cmocka_unit_test(a_kept_text_is_never_another_tasks),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
