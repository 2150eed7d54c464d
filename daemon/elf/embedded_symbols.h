/* The symbols that a stripped program still carries in another form than ELF's: compressed in
 * .gnu_debugdata, as on Fedora and RHEL, or in Go's own table.
 *
 * They are handed out as an ELF file in memory that stands in for a debug file, so that every reader of
 * symbol tables gets them. It may lack what the program's dynamic table has. */
#pragma once

#include <gelf.h>

/* The memory that opening them takes at most, or 0 where the program has none or needs none. */
uint64_t embedded_symbols_cost(Elf *elf);

/* `elf` reads `fd`. Returns a descriptor, which is the caller's, or -ENOENT. */
int embedded_symbols_open(Elf *elf, int fd);
