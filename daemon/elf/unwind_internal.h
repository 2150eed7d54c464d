/* What unwind.c and unwind_expression.c share. */
#pragma once

#include "elf/unwind.h"

/* Each returns false for a register or a word of the stack that the sample does not hold. */
bool unwind_read_register(const struct unwind *unwind, uint64_t number, uint64_t *value);
bool unwind_read_word(const struct unwind *unwind, uint64_t address, uint64_t *value);

/* Evaluates a DWARF expression of call frame information. Those that branch, which compilers do not emit,
 * fail. `cfa` is the canonical frame address, or NULL for the expression that computes it. Any other
 * expression gives a location, whose content is the result. */
bool unwind_evaluate(const struct unwind *unwind, const Dwarf_Op *ops, size_t count, const uint64_t *cfa,
		     uint64_t *result);
