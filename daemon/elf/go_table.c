#include "elf/go_table.h"

#include "elf/elf_open.h"

#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define MAGIC_1_18 0xfffffff0U
#define MAGIC_1_20 0xfffffff1U
#define SECTION_BYTES_MAX (256U << 20)
#define HEADER_BYTES_MAX 72U
/* Of one function. It keeps a crafted table, whose functions all share one long list, from taking long. */
#define VALUE_BYTES_PER_CODE_BYTE 4U

/* The words of `pcHeader` behind its first eight bytes. */
enum header_word {
	HEADER_COUNT,
	HEADER_TEXT = 2,
	HEADER_NAMES,
	HEADER_UNIT_FILES,
	HEADER_FILES,
	HEADER_VALUES,
	HEADER_FUNCTIONS,
};

/* Words of `moduledata`. Go 1.20 put two more between these. */
#define MODULE_TEXT 22U
#define MODULE_FUNCTION_DATA 38U

/* `_func` without its end, where Go 1.20 put the first line before `struct record_end`. */
struct record {
	uint32_t entry, name, arguments, defer_return, stack_sizes, files, lines, value_count, unit;
};

/* Behind it are the offsets of more lists of values, and then those of the function's data. */
struct record_end {
	uint8_t kind, flags, unused, data_count;
};

#define FLAG_ASSEMBLY 4U
#define VALUES_CALLS 2U
#define DATA_CALL_LIST 3U
#define DATA_ARGUMENTS 5U
#define DATA_NONE UINT32_MAX

static bool bytes_copy(struct bytes bytes, uint64_t offset, void *to, size_t size)
{
	if (!bytes.data || offset > bytes.size || bytes.size - offset < size)
		return false;
	memcpy(to, bytes.data + offset, size);
	return true;
}

static uint32_t bytes_u32(struct bytes bytes, uint64_t offset, uint32_t otherwise)
{
	bytes_copy(bytes, offset, &otherwise, sizeof(otherwise));
	return otherwise;
}

/* `bytes` ends in a NUL. */
static const char *bytes_text(struct bytes bytes, uint32_t offset)
{
	return offset < bytes.size && bytes.data[offset] ? (const char *)bytes.data + offset : NULL;
}

static struct bytes section_bytes(Elf_Scn *section)
{
	GElf_Shdr header;
	Elf_Data *data = gelf_getshdr(section, &header) && header.sh_size <= SECTION_BYTES_MAX
				 ? elf_getdata(section, NULL)
				 : NULL;

	return data && data->d_buf ? (struct bytes){ data->d_buf, data->d_size } : (struct bytes){ 0 };
}

static bool memory_read(const struct go_table *table, uint64_t address, void *to, size_t size)
{
	GElf_Phdr segment;

	for (int i = 0; i < 32 && gelf_getphdr(table->elf, i, &segment); i++)
		if (segment.p_type == PT_LOAD && address - segment.p_vaddr < segment.p_filesz)
			return pread(table->fd, to, size,
				     (off_t)(address - segment.p_vaddr + segment.p_offset)) == (ssize_t)size;
	return false;
}

static Elf_Data *relocations(const struct go_table *table)
{
	Elf_Scn *section = sections_find(table->elf, SHT_RELA);

	return section_bytes(section).size ? elf_getdata(section, NULL) : NULL;
}

/* In a position-independent program, some linkers write a pointer only into its relocation. */
static uint64_t pointer_read(const struct go_table *table, uint64_t address)
{
	uint64_t pointer = 0;
	GElf_Rela relocation;
	Elf_Data *data;

	if (!memory_read(table, address, &pointer, table->pointer_size) || pointer)
		return pointer;
	data = relocations(table);
	for (int i = 0; gelf_getrela(data, i, &relocation); i++)
		if (relocation.r_offset == address)
			return (uint64_t)relocation.r_addend;
	return 0;
}

/* The address of the runtime's `moduledata`, which begins with a pointer to the table, or 0. It has a section
 * of its own from Go 1.26 on. */
static uint64_t module_find(const struct go_table *table)
{
	GElf_Rela relocation;
	struct bytes bytes;
	GElf_Shdr header;
	Elf_Data *data;

	if (sections_named(table->elf, ".go.module", &header))
		return header.sh_addr;
	bytes = section_bytes(sections_named(table->elf, ".noptrdata", &header));
	for (uint64_t at = 0, word = 0; bytes_copy(bytes, at, &word, table->pointer_size);
	     at += table->pointer_size)
		if (word == table->address)
			return header.sh_addr + at;
	data = bytes.size ? relocations(table) : NULL;
	for (int i = 0; gelf_getrela(data, i, &relocation); i++)
		if ((uint64_t)relocation.r_addend == table->address &&
		    relocation.r_offset - header.sh_addr < header.sh_size)
			return relocation.r_offset;
	return 0;
}

