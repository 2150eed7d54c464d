#include "durable/durable.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

#define FILE_SIZE durable_file_size(1000)

static int fd;

static int file_create(void **state)
{
	(void)state;
	fd = memfd_create("durable", MFD_CLOEXEC);
	return ftruncate(fd, (off_t)FILE_SIZE);
}

static int file_close(void **state)
{
	(void)state;
	return close(fd);
}

static struct durable *attach(void)
{
	struct durable *durable;

	assert_int_equal(durable_attach(fd, FILE_SIZE, &durable), 0);
	return durable;
}

static void parts_are_found_by_id_in_any_order(void **state)
{
	struct durable *durable = attach();

	(void)state;
	memcpy(durable_part(durable, DURABLE_TASKS, 100), "tasks", 6);
	memcpy(durable_part(durable, DURABLE_MAPS, 100), "maps", 5);
	durable_free(durable);

	durable = attach();
	assert_string_equal(durable_part(durable, DURABLE_CGROUPS, 100), "");
	assert_string_equal(durable_part(durable, DURABLE_MAPS, 100), "maps");
	assert_string_equal(durable_part(durable, DURABLE_TASKS, 100), "tasks");
	durable_free(durable);
}

static void part_of_another_size_is_refused(void **state)
{
	struct durable *durable = attach();

	(void)state;
	assert_non_null(durable_part(durable, DURABLE_TASKS, 100));
	durable_free(durable);

	durable = attach();
	assert_null(durable_part(durable, DURABLE_TASKS, 96));
	assert_null(durable_part(durable, DURABLE_TASKS, 104));
	assert_null(durable_part(durable, DURABLE_MAPS, FILE_SIZE));
	assert_non_null(durable_part(durable, DURABLE_TASKS, 100));
	durable_free(durable);
}

/* The file begins with a version for each id. The last id stands for a part that a newer worker added. */
static void file_of_another_version_is_refused_untouched(void **state)
{
	static const size_t ids[] = { DURABLE_HEADER, DURABLE_KEEPER_TAGS, DURABLE_TASKS, 31 };
	struct durable *durable = attach(), *other = NULL;
	uint32_t *versions = mmap(NULL, FILE_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	int *value = durable_part(durable, DURABLE_TASKS, sizeof(*value));

	(void)state;
	durable_touch(durable, value, sizeof(*value));
	*value = 7;
	for (size_t i = 0; i < sizeof(ids) / sizeof(ids[0]); i++) {
		versions[ids[i]]++;
		assert_int_equal(durable_attach(fd, FILE_SIZE, &other), -EPROTO);
		assert_null(other);
		assert_int_equal(*value, 7);
		versions[ids[i]]--;
	}
	durable_free(attach());
	assert_int_equal(*value, 0);
	durable_free(durable);
	munmap(versions, FILE_SIZE);
}

/* Before parts had ids, a file began with the length of its undo log and a count of transactions. */
static void file_without_versions_is_refused(void **state)
{
	const uint64_t start[] = { 0, 1 };
	struct durable *durable;

	(void)state;
	assert_int_equal(pwrite(fd, start, sizeof(start), 0), sizeof(start));
	assert_int_equal(durable_attach(fd, FILE_SIZE, &durable), -EPROTO);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, file_create, file_close)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(parts_are_found_by_id_in_any_order),
		TEST(part_of_another_size_is_refused),
		TEST(file_of_another_version_is_refused_untouched),
		TEST(file_without_versions_is_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
