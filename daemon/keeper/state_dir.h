/* The state directory. The worker owns only the folder "data" in it, so that naming a directory that has
 * other uses gives nothing away, and so that a directory which we made keeps the worker's user out. */
#pragma once

#include <sys/types.h>

/* Both are -1 where the daemon has none. */
struct state_dir {
	int lock_fd, data_fd;
};

/* Makes it if need be, and locks it. Where that fails, it logs why and returns none. `path` may be NULL. */
struct state_dir state_dir_open(const char *path, uid_t user, gid_t group);
void state_dir_close(struct state_dir *state);
