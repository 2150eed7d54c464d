#include "host/cgroup_joins.h"

#include "base/fd.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <unistd.h>

/* A cgroup that has just been removed, or a file that version 1 lacks, needs no watch. */
static bool watch_add(struct cgroup_joins *joins, int inotify_fd, int cgroup_fd, const char *name,
		      uint32_t mask)
{
	char path[64];
	int watch;

	if (joins->count == CGROUP_JOINS_WATCHES_MAX)
		return false;
	snprintf(path, sizeof(path), "/proc/self/fd/%d/%s", cgroup_fd, name);
	watch = inotify_add_watch(inotify_fd, path, mask);
	if (watch >= 0)
		joins->watches[joins->count++] = watch;
	return watch >= 0 || errno == ENOENT;
}

/* NOLINTNEXTLINE(misc-no-recursion): the number of watches bounds the depth. */
static bool tree_watch(struct cgroup_joins *joins, int inotify_fd, int parent_fd, const char *name)
{
	int fd = openat(parent_fd, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	DIR *folder = fd_to_folder(fd);
	bool whole;

	if (!folder)
		return errno == ENOENT;
	whole = watch_add(joins, inotify_fd, fd, ".", IN_CREATE | IN_DELETE | IN_MOVE) &&
		watch_add(joins, inotify_fd, fd, "cgroup.procs", IN_MODIFY) &&
		watch_add(joins, inotify_fd, fd, "cgroup.threads", IN_MODIFY);
	for (struct dirent *entry; whole && (entry = folder_next_subfolder(folder));)
		whole = tree_watch(joins, inotify_fd, fd, entry->d_name);
	closedir(folder);
	return whole;
}

static int watch_compare(const void *one, const void *other)
{
	return *(const int *)one - *(const int *)other;
}

bool cgroup_joins_have(const struct cgroup_joins *joins, int watch)
{
	return bsearch(&watch, joins->watches, joins->count, sizeof(watch), watch_compare);
}

bool cgroup_joins_watch(struct cgroup_joins *joins, int inotify_fd, int cgroup_fd)
{
	struct cgroup_joins now = { .count = 0 };
	bool whole = tree_watch(&now, inotify_fd, cgroup_fd, ".");

	/* Older kernels keep the watch of a cgroup that is gone, and count it against the user's limit. */
	qsort(now.watches, now.count, sizeof(*now.watches), watch_compare);
	for (size_t i = 0; i < joins->count; i++)
		if (!cgroup_joins_have(&now, joins->watches[i]))
			inotify_rm_watch(inotify_fd, joins->watches[i]);
	*joins = now;
	return whole;
}

bool cgroup_splits_processes(int cgroup_fd)
{
	int fd = openat(cgroup_fd, "cgroup.type", O_RDONLY | O_CLOEXEC);
	char type[16];

	/* Version 1 has no types, and lets any thread move by itself. */
	return fd_read_short(fd, type, sizeof(type)) < 0 || !strcmp(type, "threaded\n");
}
