#include "privsep/upgrade.h"

#include "proto/quantity.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define RUNNING "/proc/self/exe"

static int64_t modified_ns(const struct stat *status)
{
	return status->st_mtim.tv_sec * (int64_t)NS_PER_SECOND + status->st_mtim.tv_nsec;
}

static bool contents_differ(const char *path, const char *other_path)
{
	FILE *one = fopen(path, "re"), *other = fopen(other_path, "re");
	bool differ = !one || !other;

	while (!differ && !feof(one)) {
		char ours[4096], theirs[sizeof(ours)];
		size_t size = fread(ours, 1, sizeof(ours), one);

		differ = fread(theirs, 1, sizeof(theirs), other) != size || memcmp(ours, theirs, size) != 0 ||
			 ferror(one);
	}
	if (one)
		fclose(one);
	if (other)
		fclose(other);
	return differ;
}

static bool is_as_last_seen(const struct keeper_program *program, const struct stat *status)
{
	return status->st_ino == program->inode && modified_ns(status) == program->modified_ns;
}

void upgrade_look(struct keeper_program *program)
{
	struct stat running, installed;

	if (stat(RUNNING, &running) < 0 || stat(program->path, &installed) < 0 ||
	    is_as_last_seen(program, &installed))
		return;
	program->inode = installed.st_ino;
	program->modified_ns = modified_ns(&installed);
	program->differs = (running.st_dev != installed.st_dev || running.st_ino != installed.st_ino) &&
			   contents_differ(RUNNING, program->path);
}

bool upgrade_is_pending(const struct keeper_program *program)
{
	struct stat installed;

	return program->differs ||
	       (stat(program->path, &installed) == 0 && !is_as_last_seen(program, &installed));
}
