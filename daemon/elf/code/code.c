#include "elf/code/code.h"

#include "base/address_search.h"
#include "elf/elf_open.h"
#include "elf/plt.h"
#include "elf/unwind.h"
#include "proto/util/array.h"

#include <dwarf.h>
#include <malloc.h>
#include <sys/param.h>
#include <unistd.h>

#define WINDOW_BYTES 4096U
#define COLD_SUFFIX ".cold"
/* How many later symbols may lie inside a function before it is no longer found. */
#define NESTED_MAX 8U

struct table {
	Elf_Data *symbols, *strings;
};

struct function {
	struct code_range range; /* first, for `address_search`. A label has the size 0. */
	uint32_t source;	 /* for a local symbol: which source file it is from, counted from 1 */
};

/* An entry of .eh_frame. */
struct description {
	uint64_t address, size;
	uint64_t next; /* the address of the entry behind it in the file */
	bool landing_pads;
};

struct elf_code {
	int fd;
	Elf *elf, *debug;
	Dwarf_CFI *cfi;
	bool cfi_is_crafted;
	enum instruction_set set;
	struct decoder *decoder;
	struct segments segments;
	struct table tables[3];
	struct function *functions;
	struct description *descriptions;
	size_t function_count, function_capacity, description_count, description_capacity;
	uint64_t window_address, window_size; /* of the bytes that were last read for decoding */
	unsigned char window[WINDOW_BYTES];
};

static struct table table_open(Elf *elf, GElf_Word type)
{
	Elf_Scn *section = sections_find(elf, type);
	Elf_Data *strings;
	GElf_Shdr header;

	if (!gelf_getshdr(section, &header) ||
	    !(strings = elf_getdata(elf_getscn(elf, header.sh_link), NULL)) || !strings->d_buf ||
	    !strings->d_size || ((const char *)strings->d_buf)[strings->d_size - 1])
		return (struct table){ 0 };
	return (struct table){ elf_getdata(section, NULL), strings };
}

/* Returns the symbol's name, or NULL past the end. */
static const char *table_read(const struct table *table, size_t index, GElf_Sym *symbol)
{
	if (!table->symbols || !gelf_getsym(table->symbols, (int)index, symbol))
		return NULL;
	return symbol->st_name < table->strings->d_size
		       ? (const char *)table->strings->d_buf + symbol->st_name
		       : "";
}

static int function_add(struct elf_code *code, struct function function)
{
	const GElf_Phdr *segment = segments_find(&code->segments, function.range.address, 0);

	if (!segment || !(segment->p_flags & PF_X))
		return 0;
	if (ARRAY_RESERVE(code->functions, code->function_capacity, code->function_count + 1) < 0)
		return -ENOMEM;
	code->functions[code->function_count++] = function;
	return 0;
}

static int functions_read_table(struct elf_code *code, const struct table *table)
{
	uint32_t source = 1;
	const char *name;
	GElf_Sym symbol;
	int result = 0;

	for (size_t i = 0; !result && (name = table_read(table, i, &symbol)); i++) {
		unsigned int type = GELF_ST_TYPE(symbol.st_info);
		bool local = GELF_ST_BIND(symbol.st_info) == STB_LOCAL;

		source += type == STT_FILE;
		if (symbol.st_shndx != SHN_UNDEF &&
		    (type == STT_FUNC || type == STT_GNU_IFUNC || (type == STT_NOTYPE && !local)))
			result = function_add(code,
					      (struct function){ { symbol.st_value, symbol.st_size, name },
								 local ? source : 0 });
	}
	return result;
}

/* Of the symbols at one address, the largest comes last, and among equals a global one. */
static int function_compare(const void *left, const void *right)
{
	const struct function *a = left, *b = right;

	if (a->range.address != b->range.address)
		return a->range.address < b->range.address ? -1 : 1;
	if (a->range.size != b->range.size)
		return a->range.size < b->range.size ? -1 : 1;
	return !a->source - !b->source;
}

static int functions_read(struct elf_code *code)
{
	const struct table *dynamic = &code->tables[0];
	struct plt_stub *stubs;
	size_t stub_count;
	GElf_Sym symbol;
	int result = 0;

	code->tables[0] = table_open(code->elf, SHT_DYNSYM);
	code->tables[1] = table_open(code->elf, SHT_SYMTAB);
	if (!code->tables[1].symbols)
		code->tables[2] = table_open(code->debug, SHT_SYMTAB);
	for (size_t i = 0; !result && i < ARRAY_LENGTH(code->tables); i++)
		result = functions_read_table(code, &code->tables[i]);
	stubs = plt_read(code->elf, &stub_count);
	for (size_t i = 0; !result && i < stub_count; i++) {
		const char *name = table_read(dynamic, stubs[i].symbol, &symbol) ?: "";

		result = function_add(code,
				      (struct function){ { stubs[i].address, stubs[i].size, name, true } });
	}
	free(stubs);
	if (code->function_count)
		qsort(code->functions, code->function_count, sizeof(struct function), function_compare);
	return result;
}

