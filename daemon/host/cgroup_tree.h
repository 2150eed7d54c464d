/* This host's cgroup hierarchy.
 *
 * A path is relative to its hierarchy's root and begins with a slash. Calls that read files may block. */
#pragma once

#include "base/cgroup_name.h"

#include <stddef.h>
#include <stdint.h>

struct cgroup_tree {
	/* Below /sys: where systemd keeps its units, and the hierarchy of the perf_event controller. They
	 * differ where that controller is on cgroup v1. Each is NULL where it is not mounted. */
	const char *units, *perf;
	bool perf_on_v1;
};

void cgroup_tree_find(struct cgroup_tree *tree);

/* Opens a cgroup of `mount`, which is one of the two above. Returns the descriptor or a negative errno. */
int cgroup_tree_open(const char *mount, const char *path);

/* Visits the cgroups below the root, parents first, and enters those for which `visit` returns true. `id` is
 * what samples and CGROUP records call the cgroup. */
void cgroup_tree_walk(const char *mount, bool (*visit)(void *context, const char *path, uint64_t id),
		      void *context);

/* The cgroup of a task, by /proc. False where the task is gone. */
bool cgroup_tree_read_task(int32_t pid, int32_t tid, char path[PATH_MAX]);