/* A C linker merges the table of a position-independent program into .data.rel.ro. */
static Elf_Scn *table_section(Elf *elf, GElf_Shdr *header)
{
	Elf_Scn *own = sections_named(elf, ".gopclntab", header)
			       ?: sections_named(elf, ".data.rel.ro.gopclntab", header);

	if (own || !sections_named(elf, ".go.buildinfo", header))
		return own;
	return sections_named(elf, ".data.rel.ro", header);
}

uint64_t go_table_cost(Elf *elf)
{
	GElf_Shdr header;
	uint64_t bytes;

	if (!table_section(elf, &header) || header.sh_size > SECTION_BYTES_MAX)
		return 0;
	bytes = header.sh_size;
	if (gelf_getshdr(sections_find(elf, SHT_RELA), &header))
		bytes += MIN(header.sh_size, SECTION_BYTES_MAX);
	return bytes;
}

static uint64_t header_word(const struct go_table *table, struct bytes bytes, enum header_word index)
{
	uint64_t word = 0;

	bytes_copy(bytes, 8 + (uint64_t)index * table->pointer_size, &word, table->pointer_size);
	return word;
}

static void cut_behind_last_text(struct bytes *bytes)
{
	const unsigned char *last = memrchr(bytes->data, '\0', bytes->size);

	bytes->size = last ? (size_t)(last + 1 - bytes->data) : 0;
}

/* `bytes` may begin with a table. Its parts follow one another in the order of the header's words. */
static bool header_read(struct go_table *table, struct bytes bytes)
{
	struct bytes *parts[] = { &table->names, &table->unit_files, &table->files, &table->values,
				  &table->functions };
	uint32_t magic = bytes_u32(bytes, 0, 0);
	uint64_t end = bytes.size, count;

	if ((magic != MAGIC_1_18 && magic != MAGIC_1_20) || bytes.size < HEADER_BYTES_MAX || bytes.data[4] ||
	    bytes.data[5] || !bytes.data[6] || (bytes.data[7] != 4 && bytes.data[7] != 8))
		return false;
	table->has_start_lines = magic == MAGIC_1_20;
	table->instruction_unit = bytes.data[6];
	table->pointer_size = bytes.data[7];
	for (int word = HEADER_FUNCTIONS; word >= HEADER_NAMES; word--) {
		uint64_t start = header_word(table, bytes, (enum header_word)word);

		if (!start || start > end)
			return false;
		*parts[word - HEADER_NAMES] = (struct bytes){ bytes.data + start, end - start };
		end = start;
	}
	count = header_word(table, bytes, HEADER_COUNT);
	table->count = (uint32_t)count;
	return count && count <= table->functions.size / sizeof(struct record);
}

bool go_table_open(Elf *elf, int fd, struct go_table *table)
{
	GElf_Shdr header;
	struct bytes bytes = section_bytes(table_section(elf, &header));
	uint64_t at = 0;

	*table = (struct go_table){ elf, fd };
	while (at < bytes.size && !header_read(table, (struct bytes){ bytes.data + at, bytes.size - at }))
		at += 4;
	if (at >= bytes.size)
		return false;
	cut_behind_last_text(&table->names);
	cut_behind_last_text(&table->files);
	table->address = header.sh_addr + at;
	/* Go 1.26 took this address out of the header. */
	table->text = pointer_read(
		table, sections_named(elf, ".go.module", &header)
			       ? header.sh_addr + (uint64_t)MODULE_TEXT * table->pointer_size
			       : table->address + 8 + (uint64_t)HEADER_TEXT * table->pointer_size);
	return table->text;
}

void go_table_find_calls(struct go_table *table)
{
	uint64_t module = module_find(table), word = MODULE_FUNCTION_DATA + (table->has_start_lines ? 2 : 0);

	table->function_data = module ? pointer_read(table, module + word * table->pointer_size) : 0;
}

static uint32_t varint_take(struct bytes *rest)
{
	uint32_t value = 0;

	for (unsigned int shift = 0; rest->size && shift < 32; shift += 7) {
		unsigned char byte = *rest->data++;

		rest->size--;
		value |= (byte & 0x7fU) << shift;
		if (byte < 0x80)
			break;
	}
	return value;
}

/* A list holds pairs of differences: the value's, with its sign in the lowest bit, and the address's. */
static bool values_next(struct go_values *values)
{
	uint32_t change = varint_take(&values->rest);

	if (!values->rest.size || (!change && values->began))
		return false;
	values->began = true;
	values->value = (int32_t)((uint32_t)values->value + (-(change & 1) ^ change >> 1));
	values->end += (uint64_t)varint_take(&values->rest) * values->unit;
	return true;
}

struct go_values go_values_begin(const struct go_table *table, const struct go_function *function,
				 uint32_t which)
{
	struct go_values values = { .end = function->address, .unit = table->instruction_unit, .value = -1 };

	if (which && which < table->values.size)
		values.rest = (struct bytes){ table->values.data + which,
					      MIN(table->values.size - which,
						  (function->size + 2) * VALUE_BYTES_PER_CODE_BYTE) };
	return values;
}

