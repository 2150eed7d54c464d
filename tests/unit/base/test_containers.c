#include "base/heap.h"
#include "proto/util/array.h"
#include "source/id_table.h"

#include "decode/event.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define VALUES 50

static bool is_less(const void *a, const void *b)
{
	return *(const int *)a < *(const int *)b;
}

static void heap_top_is_always_the_least(void **state)
{
	int *heap = NULL, held[VALUES] = { 0 };
	size_t count = 0, capacity = 0;
	unsigned int seed = 1;

	(void)state;
	for (int step = 0; step < 100000; step++) {
		int value = rand_r(&seed) % VALUES, action = count ? rand_r(&seed) % 3 : 0, least = 0;

		if (action == 0) {
			if (ARRAY_RESERVE(heap, capacity, count + 1) < 0)
				abort();
			heap_push(heap, count++, &value, sizeof(value), is_less);
			held[value]++;
			continue;
		}
		while (!held[least])
			least++;
		assert_int_equal(heap[0], least);
		held[least]--;
		held[value] += action == 1;
		if (action == 1)
			heap_replace(heap, count, 0, &value, sizeof(value), is_less);
		else
			heap_pop(heap, count--, sizeof(value), is_less);
	}
	free(heap);
}

static void id_table_keeps_its_entries_as_it_grows(void **state)
{
	static struct traced_event event;
	struct id_table table = { 0 }, copy;

	(void)state;
	assert_int_equal(id_table_reset(&table, 0), 0);
	for (int32_t i = 0; i < 5000; i++) {
		assert_null(id_table_slot(&table, (uint64_t)i << 20)->event);
		assert_int_equal(id_table_put(&table, (struct id_entry){ (uint64_t)i << 20, &event, i }), 0);
	}
	assert_int_equal(id_table_copy(&copy, &table), 0);
	id_table_release(&table);
	for (int32_t i = 0; i < 5000; i++)
		assert_int_equal(id_table_slot(&copy, (uint64_t)i << 20)->root, i);
	id_table_release(&copy);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(heap_top_is_always_the_least),
		cmocka_unit_test(id_table_keeps_its_entries_as_it_grows),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