/* libdw does not say which addresses an entry covers. Compilers for these machines all write them as a
 * 32-bit distance and a 32-bit size. The byte behind those is the size of the pointer to the landing pads. */
static int descriptions_read(struct elf_code *code)
{
	struct {
		uint32_t length, common;
		int32_t distance;
		uint32_t size, extra;
	} entry;
	GElf_Shdr header;
	Elf_Data *data = elf_rawdata(sections_named(code->elf, ".eh_frame", &header), NULL);

	if (!data || !data->d_buf)
		return 0;
	for (size_t at = 0; at + sizeof(entry) <= data->d_size; at += sizeof(entry.length) + entry.length) {
		uint64_t address;

		memcpy(&entry, (const char *)data->d_buf + at, sizeof(entry));
		address = header.sh_addr + at + 8 + (uint64_t)entry.distance;
		if (!entry.length || !entry.common || !segments_find(&code->segments, address, 0))
			continue;
		if (ARRAY_RESERVE(code->descriptions, code->description_capacity,
				  code->description_count + 1) < 0)
			return -ENOMEM;
		if (code->description_count)
			code->descriptions[code->description_count - 1].next = address;
		code->descriptions[code->description_count++] =
			(struct description){ address, entry.size, .landing_pads = entry.extra & 0xff };
	}
	if (code->description_count) {
		qsort(code->descriptions, code->description_count, sizeof(struct description),
		      address_compare);
		code->cfi = dwarf_getcfi_elf(code->elf);
	}
	return 0;
}

static int code_load(struct elf_code *code)
{
	GElf_Ehdr file;

	if (!code->elf || !gelf_getehdr(code->elf, &file))
		return -ENOEXEC;
	if (file.e_machine != EM_X86_64 && file.e_machine != EM_386 && file.e_machine != EM_AARCH64)
		return -EOPNOTSUPP;
	code->set = file.e_machine == EM_X86_64 ? INSTRUCTIONS_X86_64
		    : file.e_machine == EM_386	? INSTRUCTIONS_X86_32
						: INSTRUCTIONS_ARM64;
	segments_read(code->elf, &code->segments);
	code->decoder = decoder_new(code->set);
	return code->decoder ? functions_read(code) ?: descriptions_read(code) : -errno;
}

int code_open(int fd, int debug_fd, struct elf_code **code)
{
	struct elf_code *self = calloc(1, sizeof(*self));
	int result;

	if (!self)
		return -ENOMEM;
	self->fd = fd;
	self->elf = elf_open(fd);
	self->debug = debug_fd < 0 ? NULL : elf_open(debug_fd);
	result = code_load(self);
	if (result < 0)
		code_close(self);
	else
		*code = self;
	return result;
}

void code_close(struct elf_code *code)
{
	if (!code)
		return;
	if (code->cfi)
		dwarf_cfi_end(code->cfi);
	elf_end(code->elf);
	elf_end(code->debug);
	decoder_free(code->decoder);
	free(code->functions);
	free(code->descriptions);
	free(code);
}

Elf *code_elf(const struct elf_code *code)
{
	return code->elf;
}

enum instruction_set code_instruction_set(const struct elf_code *code)
{
	return code->set;
}

bool code_offset(const struct elf_code *code, uint64_t address, uint64_t *offset)
{
	const GElf_Phdr *segment = segments_find(&code->segments, address, 0);

	if (segment)
		*offset = segment_offset(segment, address);
	return segment;
}

bool code_read(const struct elf_code *code, uint64_t address, void *bytes, size_t size)
{
	uint64_t offset;

	return code_offset(code, address, &offset) &&
	       pread(code->fd, bytes, size, (off_t)offset) == (ssize_t)size;
}

bool code_read_pointer(const struct elf_code *code, uint64_t address, uint64_t *pointer)
{
	*pointer = 0;
	return code_read(code, address, pointer, code->set == INSTRUCTIONS_X86_32 ? 4 : 8);
}

bool code_decode(struct elf_code *code, uint64_t address, struct instruction *instruction)
{
	uint64_t at = address - code->window_address, offset;

	if (at >= code->window_size || code->window_size - at < INSTRUCTION_BYTES_MAX) {
		ssize_t size = code_offset(code, address, &offset)
				       ? pread(code->fd, code->window, WINDOW_BYTES, (off_t)offset)
				       : 0;

		code->window_address = address;
		code->window_size = (uint64_t)MAX(size, 0);
		at = 0;
	}
	return instruction_decode(code->decoder, (struct bytes){ code->window + at, code->window_size - at },
				  address, instruction);
}

