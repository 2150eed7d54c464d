#include "keeper/limits.h"

#include <ftw.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmocka.h>

static char mounts[] = "/tmp/perfstream-cgroups-XXXXXX";

static void put(const char *folder, const char *name, const char *text)
{
	char path[256];
	FILE *file;

	mkdir(folder, 0700);
	snprintf(path, sizeof(path), "%s/%s", folder, name);
	file = fopen(path, "w");
	assert_non_null(file);
	fputs(text, file);
	fclose(file);
}

static uint64_t limit_of(const char *membership)
{
	char text[256];

	snprintf(text, sizeof(text), "%s", membership);
	return limits_cgroup_limit(text, mounts);
}

static void tightest_ancestor_decides(void **state)
{
	(void)state;
	put("a.slice", "memory.max", "4096000\n");
	put("a.slice/b", "memory.max", "max\n");
	put("a.slice/b/c", "memory.max", "8192000\n");
	put("memory", "memory.limit_in_bytes", "9223372036854771712\n");
	put("memory/old", "memory.limit_in_bytes", "2048000\n");

	assert_int_equal(limit_of("0::/a.slice/b/c\n"), 4096000);
	assert_int_equal(limit_of("5:cpu,cpuacct:/x\n4:memory:/old\n0::/\n"), 2048000);
	assert_int_equal(limit_of("0::/elsewhere\n"), UINT64_MAX);
	assert_int_equal(limit_of(""), UINT64_MAX);

	/* A container sees its own cgroup as the root. */
	put(".", "memory.max", "1024000\n");
	assert_int_equal(limit_of("0::/\n"), 1024000);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
	(void)status, (void)kind, (void)place;
	return remove(path);
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(tightest_ancestor_decides) };
	int failed;

	if (!mkdtemp(mounts) || chdir(mounts) < 0)
		return EXIT_FAILURE;
	failed = cmocka_run_group_tests(tests, NULL, NULL);
	nftw(mounts, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
	return failed;
}
