#include "session/snapshots.h"

#include "proto/cursor.h"
#include "proto/member.h"
#include "state/clock.h"
#include "state/folder.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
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

/* Makes room for one more file of `bytes`. */
static void snapshots_prune(int folder_fd, uint64_t bytes)
{
	struct dirent **entries = NULL;
	int count = folder_list(folder_fd, SUFFIX, &entries);

	for (int i = count; i-- > 0;) {
		struct stat status;

		if (fstatat(folder_fd, entries[i]->d_name, &status, 0) == 0)
			bytes += (uint64_t)status.st_size;
		if (bytes > SNAPSHOTS_BYTES_MAX || count - i >= SNAPSHOTS_COUNT_MAX)
			unlinkat(folder_fd, entries[i]->d_name, 0);
		free(entries[i]);
	}
	free(entries);
}

int snapshots_add(int state_fd, uint64_t session_id, uint64_t wall, int (*write)(void *context, int fd),
		  void *context, struct snapshot_id *id, uint64_t *bytes)
{
	int folder_fd = folder_open(state_fd, FOLDER), result;
	char file[sizeof(id->text) + sizeof(SUFFIX)];
	struct draft draft;

	if (folder_fd < 0)
		return folder_fd;
	result = draft_open(folder_fd, &draft);
	if (result == 0) {
		result = write(context, draft.fd);
		*bytes = (uint64_t)lseek(draft.fd, 0, SEEK_END);
		if (result == 0 && *bytes > SNAPSHOTS_BYTES_MAX)
			result = -EFBIG;
		if (result < 0)
			draft_discard(&draft);
	}
	if (result == 0) {
		snapshots_prune(folder_fd, *bytes);
		id_make(session_id, wall, id);
		snprintf(file, sizeof(file), "%s" SUFFIX, id->text);
		result = draft_commit(&draft, file);
	}
	close(folder_fd);
	return result;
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

int snapshots_open(int state_fd, const char *id, struct json_object **about)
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

struct json_object *snapshots_list(int state_fd)
{
	struct json_object *list = json_object_new_array(), *about = NULL;
	int folder_fd = openat(state_fd, FOLDER, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	struct dirent **entries = NULL;
	int count = folder_fd < 0 ? 0 : folder_list(folder_fd, SUFFIX, &entries);

	for (int i = 0; i < count; i++) {
		char *id = entries[i]->d_name;
		int fd;

		id[strlen(id) - strlen(SUFFIX)] = '\0';
		fd = snapshots_open(state_fd, id, &about);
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

void snapshots_sweep(int state_fd)
{
	int folder_fd = openat(state_fd, FOLDER, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (folder_fd < 0)
		return;
	folder_sweep(folder_fd);
	close(folder_fd);
}
