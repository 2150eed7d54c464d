/* Opens the DWARF of an untrusted file, within a limit of memory, and reads its strings safely. */
#pragma once

#include <elfutils/libdw.h>
#include <stdbool.h>

/* Calls `reader`, and returns its result. Fails with -ENOENT where the file has no DWARF, -EBADMSG where it
 * is damaged, and -EFBIG beyond the limit. */
int debug_info_read(int fd, int (*reader)(Dwarf *dwarf, void *context), void *context);

/* libdw returns a string without looking for its end, and these two calls make up for that.
 *
 * The first says whether each of the file's tables of strings ends in NUL. `debug_info_read` has asked it.
 * The second takes the place of `dwarf_formstring` and `dwarf_diename`, and checks what that leaves open.
 * It also looks in the declaration that `die` completes. NULL if it is missing or has no end.
 */
bool debug_strings_are_terminated(Dwarf *dwarf);
const char *die_text(Dwarf_Die *die, unsigned int attribute);
