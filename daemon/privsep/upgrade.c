#include "privsep/upgrade.h"

#include "base/clock.h"
#include "base/fd.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define RUNNING "/proc/self/exe"

static bool contents_differ(const char *path, const char *other_path)
{
	char *one = NULL, *other = NULL;
	size_t size, other_size;
	bool differ = fd_read_all(open(path, O_RDONLY | O_CLOEXEC), SIZE_MAX, &one, &size) < 0 ||
		      fd_read_all(open(other_path, O_RDONLY | O_CLOEXEC), size, &other, &other_size) < 0 ||
		      size != other_size || memcmp(one, other, size) != 0;

	free(one);
	free(other);
	return differ;
}

static bool is_as_last_seen(const struct keeper_program *program, const struct stat *status)
{
	return status->st_ino == program->inode && timespec_ns(status->st_mtim) == program->modified_ns;
}

void upgrade_look(struct keeper_program *program)
{
	struct stat running, installed;

	if (stat(RUNNING, &running) < 0 || stat(program->path, &installed) < 0 ||
	    is_as_last_seen(program, &installed))
		return;
	program->inode = installed.st_ino;
	program->modified_ns = timespec_ns(installed.st_mtim);
	program->differs = (running.st_dev != installed.st_dev || running.st_ino != installed.st_ino) &&
			   contents_differ(RUNNING, program->path);
}

bool upgrade_is_pending(const struct keeper_program *program)
{
	struct stat installed;

	return program->differs ||
	       (stat(program->path, &installed) == 0 && !is_as_last_seen(program, &installed));
}
