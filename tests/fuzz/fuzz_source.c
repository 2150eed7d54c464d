/* What a traced file holds besides ELF's own symbols: DWARF's lines, Go's table and .gnu_debugdata. The input
 * also stands in for a source table, which a reader of such a file could have written. */
#include "elf/elf_open.h"
#include "elf/embedded_symbols.h"
#include "elf/go_table.h"
#include "elf/source/convert.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define BYTES_MAX (16U << 20)

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void table_search(int fd, uint64_t start)
{
	struct source_table *table = source_table_open(fd);
	struct source_place places[SOURCE_PLACES_MAX];

	for (uint64_t address = start; table && address < start + 512; address += 3)
		for (size_t i = source_table_find(table, address, places); i--;)
			if (strlen(places[i].symbol ?: "") + strlen(places[i].file ?: "") > 8192)
				abort();
	source_table_free(table);
}

static void convert(int fd, bool is_go, uint64_t start)
{
	int table = memfd_create("table", MFD_CLOEXEC);
	struct source_writer *writer = source_writer_new(table, BYTES_MAX);

	if (is_go)
		source_from_go(fd, writer);
	else
		source_from_dwarf(fd, -1, writer);
	source_writer_finish(writer);
	table_search(table, start);
	close(table);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	int fd = memfd_create("input", MFD_CLOEXEC), symbols;
	GElf_Ehdr header = { 0 };
	struct dwarf_size dwarf;
	struct go_table table;
	Elf *elf;

	if (write(fd, data, size) != (ssize_t)size)
		abort();
	table_search(fd, 0x1000);
	elf = elf_open(fd);
	gelf_getehdr(elf, &header);
	if (embedded_symbols_cost(elf) <= BYTES_MAX && (symbols = embedded_symbols_open(elf, fd)) >= 0)
		close(symbols);
	if (go_table_cost(elf) <= BYTES_MAX && go_table_open(elf, fd, &table)) {
		go_table_frame_size(&table, table.text + size % 256, &(uint32_t){ 0 });
		convert(fd, true, table.text);
	}
	dwarf = source_dwarf_size(elf, fd);
	if (dwarf.size && dwarf.size <= BYTES_MAX)
		convert(fd, false, header.e_entry);
	elf_end(elf);
	close(fd);
	return 0;
}
