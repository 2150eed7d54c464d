#include "session/probe_alarms.h"

#include "base/clock.h"
#include "base/fd.h"
#include "catalog/probe/probed_files.h"
#include "decode/record.h"
#include "proto/util/array.h"
#include "proto/util/file_names.h"

#include <linux/magic.h>
#include <stdio.h>
#include <sys/inotify.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <unistd.h>

struct watched_file {
	struct file_stamp stamp;
	int watch;	  /* inotify's number, or -1 */
	uint64_t written; /* when a write was noticed, or 0 */
};

struct probe_names {
	char given[PATH_MAX]; /* the probe's path or bare name */
	char real[PATH_MAX];  /* where its symbolic links last led */
	bool on_btrfs;	      /* where a mapping shows another device than its file does */
};

struct probe_alarms {
	const struct event_def *defs;
	struct probe_names **names; /* for each of `defs`; NULL for one that is no user probe */
	size_t def_count;
	int fd;
	struct watched_file *files;
	size_t count, capacity;
};

struct probe_alarms *probe_alarms_new(const struct event_def *defs, size_t count)
{
	struct probe_alarms *alarms = calloc(1, sizeof(*alarms));

	if (!alarms || !(alarms->names = calloc(count, sizeof(struct probe_names *)))) {
		free(alarms);
		return NULL;
	}
	alarms->defs = defs;
	alarms->def_count = count;
	alarms->fd = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);
	for (size_t i = 0; i < count; i++) {
		if (!defs[i].has_files)
			continue;
		alarms->names[i] = calloc(1, sizeof(struct probe_names));
		if (!alarms->names[i]) {
			probe_alarms_free(alarms);
			return NULL;
		}
		probed_files_path(&defs[i], alarms->names[i]->given, PATH_MAX);
	}
	return alarms;
}

void probe_alarms_free(struct probe_alarms *alarms)
{
	if (!alarms)
		return;
	for (size_t i = 0; i < alarms->def_count; i++)
		free(alarms->names[i]);
	if (alarms->fd >= 0)
		close(alarms->fd);
	free(alarms->names);
	free(alarms->files);
	free(alarms);
}

int probe_alarms_fd(const struct probe_alarms *alarms)
{
	return alarms->fd;
}

static struct watched_file *file_find(const struct probe_alarms *alarms, const struct file_stamp *stamp)
{
	for (size_t i = 0; i < alarms->count; i++)
		if (file_stamp_same_file(&alarms->files[i].stamp, stamp))
			return &alarms->files[i];
	return NULL;
}

static struct watched_file *file_find_or_add(struct probe_alarms *alarms, const struct file_stamp *stamp)
{
	struct watched_file *file = file_find(alarms, stamp);

	if (file || ARRAY_RESERVE(alarms->files, alarms->capacity, alarms->count + 1) < 0)
		return file;
	alarms->files[alarms->count] = (struct watched_file){ *stamp, .watch = -1 };
	return &alarms->files[alarms->count++];
}

void probe_alarms_watch(struct probe_alarms *alarms, const struct event_def *def,
			const struct target_file *file)
{
	struct watched_file *watched = file_find_or_add(alarms, &file->stamp);
	struct probe_names *names = alarms->names[def - alarms->defs];
	struct statfs system;

	fd_path(file->program.fd, names->real);
	names->on_btrfs |= fstatfs(file->program.fd, &system) == 0 && system.f_type == BTRFS_SUPER_MAGIC;
	/* Truncation counts as IN_MODIFY, and comes first. The rest of a long copy need not wake us. */
	if (watched && watched->watch < 0 && !watched->written)
		watched->watch =
			inotify_add_watch(alarms->fd, fd_link(file->program.fd).text, IN_MODIFY | IN_ONESHOT);
}

bool probe_alarms_read(struct probe_alarms *alarms, uint64_t quiet_ns)
{
	struct inotify_event event; /* one of a file, unlike one of a folder, has no name behind it */
	uint64_t now = clock_now();
	bool any = false;
	size_t kept = 0;

	while (read(alarms->fd, &event, sizeof(event)) == sizeof(event))
		for (size_t i = 0; i < alarms->count; i++) {
			if (alarms->files[i].watch != event.wd)
				continue;
			alarms->files[i].watch = -1;
			if (event.mask & IN_MODIFY)
				alarms->files[i].written = now;
		}
	for (size_t i = 0; i < alarms->count; i++) {
		struct watched_file file = alarms->files[i];

		if (now - file.written >= quiet_ns)
			file.written = 0;
		any |= file.written != 0;
		if (file.written || file.watch >= 0)
			alarms->files[kept++] = file;
	}
	alarms->count = kept;
	return any;
}

void probe_alarms_set_written(struct probe_alarms *alarms, const struct file_stamp *stamp)
{
	struct watched_file *file = file_find_or_add(alarms, stamp);

	if (file)
		file->written = clock_now();
}

bool probe_alarms_is_written(const struct probe_alarms *alarms, const struct file_stamp *stamp)
{
	const struct watched_file *file = file_find(alarms, stamp);

	return file && file->written;
}

static bool names_match(const struct probe_names *names, const char *path)
{
	if (names->given[0] != '/')
		return file_is_named(path, names->given);
	return !strcmp(path, names->given) || !strcmp(path, names->real);
}

static bool def_knows(const struct event_def *def, bool on_btrfs, const struct record *mapping)
{
	for (const struct probed_file *file = def->files; file < def->files + PROBED_FILES_MAX; file++)
		if (file->state != PROBED_NONE && file->stamp.inode == (uint32_t)mapping->mmap.inode &&
		    (on_btrfs || !file->stamp.device ||
		     file->stamp.device == makedev(mapping->mmap.major, mapping->mmap.minor)))
			return true;
	return false;
}

bool probe_alarms_is_unprobed(const struct probe_alarms *alarms, const struct record *mapping)
{
	for (size_t i = 0; i < alarms->def_count; i++) {
		const struct probe_names *names = alarms->names[i];

		if (names && names_match(names, mapping->mmap.path) &&
		    !def_knows(&alarms->defs[i], names->on_btrfs, mapping))
			return true;
	}
	return false;
}
