/* How much of the host this daemon may use. */
#pragma once

#include <stdint.h>

/* Raises the soft limit of a RLIMIT_ resource to the hard one, and returns it. */
uint64_t limits_raise_limit(int resource);

uint64_t limits_default_budget(void);

/* The tightest memory limit on a cgroup or its ancestors, or UINT64_MAX. `membership` is the text of
 * /proc/PID/cgroup, which gets cut up, and `mounts` is where the hierarchies are, as in /sys/fs/cgroup. */
uint64_t limits_cgroup_limit(char *membership, const char *mounts);
