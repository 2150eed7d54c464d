#include "elf/functions.h"

#include "elf/demangle.h"
#include "elf/elf_open.h"
#include "proto/util/array.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

/* So many functions are kept to be offered as choices. */
#define MATCHES_MAX 64
#define CHOICE_MAX 200
#define RESOLVER_BYTES_MAX 2048

/* How well a symbol matches, worst first. Only the best matches count. */
enum rank {
	RANK_NONE,
	RANK_FRAGMENT, /* the compiler split it off a function of that name, and no caller enters there */
	RANK_INSTANCE, /* of a template that was named without its arguments */
	RANK_DEMANGLED,
	RANK_STATIC,
	RANK_OLD_VERSION,
	RANK_GLOBAL,
};

struct match {
	GElf_Sym symbol;
	char name[FUNCTION_NAME_MAX];
};

struct matches {
	struct function_search *search;
	enum rank rank;
	size_t count;
	bool has_more;
	struct match items[MATCHES_MAX];
};

static void tables_visit(Elf *elf, const struct program_file *file, symbol_visitor *visit, void *context)
{
	int debug_fd = debug_file_open(file);
	Elf *debug = debug_fd < 0 ? NULL : elf_open(debug_fd);

	symbols_visit(elf, file->fd, SHT_DYNSYM, visit, context);
	symbols_visit(elf, file->fd, SHT_SYMTAB, visit, context);
	symbols_visit(debug, debug_fd, SHT_SYMTAB, visit, context);
	elf_end(debug);
	if (debug_fd >= 0)
		close(debug_fd);
}

int functions_visit(const struct program_file *file, symbol_visitor *visit, void *context)
{
	Elf *elf = elf_open(file->fd);

	if (!elf)
		return -ENOEXEC;
	tables_visit(elf, file, visit, context);
	elf_end(elf);
	return 0;
}

/* What follows `typed` at the start of `shown`, or NULL if it does not begin so. Spaces do not count, nor do
 * the ABI tags that `typed` lacks. */
static const char *shown_skip(const char *shown, const char *typed)
{
	for (;; shown++, typed++) {
		shown += strspn(shown, " ");
		typed += strspn(typed, " ");
		while (!strncmp(shown, "[abi:", 5) && strncmp(typed, "[abi:", 5) != 0 && strchr(shown, ']')) {
			shown = strchr(shown, ']') + 1;
			shown += strspn(shown, " ");
		}
		if (!*typed || *shown != *typed)
			return *typed ? NULL : shown;
	}
}

/* Whether `rest` is one list of template arguments, and nothing else. */
static bool is_template_arguments(const char *rest)
{
	int depth = 0;

	if (*rest != '<')
		return false;
	do
		depth += (*rest == '<') - (*rest == '>');
	while (*++rest && depth);
	return !*rest && !depth;
}

static void name_offer(struct matches *matches, const char *name)
{
	struct suggestion *suggestion = &matches->search->name;

	if (!matches->rank && labs((long)strlen(name) - (long)strlen(suggestion->typed)) <= 2)
		suggestion_offer(suggestion, name);
}

static enum rank demangled_rank(struct matches *matches, const char *name)
{
	const char *typed = matches->search->name.typed, *rest;
	char text[SYMBOL_NAME_MAX];

	demangle(name, text);
	name_offer(matches, text);
	rest = shown_skip(text, typed);
	if (rest && (!*rest || is_template_arguments(rest))) {
		if (strstr(name, ".cold") || strstr(name, ".part."))
			return RANK_FRAGMENT;
		return *rest ? RANK_INSTANCE : RANK_DEMANGLED;
	}
	if (!strchr(typed, '('))
		return RANK_NONE;
	demangle_signature(name, text);
	rest = shown_skip(text, typed);
	return rest && !*rest ? RANK_DEMANGLED : RANK_NONE;
}

static enum rank symbol_rank(struct matches *matches, const struct table_symbol *symbol)
{
	const char *typed = matches->search->name.typed;
	size_t size = strcspn(symbol->name, "@");
	const char *version = strncmp(typed, symbol->name, size) ? NULL : typed + size;

