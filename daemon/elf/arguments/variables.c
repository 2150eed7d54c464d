#include "elf/arguments/variables.h"

#include "elf/elf_open.h"
#include "proto/util/array.h"

#include <stdbool.h>
#include <unistd.h>

#define TABLE_BYTES_MAX (256U << 20)
/* Names are compared this far, so that a table of huge names that all begin alike is sorted quickly. */
#define NAME_COMPARED 512

struct variable {
	const char *name;
	uint64_t address;
	bool ambiguous;
};

struct variables {
	struct variable *list;
	size_t count, capacity;
	char *strings[3]; /* of each table */
};

static int table_read(struct variables *variables, Elf *elf, int fd, GElf_Word type, char **strings)
{
	Elf_Scn *table = sections_find(elf, type);
	GElf_Shdr header, names;
	GElf_Sym symbol;
	Elf_Data *data;

	if (!gelf_getshdr(table, &header) || !gelf_getshdr(elf_getscn(elf, header.sh_link), &names) ||
	    header.sh_size > TABLE_BYTES_MAX || names.sh_size > TABLE_BYTES_MAX)
		return 0;
	*strings = calloc(1, names.sh_size + 1);
	if (!*strings)
		return -ENOMEM;
	if (pread(fd, *strings, names.sh_size, (off_t)names.sh_offset) != (ssize_t)names.sh_size)
		return 0;
	data = elf_getdata(table, NULL);
	for (int i = 0; gelf_getsym(data, i, &symbol); i++) {
		unsigned int kind = GELF_ST_TYPE(symbol.st_info);

		if ((kind != STT_OBJECT && kind != STT_NOTYPE) || symbol.st_shndx == SHN_UNDEF ||
		    symbol.st_name >= names.sh_size)
			continue;
		if (ARRAY_RESERVE(variables->list, variables->capacity, variables->count + 1) < 0)
			return -ENOMEM;
		variables->list[variables->count++] =
			(struct variable){ *strings + symbol.st_name, symbol.st_value };
	}
	return 0;
}

static int variable_compare(const void *left, const void *right)
{
	const struct variable *a = left, *b = right;

	return strncmp(a->name, b->name, NAME_COMPARED);
}

/* Keeps each name once. */
static void variables_sort(struct variables *variables)
{
	struct variable *list = variables->list, *last = list;

	if (!variables->count)
		return;
	qsort(list, variables->count, sizeof(*list), variable_compare);
	for (size_t i = 1; i < variables->count; i++) {
		if (variable_compare(last, &list[i]))
			*++last = list[i];
		else if (last->address != list[i].address)
			last->ambiguous = true;
	}
	variables->count = (size_t)(last - list) + 1;
}

struct variables *variables_read(int fd, int debug_fd)
{
	struct variables *variables = calloc(1, sizeof(*variables));
	Elf *elf = elf_open(fd), *debug = debug_fd < 0 ? NULL : elf_open(debug_fd);

	if (variables && table_read(variables, elf, fd, SHT_DYNSYM, &variables->strings[0]) == 0 &&
	    table_read(variables, elf, fd, SHT_SYMTAB, &variables->strings[1]) == 0 &&
	    table_read(variables, debug, debug_fd, SHT_SYMTAB, &variables->strings[2]) == 0) {
		variables_sort(variables);
	} else {
		variables_free(variables);
		variables = NULL;
	}
	elf_end(elf);
	elf_end(debug);
	return variables;
}

void variables_free(struct variables *variables)
{
	if (!variables)
		return;
	for (size_t i = 0; i < ARRAY_LENGTH(variables->strings); i++)
		free(variables->strings[i]);
	free(variables->list);
	free(variables);
}

int variables_find(const struct variables *variables, const char *name, uint64_t *address)
{
	const struct variable *found = NULL;

	if (variables->count)
		found = bsearch(&(struct variable){ name }, variables->list, variables->count, sizeof(*found),
				variable_compare);
	if (!found)
		return -ENOENT;
	if (found->ambiguous)
		return -ENOTUNIQ;
	*address = found->address;
	return 0;
}
