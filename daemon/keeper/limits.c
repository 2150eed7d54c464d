#include "keeper/limits.h"

#include "base/fd.h"

#include <ctype.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <unistd.h>

#define BUDGET_MAX (UINT64_C(8) << 30)
/* What a few sessions need. A small host gives up to half of its memory to get there. */
#define BUDGET_USEFUL (UINT64_C(256) << 20)
#define FILE_BYTES_MAX (64U << 10)

uint64_t limits_raise_limit(int resource)
{
	struct rlimit limit = { 0 };

	getrlimit(resource, &limit);
	if (setrlimit(resource, &(struct rlimit){ limit.rlim_max, limit.rlim_max }) == 0)
		return limit.rlim_max;
	return limit.rlim_cur;
}

static uint64_t tightest_upwards(const char *mounts, const char *hierarchy, char *cgroup, const char *file)
{
	uint64_t tightest = UINT64_MAX;

	for (char *end = strchr(cgroup, '\0'); end; end = strrchr(cgroup, '/')) {
		char path[2 * PATH_MAX], *text = NULL;

		*end = '\0';
		snprintf(path, sizeof(path), "%s%s%s/%s", mounts, hierarchy, cgroup, file);
		fd_read_all(open(path, O_RDONLY | O_CLOEXEC), FILE_BYTES_MAX, &text, NULL);
		if (text && isdigit((unsigned char)*text))
			tightest = MIN(tightest, strtoull(text, NULL, 10));
		free(text);
	}
	return tightest;
}

uint64_t limits_cgroup_limit(char *membership, const char *mounts)
{
	uint64_t tightest = UINT64_MAX;
	char *line;

	while ((line = strsep(&membership, "\n"))) {
		uint64_t limit = UINT64_MAX;

		line = strchrnul(line, ':');
		if (strncmp(line, "::", 2) == 0)
			limit = tightest_upwards(mounts, "", line + 2, "memory.max");
		else if (strncmp(line, ":memory:", 8) == 0)
			limit = tightest_upwards(mounts, "/memory", line + 8, "memory.limit_in_bytes");
		tightest = MIN(tightest, limit);
	}
	return tightest;
}

/* Half of a cgroup's limit is left for what the budget does not count, such as the kernel's buffers for
 * sockets. */
uint64_t limits_default_budget(void)
{
	uint64_t ram = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)getpagesize();
	char *membership = NULL;
	uint64_t limit;

	fd_read_all(open("/proc/self/cgroup", O_RDONLY | O_CLOEXEC), FILE_BYTES_MAX, &membership, NULL);
	limit = limits_cgroup_limit(membership, "/sys/fs/cgroup");
	free(membership);
	return MIN(BUDGET_MAX, MIN(MAX(ram / 4, MIN(ram / 2, BUDGET_USEFUL)), limit / 2));
}
