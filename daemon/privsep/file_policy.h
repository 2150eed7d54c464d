/* Decides which files a worker may read, and opens them. Safe from any thread.
 *
 * The calls that open return a descriptor, which is the caller's, or a negative errno. A path that a worker
 * has no use for is -EPERM. */
#pragma once

#include "privsep/request.h"

/* Before any thread starts. `path` is not copied. Without it there are no files under KEEPER_ROOT_CONFIG. */
void file_policy_set_config_dir(const char *path);

int file_policy_open(enum keeper_root root, const char *path);

/* -ENOEXEC for anything but a program or a library. */
int file_policy_open_elf(const char *path);
