/* The names that a field's values can have, to get from a name in a condition back to the numbers. */
#pragma once

#include "decode/tracepoint/expression.h"

/* A name, or one flag of a name. It is shown only where the bits under `mask` equal `value`. */
struct value_name {
	const char *text;
	size_t size;
	uint64_t mask, value;
};

struct name_visitor {
	void (*visit)(struct name_visitor *visitor, const struct value_name *name);
};

/* How much a list tells, least first. */
enum name_list {
	NAMES_OPEN,	/* there are others, such as the paths behind a descriptor */
	NAMES_COMPLETE, /* every name consists of these flags and of numbers */
	/* Besides, each is shown wherever its bits match, unless an earlier one has taken some of them. */
	NAMES_PLAIN,
};

struct system_calls;

/* `expressions` and `calls` are those of the field's plan. */
enum name_list value_names_list(const struct field *field, const struct expressions *expressions,
				const struct system_calls *calls, struct name_visitor *visitor);
