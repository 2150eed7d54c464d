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

/* Opens the host's debug file for the build id of `elf`. Returns a descriptor or a negative errno. */
int debug_file_open_by_id(Elf *elf);
