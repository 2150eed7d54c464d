#include "proto/branch.h"

#include "proto/array.h"

#include <stdio.h>

#define TRACE_BEGIN 256U
#define TRACE_END 512U

static const struct {
	unsigned int flags;
	const char *name;
} kinds[] = {
	/* These come first, because a jump that begins or ends a trace is not called one. */
	{ 1 | TRACE_BEGIN, "trace begin" },
	{ 1 | TRACE_END, "trace end" },
	{ 0, "no branch" },
	{ 1, "unconditional jump" },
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
};

bool branch_kind_name(unsigned int flags, char name[BRANCH_KIND_BYTES])
{
	for (size_t i = 0; i < ARRAY_LENGTH(kinds); i++) {
		unsigned int edge = flags ^ kinds[i].flags;

		if (edge && ((edge != TRACE_BEGIN && edge != TRACE_END) ||
			     kinds[i].flags & (TRACE_BEGIN | TRACE_END)))
			continue;
		(void)snprintf(name, BRANCH_KIND_BYTES, "%s%s%s", edge == TRACE_BEGIN ? "trace begin / " : "",
			       kinds[i].name, edge == TRACE_END ? " / trace end" : "");
		return true;
	}
	return false;
}
