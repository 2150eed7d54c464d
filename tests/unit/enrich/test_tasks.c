#include "durable/durable.h"
#include "enrich/tasks.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

static struct durable *durable;
static struct tasks *tasks;

static int table_open(void **state)
{
	(void)state;
	if (durable_attach(-1, durable_file_size(tasks_durable_size()), &durable) < 0)
		return -1;
	tasks = tasks_new(durable, TASKS_RECORDED);
	return tasks ? 0 : -1;
}

static int table_close(void **state)
{
	(void)state;
	tasks_free(tasks);
	durable_free(durable);
	return 0;
}

static void named(uint64_t time, int32_t tid, const char *name)
{
	tasks_record(tasks,
		     &(struct record){ .type = PERF_RECORD_COMM, .time = time, .comm = { tid, tid, name } });
}

static void lived(uint32_t type, uint64_t time, int32_t tid, int32_t parent)
{
	tasks_record(tasks,
		     &(struct record){ .type = type, .time = time, .task = { tid, parent, tid, parent } });
}

static const char *name_at(int32_t tid, uint64_t time)
{
	const struct task *task = tasks_find(tasks, tid, tid, time);

	return task ? task->comm : "(unknown)";
}

static void each_time_has_its_own_name(void **state)
{
	(void)state;
	named(10, 1, "shell");
	named(10, 3, "other");
	lived(PERF_RECORD_FORK, 20, 2, 1);
	named(30, 2, "program");
	named(35, 1, "renamed");
	lived(PERF_RECORD_EXIT, 40, 2, 1);
	lived(PERF_RECORD_FORK, 50, 2, 3);
	assert_string_equal(name_at(2, 15), "(unknown)");
	assert_string_equal(name_at(2, 25), "shell");
	assert_string_equal(name_at(2, 30), "program");
	assert_string_equal(name_at(2, 45), "program");
	assert_string_equal(name_at(2, 55), "other");
	assert_string_equal(name_at(1, 34), "shell");
}

static void child_of_an_unknown_parent_does_not_get_its_pids_former_name(void **state)
{
	(void)state;
	named(10, 2, "former");
	lived(PERF_RECORD_FORK, 20, 2, 9);
	assert_string_equal(name_at(2, 25), "(unknown)");
}

static void names_from_before_a_gap_are_not_trusted_after_it(void **state)
{
	(void)state;
	named(10, 1, "before");
	tasks_gap(tasks, 20, 30);
	lived(PERF_RECORD_FORK, 40, 2, 1);
	named(50, 1, "after");
	tasks_gap(tasks, 60, 70);
	assert_string_equal(name_at(1, 15), "before");
	assert_string_equal(name_at(1, 35), "(unknown)");
	assert_string_equal(name_at(2, 45), "(unknown)");
	assert_string_equal(name_at(1, 55), "after");
	assert_string_equal(name_at(1, 75), "(unknown)");
}

static void churn_forgets_old_names_but_no_live_task(void **state)
{
	uint64_t time = 100;

	(void)state;
	named(10, 1, "parent");
	named(10, 2, "first");
	for (int32_t i = 0; i < 400000; i++) {
		lived(PERF_RECORD_FORK, time++, 10 + i % 50000, 1);
		named(time++, 2, "again");
		lived(PERF_RECORD_EXIT, time++, 10 + i % 50000, 1);
	}
	assert_string_equal(name_at(1, time), "parent");
	assert_string_equal(name_at(2, time), "again");
	assert_string_equal(name_at(50009, time), "parent");
	assert_string_equal(name_at(2, 50), "(unknown)");
}

static void more_live_tasks_than_fit_cost_only_the_oldest(void **state)
{
	(void)state;
	for (int32_t tid = 1; tid <= 300000; tid++)
		named((uint64_t)tid, tid, tid % 2 ? "odd" : "even");
	assert_string_equal(name_at(1, 400000), "(unknown)");
	for (int32_t tid = 200000; tid <= 300000; tid++)
		assert_string_equal(name_at(tid, 400000), tid % 2 ? "odd" : "even");
}

/* A walk through all later names for each look-up would take minutes. */
static void each_of_many_renames_is_found_until_it_is_dropped(void **state)
{
	static const char *const names[] = { "a", "b", "c", "d", "e", "f", "g" };
	const uint64_t renames = 100000, kept = 65000;

	(void)state;
	tasks_free(tasks);
	durable_free(durable);
	assert_int_equal(durable_attach(-1, durable_file_size(tasks_durable_size()), &durable), 0);
	tasks = tasks_new(durable, TASKS_HISTORY);
	for (uint64_t rename = 1; rename <= renames; rename++)
		named(10 * rename, 1, names[rename % 7]);
	assert_string_equal(name_at(1, 15), "(unknown)");
	for (uint64_t time = 10 * (renames - kept); time < 10 * (renames + 1); time++)
		assert_string_equal(name_at(1, time), names[time / 10 % 7]);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, table_open, table_close)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(each_time_has_its_own_name),
		TEST(child_of_an_unknown_parent_does_not_get_its_pids_former_name),
		TEST(names_from_before_a_gap_are_not_trusted_after_it),
		TEST(each_of_many_renames_is_found_until_it_is_dropped),
		TEST(churn_forgets_old_names_but_no_live_task),
		TEST(more_live_tasks_than_fit_cost_only_the_oldest),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
