/* The functions of an ELF symbol table: by address for stacks, and by name for probes. A `struct symbols`
 * needs its file only while it is read. */
#pragma once

#include "proto/suggest.h"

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

/* Both return NULL where there are no functions. `symbols_read_stubs` takes the dynamic table, and names
 * each PLT stub NAME@plt after the function that it calls. */
struct symbols *symbols_read(Elf *elf, int fd, Elf_Scn *table);
struct symbols *symbols_read_stubs(Elf *elf, int fd, Elf_Scn *table);
void symbols_free(struct symbols *symbols);

/* Both accept NULL. A table grows as its names are demangled. */
bool symbols_find(struct symbols *symbols, uint64_t address, struct symbol *symbol);
size_t symbols_memory(const struct symbols *symbols);

/* A search for a function by its name, through any number of tables. Set `name.typed` and zero the rest.
 * A name with "::" is compared with demangled names, and any other with names as the table has them. */
struct symbol_search {
	struct suggestion name;
	int rank;	 /* of the best match so far, or 0 while there is none */
	bool ambiguous;	 /* a function at another address matches just as well */
	GElf_Sym symbol; /* the best match */
};

/* Goes on with `search` in the file's SHT_SYMTAB or SHT_DYNSYM section. `elf` may be NULL. */
void symbols_search(Elf *elf, int fd, GElf_Word type, struct symbol_search *search);
