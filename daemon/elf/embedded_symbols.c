#include "elf/embedded_symbols.h"

#include "elf/demangle.h"
#include "elf/elf_open.h"
#include "elf/go_table.h"
#include "proto/util/hash.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <lzma.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#define PACKED_SECTION ".gnu_debugdata"
#define UNPACKED_BYTES_MAX (32U << 20)
/* Symbol tables shrink to about a sixth, but a small one is mostly padding. */
#define UNPACKED_BYTES_MIN (4U << 20)
#define PACKING_RATIO_MAX 32U
/* Enough for `xz -9`. The decoder touches no more of it than it has written. */
#define DECODER_BYTES_MAX (66U << 20)
/* Go's linker puts this behind a function that takes its arguments on the stack. */
#define STACK_ABI_SUFFIX ".abi0"

static uint64_t unpacked_limit(const GElf_Shdr *header)
{
	return MIN(UNPACKED_BYTES_MIN + MIN(header->sh_size, UNPACKED_BYTES_MAX) * PACKING_RATIO_MAX,
		   UNPACKED_BYTES_MAX);
}

static bool packed_copy(int fd, const GElf_Shdr *header, FILE *out)
{
	uint64_t size = MIN(header->sh_size, UNPACKED_BYTES_MAX);
	lzma_stream stream = LZMA_STREAM_INIT;
	lzma_ret result = lzma_stream_decoder(&stream, DECODER_BYTES_MAX, 0);
	uint8_t input[16384], output[16384];

	while (result == LZMA_OK && stream.total_out <= unpacked_limit(header)) {
		if (!stream.avail_in) {
			ssize_t got = pread(fd, input, MIN(sizeof(input), size - stream.total_in),
					    (off_t)(header->sh_offset + stream.total_in));

			stream.next_in = input;
			stream.avail_in = (size_t)MAX(got, 0);
		}
		stream.next_out = output;
		stream.avail_out = sizeof(output);
		result = lzma_code(&stream, LZMA_RUN);
		fwrite(output, 1, sizeof(output) - stream.avail_out, out);
	}
	lzma_end(&stream);
	return result == LZMA_STREAM_END;
}

/* What is known about the functions of one name. */
struct namesakes {
	uint32_t hash;
	bool in_registers; /* one of them is no wrapper, and takes its arguments in registers */
};

/* The assembler describes the arguments of just those functions that take them on the stack. Older versions
 * leave out the runtime's, which do so too, but for these. */
static bool body_uses_stack(const struct go_function *function, bool runtime_is_described)
{
	static const char in_registers[] =
		"runtime.@(debugCallV2|duff*|gcWriteBarrier*|mcall|memclrNoHeapPointers|"
		"cmpstring|memequal*|memhash*|memmove|panicIndex*|panicSlice*|strhash|racefuncenter|"
		"racefuncexit|raceread|racereadrange|racewrite|racewriterange)";

	return function->is_assembly && (function->has_argument_map ||
					 (!runtime_is_described && !fnmatch("runtime.*", function->name, 0) &&
					  fnmatch(in_registers, function->name, FNM_EXTMATCH)));
}

static bool runtime_is_described(const struct go_table *table)
{
	struct go_function function;

	for (uint32_t i = 0; i < table->count; i++)
		if (go_table_function(table, i, &function) && function.is_assembly &&
		    strcmp(function.name, "runtime.exit") == 0)
			return function.has_argument_map;
	return true;
}

static struct namesakes *namesakes_of(struct namesakes *all, uint32_t slots, const char *name)
{
	uint64_t hash = hash_bytes(0, name, strnlen(name, SYMBOL_NAME_MAX));
	uint32_t mark = (uint32_t)(hash >> 32) | 1;
	struct namesakes *slot = NULL;

	for (uint32_t step = 0; step < 64; step++) {
		slot = &all[(hash + step) & (slots - 1)];
		if (!slot->hash || slot->hash == mark)
			break;
	}
	slot->hash = mark;
	return slot;
}

/* A function that is called both from Go and from assembly has a wrapper of the same name, with the other
 * calling convention. The symbol table tells them apart by a suffix, and so must we: probes go by it. */
