#include "elf/image.h"

#include "elf/elf_open.h"
#include "elf/embedded_symbols.h"
#include "elf/go_table.h"
#include "elf/source/reader.h"
#include "elf/unwind.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#define CODE_SEGMENTS_MAX 16U
#define ENTRY_BYTES 64U
/* libdw reads all of a file's debug sections to get at one of them. */
#define DEBUG_BYTES_MAX (32U << 20)
#define SIZE_CAP (1ULL << 40)

struct segment {
	uint64_t offset, size, address;
};

/* One kind of call frame information, and what it lives in. */
struct frames {
	Elf *elf;
	Dwarf *dwarf; /* for .debug_frame alone */
	Dwarf_CFI *cfi;
	bool hostile;
};

struct image {
	struct segment segments[CODE_SEGMENTS_MAX];
	size_t segment_count;
	uint64_t entry;
	struct symbols *symbols, *stubs;
	struct symbols *embedded; /* what `symbols` lacks, if that is only the dynamic table */
	struct source_table *source;
	bool wants_source;
	struct frames frames[2];
	Elf *go_elf; /* what `go` lives in, or NULL */
	struct go_table go;
	unsigned int machine;
	size_t frame_bytes;
};

static void frames_close(struct frames *frames)
{
	if (frames->dwarf)
		dwarf_end(frames->dwarf);
	else if (frames->cfi)
		dwarf_cfi_end(frames->cfi);
	elf_end(frames->elf);
	*frames = (struct frames){ 0 };
}

void image_free(struct image *image)
{
	if (!image)
		return;
	symbols_free(image->symbols);
	symbols_free(image->stubs);
	symbols_free(image->embedded);
	source_table_free(image->source);
	frames_close(&image->frames[0]);
	frames_close(&image->frames[1]);
	elf_end(image->go_elf);
	free(image);
}

size_t image_memory(const struct image *image)
{
	return sizeof(*image) + symbols_memory(image->symbols) + symbols_memory(image->stubs) +
	       symbols_memory(image->embedded) + source_table_memory(image->source) + image->frame_bytes;
}

static int reserve(const struct image *image, const struct image_source *source, uint64_t more)
{
	return source->reserve(source->context, image_memory(image) + more);
}

static void read_layout(struct image *image, Elf *elf)
{
	GElf_Phdr segment;
	GElf_Ehdr file;

	if (gelf_getehdr(elf, &file)) {
		image->entry = file.e_entry;
		image->machine = file.e_machine;
	}
	for (int i = 0; image->segment_count < CODE_SEGMENTS_MAX && gelf_getphdr(elf, i, &segment); i++)
		if (segment.p_type == PT_LOAD && (segment.p_flags & PF_X))
			image->segments[image->segment_count++] =
				(struct segment){ segment.p_offset, segment.p_filesz, segment.p_vaddr };
}

/* Reads a table unless there is a better one already. One that can never fit into memory is left out. */
static int read_table(struct image *image, const struct image_source *source, Elf *elf, int fd,
		      GElf_Word type)
{
	Elf_Scn *table = image->symbols ? NULL : sections_find(elf, type);
	int result = table ? reserve(image, source, symbols_cost(elf, table)) : -ENOENT;

	if (result == 0)
		image->symbols = symbols_read(elf, fd, table);
	return result == -EAGAIN ? result : 0;
}

static int read_embedded(struct image *image, const struct image_source *source, Elf *elf)
{
	uint64_t cost = embedded_symbols_cost(elf);
	int result = cost ? reserve(image, source, cost) : -ENOENT;
	int fd = result == 0 ? embedded_symbols_open(elf, source->fd) : -1;
	Elf *file = fd < 0 ? NULL : elf_open(fd);
	Elf_Scn *table = sections_find(file, SHT_SYMTAB);

	if (table && (result = reserve(image, source, cost / 2 + symbols_cost(file, table))) == 0)
		image->embedded = symbols_read(file, fd, table);
	elf_end(file);
	if (fd >= 0)
		close(fd);
	return result == -EAGAIN ? result : 0;
}

static int read_symbols(struct image *image, const struct image_source *source, Elf *elf, int debug_fd)
{
	Elf *debug = debug_fd < 0 ? NULL : elf_open(debug_fd);
	Elf_Scn *dynamic = sections_find(elf, SHT_DYNSYM);
	int result = read_table(image, source, debug, debug_fd, SHT_SYMTAB);

	image->wants_source =
		source_reader_accepts(elf, source->fd) || source_reader_accepts(debug, debug_fd);
	elf_end(debug);
	if (result == 0)
		result = read_table(image, source, elf, source->fd, SHT_SYMTAB);
	if (result == 0 && !image->symbols)
		result = read_embedded(image, source, elf);
	if (result == 0)
		result = read_table(image, source, elf, source->fd, SHT_DYNSYM);
	if (result == 0 && reserve(image, source, symbols_cost(elf, dynamic)) == 0)
		image->stubs = symbols_read_stubs(elf, source->fd, dynamic);
	return result;
}

/* What libdw will read for .eh_frame, or 0 where it should not try. Failing to find that section, it reads
 * the whole file, and libelf then leaks the sections that it had read before. */
static uint64_t exception_bytes(Elf *elf, int fd)
{
	Elf_Scn *section = NULL;
	bool present = false;
	uint64_t bytes = 0;
	GElf_Shdr header;
	const char *name;
	struct stat file;

	if (!elf_nextscn(elf, NULL))
		return fstat(fd, &file) < 0 ? 0 : MIN((uint64_t)file.st_size, SIZE_CAP);
	while ((name = sections_next(elf, &section, &header))) {
		present |= strcmp(name, ".eh_frame") == 0;
		if (strncmp(name, ".eh_frame", 9) == 0)
			bytes += MIN(header.sh_size, SIZE_CAP);
	}
	return present ? bytes : 0;
}

