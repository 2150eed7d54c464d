#include "host/kallsyms.h"

#include "proto/util/array.h"
#include "base/address_search.h"
#include "host/keeper_client.h"
#include "base/fd.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NAMES_MAX (1U << 30)
#define MODULES_FILE_MAX (4U << 20)
#define NOTES_FILE_MAX (64U << 10)
#define NO_NAME 0
/* The file gives no sizes. A function ends where the next symbol of its module begins, and the last one is
 * taken to be a page long at most. */
#define LAST_SYMBOL_PAGE 4096
/* BPF programs all count as one module, but lie far apart. */
#define BPF_PROGRAM_MAX (1U << 20)

struct entry {
	uint64_t address; /* first, for `address_search` */
	uint32_t name; /* an offset into `names`; NO_NAME for data, which only ends the function before it */
	uint32_t module; /* likewise */
};

struct kernel_symbols {
	struct entry *entries;
	size_t count, room;
	char *names;
	size_t names_size;
	char *modules; /* what was loaded when this was read */
	unsigned int users;
};

/* `reading` makes callers wait for one read rather than repeat it; `sharing` is never held for long. */
static pthread_mutex_t reading = PTHREAD_MUTEX_INITIALIZER, sharing = PTHREAD_MUTEX_INITIALIZER;
static struct kernel_symbols *shared;

static uint32_t add_name(FILE *names, const char *name)
{
	long offset = ftell(names);

	return offset < NAMES_MAX && fwrite(name, strlen(name) + 1, 1, names) == 1 ? (uint32_t)offset
										   : NO_NAME;
}

/* Labels that compilers put before or inside a function. */
static bool is_label(const char *name)
{
	return name[0] == '$' || !strncmp(name, ".L", 2) || !strncmp(name, "__pfx_", 6) ||
	       !strncmp(name, "__cfi_", 6);
}

static bool is_end_mark(const char *name)
{
	return !strcmp(name, "_etext") || !strcmp(name, "_einittext");
}

/* Each line is "ADDRESS TYPE NAME", and then "\t[MODULE]" for a module's symbol. */
static int read_lines(FILE *file, FILE *names, struct kernel_symbols *symbols)
{
	char line[1024], last_module[128] = "";
	struct entry entry = { 0 };

	while (fgets(line, sizeof(line), file)) {
		char *rest;
		const char *type, *name, *module;

		entry.address = strtoull(line, &rest, 16);
		type = strtok_r(rest, " ", &rest);
		name = type ? strtok_r(NULL, " \t\r\n", &rest) : NULL;
		if (!entry.address || !name || is_label(name) || strchr("aA", *type))
			continue;
		module = strtok_r(NULL, "[] \t\r\n", &rest) ?: "";
		if (strcmp(module, last_module) != 0) {
			entry.module = *module ? add_name(names, module) : NO_NAME;
			(void)snprintf(last_module, sizeof(last_module), "%s", module);
		}
		entry.name = strchr("tTwW", *type) && !is_end_mark(name) ? add_name(names, name) : NO_NAME;
		if (ARRAY_RESERVE(symbols->entries, symbols->room, symbols->count + 1) < 0)
			return -ENOMEM;
		symbols->entries[symbols->count++] = entry;
	}
	return ferror(file) ? -EIO : 0;
}

/* Of the symbols at one address, look-ups take the last. So a function goes behind data, and a function's own
 * name behind a section mark such as _stext; other aliases yield to the one that the file lists first. */
static int compare_entries(const void *left_entry, const void *right_entry, void *names)
{
	const struct entry *left = left_entry, *right = right_entry;
	size_t left_marks, right_marks;

	if (left->address != right->address)
		return left->address < right->address ? -1 : 1;
	if (!left->name || !right->name)
		return !!left->name - !!right->name;
	left_marks = strstr((char *)names + left->name, "text") != NULL;
	right_marks = strstr((char *)names + right->name, "text") != NULL;
	if (left_marks != right_marks)
		return left_marks ? -1 : 1;
	return (left->name < right->name) - (left->name > right->name);
}

static void symbols_free(struct kernel_symbols *symbols)
{
	free(symbols->entries);
	free(symbols->names);
	free(symbols->modules);
	free(symbols);
}

static int read_file(FILE *file, struct kernel_symbols *symbols)
{
	FILE *names = open_memstream(&symbols->names, &symbols->names_size);
	int result;

	if (!names)
		return -ENOMEM;
	add_name(names, "");
	result = read_lines(file, names, symbols);
	if (fclose(names) || !symbols->names)
		return -ENOMEM;
	if (result < 0 || !symbols->count)
		return result ?: -EPERM;
	qsort_r(symbols->entries, symbols->count, sizeof(struct entry), compare_entries, symbols->names);
	return 0;
}

