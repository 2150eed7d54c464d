/* This host's cgroup hierarchy, and what systemd and container runtimes mean by the names in it.
 *
 * A path is relative to its hierarchy's root and begins with a slash. Calls that read files may block. */
#pragma once

#include <limits.h>
#include <stdbool.h>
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

#define CGROUP_NAME_BYTES (NAME_MAX + 1)

/* Whether a unit of this name's type has a cgroup. */
bool cgroup_is_unit_name(const char *name);
bool cgroup_is_slice_name(const char *name);

/* The system unit that a cgroup belongs to, and its container. False where it has none. */
bool cgroup_path_unit(const char *path, char unit[CGROUP_NAME_BYTES]);
bool cgroup_path_container(const char *path, char container[CGROUP_NAME_BYTES]);

/* For a unit whose name is made up anew for each login, command, container or connection: the name with "*"
 * for the part that varies, such as "session-*.scope" or "sshd@*.service". False for any other unit. */
bool cgroup_unit_pattern(const char *unit, char pattern[CGROUP_NAME_BYTES]);

/* Whether the cgroup belongs to `unit`, which may also be a slice above it. */
bool cgroup_path_in_unit(const char *path, const char *unit);
