/* Where the arguments of a static probe are. A note lists them as SIZE@OPERAND, separated by spaces, in the
 * syntax of the assembler: "-4@%eax 8@-16(%rbp)", or on arm64 "-4@x0 8@[sp, 16]". A minus means signed. */
#pragma once

#include "elf/arguments/usdt_notes.h"
#include "privsep/fetch.h"

struct usdt_operand {
	const char *text; /* the part after the @, which does not end in a NUL */
	size_t text_size;
	unsigned int size; /* 1, 2, 4 or 8 */
	bool is_signed, is_floating;
	struct fetch_source source;
	/* NULL, or why the kernel cannot fetch it, as in "in a floating-point register". */
	const char *obstacle;
};

struct usdt_scope {
	const struct usdt_notes *notes;
	const struct usdt_site *site;
	/* As `variables_find`. */
	int (*find_variable)(void *context, const char *name, uint64_t *address);
	void *context;
};

/* Reads the operand at `*list`, which starts as `site->operands`, and moves on. False at the end. */
bool usdt_operand_next(const struct usdt_scope *scope, const char **list, struct usdt_operand *operand);
