/* Reading a file or a folder through a descriptor.
 *
 * Each call takes the descriptor over, also when it fails, and accepts the negative result of a failed open.
 * So an open can be its argument. */
#pragma once

#include <dirent.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>

/* Reads up to `limit` bytes (-EFBIG beyond) into `*text`, which the caller frees, and adds a NUL. `size` may
 * be NULL. Returns 0 or a negative errno; a negative `fd` is returned as it is. */
int fd_read_all(int fd, size_t limit, char **text, size_t *size);

/* Both return NULL on failure. */
FILE *fd_to_stream(int fd);
DIR *fd_to_folder(int fd);

/* The next entry that is a folder, apart from "." and "..". NULL at the end, or if `folder` is NULL. */
struct dirent *folder_next_subfolder(DIR *folder);

/* Removes the " (deleted)" that the kernel puts behind the path of such a file, and returns whether it did.
 */
bool path_cut_deleted(char *path);

/* Where an open file is, or was before it was deleted; empty on failure. This one call only borrows `fd`. */
void fd_path(int fd, char path[PATH_MAX]);
