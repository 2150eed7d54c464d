/* What systemd and container runtimes mean by the names in a cgroup's path. Nothing here reads a file. */
#pragma once

#include <limits.h>
#include <stdbool.h>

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
