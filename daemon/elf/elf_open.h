/* Opens an untrusted ELF file with libelf, and walks its sections and segments. Files whose headers would
 * make libelf allocate huge amounts of memory are refused. */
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

/* The memory that libdw takes for the file's debug sections, all of which it reads and unpacks. */
uint64_t sections_debug_bytes(Elf *elf, int fd);

#define SEGMENTS_MAX 64

/* The first of a file's PT_LOAD segments. */
struct segments {
	GElf_Phdr items[SEGMENTS_MAX];
	size_t count;
};

void segments_read(Elf *elf, struct segments *segments);

/* The segment whose bytes in the file hold `address`, and that has all of the PF_ `flags`; or NULL. */
const GElf_Phdr *segments_find(const struct segments *segments, uint64_t address, GElf_Word flags);

/* Where in the file such an address lies. */
static inline uint64_t segment_offset(const GElf_Phdr *segment, uint64_t address)
{
	return address - segment->p_vaddr + segment->p_offset;
}
