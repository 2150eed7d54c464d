#include "proto/util/moment.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <cmocka.h>

#define SECOND 1000000000LL

static int64_t now;

/* "2026-12-31 00:00:00" in UTC, by libc. */
static int64_t utc(const char *text)
{
	struct tm parts = { 0 };

	assert_non_null(strptime(text, "%Y-%m-%d %H:%M:%S", &parts));
	return timegm(&parts) * SECOND;
}

static void stand_at(const char *zone, const char *time_in_utc)
{
	setenv("TZ", zone, 1);
	now = utc(time_in_utc);
}

static struct time_window window(const char *since, const char *until)
{
	struct time_window result;
	struct error error;

	if (time_window_parse(since, until, now, &result, &error) < 0)
		fail_msg("%s", error.message);
	return result;
}

#define since_is(text, expected) assert_int_equal(window(text, NULL).since, utc(expected))

static void refused(const char *since, const char *until, const char *reason)
{
	struct time_window result;
	struct error error;

	if (time_window_parse(since, until, now, &result, &error) == 0)
		fail_msg("\"%s\" was taken", since);
	if (!strstr(error.message, reason))
		fail_msg("%s", error.message);
}

static void the_forms_of_journalctl_are_taken(void **state)
{
	(void)state;
	stand_at("Europe/Berlin", "2026-12-31 08:00:00");
	since_is("now", "2026-12-31 08:00:00");
	since_is("-10m", "2026-12-31 07:50:00");
	since_is("10m", "2026-12-31 07:50:00");
	since_is("-90", "2026-12-31 07:58:30");
	since_is(" 10 min ago\r\n", "2026-12-31 07:50:00");
	since_is("1 day 1.5h ago", "2026-12-30 06:30:00");
	since_is("-1M", "2026-11-30 21:30:00");
	since_is("+3h30min", "2026-12-31 11:30:00");
	since_is("5s left", "2026-12-31 08:00:05");
	since_is("-9999 years", "1970-01-01 00:00:00");
	since_is("2:00", "2026-12-31 01:00:00");
	since_is("02:00 UTC", "2026-12-31 02:00:00");
	since_is("today", "2026-12-30 23:00:00");
	since_is("Yesterday", "2026-12-29 23:00:00");
	since_is("yesterday 23:00", "2026-12-30 22:00:00");
	since_is("tomorrow Pacific/Auckland", "2026-12-31 11:00:00");
	since_is("2026-07-01", "2026-06-30 22:00:00");
	since_is("Wed 2026-07-01 12:00:30", "2026-07-01 10:00:30");
	since_is("2026-07-01T12:00:30", "2026-07-01 10:00:30");
	since_is("2026-07-01t12:00:30z", "2026-07-01 12:00:30");
	since_is("2026-07-01T12:00:30-03:30", "2026-07-01 15:30:30");
	since_is("2016-12-31T23:59:60Z", "2017-01-01 00:00:00");
	since_is("@86400", "1970-01-02 00:00:00");
	assert_int_equal(window("@1.25", NULL).since, 1250000000);
	assert_int_equal(window("1970-01-01T00:00:01.0000000019Z", NULL).since, 1000000001);
	assert_string_equal(getenv("TZ"), "Europe/Berlin");
}

static void a_time_of_day_is_the_last_that_passed(void **state)
{
	(void)state;
	stand_at("UTC", "2026-12-31 01:00:00");
	since_is("23:00", "2026-12-30 23:00:00");
	since_is("01:00", "2026-12-31 01:00:00");
	assert_int_equal(window("23:00", "23:30").until, utc("2026-12-30 23:30:00"));
	assert_int_equal(window("23:00", "00:30").until, utc("2026-12-31 00:30:00"));
	assert_int_equal(window("23:00", "02:00").until, utc("2026-12-31 02:00:00"));
	assert_int_equal(window("00:55", "01:05").until, utc("2026-12-31 01:05:00"));
	refused("00:30", "00:20", "is after --until");
	refused("23:30", "23:00", "is after --until");
	refused("-5m", "-10m", "is after --until");
	refused("2026-12-30", "2026-12-30", "no time between");
}