static bool go_symbols_write(const struct go_table *table, Elf64_Sym *symbols, FILE *out, uint64_t limit)
{
	uint32_t slots = hash_slot_count(table->count);
	struct namesakes *all = calloc(slots, sizeof(*all));
	bool described = runtime_is_described(table);
	struct go_function function;
	uint64_t size = 1;

	for (uint32_t i = 0; all && i < table->count; i++)
		if (go_table_function(table, i, &function) && !function.is_wrapper &&
		    !body_uses_stack(&function, described))
			namesakes_of(all, slots, function.name)->in_registers = true;
	fputc('\0', out);
	for (uint32_t i = 0; all && i < table->count && size <= limit; i++) {
		bool uses_stack;

		if (!go_table_function(table, i, &function))
			continue;
		uses_stack = function.is_wrapper ? namesakes_of(all, slots, function.name)->in_registers
						 : body_uses_stack(&function, described);
		symbols[i] = (Elf64_Sym){ (Elf64_Word)size, ELF64_ST_INFO(STB_GLOBAL, STT_FUNC),
					  .st_shndx = 1, function.address, function.size };
		size += (uint64_t)fprintf(out, "%.*s%s%c", SYMBOL_NAME_MAX, function.name,
					  uses_stack && table->pointer_size == 8 ? STACK_ABI_SUFFIX : "",
					  '\0');
	}
	free(all);
	return all && size <= limit;
}

/* The file has its header, the names, the symbols and the headers of four sections. */
static bool go_file_write(const struct go_table *table, FILE *out)
{
	Elf64_Sym *symbols = calloc(table->count, sizeof(*symbols));
	Elf64_Shdr sections[] = {
		{ 0 },
		{ .sh_type = SHT_NOBITS, .sh_flags = SHF_ALLOC | SHF_EXECINSTR, .sh_size = UINT64_MAX },
		{ .sh_type = SHT_STRTAB, .sh_offset = sizeof(Elf64_Ehdr) },
		{ .sh_type = SHT_SYMTAB, .sh_size = table->count * sizeof(*symbols), .sh_link = 2 },
	};
	Elf64_Ehdr file = {
		.e_ident = { ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT },
		.e_version = EV_CURRENT,
		.e_shentsize = sizeof(*sections),
		.e_shnum = 4,
	};
	bool written = symbols && fseek(out, sizeof(file), SEEK_SET) == 0 &&
		       go_symbols_write(table, symbols, out, table->names.size + table->functions.size);

	if (written) {
		sections[2].sh_size = (uint64_t)ftell(out) - sizeof(file);
		sections[3].sh_offset = roundup((uint64_t)ftell(out), 8);
		file.e_shoff = sections[3].sh_offset + sections[3].sh_size;
		fseek(out, (long)sections[3].sh_offset, SEEK_SET);
		fwrite(symbols, sizeof(*symbols), table->count, out);
		fwrite(sections, sizeof(sections), 1, out);
		fseek(out, 0, SEEK_SET);
		fwrite(&file, sizeof(file), 1, out);
	}
	free(symbols);
	return written;
}

uint64_t embedded_symbols_cost(Elf *elf)
{
	GElf_Shdr header;

	if (sections_find(elf, SHT_SYMTAB))
		return 0;
	if (sections_named(elf, PACKED_SECTION, &header))
		return 2 * unpacked_limit(&header);
	return 2 * go_table_cost(elf);
}

static bool symbols_write(Elf *elf, int fd, FILE *out)
{
	struct go_table table;
	GElf_Shdr header;

	if (sections_named(elf, PACKED_SECTION, &header))
		return packed_copy(fd, &header, out);
	return go_table_open(elf, fd, &table) && go_file_write(&table, out);
}

int embedded_symbols_open(Elf *elf, int fd)
{
	int file = embedded_symbols_cost(elf) ? memfd_create("symbols", MFD_CLOEXEC) : -1, copy = -1;
	FILE *out = file < 0 ? NULL : fdopen(file, "w");

	if (out && symbols_write(elf, fd, out) && fflush(out) == 0 && !ferror(out))
		copy = fcntl(file, F_DUPFD_CLOEXEC, 0);
	if (out)
		fclose(out);
	else if (file >= 0)
		close(file);
	return copy < 0 ? -ENOENT : copy;
}
