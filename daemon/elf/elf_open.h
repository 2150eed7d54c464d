/* Opens an untrusted ELF file with libelf, and walks its sections. Files whose headers would make libelf
 * allocate huge amounts of memory are refused. */
#pragma once

#include <gelf.h>

/* It reads with pread, so a file that shrinks raises no SIGBUS. NULL where the file is unusable. */
Elf *elf_open(int fd);

/* Steps to the section after `*section`, or to the first one from NULL, and returns its name. NULL at the
 * end.
 */
const char *sections_next(Elf *elf, Elf_Scn **section, GElf_Shdr *header);

/* The first section of a type, or NULL. */
Elf_Scn *sections_find(Elf *elf, GElf_Word type);

/* The first section of a name, or NULL. */
Elf_Scn *sections_named(Elf *elf, const char *name, GElf_Shdr *header);

/* The size that a compressed section claims to unpack to, or 0 for another. `elf` reads `fd`. */
uint64_t section_unpacked_size(Elf *elf, int fd, const GElf_Shdr *header, const char *name);
