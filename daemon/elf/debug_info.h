/* Opens the DWARF of an untrusted file, within a limit of memory. */
#pragma once

#include <elfutils/libdw.h>

/* Calls `reader`, and returns its result. Fails with -ENOENT where the file has no DWARF, -EBADMSG where it
 * is damaged, and -EFBIG beyond the limit. */
int debug_info_read(int fd, int (*reader)(Dwarf *dwarf, void *context), void *context);
