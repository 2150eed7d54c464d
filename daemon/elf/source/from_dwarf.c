#include "base/address_search.h"
#include "elf/debug_info.h"
#include "elf/elf_open.h"
#include "elf/source/convert.h"
#include "proto/util/array.h"

#include <dwarf.h>
#include <elfutils/libdw.h>
#include <sys/param.h>

#define DEPTH_MAX 512U
#define SIZE_CAP (1ULL << 40)
/* libdw keeps all that it has read, about 70 bytes for a line, so it is started afresh after so many. */
#define LINES_KEPT_MAX 50000U
#define LINES_PER_UNIT 200U

/* A range of addresses, and the inlined call that its code came from, if any. */
struct range {
	uint64_t low; /* first, for `address_search` */
	uint64_t high;
	uint32_t call;
};

struct ranges {
	struct range *items;
	size_t count, capacity;
};

/* One compilation unit at a time. */
struct conversion {
	struct source_writer *writer;
	const char *folder;
	Dwarf_Files *files;
	struct ranges code;
	struct ranges calls; /* a call comes before those inside it */
	struct ranges flat;  /* the innermost call from each `low` on, up to the next */
	bool incomplete;
	const char *last_path;
	uint32_t last_file;
};

/* Whether it is one of the sections that hold lines, functions or their names. */
static bool section_is_needed(const char *name)
{
	static const char *const needed[] = { "info",	"abbrev",   "line", "line_str",	  "str",
					      "ranges", "rnglists", "addr", "str_offsets" };
	const char *kind = strstr(name, "debug_");

	for (size_t i = 0; kind && i < ARRAY_LENGTH(needed); i++)
		if (strcmp(kind + strlen("debug_"), needed[i]) == 0)
			return true;
	return false;
}

struct dwarf_size source_dwarf_size(Elf *elf, int fd)
{
	struct dwarf_size total = { 0 };
	Elf_Scn *section = NULL;
	GElf_Shdr header;
	const char *name;

	while ((name = sections_next(elf, &section, &header))) {
		uint64_t unpacked;

		if (header.sh_type == SHT_NOBITS || !section_is_needed(name))
			continue;
		unpacked = MIN(section_unpacked_size(elf, fd, &header, name), SIZE_CAP);
		total.size += unpacked ?: MIN(header.sh_size, SIZE_CAP);
		total.packed_part += unpacked;
	}
	return total;
}

/* The file is mapped, so that only what is compressed takes memory. libdw unpacks every section that it
 * knows, and a third of that is about variables, so those are hidden from it. */
static Elf *elf_map(int fd)
{
	Elf *checked = fd < 0 ? NULL : elf_open(fd);
	Elf *elf = checked ? elf_begin(fd, ELF_C_READ_MMAP, NULL) : NULL;
	Elf_Scn *section = NULL;
	GElf_Shdr header;
	const char *name;

	elf_end(checked);
	while ((name = sections_next(elf, &section, &header)))
		if (strstr(name, "debug_") && !section_is_needed(name)) {
			header.sh_type = SHT_NOBITS;
			gelf_update_shdr(section, &header);
		}
	return elf;
}

static void ranges_add(struct conversion *self, struct ranges *ranges, struct range range)
{
	if (ARRAY_RESERVE(ranges->items, ranges->capacity, ranges->count + 1) < 0)
		self->incomplete = true;
	else
		ranges->items[ranges->count++] = range;
}

/* The linker gives code that it has discarded the address 0 or 1, or one of the highest. */
static void ranges_read(struct conversion *self, struct ranges *ranges, Dwarf_Die *entry, uint32_t call)
{
	Dwarf_Addr base, low, high;

	for (ptrdiff_t at = 0; !self->incomplete && (at = dwarf_ranges(entry, at, &base, &low, &high)) > 0;)
		if (low > 1 && low < high)
			ranges_add(self, ranges, (struct range){ low, high, call });
}

/* Calls are numbered as they are written, so at one address an outer one comes first. */
static int range_compare(const void *left, const void *right)
{
	const struct range *a = left, *b = right;

	if (a->low != b->low)
		return a->low < b->low ? -1 : 1;
	return a->call < b->call ? -1 : a->call > b->call;
}

static void ranges_sort(struct ranges *ranges)
{
	if (ranges->count)
		qsort(ranges->items, ranges->count, sizeof(struct range), range_compare);
}