int kernel_symbols_read(int fd, struct kernel_symbols **symbols)
{
	struct kernel_symbols *made = calloc(1, sizeof(*made));
	FILE *file = fd_to_stream(fd);
	int result = made && file ? read_file(file, made) : -ENOMEM;

	if (file)
		(void)fclose(file);
	if (result < 0) {
		if (made)
			symbols_free(made);
		return result;
	}
	made->users = 1;
	*symbols = made;
	return 0;
}

/* The name and the address of each module, without the use counts that lie between them. */
static char *list_modules(void)
{
	char *text = NULL, *end, *rest;

	if (keeper_read(KEEPER_ROOT_PROC, "modules", MODULES_FILE_MAX, &text, NULL) < 0)
		return strdup("");
	end = text;
	for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
		const char *address = strstr(line, " 0x") ?: "";
		size_t name_size = strcspn(line, " "), address_size = strlen(address);

		memmove(end, line, name_size);
		memmove(end + name_size, address, address_size);
		end += name_size + address_size;
	}
	*end = '\0';
	return text;
}

static bool take_shared(const char *modules, struct kernel_symbols **symbols)
{
	bool current;

	pthread_mutex_lock(&sharing);
	current = shared && !strcmp(shared->modules, modules);
	if (current) {
		shared->users++;
		*symbols = shared;
	}
	pthread_mutex_unlock(&sharing);
	return current;
}

static int get(bool fresh, struct kernel_symbols **symbols)
{
	char *modules = list_modules();
	int result = 0;

	if (!modules)
		return -ENOMEM;
	pthread_mutex_lock(&reading);
	if (fresh || !take_shared(modules, symbols)) {
		int fd = keeper_open(KEEPER_ROOT_PROC, "kallsyms");

		result = fd < 0 ? fd : kernel_symbols_read(fd, symbols);
		if (!result) {
			pthread_mutex_lock(&sharing);
			shared = *symbols;
			shared->modules = modules;
			modules = NULL;
			pthread_mutex_unlock(&sharing);
		}
	}
	pthread_mutex_unlock(&reading);
	free(modules);
	return result;
}

int kernel_symbols_get(struct kernel_symbols **symbols)
{
	return get(false, symbols);
}

int kernel_symbols_get_fresh(struct kernel_symbols **symbols)
{
	return get(true, symbols);
}

void kernel_symbols_put(struct kernel_symbols *symbols)
{
	bool last;

	if (!symbols)
		return;
	pthread_mutex_lock(&sharing);
	last = !--symbols->users;
	if (last && shared == symbols)
		shared = NULL;
	pthread_mutex_unlock(&sharing);
	if (last)
		symbols_free(symbols);
}

bool kernel_symbols_find(const struct kernel_symbols *symbols, uint64_t address, struct kernel_symbol *symbol)
{
	size_t low = address_search(symbols->entries, symbols->count, sizeof(struct entry), address);
	const struct entry *entry;
	const char *module;
	uint64_t reach = UINT64_MAX;

	if (!low || !symbols->entries[low - 1].name)
		return false;
	entry = &symbols->entries[low - 1];
	module = symbols->names + entry->module;
	if (!strcmp(module, "bpf"))
		reach = BPF_PROGRAM_MAX;
	else if (low == symbols->count || strcmp(module, symbols->names + entry[1].module) != 0)
		reach = LAST_SYMBOL_PAGE;
	if (address - entry->address >= reach)
		return false;
	*symbol = (struct kernel_symbol){ symbols->names + entry->name, *module ? module : NULL,
					  entry->address };
	return true;
}

bool kernel_symbols_address(const struct kernel_symbols *symbols, const char *name, uint64_t *address)
{
	for (size_t i = 0; i < symbols->count; i++) {
		const struct entry *entry = &symbols->entries[i];

		if (entry->name && !entry->module && !strcmp(symbols->names + entry->name, name)) {
			*address = entry->address;
			return true;
		}
	}
	return false;
}

bool kernel_has_build_id(struct build_id wanted)
{
	struct build_id running;
	char *notes;
	size_t size;
	bool same;

	if (keeper_read(KEEPER_ROOT_SYS, "kernel/notes", NOTES_FILE_MAX, &notes, &size) < 0)
		return false;
	same = build_id_from_notes(notes, size, 4, &running) && build_id_equal(&running, &wanted);
	free(notes);
	return same;
}
