/* The addresses of a file's symbols by name, for the operands of static probes that name a variable. */
#pragma once

#include <stdint.h>

struct variables;

/* Reads the symbol tables of the file and of its debug file, which may be -1. The descriptors stay the
 * caller's. A table that is damaged is left out. NULL without memory. */
struct variables *variables_read(int fd, int debug_fd);
void variables_free(struct variables *variables);

/* Fails with -ENOENT, or with -ENOTUNIQ if the name has several addresses, as static variables may. */
int variables_find(const struct variables *variables, const char *name, uint64_t *address);