static uint32_t file_write(struct conversion *self, const char *path)
{
	if (path != self->last_path)
		self->last_file = source_writer_file(self->writer, self->folder, path);
	self->last_path = path;
	return self->last_file;
}

static uint32_t call_write(struct conversion *self, Dwarf_Die *entry, uint32_t outer)
{
	struct source_position site = { .call = outer };
	const char *name = die_text(entry, DW_AT_linkage_name)
				   ?: die_text(entry, DW_AT_MIPS_linkage_name) ?: die_text(entry, DW_AT_name);
	Dwarf_Attribute attribute;
	Dwarf_Word number;

	if (dwarf_formudata(dwarf_attr(entry, DW_AT_call_file, &attribute), &number) == 0)
		site.file = file_write(self, dwarf_filesrc(self->files, number, NULL, NULL));
	if (dwarf_formudata(dwarf_attr(entry, DW_AT_call_line, &attribute), &number) == 0)
		site.line = (uint32_t)number;
	return source_writer_call(self->writer, name, site);
}

/* Rust, Fortran and local classes have functions inside types, modules and other functions. */
static void calls_read(struct conversion *self, Dwarf_Die *parent, uint32_t outer, unsigned int depth)
{
	Dwarf_Die entry;

	if (depth == DEPTH_MAX || dwarf_child(parent, &entry) != 0)
		return;
	do {
		size_t first = self->calls.count;
		uint32_t call = outer;

		switch (dwarf_tag(&entry)) {
		case DW_TAG_inlined_subroutine:
			ranges_read(self, &self->calls, &entry, 0);
			call = call_write(self, &entry, outer);
			for (size_t i = first; i < self->calls.count; i++)
				self->calls.items[i].call = call;
			break;
		case DW_TAG_subprogram:
			call = 0;
			/* Where it was discarded, its calls have small addresses that other code may have. */
			if (!dwarf_haschildren(&entry) || dwarf_hasattr(&entry, DW_AT_declaration) ||
			    (dwarf_lowpc(&entry, &(Dwarf_Addr){ 0 }) == 0 && dwarf_haspc(&entry, 0) == 1))
				continue;
			break;
		case DW_TAG_lexical_block:
		case DW_TAG_try_block:
		case DW_TAG_catch_block:
		case DW_TAG_namespace:
		case DW_TAG_module:
		case DW_TAG_class_type:
		case DW_TAG_structure_type:
		case DW_TAG_union_type:
			break;
		default:
			continue;
		}
		calls_read(self, &entry, call, depth + 1);
	} while (!self->incomplete && dwarf_siblingof(&entry, &entry) == 0);
}

static void calls_flatten(struct conversion *self)
{
	const struct range *open[DEPTH_MAX];
	size_t depth = 0;

	ranges_sort(&self->calls);
	for (size_t i = 0; i <= self->calls.count; i++) {
		const struct range *next = i < self->calls.count ? &self->calls.items[i] : NULL;

		while (depth && (!next || open[depth - 1]->high <= next->low)) {
			uint64_t end = open[depth - 1]->high;

			while (depth && open[depth - 1]->high <= end)
				depth--;
			ranges_add(self, &self->flat,
				   (struct range){ end, .call = depth ? open[depth - 1]->call : 0 });
		}
		if (next && depth < DEPTH_MAX) {
			open[depth++] = next;
			ranges_add(self, &self->flat, *next);
		}
	}
}

/* Writes the code from `low` to `high`, which is all of one line. */
static void line_write(struct conversion *self, Dwarf_Line *line, uint64_t low, uint64_t high)
{
	struct source_position position = { file_write(self, dwarf_linesrc(line, NULL, NULL)) };
	size_t next = address_search(self->flat.items, self->flat.count, sizeof(struct range), low);
	int number = 0;

	dwarf_lineno(line, &number);
	position.line = (uint32_t)number;
	position.call = next ? self->flat.items[next - 1].call : 0;
	source_writer_row(self->writer, low, position);
	for (; next < self->flat.count && self->flat.items[next].low < high; next++) {
		position.call = self->flat.items[next].call;
		source_writer_row(self->writer, self->flat.items[next].low, position);
	}
}

