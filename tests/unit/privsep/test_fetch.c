/* What the keeper makes of a worker's fetches. The syntax is that of the kernel's uprobetracer.rst. */
#include "privsep/fetch.h"
#include "proto/util/array.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static char text[4096];

static int write_one(struct fetch fetch, bool in_kernel)
{
	return fetches_write(&(struct fetch_site){ .fetch_count = 1, .fetches = { fetch } }, in_kernel, text,
			     sizeof(text));
}

static void sources_and_types_are_spelled_for_tracefs(void **state)
{
	const struct fetch_site site = {
		.fetch_count = 3,
		.fetches = { { "a", { .number = -5 }, FETCH_S16 },
			     { "b", { 4096, { -20 }, FETCH_NEAR_SITE, 1 }, FETCH_U32 },
			     { "", { .number = 64 }, FETCH_WORDS, .words = 67, .single_words = 1 } },
	};

	(void)state;
	assert_int_equal(fetches_write(&site, false, text, sizeof(text)), 0);
	assert_string_equal(text, " a=\\-5:s16 b=-20(@+4096):u32 __at22=+0(\\64):x64"
				  " __at30=+8(\\64):x64[64] __at542=+520(\\64):x64[2]");
	assert_int_equal(fetches_write(&site, false, text, 20), -E2BIG);
}

static void what_is_no_fetch_is_refused(void **state)
{
	struct fetch bad[] = {
		{ "a b" },
		{ "a\n-:other" },
		{ "a=%ax" },
		{ "1a" },
		{ "common_pid" },
		{ "__at16" },
		{ "a", { .base = FETCH_NEAR_SITE + 1 } },
		{ "a", { .base = FETCH_REGISTER, .number = 32 } },
		{ "a", { .base = FETCH_REGISTER, .number = -1 } },
		{ "a", { .loads = FETCH_LOADS_MAX + 1 } },
		{ "a", .type = FETCH_TYPES },
		{ "a", .type = FETCH_STRING },
		{ "a", .type = FETCH_ANY_STRING },
		{ "a", .type = FETCH_WORDS },
		{ "unended" },
	};

	(void)state;
	memset(bad[ARRAY_LENGTH(bad) - 1].name, 'a', FETCH_NAME_MAX);
	for (size_t i = 0; i < ARRAY_LENGTH(bad); i++)
		assert_int_equal(write_one(bad[i], false), -EINVAL);
	assert_int_equal(fetches_write(&(struct fetch_site){ .fetch_count = FETCHES_MAX + 1 }, false, text,
				       sizeof(text)),
			 -EINVAL);
	assert_int_equal(write_one((struct fetch){ .type = FETCH_WORDS, .words = 400 }, false), -E2BIG);
	assert_int_equal(
		write_one((struct fetch){ .type = FETCH_WORDS, .words = 129, .single_words = 129 }, false),
		-E2BIG);
}

static void a_kernel_probe_reads_no_address_of_the_workers_choice(void **state)
{
	(void)state;
	assert_int_equal(write_one((struct fetch){ "a", { 7, { 8 }, FETCH_REGISTER, 1 }, FETCH_U64 }, true),
			 0);
	assert_int_equal(write_one((struct fetch){ "a", { .number = -4096 }, FETCH_ANY_STRING }, true),
			 -EINVAL);
	assert_int_equal(write_one((struct fetch){ "a", { 7, { 1 << 20 }, FETCH_REGISTER, 1 } }, true),
			 -EINVAL);
	assert_int_equal(write_one((struct fetch){ "a", { 7, { 8, 8 }, FETCH_REGISTER, 2 } }, true), -EINVAL);
}

static void a_kernel_probe_takes_no_strings_that_could_overfill_its_record(void **state)
{
	struct fetch_site site = { .fetch_count = 1,
				   .fetches = { { "a", { .base = FETCH_REGISTER }, FETCH_STRING },
						{ "b", { .base = FETCH_REGISTER }, FETCH_ANY_STRING } } };

	(void)state;
	assert_int_equal(fetches_write(&site, true, text, sizeof(text)),
			 fetch_bytes_max() > 2048 ? 0 : -E2BIG);
	site.fetch_count = 2;
	assert_int_equal(fetches_write(&site, true, text, sizeof(text)), -E2BIG);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(sources_and_types_are_spelled_for_tracefs),
		cmocka_unit_test(what_is_no_fetch_is_refused),
		cmocka_unit_test(a_kernel_probe_reads_no_address_of_the_workers_choice),
		cmocka_unit_test(a_kernel_probe_takes_no_strings_that_could_overfill_its_record),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
