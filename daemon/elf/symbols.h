/* The functions of an ELF symbol table: by address for stacks, and one by one for probes. A `struct symbols`
 * needs its file only while it is read. */
#pragma once

#include <gelf.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SYMBOL_STUB_SUFFIX "@plt"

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

/* A symbol that may be a function. Its strings last until the visitor returns. */
struct table_symbol {
	GElf_Sym entry;
	const char *name;    /* as the table has it */
	const char *version; /* such as "GLIBC_2.14", or NULL */
	bool is_old_version; /* new programs link to another */
};

typedef void symbol_visitor(void *context, const struct table_symbol *symbol);

/* Visits the file's SHT_SYMTAB or SHT_DYNSYM section. `elf` may be NULL. */
void symbols_visit(Elf *elf, int fd, GElf_Word type, symbol_visitor *visit, void *context);

/* Visits each PLT stub, under the name of the function that it calls. */
void symbols_visit_stubs(Elf *elf, int fd, symbol_visitor *visit, void *context);
