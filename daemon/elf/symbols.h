/* The functions of one ELF symbol table, by address. It needs its file only while it is read. */
#pragma once

#include <gelf.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct symbols;

struct symbol {
	const char *name; /* lasts as long as the table */
	uint32_t name_size;
	uint64_t address;
};

/* The memory that reading a SHT_SYMTAB or SHT_DYNSYM section takes at most. */
uint64_t symbols_cost(Elf *elf, Elf_Scn *table);

/* Both return NULL where there are none. `symbols_read_stubs` names the stubs through which a file calls the
 * functions in its dynamic table NAME@plt. */
struct symbols *symbols_read(Elf *elf, int fd, Elf_Scn *table);
struct symbols *symbols_read_stubs(Elf *elf, int fd, Elf_Scn *table);
void symbols_free(struct symbols *symbols);

/* Both accept NULL. A table grows as its names are demangled. */
bool symbols_find(struct symbols *symbols, uint64_t address, struct symbol *symbol);
size_t symbols_memory(const struct symbols *symbols);
