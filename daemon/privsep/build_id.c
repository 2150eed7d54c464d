#include "privsep/build_id.h"

#include <elf.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define NATIVE_DATA (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? ELFDATA2LSB : ELFDATA2MSB)
#define HEADERS_MAX 256U
#define NOTES_BYTES 4096U

/* Where the tables of a file of either class are. */
struct layout {
	bool wide;
	uint64_t segments, sections;
	unsigned int segment_count, section_count;
	bool is_program;
};

static bool read_exactly(int fd, void *buffer, size_t size, uint64_t offset)
{
	return pread(fd, buffer, size, (off_t)offset) == (ssize_t)size;
}

static bool layout_read(int fd, struct layout *layout)
{
	union {
		Elf32_Ehdr narrow;
		Elf64_Ehdr wide;
	} file;

	if (!read_exactly(fd, &file, sizeof(file), 0) || memcmp(file.wide.e_ident, ELFMAG, SELFMAG) != 0 ||
	    file.wide.e_ident[EI_DATA] != NATIVE_DATA ||
	    (file.wide.e_type != ET_EXEC && file.wide.e_type != ET_DYN && file.wide.e_type != ET_REL))
		return false;
	if (file.wide.e_ident[EI_CLASS] == ELFCLASS64)
		*layout = (struct layout){ true, file.wide.e_phoff, file.wide.e_shoff, file.wide.e_phnum,
					   file.wide.e_shnum };
	else
		*layout = (struct layout){ false, file.narrow.e_phoff, file.narrow.e_shoff,
					   file.narrow.e_phnum, file.narrow.e_shnum };
	layout->is_program = file.wide.e_type != ET_REL;
	return true;
}

bool mapped_is_program(int fd)
{
	struct layout layout;

	return layout_read(fd, &layout) && layout.is_program;
}

struct build_id build_id_from_bytes(const void *bytes, size_t size)
{
	struct build_id id = { .size = (uint32_t)MIN(size, BUILD_ID_MAX) };

	if (size)
		memcpy(id.bytes, bytes, id.size);
	return id;
}

bool build_id_equal(const struct build_id *a, const struct build_id *b)
{
	return a->size && b->size && memcmp(a->bytes, b->bytes, BUILD_ID_MAX) == 0;
}

bool build_id_from_notes(const void *notes, size_t size, size_t align, struct build_id *id)
{
	const unsigned char *bytes = notes;
	Elf64_Nhdr note; /* the same in both classes */

	for (uint64_t at = 0; at + sizeof(note) <= size;) {
		uint64_t name = at + sizeof(note), value;

		memcpy(&note, bytes + at, sizeof(note));
		value = roundup(name + note.n_namesz, align);
		if (value + note.n_descsz > size)
			return false;
		if (note.n_type == NT_GNU_BUILD_ID && note.n_descsz &&
		    note.n_namesz == sizeof(ELF_NOTE_GNU) &&
		    memcmp(bytes + name, ELF_NOTE_GNU, sizeof(ELF_NOTE_GNU)) == 0) {
			*id = build_id_from_bytes(bytes + value, note.n_descsz);
			return true;
		}
		at = roundup(value + note.n_descsz, align);
	}
	return false;
}

static bool search_notes(int fd, uint64_t offset, uint64_t size, uint64_t align, struct build_id *id)
{
	unsigned char notes[NOTES_BYTES];

	size = MIN(size, sizeof(notes));
	return read_exactly(fd, notes, size, offset) &&
	       build_id_from_notes(notes, size, align == 8 ? 8 : 4, id);
}

static bool search_segment(int fd, const struct layout *layout, uint64_t index, struct build_id *id)
{
	Elf64_Phdr wide;
	Elf32_Phdr narrow;

	if (layout->wide)
		return read_exactly(fd, &wide, sizeof(wide), layout->segments + index * sizeof(wide)) &&
		       wide.p_type == PT_NOTE &&
		       search_notes(fd, wide.p_offset, wide.p_filesz, wide.p_align, id);
	return read_exactly(fd, &narrow, sizeof(narrow), layout->segments + index * sizeof(narrow)) &&
	       narrow.p_type == PT_NOTE &&
	       search_notes(fd, narrow.p_offset, narrow.p_filesz, narrow.p_align, id);
}

static bool search_section(int fd, const struct layout *layout, uint64_t index, struct build_id *id)
{
	Elf64_Shdr wide;
	Elf32_Shdr narrow;

	if (layout->wide)
		return read_exactly(fd, &wide, sizeof(wide), layout->sections + index * sizeof(wide)) &&
		       wide.sh_type == SHT_NOTE &&
		       search_notes(fd, wide.sh_offset, wide.sh_size, wide.sh_addralign, id);
	return read_exactly(fd, &narrow, sizeof(narrow), layout->sections + index * sizeof(narrow)) &&
	       narrow.sh_type == SHT_NOTE &&
	       search_notes(fd, narrow.sh_offset, narrow.sh_size, narrow.sh_addralign, id);
}

/* Segments come first, as they do for the kernel. Those of a debug file may describe the original file. */
bool build_id_from_file(int fd, struct build_id *id)
{
	struct layout layout;

	if (!layout_read(fd, &layout))
		return false;
	for (unsigned int i = 0; i < MIN(layout.segment_count, HEADERS_MAX); i++)
		if (search_segment(fd, &layout, i, id))
			return true;
	for (unsigned int i = 0; i < MIN(layout.section_count, HEADERS_MAX); i++)
		if (search_section(fd, &layout, i, id))
			return true;
	return false;
}
