/* The bounds of the cache of files, filled with this program under many spellings of its path. */
#include "stacks/image_cache.h"

#include <dirent.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

static struct file_search *search;
static struct image_cache *objects;
static struct image_cache_clock calls;
static const struct process process = { .pid = 1 };

static void start(bool live, size_t budget)
{
	image_cache_free(objects);
	assert_int_equal(image_cache_new(search, &calls, live, budget, &objects), 0);
}

static const struct mapping *spelling(unsigned int number)
{
	static struct mapping mapping;
	char path[PATH_MAX] = "", *at = path;

	for (unsigned int bit = 0; bit < 16; bit++)
		at = stpcpy(at, number >> bit & 1 ? "/." : "//.");
	assert_true(readlink("/proc/self/exe", at, PATH_MAX / 2) > 0);
	map_file_init(&mapping.file, path, NULL);
	return &mapping;
}

/* The memory of its image, or 0 where it got none. */
static size_t load(unsigned int number)
{
	struct image *image;

	assert_string_equal(image_cache_load(objects, &process, spelling(number), &image)->path,
			    spelling(number)->file.path);
	return image ? image_memory(image) : 0;
}

static size_t start_with_room_for(bool live, size_t images)
{
	size_t size;

	start(false, SIZE_MAX);
	size = load(0);
	assert_true(size > 0);
	start(live, images * size);
	return size;
}

static size_t open_descriptors(void)
{
	DIR *folder = opendir("/proc/self/fd");
	size_t count = 0;

	while (readdir(folder))
		count++;
	closedir(folder);
	return count;
}

static void the_least_recently_used_image_makes_room(void **state)
{
	size_t size = start_with_room_for(false, 8);
	uint64_t before = calls.generation;
	struct image *first, *again;

	(void)state;
	image_cache_load(objects, &process, spelling(0), &first);
	for (unsigned int i = 1; i < 40; i++) {
		calls.call++;
		image_cache_load(objects, &process, spelling(0), &again);
		assert_ptr_equal(again, first);
		assert_int_equal(load(i), size);
	}
	assert_in_range(calls.generation - before, 40 - 8, 40 - 2);
}

static void images_in_use_stay_and_a_further_file_has_none(void **state)
{
	(void)state;
	for (int live = 0; live < 2; live++) {
		size_t size = start_with_room_for(live, 8), total = 0;
		uint64_t before = calls.generation;

		/* A replay protects the images of one stack, and a live session those of the last seconds. */
		for (unsigned int i = 0; i < 20; i++, calls.call += (uint64_t)live)
			total += load(i);
		assert_in_range(total, 2 * size, 8 * size);
		assert_int_equal(calls.generation, before);
	}
}

static void a_table_beyond_the_budget_is_left_out(void **state)
{
	(void)state;
	start(false, 1024);
	assert_in_range(load(0), 1, 1024);
}

static void many_mappings_hold_few_descriptors(void **state)
{
	size_t before;

	(void)state;
	start(true, SIZE_MAX);
	before = open_descriptors();
	for (unsigned int i = 0; i < 5000; i++, calls.call++)
		image_cache_hold(objects, &process, spelling(i));
	assert_in_range(open_descriptors() - before, 1, 48);
	assert_true(load(0) && load(4999));
	start(true, SIZE_MAX);
	assert_int_equal(open_descriptors(), before);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_least_recently_used_image_makes_room),
		cmocka_unit_test(images_in_use_stay_and_a_further_file_has_none),
		cmocka_unit_test(a_table_beyond_the_budget_is_left_out),
		cmocka_unit_test(many_mappings_hold_few_descriptors),
	};
	int failed;

	calls.call = 1;
	failed = file_search_new(NULL, &(struct stacks_replay){ 0 }, &search) ||
		 cmocka_run_group_tests(tests, NULL, NULL);
	image_cache_free(objects);
	file_search_free(search);
	return failed;
}
