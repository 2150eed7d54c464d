#include "client/export/branch.h"

#include <stdio.h>

#define PLAIN_COUNT 16
#define COMBINED_COUNT 13

/* The first COMBINED_COUNT can also begin or end a trace. */
static const struct branch_type plain[PLAIN_COUNT] = {
	{ 0, "no branch" },
	{ 3, "call" },
	{ 5, "return" },
	{ 9, "conditional jump" },
	{ 19, "system call" },
	{ 21, "return from system call" },
	{ 33, "asynchronous branch" },
	{ 67, "software interrupt" },
	{ 69, "return from interrupt" },
	{ 99, "hardware interrupt" },
	{ 129, "transaction abort" },
	{ 2051, "vm entry" },
	{ 4099, "vm exit" },
	{ 1, "unconditional jump" },
	{ 257, "trace begin" },
	{ 513, "trace end" },
};

const struct branch_type *branch_type_at(size_t index)
{
	static struct branch_type combined[2 * COMBINED_COUNT];
	bool begins = index % 2;
	struct branch_type *type;

	if (index < PLAIN_COUNT)
		return &plain[index];
	index -= PLAIN_COUNT;
	if (index >= sizeof(combined) / sizeof(*combined))
		return NULL;
	type = &combined[index];
	if (!type->id) {
		type->id = plain[index / 2].id | (begins ? BRANCH_TRACE_BEGIN : BRANCH_TRACE_END);
		snprintf(type->name, sizeof(type->name), begins ? "trace begin / %.30s" : "%.30s / trace end",
			 plain[index / 2].name);
	}
	return type;
}

unsigned branch_type_find(struct text name)
{
	const struct branch_type *type;

	for (size_t i = 0; (type = branch_type_at(i)); i++)
		if (text_is(name, type->name))
			return type->id;
	return 0;
}