static const struct description *description_at(const struct elf_code *code, uint64_t address)
{
	size_t count = address_search(code->descriptions, code->description_count, sizeof(struct description),
				      address);
	const struct description *found = count ? &code->descriptions[count - 1] : NULL;

	return found && address - found->address < found->size ? found : NULL;
}

static size_t functions_up_to(const struct elf_code *code, uint64_t address)
{
	return address_search(code->functions, code->function_count, sizeof(struct function), address);
}

bool code_range_at(const struct elf_code *code, uint64_t address, struct code_range *range)
{
	const struct description *description = description_at(code, address);
	size_t count = functions_up_to(code, address);
	const GElf_Phdr *segment = segments_find(&code->segments, address, 0);
	const struct code_range *last = count ? &code->functions[count - 1].range : NULL;

	for (size_t back = 1; back <= MIN(count, NESTED_MAX); back++) {
		*range = code->functions[count - back].range;
		if (address - range->address < range->size)
			return true;
	}
	if (description) {
		*range = (struct code_range){ description->address, description->size,
					      last && last->address == description->address ? last->name
											    : "" };
		return true;
	}
	/* A label in assembly code says where a function begins. It cannot reach past the next one. */
	if (!last || last->address != address || !segment)
		return false;
	*range = *last;
	range->size = segment->p_vaddr + segment->p_filesz - address;
	if (count < code->function_count)
		range->size = MIN(range->size, code->functions[count].range.address - address);
	return true;
}

/* Static functions of several source files may share a name, and then their cold parts do too. */
static bool is_cold_part_of(const struct elf_code *code, const struct function *part,
			    const struct function *function)
{
	size_t length = strlen(function->range.name);

	if (strncmp(part->range.name, function->range.name, length) != 0 ||
	    strcmp(part->range.name + length, COLD_SUFFIX) != 0)
		return false;
	for (const struct function *other = code->functions; other < code->functions + code->function_count;
	     other++)
		if (other->source == part->source && !strcmp(other->range.name, function->range.name))
			return other->range.address == function->range.address;
	return true;
}

bool code_cold_part(struct elf_code *code, const struct code_range *function, struct code_range *part)
{
	const struct description *description = description_at(code, function->address);
	size_t count = functions_up_to(code, function->address);

	/* gcc describes it right behind its function. No function begins with a frame. */
	if (description && code_has_frame(code, description->next) &&
	    code_range_at(code, description->next, part) && part->address == description->next &&
	    (!part->name[0] || strstr(part->name, COLD_SUFFIX)) && !part->is_stub &&
	    part->address < function->address)
		return true;
	for (size_t back = 1; back <= MIN(count, NESTED_MAX); back++) {
		const struct function *alias = &code->functions[count - back];

		for (size_t i = 0; alias->range.address == function->address && i < code->function_count; i++)
			if (is_cold_part_of(code, &code->functions[i], alias)) {
				*part = code->functions[i].range;
				return true;
			}
	}
	return false;
}

bool code_mentions(const struct elf_code *code, const char *prefix)
{
	const char *name;
	GElf_Sym symbol;

	for (size_t table = 0; table < ARRAY_LENGTH(code->tables); table++)
		for (size_t i = 0; (name = table_read(&code->tables[table], i, &symbol)); i++)
			if (!strncmp(name, prefix, strlen(prefix)))
				return true;
	return false;
}

bool code_is_described(const struct elf_code *code, uint64_t address)
{
	return description_at(code, address);
}

bool code_has_landing_pads(const struct elf_code *code, uint64_t address)
{
	const struct description *description = description_at(code, address);

	return description && description->landing_pads;
}

bool code_has_frame(struct elf_code *code, uint64_t address)
{
	/* DWARF's number of the stack pointer, and how much a call pushes. */
	static const struct {
		uint64_t stack_pointer, pushed;
	} at_entry[] = { [INSTRUCTIONS_X86_64] = { 7, 8 },
			 [INSTRUCTIONS_X86_32] = { 4, 4 },
			 [INSTRUCTIONS_ARM64] = { 31, 0 } };
	Dwarf_Frame *frame;
	bool found;
	Dwarf_Op *cfa;
	size_t count;

	if (!code->cfi || code->cfi_is_crafted || dwarf_cfi_addrframe(code->cfi, address, &frame) != 0)
		return false;
	found = dwarf_frame_cfa(frame, &cfa, &count) == 0 && count &&
		(cfa->atom != DW_OP_bregx || cfa->number != at_entry[code->set].stack_pointer ||
		 cfa->number2 != at_entry[code->set].pushed);
	code->cfi_is_crafted = malloc_usable_size(frame) > UNWIND_FRAME_BYTES_MAX;
	free(frame);
	return found;
}
