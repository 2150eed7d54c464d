/* Files and folders, by their descriptors. */
#pragma once

#include <dirent.h>
#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/types.h>

/* The first four calls take the descriptor over, also when they fail, and accept the negative result of a
 * failed open. So an open can be their argument. */

/* Reads up to `limit` bytes (-EFBIG beyond) into `*text`, which the caller frees, and adds a NUL. `size` may
 * be NULL. Returns 0 or a negative errno; a negative `fd` is returned as it is. */
int fd_read_all(int fd, size_t limit, char **text, size_t *size);

/* For a short file of /proc or /sys: reads once, as much as fits before a NUL. Returns the length, or fails
 * as `fd_read_all` does and leaves `text` empty. */
ssize_t fd_read_short(int fd, char *text, size_t size);

/* Both return NULL on failure. */
FILE *fd_to_stream(int fd);
DIR *fd_to_folder(int fd);

/* The next entry that is a folder, apart from "." and "..". NULL at the end, or if `folder` is NULL. */
struct dirent *folder_next_subfolder(DIR *folder);

/* openat2 with the O_ bits of `flags` and the RESOLVE_ bits of `resolve`. Returns a descriptor or a negative
 * errno. */
int fd_open_resolved(int folder, const char *path, int flags, uint64_t resolve);

/* Removes the " (deleted)" that the kernel puts behind the path of such a file, and returns whether it did.
 */
bool path_cut_deleted(char *path);

/* Where an open file is, or was before it was deleted; empty on failure. */
void fd_path(int fd, char path[PATH_MAX]);

/* The descriptor's name in /proc/self/fd, for calls that take only a path. */
struct fd_link {
	char text[32];
};

struct fd_link fd_link(int fd);

/* pread and pwrite of all `size` bytes. They return 0 or a negative errno: -ENODATA if the file ends sooner.
 */
int fd_read_at(int fd, uint64_t offset, void *bytes, size_t size);
int fd_write_at(int fd, uint64_t offset, const void *bytes, size_t size);