void go_values_seek(struct go_values *values, uint64_t address)
{
	while (values->end <= address && values->end != UINT64_MAX)
		if (!values_next(values))
			*values = (struct go_values){ .end = UINT64_MAX, .value = -1 };
}

/* Padding may follow a function. The list of its stack's sizes ends with its last instruction. */
static uint64_t code_size(const struct go_table *table, const struct go_function *function)
{
	struct go_values values = go_values_begin(table, function, function->stack_sizes);

	values.rest.size = MIN(values.rest.size, 512U);
	while (values_next(&values))
		;
	return values.began && values.rest.size ? MIN(values.end - function->address, function->size)
						: function->size;
}

/* A record also has a kind for wrappers, but its number changes between versions. */
static bool is_generated(const struct go_table *table, const struct go_function *function)
{
	struct go_values files = go_values_begin(table, function, function->files);
	const char *file = values_next(&files) ? go_table_file(table, function, files.value) : NULL;

	return file && strcmp(file, "<autogenerated>") == 0;
}

bool go_table_function(const struct go_table *table, uint32_t index, struct go_function *function)
{
	struct {
		uint32_t entry, record, next_entry;
	} place;
	struct record_end end;
	struct record record;
	uint64_t at, data;
	uint32_t list;

	if (!bytes_copy(table->functions, 8ULL * index, &place, sizeof(place)) ||
	    place.next_entry <= place.entry ||
	    !bytes_copy(table->functions, place.record, &record, sizeof(record)) ||
	    record.entry != place.entry)
		return false;
	at = place.record + sizeof(record) + (table->has_start_lines ? 4 : 0);
	if (!bytes_copy(table->functions, at, &end, sizeof(end)))
		return false;
	at += sizeof(end);
	data = at + 4ULL * record.value_count;
	*function = (struct go_function){
		.address = table->text + place.entry,
		.size = place.next_entry - place.entry,
		.name = bytes_text(table->names, record.name),
		.is_assembly = end.flags & FLAG_ASSEMBLY,
		.has_argument_map =
			end.data_count > DATA_ARGUMENTS &&
			bytes_u32(table->functions, data + 4ULL * DATA_ARGUMENTS, DATA_NONE) != DATA_NONE,
		.unit = record.unit,
		.files = record.files,
		.lines = record.lines,
		.stack_sizes = record.stack_sizes,
	};
	if (record.value_count > VALUES_CALLS)
		function->calls = bytes_u32(table->functions, at + 4ULL * VALUES_CALLS, 0);
	list = bytes_u32(table->functions, data + 4ULL * DATA_CALL_LIST, DATA_NONE);
	if (end.data_count > DATA_CALL_LIST && list != DATA_NONE && table->function_data)
		function->call_list = table->function_data + list;
	function->size = code_size(table, function);
	function->is_wrapper = is_generated(table, function);
	return function->name;
}

bool go_table_frame_size(const struct go_table *table, uint64_t address, uint32_t *bytes)
{
	uint32_t low = 0, high = table->count;
	struct go_function function;
	struct go_values sizes;

	while (high - low > 1) {
		uint32_t middle = low + (high - low) / 2;

		if (table->text + bytes_u32(table->functions, 8ULL * middle, 0) <= address)
			low = middle;
		else
			high = middle;
	}
	if (!go_table_function(table, low, &function) || address - function.address >= function.size)
		return false;
	sizes = go_values_begin(table, &function, function.stack_sizes);
	go_values_seek(&sizes, address);
	if (sizes.value >= 0)
		*bytes = (uint32_t)sizes.value;
	return sizes.value >= 0;
}

const char *go_table_file(const struct go_table *table, const struct go_function *function, int32_t number)
{
	uint64_t at = 4 * ((uint64_t)function->unit + (uint32_t)number);

	return number < 0 ? NULL : bytes_text(table->files, bytes_u32(table->unit_files, at, UINT32_MAX));
}

/* `inlinedCall` has the name and the site in words 3 and 4 of five, and from Go 1.20 on in 1 and 2 of four.
 */
const char *go_table_call(const struct go_table *table, const struct go_function *function, int32_t number,
			  uint64_t *site)
{
	uint64_t size = table->has_start_lines ? 16 : 20, skipped = table->has_start_lines ? 4 : 12;
	struct {
		uint32_t name, site;
	} call;

	if (!function->call_list || number < 0 ||
	    !memory_read(table, function->call_list + (uint64_t)number * size + skipped, &call,
			 sizeof(call)) ||
	    call.site >= function->size || call.name >= table->names.size ||
	    (call.name && table->names.data[call.name - 1]))
		return NULL;
	*site = function->address + call.site;
	return bytes_text(table->names, call.name);
}
