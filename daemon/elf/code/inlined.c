#include "elf/code/inlined.h"

#include "elf/debug_info.h"
#include "elf/demangle.h"

#include <dwarf.h>
#include <stdbool.h>
#include <string.h>

#define DEPTH_MAX 128
/* About a second's work. A larger file is searched only in part. */
#define ENTRIES_MAX 8000000U

struct search {
	const char *name;
	const char *own_name; /* without the namespaces and classes */
	uint64_t address;
	uint32_t entries;
	struct inlined_copies *found;
};

static const char *symbol_of(Dwarf_Die *entry)
{
	return die_text(entry, DW_AT_linkage_name) ?: die_text(entry, DW_AT_name);
}

static bool is_wanted(const struct search *search, Dwarf_Die *copy)
{
	const char *symbol = symbol_of(copy), *name;
	char shown[SYMBOL_NAME_MAX];

	if (!symbol || !strcmp(symbol, search->name))
		return symbol;
	name = die_text(copy, DW_AT_name);
	if (!name || strcmp(name, search->own_name) != 0)
		return false;
	/* A static function in a namespace has no mangled name to compare. */
	return symbol == name || (demangle(symbol, shown) && !strcmp(shown, search->name));
}

static void copy_add(struct inlined_copies *found, const char *caller)
{
	char shown[SYMBOL_NAME_MAX];

	found->count++;
	if (!caller || found->caller_count == INLINED_CALLERS_MAX ||
	    demangle(caller, shown) >= INLINED_NAME_MAX)
		return;
	for (size_t i = 0; i < found->caller_count; i++)
		if (!strcmp(found->callers[i], shown))
			return;
	memcpy(found->callers[found->caller_count++], shown, strlen(shown) + 1);
}

static void search_children(struct search *search, Dwarf_Die *parent, Dwarf_Die *function, int depth)
{
	Dwarf_Die entry;

	if (depth == DEPTH_MAX || dwarf_child(parent, &entry) != 0)
		return;
	do {
		int tag = dwarf_tag(&entry);

		if (tag == DW_TAG_inlined_subroutine && function && is_wanted(search, &entry))
			copy_add(search->found, symbol_of(function));
		search_children(search, &entry, tag == DW_TAG_subprogram ? &entry : function, depth + 1);
	} while (++search->entries < ENTRIES_MAX && dwarf_siblingof(&entry, &entry) == 0);
}

static bool unit_next(Dwarf *dwarf, Dwarf_Off *offset, Dwarf_Die *unit)
{
	Dwarf_Off start = *offset;
	size_t header;

	return dwarf_nextcu(dwarf, start, offset, &header, NULL, NULL, NULL) == 0 &&
	       dwarf_offdie(dwarf, start + header, unit);
}

/* The name of the function at `address`, if the compiler described it apart from its code. It does so for
 * each function that it inlines, which saves most searches. */
static const char *shared_name(Dwarf_Die *parent, uint64_t address, int depth)
{
	const char *name = NULL;
	Dwarf_Die entry;

	if (depth == DEPTH_MAX || dwarf_child(parent, &entry) != 0)
		return NULL;
	do {
		if (dwarf_tag(&entry) == DW_TAG_namespace)
			name = shared_name(&entry, address, depth + 1);
		else if (dwarf_hasattr(&entry, DW_AT_abstract_origin) && dwarf_haspc(&entry, address) == 1)
			name = symbol_of(&entry);
	} while (!name && dwarf_siblingof(&entry, &entry) == 0);
	return name;
}

static int search_units(Dwarf *dwarf, void *context)
{
	struct search *search = context;
	Dwarf_Off offset = 0;
	const char *colon;
	Dwarf_Die unit;

	while (!search->name && unit_next(dwarf, &offset, &unit))
		if (dwarf_haspc(&unit, search->address) == 1)
			search->name = shared_name(&unit, search->address, 0);
	if (!search->name)
		return 0;
	colon = strrchr(search->name, ':');
	search->own_name = colon ? colon + 1 : search->name;
	for (offset = 0; search->entries < ENTRIES_MAX && unit_next(dwarf, &offset, &unit);)
		search_children(search, &unit, NULL, 0);
	return 0;
}

int inlined_find(int fd, const char *name, uint64_t address, struct inlined_copies *copies)
{
	return debug_info_read(fd, search_units,
			       &(struct search){ name, .address = address, .found = copies });
}
