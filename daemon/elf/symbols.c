#include "elf/symbols.h"

#include "elf/elf_open.h"
#include "base/address_search.h"
#include "elf/demangle.h"
#include "elf/plt.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

/* How many later symbols may lie inside a function before its end is no longer found. */
#define NESTED_MAX 8U
#define RANKED_NAME_MAX 255U
/* In .gnu.version: new programs do not link to this version of the symbol. */
#define VERSION_HIDDEN 0x8000
#define VERSIONS_MAX 256

struct entry {
	uint64_t address; /* first, for `address_search` */
	uint32_t size, name;
	union {
		struct {
			uint32_t rank; /* among the names of one address */
			bool open;     /* it has no size, so `size` reaches to the end of its section */
		};
		char *shown; /* once the table is finished; NULL until it is needed */
	};
};

struct symbols {
	struct entry *entries;
	size_t count, strings_size, shown_size;
	char *strings;
	bool stubs;
};

static bool table_headers(Elf *elf, Elf_Scn *table, GElf_Shdr *header, GElf_Shdr *strings)
{
	return table && gelf_getshdr(table, header) &&
	       gelf_getshdr(elf_getscn(elf, header->sh_link), strings) && strings->sh_type == SHT_STRTAB &&
	       header->sh_size <= INT32_MAX && strings->sh_size <= INT32_MAX;
}

uint64_t symbols_cost(Elf *elf, Elf_Scn *table)
{
	GElf_Shdr header, strings;

	if (!table_headers(elf, table, &header, &strings))
		return 0;
	return header.sh_size +
	       header.sh_size / gelf_fsize(elf, ELF_T_SYM, 1, EV_CURRENT) * sizeof(struct entry) +
	       strings.sh_size;
}

void symbols_free(struct symbols *symbols)
{
	if (!symbols)
		return;
	for (size_t i = 0; i < symbols->count; i++)
		free(symbols->entries[i].shown);
	free(symbols->entries);
	free(symbols->strings);
	free(symbols);
}

/* Has the table's strings, and room for as many entries as the table has symbols. */
static struct symbols *symbols_new(Elf *elf, int fd, Elf_Scn *table, size_t *capacity)
{
	GElf_Shdr header, strings;
	struct symbols *symbols;

	if (!table_headers(elf, table, &header, &strings) || !(symbols = calloc(1, sizeof(*symbols))))
		return NULL;
	*capacity = header.sh_size / gelf_fsize(elf, ELF_T_SYM, 1, EV_CURRENT);
	symbols->entries = calloc(*capacity + 1, sizeof(struct entry));
	symbols->strings = malloc(strings.sh_size + 1);
	symbols->strings_size = strings.sh_size;
	if (!symbols->entries || !symbols->strings ||
	    pread(fd, symbols->strings, strings.sh_size, (off_t)strings.sh_offset) !=
		    (ssize_t)strings.sh_size) {
		symbols_free(symbols);
		return NULL;
	}
	symbols->strings[strings.sh_size] = '\0';
	return symbols;
}

static int entry_compare(const void *left, const void *right)
{
	const struct entry *a = left, *b = right;

	if (a->address != b->address)
		return a->address < b->address ? -1 : 1;
	return a->rank > b->rank ? -1 : a->rank < b->rank;
}

/* Keeps one name per address, and ends each label without a size where the next symbol begins. */
static struct symbols *symbols_finish(struct symbols *symbols, size_t count)
{
	struct entry *entries = symbols->entries, *last = NULL, *smaller;

	qsort(entries, count, sizeof(*entries), entry_compare);
	for (size_t i = 0; i < count; i++) {
		bool inside = last && entries[i].address - last->address < last->size;

		if (inside && (entries[i].address == last->address || (entries[i].open && !last->open)))
			continue;
		if (inside && last->open)
			last->size = (uint32_t)(entries[i].address - last->address);
		last = &entries[symbols->count++];
		*last = entries[i];
	}
	for (size_t i = 0; i < symbols->count; i++)
		entries[i].shown = NULL;
	if (!symbols->count) {
		symbols_free(symbols);
		return NULL;
	}
	smaller = realloc(entries, symbols->count * sizeof(*entries));
	if (smaller)
		symbols->entries = smaller;
	return symbols;
}

