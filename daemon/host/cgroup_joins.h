/* Watches for tasks that are moved into a cgroup or one below it, which takes a write to a `cgroup.procs` or
 * `cgroup.threads` there. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* A cgroup takes three watches, of the 8,192 or more that a user may have. */
#define CGROUP_JOINS_WATCHES_MAX 1536

/* A zeroed one watches nothing. */
struct cgroup_joins {
	int watches[CGROUP_JOINS_WATCHES_MAX];
	size_t count;
};

/* Makes `inotify_fd` report IN_MODIFY for each move, and IN_ISDIR when a cgroup comes or goes, after which
 * this must be called again. It drops the watches that are no longer needed. Returns false unless all is
 * watched. */
bool cgroup_joins_watch(struct cgroup_joins *joins, int inotify_fd, int cgroup_fd);

bool cgroup_joins_have(const struct cgroup_joins *joins, int watch);

/* Whether a process can have some threads in the cgroup and others outside. */
bool cgroup_splits_processes(int cgroup_fd);
