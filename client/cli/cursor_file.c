#include "client/cli/cursor_file.h"

#include "proto/util/json_get.h"
#include "proto/util/json_parse.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#define FORMAT_VERSION 1
/* The content is padded to this size, so that a single write within one page replaces it. A kill cannot split
 * such a write. */
#define RECORD_SIZE 160

struct position {
	uint64_t inode, size; /* 0 where the output is no regular file of ours */
};

static struct position position_of(const struct output_sink *sink)
{
	struct stat status;

	if (!sink->path || fstat(sink->fd, &status) < 0 || !S_ISREG(status.st_mode))
		return (struct position){ 0 };
	return (struct position){ status.st_ino, (uint64_t)status.st_size };
}

static int record_read(struct cursor_file *file, struct position *position, struct error *error)
{
	char text[2 * RECORD_SIZE];
	ssize_t size = read(file->fd, text, sizeof(text));
	struct json_object *json = NULL;
	unsigned line;
	bool valid;

	if (size <= 0)
		return size == 0 ? 0
				 : error_set(error, ERROR_SYSTEM, "cannot read %s: %s", file->path,
					     strerror(errno));
	valid = json_parse(text, (size_t)size, JSON_PARSE_FILE, &json, &line, error) == 0 &&
		member_unsigned(json, "version") == FORMAT_VERSION &&
		cursor_parse(member_string(json, "cursor"), &file->cursor) == 0;
	*position = (struct position){ member_unsigned(json, "inode"), member_unsigned(json, "size") };
	json_object_put(json);
	if (!valid)
		return error_set(
			error, ERROR_PARSE,
			"%s is not a cursor file of version %d; name another file, or remove it to start afresh",
			file->path, FORMAT_VERSION);
	return 0;
}

/* Opens the file that the last run wrote to. That is the output, unless log rotation has since renamed it by
 * adding a suffix. */
static FILE *last_output_open(const char *path, uint64_t inode)
{
	const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
	char copy[PATH_MAX];
	struct stat status;
	DIR *directory;
	int fd = -1;

	if (stat(path, &status) == 0 && status.st_ino == inode)
		return fopen(path, "re");
	snprintf(copy, sizeof(copy), "%s", path);
	directory = opendir(dirname(copy));
	if (!directory)
		return NULL;
	for (struct dirent *entry; fd < 0 && (entry = readdir(directory));)
		if (strncmp(entry->d_name, name, strlen(name)) == 0 &&
		    fstatat(dirfd(directory), entry->d_name, &status, 0) == 0 && status.st_ino == inode &&
		    S_ISREG(status.st_mode))
			fd = openat(dirfd(directory), entry->d_name, O_RDONLY | O_CLOEXEC);
	closedir(directory);
	return fd < 0 ? NULL : fdopen(fd, "r");
}

/* Moves the cursor over the lines from `offset` on. Returns the size of a cut-off stream line at the end. */
static size_t tail_read(FILE *output, uint64_t offset, struct cursor *cursor)
{
	static const char opening[] = "{\"type\":\"";
	size_t capacity = 0, cut = 0;
	char *line = NULL;
	ssize_t size;

	fseeko(output, (off_t)offset, SEEK_SET);
	while ((size = getline(&line, &capacity, output)) > 0)
		if (line[size - 1] == '\n')
			cursor_advance(cursor, line, (size_t)size);
		else if (memcmp(line, opening, MIN((size_t)size, sizeof(opening) - 1)) == 0)
			cut = (size_t)size;
	free(line);
	return cut;
}

static int output_recover(struct cursor_file *file, struct position saved, const struct output_sink *sink,
			  struct error *error)
{
	struct position now = position_of(sink);
	bool same = saved.inode == now.inode;
	FILE *output = saved.inode && now.inode ? last_output_open(sink->path, saved.inode) : NULL;
	size_t cut;

	if (!output && same && now.inode)
		return error_set(error, ERROR_SYSTEM, "cannot read back %s: %s", sink->path, strerror(errno));
	if (!output)
		return 0;
	/* An output that has shrunk was emptied by log rotation, and all it holds is newer. */
	cut = tail_read(output, same && now.size < saved.size ? 0 : saved.size, &file->cursor);
	fclose(output);
	if (same && cut && ftruncate(sink->fd, (off_t)(now.size - cut)) < 0)
		return error_set(error, ERROR_SYSTEM, "cannot remove the cut-off last line of %s: %s",
				 sink->path, strerror(errno));
	return 0;
}

int cursor_file_open(struct cursor_file *file, const char *path, const struct output_sink *sink,
		     struct error *error)
{
	struct position saved = { 0 };
	struct stat own, output;

	*file = (struct cursor_file){ .path = path, .fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0644) };
	if (file->fd < 0 || fstat(file->fd, &own) < 0)
		return error_set(error, ERROR_SYSTEM, "cannot open %s: %s", path, strerror(errno));
	if (fstat(sink->fd, &output) == 0 && own.st_dev == output.st_dev && own.st_ino == output.st_ino)
		return error_set(error, ERROR_PARAMS, "%s cannot be both the output and the cursor file",
				 path);
	if (flock(file->fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK)
		return error_set(error, ERROR_EXISTS, "another follower is using %s", path);
	if (record_read(file, &saved, error) < 0 || output_recover(file, saved, sink, error) < 0)
		return -1;
	return cursor_file_save(file, sink, error);
}

void cursor_file_close(struct cursor_file *file)
{
	if (file->path && file->fd >= 0)
		close(file->fd);
}

int cursor_file_save(const struct cursor_file *file, const struct output_sink *sink, struct error *error)
{
	struct position position = position_of(sink);
	char record[RECORD_SIZE];
	int size = snprintf(record, sizeof(record),
			    "{\"version\":%d,\"cursor\":\"%s\",\"inode\":%" PRIu64 ",\"size\":%" PRIu64 "}",
			    FORMAT_VERSION, cursor_text(file->cursor).text, position.inode, position.size);

	memset(record + size, ' ', sizeof(record) - (size_t)size);
	record[RECORD_SIZE - 1] = '\n';
	errno = ENOSPC;
	if (pwrite(file->fd, record, sizeof(record), 0) != sizeof(record))
		return error_set(error, ERROR_SYSTEM, "cannot write %s: %s", file->path, strerror(errno));
	return 0;
}
