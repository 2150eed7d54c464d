/* The DWARF expressions of call frame information. Those that branch, which compilers do not emit, fail. */
#pragma once

#include "elf/unwind.h"

/* `cfa` is NULL for the expression that computes it. Any other gives a location, whose content is the result.
 */
bool unwind_evaluate(const struct unwind *unwind, const Dwarf_Op *ops, size_t count, const uint64_t *cfa,
		     uint64_t *result);
