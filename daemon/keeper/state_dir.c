#include "keeper/state_dir.h"

#include "base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define DATA "data"

static int folder_open(int parent, const char *path, int flags)
{
	if (mkdirat(parent, path, 0700) < 0 && errno != EEXIST)
		return -1;
	return openat(parent, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC | flags);
}

struct state_dir state_dir_open(const char *path, uid_t user, gid_t group)
{
	struct state_dir state = { -1, -1 };

	if (!path)
		return state;
	state.lock_fd = folder_open(AT_FDCWD, path, 0);
	if (state.lock_fd >= 0 && flock(state.lock_fd, LOCK_EX | LOCK_NB) == 0)
		state.data_fd = folder_open(state.lock_fd, DATA, O_NOFOLLOW);
	if (state.data_fd < 0 || fchown(state.data_fd, user, group) < 0) {
		log_warning(
			"cannot use the state directory %s: %s; named sessions will not survive a restart",
			path, errno == EWOULDBLOCK ? "another daemon has it" : strerror(errno));
		state_dir_close(&state);
	}
	return state;
}

void state_dir_close(struct state_dir *state)
{
	if (state->data_fd >= 0)
		close(state->data_fd);
	if (state->lock_fd >= 0)
		close(state->lock_fd);
	*state = (struct state_dir){ -1, -1 };
}
