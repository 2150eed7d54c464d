#include "session/snapshot_store.h"

#include "base/clock.h"
#include "proto/stream/cursor.h"
#include "proto/util/json_get.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define FOLDER "snapshots"
#define SUFFIX ".jsonl"

/* Ids sort by time. */
static void id_make(uint64_t session_id, uint64_t wall, struct snapshot_id *id)
{
	time_t seconds = (time_t)(wall / NS_PER_SECOND);
	struct tm parts;
	size_t size = strftime(id->text, sizeof(id->text), "%Y%m%dT%H%M%S", gmtime_r(&seconds, &parts));

	snprintf(id->text + size, sizeof(id->text) - size, ".%06uZ-%.8s",
		 (unsigned int)(wall % NS_PER_SECOND / 1000), cursor_id_text(session_id).text);
}

struct usage {
	uint64_t bytes, disk_bytes;
};

static struct usage file_usage(int folder_fd, const char *name)
{
	struct stat status;

	if (fstatat(folder_fd, name, &status, 0) < 0)
		return (struct usage){ 0 };
	return (struct usage){ (uint64_t)status.st_size, (uint64_t)status.st_blocks * S_BLKSIZE };
}

/* A file system without a size, such as ramfs, reports no blocks at all. */
static uint64_t disk_free(int fd)
{
	struct statvfs disk;

	return fstatvfs(fd, &disk) == 0 && disk.f_blocks ? disk.f_bavail * disk.f_frsize
							 : SNAPSHOT_STORE_BYTES_MAX;
}

/* Makes room for the draft to grow by `more`. */
static int snapshots_prune(struct snapshot_draft *draft, uint64_t more)
{
	int folder_fd = draft->file.folder_fd;
	uint64_t size = draft->bytes + more, free_bytes = disk_free(folder_fd);
	struct dirent **entries = NULL;
	int count = folder_list(folder_fd, SUFFIX, &entries);
	struct usage old = { 0 };

	for (int i = 0; i < count; i++) {
		struct usage file = file_usage(folder_fd, entries[i]->d_name);

		old.bytes += file.bytes;
		old.disk_bytes += file.disk_bytes;
	}
	draft->room = MIN(SNAPSHOT_STORE_BYTES_MAX, draft->bytes + free_bytes + old.disk_bytes);
	for (int i = 0; i < count; i++) {
		if (size <= draft->room && (old.bytes + size > SNAPSHOT_STORE_BYTES_MAX ||
					    count - i >= SNAPSHOT_STORE_COUNT_MAX || free_bytes < more)) {
			struct usage file = file_usage(folder_fd, entries[i]->d_name);

			unlinkat(folder_fd, entries[i]->d_name, 0);
			old.bytes -= MIN(file.bytes, old.bytes);
			free_bytes += file.disk_bytes;
		}
		free(entries[i]);
	}
	free(entries);
	return size <= draft->room ? 0 : -ENOSPC;
}

int snapshot_store_begin(int state_fd, struct snapshot_draft *draft)
{
	int folder_fd = folder_open(state_fd, FOLDER);
	int result = folder_fd < 0 ? folder_fd : draft_open(folder_fd, &draft->file);

	draft->bytes = draft->room = 0;
	if (result < 0 && folder_fd >= 0)
		close(folder_fd);
	return result;
}

int snapshot_store_append(struct snapshot_draft *draft, int fd, uint64_t size)
{
	int result = snapshots_prune(draft, size);

	for (off_t offset = 0; result == 0 && (uint64_t)offset < size;) {
		ssize_t sent = sendfile(draft->file.fd, fd, &offset, size - (uint64_t)offset);

		if (sent > 0)
			continue;
		/* The disk had less room than it said: someone else is writing, or there is a quota. */
		result = sent == 0 ? -EIO : errno == EDQUOT ? -ENOSPC : -errno;
		draft->room = draft->bytes + (uint64_t)offset;
	}
	draft->bytes += size;
	return result;
}

int snapshot_store_commit(struct snapshot_draft *draft, uint64_t session_id, uint64_t wall,
			  struct snapshot_id *id)
{
	char file[sizeof(id->text) + sizeof(SUFFIX)];
	int result;

	id_make(session_id, wall, id);
	snprintf(file, sizeof(file), "%s" SUFFIX, id->text);
	result = draft_commit(&draft->file, file);
	close(draft->file.folder_fd);
	return result;
}

void snapshot_store_discard(struct snapshot_draft *draft)
{
	draft_discard(&draft->file);
	close(draft->file.folder_fd);
}

static struct json_object *snapshot_describe(int fd, const char *id)
{
	struct json_object *about = json_object_new_object(), *header = NULL;
	FILE *file = fdopen(fcntl(fd, F_DUPFD_CLOEXEC, 0), "r");
	char *line = NULL;
	size_t room = 0;

	if (file && getline(&line, &room, file) > 0)
		header = json_tokener_parse(line);
	if (file)
		fclose(file);
	member_set_string(about, "snapshot", id);
	member_set_string(about, "session", member_string(header, "name"));
	member_set_string(about, "id", member_string(header, "id"));
	member_set_string(about, "trigger", member_string(header, "trigger"));
	member_set_string(about, "time", member_string(header, "time"));
	member_set_unsigned(about, "bytes", (uint64_t)lseek(fd, 0, SEEK_END));
	json_object_put(header);
	free(line);
	return about;
}

int snapshot_store_open(int state_fd, const char *id, struct json_object **about)
{
	char path[PATH_MAX];
	int fd;

	if (state_fd < 0 || strchr(id, '/') || id[0] == '.' || strlen(id) >= sizeof(struct snapshot_id))
		return -ENOENT;
	snprintf(path, sizeof(path), FOLDER "/%s" SUFFIX, id);
	fd = openat(state_fd, path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return -errno;
	*about = snapshot_describe(fd, id);
	return fd;
}

struct json_object *snapshot_store_list(int state_fd)
{
	struct json_object *list = json_object_new_array(), *about = NULL;
	int folder_fd = openat(state_fd, FOLDER, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	struct dirent **entries = NULL;
	int count = folder_fd < 0 ? 0 : folder_list(folder_fd, SUFFIX, &entries);

	for (int i = 0; i < count; i++) {
		char *id = entries[i]->d_name;
		int fd;

		id[strlen(id) - strlen(SUFFIX)] = '\0';
		fd = snapshot_store_open(state_fd, id, &about);
		if (fd >= 0) {
			json_object_array_add(list, about);
			close(fd);
		}
		free(entries[i]);
	}
	free(entries);
	if (folder_fd >= 0)
		close(folder_fd);
	return list;
}

void snapshot_store_sweep(int state_fd)
{
	int folder_fd = openat(state_fd, FOLDER, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (folder_fd < 0)
		return;
	folder_sweep(folder_fd);
	close(folder_fd);
}