/* The order of preference is perf's, so that both tools call a function the same. */
static uint32_t symbol_rank(const GElf_Sym *symbol, const char *name)
{
	uint32_t length = (uint32_t)strnlen(name, RANKED_NAME_MAX), underscores = 0;
	unsigned int binding = GELF_ST_BIND(symbol->st_info);

	while (underscores < length && name[underscores] == '_')
		underscores++;
	return (uint32_t)(symbol->st_size != 0) << 18 | (uint32_t)(binding != STB_WEAK) << 17 |
	       (uint32_t)(binding == STB_GLOBAL) << 16 | (RANKED_NAME_MAX - underscores) << 8 | length;
}

/* NULL unless the file defines the symbol and it may be a function. Assembly code often has no type. */
static const char *function_name(const struct symbols *symbols, const GElf_Sym *symbol)
{
	unsigned int type = GELF_ST_TYPE(symbol->st_info);

	if ((type != STT_FUNC && type != STT_GNU_IFUNC && type != STT_NOTYPE) ||
	    symbol->st_shndx == SHN_UNDEF || symbol->st_name >= symbols->strings_size)
		return NULL;
	return symbols->strings + symbol->st_name;
}

static bool entry_from_symbol(Elf *elf, const struct symbols *symbols, const GElf_Sym *symbol,
			      struct entry *entry)
{
	const char *name = function_name(symbols, symbol);
	uint64_t size = symbol->st_size;
	GElf_Shdr section;

	if (!name || symbol->st_shndx >= SHN_LORESERVE ||
	    !gelf_getshdr(elf_getscn(elf, symbol->st_shndx), &section) ||
	    !(section.sh_flags & SHF_EXECINSTR) || symbol->st_value - section.sh_addr >= section.sh_size)
		return false;
	/* Assemblers and their plug-ins leave marks such as $x and .annobin_x in code. */
	if (!name[0] || (GELF_ST_TYPE(symbol->st_info) == STT_NOTYPE && (name[0] == '$' || name[0] == '.')))
		return false;
	if (!size)
		size = section.sh_addr + section.sh_size - symbol->st_value;
	*entry = (struct entry){ symbol->st_value, (uint32_t)MIN(size, UINT32_MAX), symbol->st_name,
				 .rank = symbol_rank(symbol, name), .open = !symbol->st_size };
	return true;
}

struct symbols *symbols_read(Elf *elf, int fd, Elf_Scn *table)
{
	size_t capacity, count = 0;
	struct symbols *symbols = symbols_new(elf, fd, table, &capacity);
	GElf_Shdr header;
	GElf_Sym symbol;
	Elf_Data *data;

	if (!symbols)
		return NULL;
	gelf_getshdr(table, &header);
	data = elf_getdata(table, NULL);
	for (size_t i = 0; i < capacity && gelf_getsym(data, (int)i, &symbol); i++)
		/* In a dynamic table, a symbol without a size is skipped. It would reach to the next one,
		 * and so lend its name to the local functions between them. */
		if (symbol.st_size || header.sh_type == SHT_SYMTAB)
			count += entry_from_symbol(elf, symbols, &symbol, &symbols->entries[count]);
	return symbols_finish(symbols, count);
}

struct symbols *symbols_read_stubs(Elf *elf, int fd, Elf_Scn *table)
{
	size_t capacity, count = 0, stub_count = 0;
	struct plt_stub *stubs = table ? plt_read(elf, &stub_count) : NULL;
	struct symbols *symbols = stub_count ? symbols_new(elf, fd, table, &capacity) : NULL;
	GElf_Sym symbol;

	for (size_t i = 0; symbols && i < stub_count && count < capacity; i++)
		if (gelf_getsym(elf_getdata(table, NULL), (int)stubs[i].symbol, &symbol) && symbol.st_name &&
		    symbol.st_name < symbols->strings_size)
			symbols->entries[count++] =
				(struct entry){ stubs[i].address, stubs[i].size, symbol.st_name };
	free(stubs);
	if (!symbols)
		return NULL;
	symbols->stubs = true;
	return symbols_finish(symbols, count);
}

