/* The copies of a function that the compiler put into its callers, as DWARF tells. No probe fires in them. */
#pragma once

#include <stdint.h>

#define INLINED_CALLERS_MAX 4
#define INLINED_NAME_MAX 256

struct inlined_copies {
	uint32_t count, caller_count;
	char callers[INLINED_CALLERS_MAX][INLINED_NAME_MAX]; /* the first few functions that hold one */
};

/* Adds those that the file `fd` describes. The function is `name`, as a user would write it, or with NULL
 * the one that begins at `address`. Fails as `debug_info_read` does. */
int inlined_find(int fd, const char *name, uint64_t address, struct inlined_copies *copies);
