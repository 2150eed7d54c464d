/* From a name to a function's code, for probes. It reads the same tables as stacks do, so every name that a
 * stack shows is found. */
#pragma once

#include "elf/debug_file.h"
#include "elf/symbols.h"
#include "proto/util/suggest.h"

#define FUNCTION_NAME_MAX 512
#define FUNCTION_CHOICES_MAX 1024

/* Set `name.typed`, and zero the rest. The name may be written in any of these ways:
 *
 *	_ZN4shop4sellEl, main.(*Shop).Sell     as the symbol table has it
 *	shop::sell, shop::one<int>             as stacks show it; spaces, ABI tags and <...> may be left out
 *	shop::sell(long)                       with its parameters
 *	realpath@GLIBC_2.2.5, puts@plt         one version of it, or the stub by which the file calls it */
struct function_search {
	struct suggestion name;
	GElf_Sym symbol;		     /* the best match */
	char linker_name[FUNCTION_NAME_MAX]; /* its name in the symbol table, cut to fit */
	uint64_t offset;		     /* of its code in the file */
	char choices[FUNCTION_CHOICES_MAX];  /* a list of quoted names that each find one function */
};

/* With NULL for the name, `search->symbol.st_value` is the address to find the offset of. Fails with
 *
 *	-ENOEXEC   it is no ELF file
 *	-ENOENT    nothing matches; `name.best` may have a suggestion
 *	-ENOTUNIQ  several functions match equally well; see `choices`
 *	-ELIBEXEC  it is an ifunc, which only picks an implementation; `choices` has those that were found
 *	-EFAULT    it is not in the file's code */
int functions_search(const struct program_file *file, struct function_search *search);

/* Visits the symbols of all of the file's tables and of its debug file, so a function may come several times.
 * Fails with -ENOEXEC. */
int functions_visit(const struct program_file *file, symbol_visitor *visit, void *context);
