/* The state directory. The worker owns only the folder "data" in it, so a --state-dir with other files in
 * it does not expose them. The directory is made with mode 0700, so other processes of the worker's user
 * cannot reach "data". */
#pragma once

#include <sys/types.h>

/* Both are -1 where the daemon has none. */
struct state_dir {
	int lock_fd, data_fd;
};

/* Makes it if need be, and locks it. Where that fails, it logs why and returns none. `path` may be NULL. */
struct state_dir state_dir_open(const char *path, uid_t user, gid_t group);
void state_dir_close(struct state_dir *state);
