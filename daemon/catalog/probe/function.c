/* Finds the function that a probe names. */
#include "catalog/probe/probe_internal.h"
#include "elf/code/inlined.h"
#include "elf/functions.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

static struct inlined_copies copies_find(const struct probe_file *file, const char *name, uint64_t address)
{
	struct inlined_copies copies = { 0 };
	int debug_fd;

	if (inlined_find(file->fd, name, address, &copies) == -ENOENT &&
	    (debug_fd = probe_file_open_debug(file)) >= 0) {
		inlined_find(debug_fd, name, address, &copies);
		close(debug_fd);
	}
	return copies;
}

static int inlined_explain(const struct inlined_copies *copies, const char *path, const char *name,
			   struct error *error)
{
	char callers[INLINED_CALLERS_MAX * (INLINED_NAME_MAX + 4)] = "", *end = callers;

	for (uint32_t i = 0; i < copies->caller_count; i++)
		end += sprintf(end, "%s\"%s\"", i ? ", " : "", copies->callers[i]);
	return error_set(
		error, ERROR_NO_EVENT,
		"\"%s\" in %s was inlined at each of its calls, so it has no code of its own to probe; probe "
		"a function that holds a copy%s%s, or build it with noinline",
		name, path, callers[0] ? ", such as " : "", callers);
}

static int search_explain(const struct function_search *search, int code, const char *path, const char *name,
			  struct error *error)
{
	if (code == -ENOEXEC)
		return error_set(error, ERROR_PARAMS, "cannot probe %s: it is no ELF program or library",
				 path);
	if (code == -ENOENT && search->name.best[0])
		return error_set(error, ERROR_NO_EVENT, "no function \"%s\" in %s; did you mean \"%s\"?",
				 name, path, search->name.best);
	if (code == -ENOENT)
		return error_set(
			error, ERROR_NO_EVENT,
			"no function \"%s\" in %s; it may be inlined, stripped or in a library that the file "
			"loads",
			name, path);
	if (code == -ENOTUNIQ)
		return error_set(error, ERROR_PARAMS,
				 "%s has several functions named \"%s\"; choose among %s", path, name,
				 search->choices);
	if (code == -ELIBEXEC)
		return error_set(
			error, ERROR_UNSUPPORTED,
			"\"%s\" in %s only picks an implementation when the file is loaded, so a probe there "
			"would miss every call; probe \"%s@plt\" in the file that calls it, or the implementation%s%s",
			name, path, name, search->choices[0] ? ", which is among " : "", search->choices);
	return error_set(error, ERROR_PARAMS, "cannot probe \"%s\": it is not in the code of %s", name, path);
}

int probe_function_find(const struct probe_file *file, const char *name, struct probe_function *function,
			struct error *error)
{
	struct function_search search = { 0 };
	struct inlined_copies copies;
	int code;

	/* Guessing the base of a number could put a probe into the middle of an instruction. */
	if (name[0] >= '1' && name[0] <= '9')
		return error_set(error, ERROR_PARAMS,
				 "cannot probe \"%s\" in %s: write an address in hex, with 0x before it",
				 name, file->path);
	if (!catalog_parse_address(name, &search.symbol.st_value))
		search.name.typed = name;
	code = functions_search(&(struct program_file){ file->fd, file->pid }, &search);
	if (code == -ENOENT && (copies = copies_find(file, name, 0)).count)
		return inlined_explain(&copies, file->path, name, error);
	if (code < 0)
		return search_explain(&search, code, file->path, name, error);
	*function = (struct probe_function){ search.symbol.st_value, search.offset, search.symbol.st_size };
	snprintf(function->symbol, sizeof(function->symbol), "%s", search.linker_name);
	function->inlined_copies = search.name.typed ? copies_find(file, NULL, function->address).count : 0;
	return 0;
}

int catalog_find_function(int fd, const char *path, const char *name, uint64_t *offset, uint64_t *size,
			  struct error *error)
{
	struct probe_file file = { .fd = fd };
	struct probe_function function = { 0 };

	snprintf(file.path, sizeof(file.path), "%s", path);
	if (probe_function_find(&file, name, &function, error) < 0)
		return -1;
	*offset = function.offset;
	*size = function.size ? function.size : *size;
	return 0;
}