/* What libdw will read for .debug_frame, or 0 where that is missing or too much. */
static uint64_t debug_bytes(Elf *elf, int fd)
{
	uint64_t bytes =
		sections_named(elf, ".debug_frame", &(GElf_Shdr){ 0 }) ? sections_debug_bytes(elf, fd) : 0;

	return bytes <= DEBUG_BYTES_MAX ? bytes : 0;
}

static int read_frames(struct image *image, const struct image_source *source, int fd, bool debug)
{
	struct frames *frames = &image->frames[debug];
	uint64_t bytes;
	int result;

	if (frames->cfi || fd < 0 || !(frames->elf = elf_open(fd)))
		return 0;
	/* libdw also keeps each entry that it was asked about. */
	bytes = 2 * (debug ? debug_bytes(frames->elf, fd) : exception_bytes(frames->elf, fd));
	result = bytes ? reserve(image, source, bytes) : -ENOENT;
	if (result == 0 && debug) {
		frames->dwarf = dwarf_begin_elf(frames->elf, DWARF_C_READ, NULL);
		frames->cfi = dwarf_getcfi(frames->dwarf);
	} else if (result == 0) {
		frames->cfi = dwarf_getcfi_elf(frames->elf);
	}
	if (frames->cfi) {
		image->frame_bytes += bytes;
		elf_cntl(frames->elf, ELF_C_FDDONE);
	} else {
		frames_close(frames);
	}
	return result == -EAGAIN ? result : 0;
}

/* Go writes no .eh_frame, and its .debug_frame is often stripped. The runtime's own table never is. */
static int read_go_frames(struct image *image, const struct image_source *source, Elf *elf)
{
	uint64_t bytes = go_table_cost(elf);
	int result = bytes ? reserve(image, source, bytes) : -ENOENT;
	Elf *own = result == 0 ? elf_open(source->fd) : NULL;

	if (own && go_table_open(own, source->fd, &image->go)) {
		elf_cntl(own, ELF_C_FDDONE);
		image->go.fd = -1;
		image->go_elf = own;
		image->frame_bytes += bytes;
	} else {
		elf_end(own);
	}
	return result == -EAGAIN ? result : 0;
}

static int read_all(struct image *image, const struct image_source *source, Elf *elf)
{
	int debug_fd = source->open_debug(source->context), result;

	read_layout(image, elf);
	result = read_symbols(image, source, elf, debug_fd);
	if (result == 0 && source->unwind)
		result = read_frames(image, source, source->fd, false);
	if (result == 0 && source->unwind)
		result = read_go_frames(image, source, elf);
	if (result == 0 && source->unwind && !image->go_elf)
		result = read_frames(image, source, source->fd, true);
	if (result == 0 && source->unwind && !image->go_elf)
		result = read_frames(image, source, debug_fd, true);
	if (debug_fd >= 0)
		close(debug_fd);
	return result;
}

int image_load(const struct image_source *source, struct image **image)
{
	struct image *self = calloc(1, sizeof(*self));
	Elf *elf = self ? elf_open(source->fd) : NULL;
	int result = self ? 0 : -ENOMEM;

	if (elf)
		result = read_all(self, source, elf);
	elf_end(elf);
	if (result < 0)
		image_free(self);
	else
		*image = self;
	return result;
}

static bool address_of(const struct image *image, uint64_t offset, uint64_t *address)
{
	for (size_t i = 0; i < image->segment_count; i++)
		if (offset - image->segments[i].offset < image->segments[i].size) {
			*address = offset - image->segments[i].offset + image->segments[i].address;
			return true;
		}
	return false;
}

bool image_wants_source(const struct image *image)
{
	return image->wants_source;
}

void image_set_source(struct image *image, struct source_table *table)
{
	image->source = table;
	image->wants_source = false;
}

size_t image_find_source(const struct image *image, uint64_t offset,
			 struct source_place places[SOURCE_PLACES_MAX])
{
	uint64_t address;

	return address_of(image, offset, &address) ? source_table_find(image->source, address, places) : 0;
}

bool image_find_symbol(struct image *image, uint64_t offset, struct symbol *symbol)
{
	uint64_t address;

	if (!address_of(image, offset, &address) ||
	    (!symbols_find(image->stubs, address, symbol) && !symbols_find(image->symbols, address, symbol) &&
	     !symbols_find(image->embedded, address, symbol)))
		return false;
	symbol->address += offset - address;
	return true;
}

struct unwind_rule *image_find_rule(struct image *image, uint64_t offset)
{
	struct unwind_rule *rule = NULL;
	uint64_t address;
	uint32_t bytes;

	if (!address_of(image, offset, &address))
		return NULL;
	if (image->go_elf && go_table_frame_size(&image->go, address, &bytes))
		return unwind_rule_for_go(image->machine, bytes);
	for (size_t i = 0; i < 2 && !rule; i++) {
		struct frames *frames = &image->frames[i];

		if (frames->cfi && !frames->hostile)
			frames->hostile = unwind_rule_new(frames->cfi, address, &rule) == -E2BIG;
	}
	return rule;
}

bool image_is_entry(const struct image *image, uint64_t offset)
{
	uint64_t address;

	return image->entry && address_of(image, offset, &address) && address - image->entry < ENTRY_BYTES;
}