static void daylight_saving_time_is_never_guessed(void **state)
{
	(void)state;
	stand_at("Europe/Berlin", "2026-10-25 08:00:00");
	refused("02:30", NULL, "2026-10-25T02:30:00+0200 for the first or 2026-10-25T02:30:00+0100");
	since_is("2026-10-25T02:30:00+0200", "2026-10-25 00:30:00");
	since_is("02:30 CEST", "2026-10-25 00:30:00");
	since_is("02:30 CET", "2026-10-25 01:30:00");
	since_is("01:59", "2026-10-24 23:59:00");
	since_is("03:00", "2026-10-25 02:00:00");
	since_is("23:00", "2026-10-24 21:00:00");
	since_is("today", "2026-10-24 22:00:00");
	since_is("-1d", "2026-10-24 08:00:00");
	refused("2026-03-29 02:30", NULL, "does not exist");
	stand_at("Europe/Berlin", "2026-10-25 00:45:00");
	since_is("02:30", "2026-10-25 00:30:00");
	stand_at("Europe/Berlin", "2026-03-29 00:30:00");
	since_is("02:30", "2026-03-28 01:30:00");
	stand_at("America/Santiago", "2022-09-11 12:00:00");
	since_is("today", "2022-09-11 04:00:00");
	stand_at("Australia/Lord_Howe", "2026-12-31 00:00:00");
	refused("2026-04-05 01:45", NULL, "ambiguous");
}

static void what_is_no_time_is_refused_with_the_reason(void **state)
{
	(void)state;
	stand_at("UTC", "2026-12-31 08:00:00");
	refused("", NULL, "is not a time");
	refused("last night", NULL, "is not a time");
	refused("-10 parsecs", NULL, "is not a time");
	refused("10", NULL, "is ambiguous");
	refused("01/02/2026", NULL, "YEAR-MONTH-DAY");
	refused("26-01-02", NULL, "YEAR-MONTH-DAY");
	refused("2026-02-29", NULL, "no day 29");
	refused("2026-13-01", NULL, "no month 13");
	refused("Mon 2026-12-31", NULL, "Thursday");
	refused("25:00", NULL, "does not exist");
	refused("02:00 EST", NULL, "unknown zone");
	refused("02:00 Europe/Nowhere", NULL, "unknown zone");
	refused("@1798684679000", NULL, "not milliseconds");
}

static void another_host_reads_the_same_window(void **state)
{
	struct time_window typed;
	struct error error;
	int64_t moment;

	(void)state;
	stand_at("Asia/Tokyo", "2026-12-31 08:00:00");
	typed = window("02:00", "90.5s ago");
	stand_at("America/Lima", "2026-12-31 08:00:07");
	assert_int_equal(window(typed.portable_since.text, NULL).since, utc("2026-12-30 17:00:00"));
	assert_int_equal(moment_parse_portable(typed.portable_until.text, now, &moment, &error), 0);
	assert_int_equal(moment, now - 90500000000);
	assert_int_equal(moment_parse_portable("02:00", now, &moment, &error), -1);
}

static void a_lines_time_agrees_with_libc(void **state)
{
	static const char nested[] =
		"{\"seq\":1,\"fields\":{\"a\":1,\"time\":\"2026-12-31T02:37:59.032835121Z\"}}";
	int64_t found;

	(void)state;
	for (int64_t moment = 1; moment < 9000000000 * SECOND; moment += 1234567890123457) {
		char line[100];
		int size =
			snprintf(line, sizeof(line), "{\"seq\":1,\"time\":\"%s\"}", moment_text(moment).text);

		assert_true(moment_of_line(line, (size_t)size, &found));
		assert_int_equal(found, moment);
		assert_false(moment_of_line(line, (size_t)size - 3, &found));
	}
	assert_false(moment_of_line(nested, sizeof(nested) - 1, &found));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_forms_of_journalctl_are_taken),
		cmocka_unit_test(a_time_of_day_is_the_last_that_passed),
		cmocka_unit_test(daylight_saving_time_is_never_guessed),
		cmocka_unit_test(what_is_no_time_is_refused_with_the_reason),
		cmocka_unit_test(another_host_reads_the_same_window),
		cmocka_unit_test(a_lines_time_agrees_with_libc),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
