/* Finds a cgroup on this host by its id. The kernel offers no such look-up to a process without privileges,
 * so this lists the whole hierarchy, and keeps the previous listing too, for cgroups that were just removed.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct cgroup_index;

/* Makes the first listing of `mount`, so that cgroups which go away from now on are known. */
struct cgroup_index *cgroup_index_new(const char *mount);
void cgroup_index_free(struct cgroup_index *index);

/* Lists the hierarchy again, unless listing has had more than its share of time lately. */
bool cgroup_index_refresh(struct cgroup_index *index);

/* The path, valid until the next refresh, or NULL. */
const char *cgroup_index_find(const struct cgroup_index *index, uint64_t id);