	if (!strcmp(typed, symbol->name) ||
	    (version && (!*version || (*version == '@' && symbol->version &&
				       !strcmp(version + strspn(version, "@"), symbol->version))))) {
		if (GELF_ST_BIND(symbol->entry.st_info) == STB_LOCAL)
			return RANK_STATIC;
		return symbol->is_old_version ? RANK_OLD_VERSION : RANK_GLOBAL;
	}
	name_offer(matches, symbol->name);
	if (matches->rank > RANK_DEMANGLED || symbol->name[0] != '_' ||
	    (symbol->name[1] != 'Z' && symbol->name[1] != 'R'))
		return RANK_NONE;
	return demangled_rank(matches, symbol->name);
}

static void matches_add(struct matches *matches, const GElf_Sym *symbol, const char *name)
{
	for (size_t i = 0; i < matches->count; i++)
		if (matches->items[i].symbol.st_value == symbol->st_value)
			return;
	if (matches->count == MATCHES_MAX) {
		matches->has_more = true;
		return;
	}
	matches->items[matches->count].symbol = *symbol;
	snprintf(matches->items[matches->count++].name, FUNCTION_NAME_MAX, "%s", name);
}

static void symbol_consider(void *context, const struct table_symbol *symbol)
{
	struct matches *matches = context;
	enum rank rank = symbol_rank(matches, symbol);

	if (rank > matches->rank) {
		matches->rank = rank;
		matches->count = 0;
		matches->has_more = false;
	}
	if (rank && rank == matches->rank)
		matches_add(matches, &symbol->entry, symbol->name);
}

static void stub_consider(void *context, const struct table_symbol *symbol)
{
	struct matches *matches = context;
	char text[SYMBOL_NAME_MAX];
	const char *typed = matches->search->name.typed;
	size_t size = strlen(typed) - strlen(SYMBOL_STUB_SUFFIX);

	if ((demangle(symbol->name, text) == size && !strncmp(text, typed, size)) ||
	    (strlen(symbol->name) == size && !strncmp(symbol->name, typed, size)))
		matches_add(matches, &symbol->entry, "");
}

static void linker_name_copy(const char *name, char text[SYMBOL_NAME_MAX])
{
	snprintf(text, SYMBOL_NAME_MAX, "%s", name);
}

/* The most readable way to name one match that names no other. */
static void choice_write(const struct matches *matches, const struct match *match, char text[SYMBOL_NAME_MAX])
{
	static void (*const ways[])(const char *, char[SYMBOL_NAME_MAX]) = { demangle_signature,
									     linker_name_copy };
	char other[SYMBOL_NAME_MAX];

	for (size_t way = 0; way < ARRAY_LENGTH(ways); way++) {
		bool serves;

		ways[way](match->name, text);
		serves = text[0] && strlen(text) < CHOICE_MAX && strlen(match->name) < FUNCTION_NAME_MAX - 1;
		for (size_t i = 0; i < matches->count && serves; i++) {
			ways[way](matches->items[i].name, other);
			serves = &matches->items[i] == match || strcmp(text, other) != 0;
		}
		if (serves && strcmp(text, matches->search->name.typed) != 0)
			return;
	}
	snprintf(text, SYMBOL_NAME_MAX, "0x%" PRIx64, match->symbol.st_value);
}

static void choices_write(const struct matches *matches)
{
	char *choices = matches->search->choices, text[SYMBOL_NAME_MAX];
	size_t size = 0, written = 0;

	for (; written < matches->count && size + CHOICE_MAX + 32 < FUNCTION_CHOICES_MAX; written++) {
		choice_write(matches, &matches->items[written], text);
		size += (size_t)snprintf(choices + size, FUNCTION_CHOICES_MAX - size, "%s\"%.*s\"",
					 written ? ", " : "", CHOICE_MAX, text);
	}
	if (written < matches->count || matches->has_more)
		snprintf(choices + size, FUNCTION_CHOICES_MAX - size, " and more");
}

static bool offset_find(Elf *elf, uint64_t address, uint64_t *offset)
{
	struct segments segments;
	const GElf_Phdr *segment;

	segments_read(elf, &segments);
	segment = segments_find(&segments, address, PF_X);
	if (segment)
		*offset = segment_offset(segment, address);
	return segment;
}

