/* Where a program's separate debug file may be. It holds the symbols that were stripped from the program. */
#pragma once

#include "decode/bytes.h"

#include <gelf.h>
#include <limits.h>
#include <stdbool.h>

/* Writes "ab/cdef...", the name of a build id under a .build-id folder. It is cut to fit. */
void debug_file_id_name(struct bytes id, char name[NAME_MAX]);

/* Writes the paths that gdb tries, for each `attempt` from 0, and returns false after the last. `path` is the
 * program's, and `link` the file name in its .gnu_debuglink, or NULL. */
bool debug_file_path(char text[PATH_MAX], size_t attempt, struct bytes id, const char *path,
		     const char *link);

/* Reads the file name in .gnu_debuglink into `link`, and returns that. NULL where there is none. */
const char *debug_file_link(Elf *elf, int fd, char link[NAME_MAX + 1]);

/* Tries those paths in the root directory of each of `pids`, where 0 is our own. `fd` is the
 * program at `path`, whose build id the debug file must have. Returns a descriptor or -ENOENT. */
int debug_file_search(int fd, const char *path, const char *link, const int32_t *pids, size_t count);

/* An open program or library. */
struct program_file {
	int fd;
	int32_t pid; /* of a process in whose root directory it lies, or 0 */
};

/* As `debug_file_search`, in the root of its process and of the host. */
int debug_file_open(const struct program_file *file);
