/* The types that the table of calls gives to arguments: how wide each is, what the BPF programs read for it,
 * and the names of its values. */
#pragma once

#include "privsep/syscall_abi.h"

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum call_integer {
	CALL_INT,
	CALL_UINT,
	CALL_U16,
	CALL_LONG, /* this and the next two have 32 bits in a 32-bit program */
	CALL_ULONG,
	CALL_POINTER,
	CALL_S64, /* these two take two registers there */
	CALL_U64,
	CALL_OFFSET, /* a long, except in 32-bit forms such as ftruncate64, where it is like CALL_S64 */
};

/* Names the bits under `mask` where they equal `value`. So it serves for a flag, for a small number among
 * flags, and for a whole value. A list ends with a NULL name, and an earlier entry wins. */
struct symbol_name {
	uint64_t mask, value;
	const char *name;
};

/* The names that apply where an earlier argument has the value `when`. A list ends with NULL names. */
struct symbol_choice {
	int when;
	const struct symbol_name *names;
};

enum call_style {
	STYLE_SYMBOLS,	 /* by `names` or `choices`, if it has them */
	STYLE_MODE,	 /* in octal, after any of `names` */
	STYLE_OPEN_MODE, /* the same, but only if the flags before it create a file */
	STYLE_SIGNAL,
	STYLE_ERROR, /* a positive errno */
	STYLE_ADDRESS,
};

/* A field that comes from the structure that an argument points to. A list ends with a NULL name. */
struct call_member {
	const char *name, *type;
	uint8_t offset;
};

struct call_type {
	const char *name;
	enum call_integer integer;
	const struct symbol_name *names;
	enum call_style style;
	enum syscall_argument_kind reads;
	uint8_t size;	 /* for SYSCALL_ARG_BYTES_* */
	uint8_t chooser; /* how many arguments earlier the one is that picks among `choices` */
	const struct symbol_choice *choices;
	const struct call_member *members;
};

extern const struct symbol_name call_families[];

/* NULL if there is no such type. */
const struct call_type *call_type_find(const char *name);

static inline bool call_type_is(const struct call_type *type, const char *name)
{
	return !strcmp(type->name, name);
}