/* The address that the instructions at `code` load into a register, or 0: by `lea REG, [rip + N]` on x86-64,
 * or by `adrp` and a later `add` on arm64. `pages` keeps what `adrp` left in each register. */
static uint64_t address_loaded(unsigned int machine, const unsigned char *code, uint64_t at,
			       uint64_t pages[32])
{
	uint32_t word;

	memcpy(&word, machine == EM_X86_64 ? code + 3 : code, sizeof(word));
	if (machine == EM_X86_64)
		return (code[0] & 0xfb) == 0x48 && code[1] == 0x8d && (code[2] & 0xc7) == 5
			       ? at + 7 + (uint64_t)(int32_t)word
			       : 0;
	if (machine != EM_AARCH64 || at % 4)
		return 0;
	if ((word & 0x9f000000) == 0x90000000) {
		uint64_t count = (word >> 5 & 0x7ffff) << 2 | (word >> 29 & 3);

		pages[word & 31] = (at & ~UINT64_C(0xfff)) + (((count ^ 0x100000) - 0x100000) << 12);
	}
	if ((word & 0xffc00000) == 0x91000000 && pages[word >> 5 & 31])
		return pages[word >> 5 & 31] + (word >> 10 & 0xfff);
	return 0;
}

static void implementation_name(void *context, const struct table_symbol *symbol)
{
	struct matches *matches = context;

	for (struct match *match = matches->items; match < matches->items + matches->count; match++)
		if (match->symbol.st_value == symbol->entry.st_value && !match->name[0])
			snprintf(match->name, sizeof(match->name), "%s", symbol->name);
}

/* Replaces the matches with the code that an ifunc's resolver takes the address of. */
static void implementations_find(Elf *elf, const struct program_file *file, struct matches *matches)
{
	const struct function_search *search = matches->search;
	unsigned char code[RESOLVER_BYTES_MAX + 8] = { 0 };
	ssize_t size =
		pread(file->fd, code, MIN(search->symbol.st_size, RESOLVER_BYTES_MAX), (off_t)search->offset);
	uint64_t pages[32] = { 0 }, offset;
	GElf_Ehdr header;

	matches->count = 0;
	if (!gelf_getehdr(elf, &header))
		return;
	for (ssize_t i = 0; i < size; i++) {
		uint64_t address = address_loaded(header.e_machine, code + i,
						  search->symbol.st_value + (uint64_t)i, pages);

		if (address && offset_find(elf, address, &offset))
			matches_add(matches, &(GElf_Sym){ .st_value = address }, "");
	}
	tables_visit(elf, file, implementation_name, matches);
}

static int name_search(Elf *elf, const struct program_file *file, struct matches *matches)
{
	struct function_search *search = matches->search;
	const char *suffix = strrchr(search->name.typed, '@');

	if (suffix && !strcmp(suffix, SYMBOL_STUB_SUFFIX))
		symbols_visit_stubs(elf, file->fd, stub_consider, matches);
	else
		tables_visit(elf, file, symbol_consider, matches);
	if (matches->count != 1)
		return matches->count ? -ENOTUNIQ : -ENOENT;
	search->symbol = matches->items[0].symbol;
	memcpy(search->linker_name, matches->items[0].name, sizeof(search->linker_name));
	return 0;
}

int functions_search(const struct program_file *file, struct function_search *search)
{
	struct matches matches = { search };
	Elf *elf = elf_open(file->fd);
	int result;

	if (!elf)
		return -ENOEXEC;
	result = search->name.typed ? name_search(elf, file, &matches) : 0;
	if (result == 0 && !offset_find(elf, search->symbol.st_value, &search->offset))
		result = -EFAULT;
	if (result == 0 && GELF_ST_TYPE(search->symbol.st_info) == STT_GNU_IFUNC) {
		implementations_find(elf, file, &matches);
		result = -ELIBEXEC;
	}
	if (result == -ENOTUNIQ || result == -ELIBEXEC)
		choices_write(&matches);
	elf_end(elf);
	return result;
}
