/* Finds the function that a probe names. */
#include "catalog/probe/probe_internal.h"
#include "elf/image.h"

#include <errno.h>
#include <stdio.h>

int catalog_find_function(int fd, const char *path, const char *name, uint64_t *offset, uint64_t *size,
			  struct error *error)
{
	struct symbol_search search = { 0 };
	int code;

	/* Guessing the base of a number could put a probe into the middle of an instruction. */
	if (name[0] >= '1' && name[0] <= '9')
		return error_set(error, ERROR_PARAMS,
				 "cannot probe \"%s\" in %s: write an address in hex, with 0x before it",
				 name, path);
	if (!catalog_parse_address(name, &search.symbol.st_value))
		search.name.typed = name;
	code = image_search(fd, &search, offset);
	if (code == -ENOEXEC)
		return error_set(error, ERROR_PARAMS, "cannot probe %s: it is no ELF program or library",
				 path);
	if (code == -ENOENT && search.name.best[0])
		return error_set(error, ERROR_NO_EVENT, "no function \"%s\" in %s; did you mean \"%s\"?",
				 name, path, search.name.best);
	if (code == -ENOENT)
		return error_set(
			error, ERROR_NO_EVENT,
			"no function \"%s\" in %s; it may be inlined, stripped or in a library that the file "
			"loads",
			name, path);
	if (search.ambiguous)
		return error_set(
			error, ERROR_PARAMS,
			"%s has several functions named \"%s\"; give the mangled name or the address, as nm "
			"shows them",
			path, name);
	if (GELF_ST_TYPE(search.symbol.st_info) == STT_GNU_IFUNC)
		return error_set(
			error, ERROR_UNSUPPORTED,
			"\"%s\" in %s only picks an implementation when the file is loaded, so a probe there "
			"would miss every call; probe the implementation itself",
			name, path);
	if (code < 0)
		return error_set(error, ERROR_PARAMS, "cannot probe \"%s\": it is not in the code of %s",
				 name, path);
	if (search.name.typed)
		*size = search.symbol.st_size;
	return 0;
}

int probe_function_find(const struct probe_file *file, const char *name, struct probe_function *function,
			struct error *error)
{
	struct symbol_search search = { .name.typed = name };

	if (catalog_find_function(file->fd, file->path, name, &function->offset, &function->size, error) < 0)
		return -1;
	if (catalog_parse_address(name, &function->address))
		return 0;
	image_search(file->fd, &search, &function->offset);
	function->address = search.symbol.st_value;
	snprintf(function->symbol, sizeof(function->symbol), "%s", name);
	return 0;
}
