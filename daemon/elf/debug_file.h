/* Where a program's separate debug file may be. It holds the symbols and the DWARF that were stripped from
 * the program. */
#pragma once

#include "decode/bytes.h"

#include <gelf.h>
#include <limits.h>
#include <stdbool.h>

/* Writes "ab/cdef...", the name of a build id under a .build-id folder. It is cut to fit. */
void debug_file_id_name(struct bytes id, char name[NAME_MAX]);

/* These search the root directory of each of `pids`, where 0 is our own, and return a descriptor or -ENOENT.
 *
 * The first tries the paths that gdb tries for the program `fd` at `path`. The debug file must have the
 * program's build id, or without one the checksum in its .gnu_debuglink. */
int debug_file_search(int fd, const char *path, const int32_t *pids, size_t count);
/* dwz moves the DWARF that several files have in common to one more file, which `fd` names in its
 * .gnu_debugaltlink. Fails with -ENODATA where it names none. */
int debug_file_search_shared(int fd, const int32_t *pids, size_t count);

/* An open program or library. */
struct program_file {
	int fd;
	int32_t pid; /* of a process in whose root directory it lies, or 0 */
};

/* As `debug_file_search`, in the root of its process and of the host. Failing that, it gives the program's
 * embedded symbols. */
int debug_file_open(const struct program_file *file);