/* libdw sorts the lines by address. Of several at one address, the last describes the instruction. */
static void lines_write(struct conversion *self, Dwarf_Lines *lines, size_t count)
{
	uint64_t written = 0;

	for (size_t i = 0; i + 1 < count; i++) {
		Dwarf_Line *line = dwarf_onesrcline(lines, i);
		Dwarf_Addr low = 0, high = 0;
		bool ends = false;
		size_t range;

		dwarf_lineaddr(line, &low);
		dwarf_lineaddr(dwarf_onesrcline(lines, i + 1), &high);
		dwarf_lineendsequence(line, &ends);
		range = address_search(self->code.items, self->code.count, sizeof(struct range), low);
		if (ends || low >= high || !range || low >= self->code.items[range - 1].high)
			continue;
		if (low != written)
			source_writer_end(self->writer, written);
		line_write(self, line, low, high);
		written = high;
	}
	source_writer_end(self->writer, written);
}

static int attribute_skip(Dwarf_Attribute *attribute, void *context)
{
	(void)attribute, (void)context;
	return DWARF_CB_OK;
}

/* Returns the number of its lines. */
static size_t unit_write(struct conversion *self, Dwarf_Die *unit)
{
	Dwarf_Die split = { 0 };
	Dwarf_Lines *lines;
	uint8_t type = 0;
	size_t count;

	self->code.count = self->calls.count = self->flat.count = 0;
	self->incomplete = false;
	self->last_path = NULL;
	self->last_file = 0;
	/* libdw itself reads the unit's folder and the name of its .dwo file unchecked. Stepping over all
	 * attributes fails if one of those has no end. */
	if (dwarf_getattrs(unit, attribute_skip, NULL, 0) != 1)
		return 0;
	ranges_read(self, &self->code, unit, 0);
	if (!self->code.count || dwarf_getsrclines(unit, &lines, &count) != 0 ||
	    dwarf_getsrcfiles(unit, &self->files, NULL) != 0)
		return 0;
	/* With split DWARF the functions are in a .dwo file, which libdw finds. Without that file, the lines
	 * of inlined functions would be taken for those of their callers. */
	dwarf_cu_info(unit->cu, NULL, &type, NULL, &split, NULL, NULL, NULL);
	if (type == DW_UT_skeleton &&
	    (!split.addr || !debug_strings_are_terminated(dwarf_cu_getdwarf(split.cu))))
		return count;
	self->folder = die_text(unit, DW_AT_comp_dir);
	calls_read(self, type == DW_UT_skeleton ? &split : unit, 0, 0);
	calls_flatten(self);
	ranges_sort(&self->code);
	if (!self->incomplete)
		lines_write(self, lines, count);
	return count;
}

/* Goes on from the unit at `*offset`, and returns whether more are left. */
static bool units_write(struct conversion *self, Dwarf *dwarf, Dwarf_Off *offset)
{
	for (size_t lines = 0; lines < LINES_KEPT_MAX; lines += LINES_PER_UNIT) {
		Dwarf_Off start = *offset;
		Dwarf_Die unit;
		size_t header;

		if (source_writer_failed(self->writer) ||
		    dwarf_nextcu(dwarf, start, offset, &header, NULL, NULL, NULL) != 0 || *offset <= start)
			return false;
		/* libdw's own error numbers are private, so only errno tells a large unit from a damaged one.
		 */
		errno = 0;
		if (dwarf_offdie(dwarf, start + header, &unit))
			lines += unit_write(self, &unit);
		if (errno == ENOMEM)
			source_writer_give_up(self->writer);
	}
	return true;
}

void source_from_dwarf(int fd, int shared_fd, struct source_writer *writer)
{
	Elf *elf = elf_map(fd), *shared_elf = elf_map(shared_fd);
	Dwarf *shared = shared_elf ? dwarf_begin_elf(shared_elf, DWARF_C_READ, NULL) : NULL, *dwarf;
	struct conversion self = { writer };
	bool more = elf && (shared ? debug_strings_are_terminated(shared) : shared_fd < 0);
	Dwarf_Off offset = 0;

	while (more && (dwarf = dwarf_begin_elf(elf, DWARF_C_READ, NULL))) {
		if (shared)
			dwarf_setalt(dwarf, shared);
		more = debug_strings_are_terminated(dwarf) && units_write(&self, dwarf, &offset);
		dwarf_end(dwarf);
	}
	free(self.code.items);
	free(self.calls.items);
	free(self.flat.items);
	dwarf_end(shared);
	elf_end(shared_elf);
	elf_end(elf);
}