static bool entry_show(struct symbols *symbols, struct entry *entry)
{
	char text[SYMBOL_NAME_MAX + sizeof(SYMBOL_STUB_SUFFIX)];
	size_t size = demangle(symbols->strings + entry->name, text);

	if (symbols->stubs)
		memcpy(text + size, SYMBOL_STUB_SUFFIX, sizeof(SYMBOL_STUB_SUFFIX));
	entry->shown = strdup(text);
	symbols->shown_size += size + 4 * sizeof(void *);
	return entry->shown != NULL;
}

bool symbols_find(struct symbols *symbols, uint64_t address, struct symbol *symbol)
{
	size_t low =
		symbols ? address_search(symbols->entries, symbols->count, sizeof(struct entry), address) : 0;

	for (size_t back = 1; back <= MIN(low, NESTED_MAX); back++) {
		struct entry *entry = &symbols->entries[low - back];

		if (address - entry->address >= entry->size)
			continue;
		if (!entry->shown && !entry_show(symbols, entry))
			return false;
		*symbol = (struct symbol){ entry->shown, (uint32_t)strlen(entry->shown), entry->address };
		return true;
	}
	return false;
}

size_t symbols_memory(const struct symbols *symbols)
{
	return symbols ? symbols->count * sizeof(struct entry) + symbols->strings_size + symbols->shown_size
		       : 0;
}

/* The names of the versions that the file defines, by the number that .gnu.version gives a symbol. */
static void versions_read(Elf *elf, const struct symbols *symbols, const char *names[VERSIONS_MAX])
{
	Elf_Data *data = elf_getdata(sections_find(elf, SHT_GNU_verdef), NULL);
	GElf_Verdef version;
	GElf_Verdaux name;

	for (uint64_t at = 0; at < INT32_MAX && gelf_getverdef(data, (int)at, &version);
	     at += version.vd_next) {
		if (version.vd_ndx < VERSIONS_MAX && !(version.vd_flags & VER_FLG_BASE) &&
		    at + version.vd_aux < INT32_MAX &&
		    gelf_getverdaux(data, (int)(at + version.vd_aux), &name) &&
		    name.vda_name < symbols->strings_size)
			names[version.vd_ndx] = symbols->strings + name.vda_name;
		if (!version.vd_next)
			break;
	}
}

void symbols_visit(Elf *elf, int fd, GElf_Word type, symbol_visitor *visit, void *context)
{
	Elf_Data *numbers = type == SHT_DYNSYM ? elf_getdata(sections_find(elf, SHT_GNU_versym), NULL) : NULL;
	Elf_Scn *table = sections_find(elf, type);
	struct symbols *symbols = symbols_new(elf, fd, table, &(size_t){ 0 });
	const char *versions[VERSIONS_MAX] = { NULL };
	struct table_symbol symbol;

	if (symbols && numbers)
		versions_read(elf, symbols, versions);
	for (int i = 0; symbols && gelf_getsym(elf_getdata(table, NULL), i, &symbol.entry); i++) {
		GElf_Versym number = 0;
		const char *mark;

		symbol.name = function_name(symbols, &symbol.entry);
		if (!symbol.name || !symbol.name[0])
			continue;
		/* The dynamic table numbers a symbol's version. The other one writes NAME@OLD or NAME@@NEW.
		 */
		gelf_getversym(numbers, i, &number);
		mark = strchr(symbol.name, '@');
		symbol.is_old_version = (number & VERSION_HIDDEN) || (mark && mark[1] != '@');
		number &= (GElf_Versym)~VERSION_HIDDEN;
		symbol.version = mark			 ? mark + strspn(mark, "@")
				 : number < VERSIONS_MAX ? versions[number]
							 : NULL;
		visit(context, &symbol);
	}
	symbols_free(symbols);
}

void symbols_visit_stubs(Elf *elf, int fd, symbol_visitor *visit, void *context)
{
	struct symbols *stubs = symbols_read_stubs(elf, fd, sections_find(elf, SHT_DYNSYM));

	for (size_t i = 0; stubs && i < stubs->count; i++) {
		const struct entry *entry = &stubs->entries[i];
		struct table_symbol symbol = { { .st_value = entry->address, .st_size = entry->size },
					       stubs->strings + entry->name };

		visit(context, &symbol);
	}
	symbols_free(stubs);
}
