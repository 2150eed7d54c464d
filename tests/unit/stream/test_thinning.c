#include "durable/durable.h"
#include "proto/util/json_get.h"
#include "stream/output.h"
#include "stream/thinning.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#define RATE 20
#define SECONDS 100
#define PER_SECOND 2000 /* lines of a flood */
#define BURST_SECONDS (THINNING_BURST_NS / NS_PER_SECOND)
#define OWN_MOST (RATE * (BURST_SECONDS + SECONDS))
#define SHARED_MOST (THINNING_SHARED_FACTOR * OWN_MOST)

struct outcome {
	uint64_t shown, calm_shown; /* lines of the flood, and of one a second beside it */
	uint64_t counted, unnamed, reports;
};

static void reports_read(FILE *file, struct outcome *outcome)
{
	char text[512];

	rewind(file);
	while (fgets(text, sizeof(text), file)) {
		struct json_object *line = json_tokener_parse(text);
		uint64_t count = json_object_get_uint64(member(line, "count"));

		assert_string_equal(member_string(line, "event"), "open");
		assert_true(!member(line, "unit") != !member(line, "reason"));
		outcome->counted += count;
		outcome->unnamed += member(line, "unit") ? 0 : count;
		outcome->reports++;
		json_object_put(line);
	}
}

static bool line_offer(struct thinning *thinning, uint32_t unit, uint32_t variant, uint64_t ts)
{
	char name[32];

	snprintf(name, sizeof(name), "u%u.service", unit);
	return thinning_admits(
		thinning, &(struct line_kind){ "open", false, variant, &(struct cgroup){ .unit = name } },
		ts);
}

/* The flood takes turns among so many units and variants. The calm lines differ from it where it varies. */
static struct outcome flood_run(uint32_t units, uint32_t variants)
{
	FILE *file = tmpfile();
	struct output *output = output_new_file(fileno(file));
	struct outcome outcome = { 0 };
	struct thinning *thinning;
	struct durable *durable;

	assert_int_equal(durable_attach(-1, durable_file_size(thinning_durable_size()), &durable), 0);
	thinning = thinning_new(durable, output, RATE);
	for (uint32_t i = 0; i < SECONDS * PER_SECOND; i++) {
		uint64_t ts = NS_PER_SECOND + i * (NS_PER_SECOND / PER_SECOND);

		outcome.shown += line_offer(thinning, i % units, i % variants, ts);
		if (i % PER_SECOND == 0)
			outcome.calm_shown += variants > 1 ? line_offer(thinning, 0, variants, ts)
							   : line_offer(thinning, units, 0, ts);
		thinning_report(thinning, ts);
	}
	thinning_report(thinning, UINT64_MAX);
	assert_int_equal(output_flush(output), 0);
	reports_read(file, &outcome);
	assert_int_equal(outcome.shown + outcome.calm_shown + outcome.counted, SECONDS * (PER_SECOND + 1));
	thinning_free(thinning);
	output_free(output);
	durable_free(durable);
	fclose(file);
	return outcome;
}

static void one_flood_has_its_whole_allowance(void **state)
{
	struct outcome outcome = flood_run(1, 1);

	(void)state;
	assert_in_range(outcome.shown, OWN_MOST - 1, OWN_MOST + 1);
	assert_int_equal(outcome.calm_shown, SECONDS);
	assert_int_equal(outcome.unnamed, 0);
}

static void floods_of_many_units_share_a_limit_and_leave_room_for_a_calm_one(void **state)
{
	struct outcome outcome = flood_run(40, 1);

	(void)state;
	assert_in_range(outcome.shown, SHARED_MOST / 2, SHARED_MOST);
	assert_int_equal(outcome.calm_shown, SECONDS);
	assert_int_equal(outcome.unnamed, 0);
}

static void floods_of_many_kinds_share_a_limit_and_leave_room_for_a_calm_one(void **state)
{
	struct outcome outcome = flood_run(1, 40);

	(void)state;
	assert_in_range(outcome.shown, SHARED_MOST / 2, SHARED_MOST);
	assert_int_equal(outcome.calm_shown, SECONDS);
}

static void units_that_are_always_new_flood_with_neither_lines_nor_reports(void **state)
{
	struct outcome outcome = flood_run(SECONDS * PER_SECOND, 1);

	(void)state;
	assert_in_range(outcome.shown, SHARED_MOST / 2, SHARED_MOST + 1);
	assert_in_range(outcome.reports, 1, OWN_MOST + SECONDS);
	assert_true(outcome.unnamed > 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(one_flood_has_its_whole_allowance),
		cmocka_unit_test(floods_of_many_units_share_a_limit_and_leave_room_for_a_calm_one),
		cmocka_unit_test(floods_of_many_kinds_share_a_limit_and_leave_room_for_a_calm_one),
		cmocka_unit_test(units_that_are_always_new_flood_with_neither_lines_nor_reports),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
