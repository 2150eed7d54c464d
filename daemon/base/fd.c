#include "base/fd.h"

#include "proto/util/array.h"

#include <linux/openat2.h>
#include <string.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <unistd.h>

#define FIRST_BYTES 4096
#define OPEN_ATTEMPTS 1000

int fd_read_all(int fd, size_t limit, char **text, size_t *size)
{
	size_t length = 0, capacity = 0;
	char *buffer = NULL;
	ssize_t got = 1;
	int result = 0;

	if (fd < 0)
		return fd;
	while (got && result == 0 &&
	       (result = ARRAY_RESERVE(buffer, capacity, MAX(length + 2, FIRST_BYTES))) == 0) {
		got = TEMP_FAILURE_RETRY(read(fd, buffer + length, capacity - length - 1));
		if (got < 0 || (length += (size_t)got) > limit)
			result = got < 0 ? -errno : -EFBIG;
	}
	close(fd);
	if (result < 0) {
		free(buffer);
		return result;
	}
	buffer[length] = '\0';
	*text = buffer;
	if (size)
		*size = length;
	return 0;
}

ssize_t fd_read_short(int fd, char *text, size_t size)
{
	ssize_t length = fd;

	if (fd >= 0) {
		length = read(fd, text, size - 1);
		length = length < 0 ? -errno : length;
		close(fd);
	}
	text[MAX(length, 0)] = '\0';
	return length;
}

FILE *fd_to_stream(int fd)
{
	FILE *stream = fd < 0 ? NULL : fdopen(fd, "r");

	if (fd >= 0 && !stream)
		close(fd);
	return stream;
}

DIR *fd_to_folder(int fd)
{
	DIR *folder = fd < 0 ? NULL : fdopendir(fd);

	if (fd >= 0 && !folder)
		close(fd);
	return folder;
}

struct dirent *folder_next_subfolder(DIR *folder)
{
	for (struct dirent *entry; folder && (entry = readdir(folder));)
		if (entry->d_type == DT_DIR && strcmp(entry->d_name, ".") != 0 &&
		    strcmp(entry->d_name, "..") != 0)
			return entry;
	return NULL;
}

int fd_open_resolved(int folder, const char *path, int flags, uint64_t resolve)
{
	struct open_how how = { .flags = (uint64_t)flags, .resolve = resolve };
	int fd, attempts = 0;

	/* EAGAIN says that some rename or mount, anywhere on the host, raced with a ".." in the path or its
	 * links. */
	do
		fd = (int)syscall(SYS_openat2, folder, path, &how, sizeof(how));
	while (fd < 0 && errno == EAGAIN && ++attempts < OPEN_ATTEMPTS);
	return fd < 0 ? -errno : fd;
}

bool path_cut_deleted(char *path)
{
	char *mark = strrchr(path, ' ');

	if (!mark || strcmp(mark, " (deleted)") != 0)
		return false;
	*mark = '\0';
	return true;
}

void fd_path(int fd, char path[PATH_MAX])
{
	ssize_t size = readlink(fd_link(fd).text, path, PATH_MAX - 1);

	path[MAX(size, 0)] = '\0';
	path_cut_deleted(path);
}

struct fd_link fd_link(int fd)
{
	struct fd_link link;

	snprintf(link.text, sizeof(link.text), "/proc/self/fd/%d", fd);
	return link;
}

int fd_read_at(int fd, uint64_t offset, void *bytes, size_t size)
{
	for (size_t done = 0; done < size;) {
		ssize_t got = TEMP_FAILURE_RETRY(
			pread(fd, (char *)bytes + done, size - done, (off_t)(offset + done)));

		if (got <= 0)
			return got ? -errno : -ENODATA;
		done += (size_t)got;
	}
	return 0;
}

int fd_write_at(int fd, uint64_t offset, const void *bytes, size_t size)
{
	for (size_t done = 0; done < size;) {
		ssize_t wrote = TEMP_FAILURE_RETRY(
			pwrite(fd, (const char *)bytes + done, size - done, (off_t)(offset + done)));

		if (wrote <= 0)
			return wrote ? -errno : -EIO;
		done += (size_t)wrote;
	}
	return 0;
}
