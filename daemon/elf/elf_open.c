#include "elf/elf_open.h"

#include <endian.h>
#include <pthread.h>
#include <stdbool.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define NAMES_BYTES_MAX (1U << 20)
/* Of one section in a sum, so that the sum cannot overflow. */
#define SIZE_CAP (1ULL << 40)

static void library_start(void)
{
	elf_version(EV_CURRENT);
}

/* Refuses extended numbering, where the real count of sections or segments is in the first section header.
 * libelf would allocate for each of up to four billion sections. */
static bool has_plain_counts(int fd)
{
	union {
		Elf32_Ehdr narrow;
		Elf64_Ehdr wide;
	} file;

	if (pread(fd, &file, sizeof(file), 0) != sizeof(file))
		return false;
	if (file.wide.e_ident[EI_CLASS] == ELFCLASS64)
		return file.wide.e_phnum != PN_XNUM && (file.wide.e_shnum || !file.wide.e_shoff);
	return file.narrow.e_phnum != PN_XNUM && (file.narrow.e_shnum || !file.narrow.e_shoff);
}

static bool has_plain_names(Elf *elf)
{
	GElf_Shdr header;
	size_t index;

	if (elf_getshdrstrndx(elf, &index) < 0)
		return false;
	return !gelf_getshdr(elf_getscn(elf, index), &header) ||
	       (header.sh_size <= NAMES_BYTES_MAX && !(header.sh_flags & SHF_COMPRESSED));
}

Elf *elf_open(int fd)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	Elf *elf;

	pthread_once(&once, library_start);
	elf = has_plain_counts(fd) ? elf_begin(fd, ELF_C_READ, NULL) : NULL;
	if (elf && elf_kind(elf) == ELF_K_ELF && has_plain_names(elf))
		return elf;
	elf_end(elf);
	return NULL;
}

const char *sections_next(Elf *elf, Elf_Scn **section, GElf_Shdr *header)
{
	const char *name;
	size_t names;

	*section = elf ? elf_nextscn(elf, *section) : NULL;
	if (!*section || !gelf_getshdr(*section, header) || elf_getshdrstrndx(elf, &names) < 0)
		return NULL;
	name = elf_strptr(elf, names, header->sh_name);
	return name ? name : "";
}

Elf_Scn *sections_find(Elf *elf, GElf_Word type)
{
	Elf_Scn *section = NULL;
	GElf_Shdr header;

	while (sections_next(elf, &section, &header))
		if (header.sh_type == type)
			return section;
	return NULL;
}

Elf_Scn *sections_named(Elf *elf, const char *name, GElf_Shdr *header)
{
	Elf_Scn *section = NULL;
	const char *found;

	while ((found = sections_next(elf, &section, header)))
		if (strcmp(found, name) == 0)
			return section;
	return NULL;
}

/* gelf_getchdr would read the whole section. */
uint64_t section_unpacked_size(Elf *elf, int fd, const GElf_Shdr *header, const char *name)
{
	bool flagged = header->sh_flags & SHF_COMPRESSED, older = strstr(name, "zdebug");
	union {
		Elf32_Chdr narrow;
		Elf64_Chdr wide;
		unsigned char bytes[sizeof(Elf64_Chdr)];
	} start = { 0 };
	uint64_t size;

	if (!flagged && !older)
		return 0;
	/* With both forms at once, the size cannot be seen. */
	if ((flagged && older) || pread(fd, &start, sizeof(start), (off_t)header->sh_offset) < 0)
		return UINT64_MAX;
	if (flagged)
		return gelf_getclass(elf) == ELFCLASS64 ? start.wide.ch_size : start.narrow.ch_size;
	/* The older form begins with "ZLIB" and the size. */
	memcpy(&size, start.bytes + 4, sizeof(size));
	return be64toh(size);
}

uint64_t sections_debug_bytes(Elf *elf, int fd)
{
	Elf_Scn *section = NULL;
	uint64_t bytes = 0;
	GElf_Shdr header;
	const char *name;

	while ((name = sections_next(elf, &section, &header)))
		if (header.sh_type != SHT_NOBITS && (strstr(name, "debug") || strstr(name, "gdb_index")))
			bytes += MIN(header.sh_size, SIZE_CAP) +
				 MIN(section_unpacked_size(elf, fd, &header, name), SIZE_CAP);
	return bytes;
}

void segments_read(Elf *elf, struct segments *segments)
{
	GElf_Phdr segment;

	segments->count = 0;
	for (int i = 0; segments->count < SEGMENTS_MAX && gelf_getphdr(elf, i, &segment); i++)
		if (segment.p_type == PT_LOAD)
			segments->items[segments->count++] = segment;
}

const GElf_Phdr *segments_find(const struct segments *segments, uint64_t address, GElf_Word flags)
{
	for (const GElf_Phdr *at = segments->items; at < segments->items + segments->count; at++)
		if ((at->p_flags & flags) == flags && address - at->p_vaddr < at->p_filesz)
			return at;
	return NULL;
}
