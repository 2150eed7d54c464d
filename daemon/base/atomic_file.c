#include "base/atomic_file.h"

#include "proto/util/text.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define DRAFT_PREFIX ".draft-"

int folder_open(int parent_fd, const char *name)
{
	int fd;

	if (mkdirat(parent_fd, name, 0700) < 0 && errno != EEXIST)
		return -errno;
	fd = openat(parent_fd, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	return fd < 0 ? -errno : fd;
}

int folder_list(int folder_fd, const char *suffix, struct dirent ***entries)
{
	int count = scandirat(folder_fd, ".", entries, NULL, alphasort), kept = 0;

	if (count < 0)
		return -errno;
	for (int i = 0; i < count; i++) {
		const char *name = (*entries)[i]->d_name;

		if (name[0] != '.' && strlen(name) > strlen(suffix) && text_ends_with(name, suffix))
			(*entries)[kept++] = (*entries)[i];
		else
			free((*entries)[i]);
	}
	return kept;
}

int draft_open(int folder_fd, struct draft *draft)
{
	static _Atomic unsigned int drafts;

	snprintf(draft->name, sizeof(draft->name), DRAFT_PREFIX "%u", drafts++);
	draft->folder_fd = folder_fd;
	draft->fd = openat(folder_fd, draft->name, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	return draft->fd < 0 ? -errno : 0;
}

void draft_discard(struct draft *draft)
{
	close(draft->fd);
	unlinkat(draft->folder_fd, draft->name, 0);
}

int draft_commit(struct draft *draft, const char *name)
{
	if (fsync(draft->fd) < 0 || renameat(draft->folder_fd, draft->name, draft->folder_fd, name) < 0) {
		int result = -errno;

		draft_discard(draft);
		return result;
	}
	close(draft->fd);
	return fsync(draft->folder_fd) < 0 ? -errno : 0;
}

void folder_sweep(int folder_fd)
{
	struct dirent **entries;
	int count = scandirat(folder_fd, ".", &entries, NULL, NULL);

	for (int i = 0; i < count; i++) {
		if (!strncmp(entries[i]->d_name, DRAFT_PREFIX, strlen(DRAFT_PREFIX)))
			unlinkat(folder_fd, entries[i]->d_name, 0);
		free(entries[i]);
	}
	if (count >= 0)
		free(entries);
}
