#include "durable/durable.h"
#include "stream/loss_log.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

static struct durable *durable;
static struct loss_log *losses;

static int log_open(void **state)
{
	(void)state;
	if (durable_attach(-1, durable_file_size(loss_log_size()), &durable) < 0)
		return -1;
	losses = durable_part(durable, DURABLE_LOSS_LOG, loss_log_size());
	return 0;
}

static int log_close(void **state)
{
	(void)state;
	durable_free(durable);
	return 0;
}

static void add(enum loss_kind where, uint64_t count, uint64_t ts, uint64_t until)
{
	loss_log_add(losses, durable, &(struct loss){ where, count, -1, ts, until, "why" });
}

static void only_what_a_snapshot_lacks_is_kept(void **state)
{
	static const enum loss_kind kept[] = { LOSS_PAUSED, LOSS_BUDGET,  LOSS_RESTART, LOSS_OFFLINE,
					       LOSS_TARGET, LOSS_THINNED, LOSS_KERNEL };

	(void)state;
	for (enum loss_kind kind = LOSS_KERNEL; kind < LOSS_SUBSCRIBER; kind++)
		add(kind, LOST_UNKNOWN, 1, 2);
	add(LOSS_KERNEL, 5, 1, 2);
	add(LOSS_KERNEL, 0, 1, 2); /* side-band records, which name the snapshot's tasks too */
	assert_int_equal(loss_log_count(losses), sizeof(kept) / sizeof(*kept));
	for (size_t i = 0; i < loss_log_count(losses); i++) {
		assert_int_equal(loss_log_at(losses, i).where, kept[i]);
		assert_string_equal(loss_log_at(losses, i).reason, "why");
	}
}

static void a_loss_that_lasts_is_never_forgotten(void **state)
{
	struct loss_log *copy;
	struct loss first;

	(void)state;
	add(LOSS_TARGET, LOST_UNKNOWN, 7, 0);
	for (uint64_t i = 1; i <= LOSS_LOG_MAX + 2; i++)
		add(LOSS_PAUSED, LOST_UNKNOWN, 10 * i, 10 * i + 1);
	copy = loss_log_copy(losses);
	add(LOSS_PAUSED, LOST_UNKNOWN, 1000000, 1000001);
	first = loss_log_at(copy, 0);
	assert_true(loss_lasts(&first));
	assert_int_equal(first.ts, 7);
	assert_int_equal(loss_log_forgotten(copy), 21);
	assert_int_equal(loss_log_count(copy), LOSS_LOG_MAX + 1);
	assert_int_equal(loss_log_at(copy, 1).ts, 30);
	assert_int_equal(loss_log_at(copy, LOSS_LOG_MAX).ts, 10 * (LOSS_LOG_MAX + 2));
	free(copy);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(only_what_a_snapshot_lacks_is_kept, log_open, log_close),
		cmocka_unit_test_setup_teardown(a_loss_that_lasts_is_never_forgotten, log_open, log_close),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
