#include "proto/stream/branch.h"

#include "proto/util/array.h"

#include <stdio.h>

static const struct {
	unsigned int flags;
	const char *name;
} kinds[] = {
	/* These come first, because a jump that begins or ends a trace is not called one. */
	{ BRANCH_TAKEN | BRANCH_TRACE_BEGIN, "trace begin" },
	{ BRANCH_TAKEN | BRANCH_TRACE_END, "trace end" },
	{ 0, "no branch" },
	{ BRANCH_TAKEN, "unconditional jump" },
	{ BRANCH_TAKEN | BRANCH_CALL, "call" },
	{ BRANCH_TAKEN | BRANCH_RETURN, "return" },
	{ BRANCH_TAKEN | BRANCH_CONDITIONAL, "conditional jump" },
	{ BRANCH_TAKEN | BRANCH_CALL | BRANCH_SYSTEM, "system call" },
	{ BRANCH_TAKEN | BRANCH_RETURN | BRANCH_SYSTEM, "return from system call" },
	{ BRANCH_TAKEN | BRANCH_ASYNC, "asynchronous branch" },
	{ BRANCH_TAKEN | BRANCH_CALL | BRANCH_INTERRUPT, "software interrupt" },
	{ BRANCH_TAKEN | BRANCH_RETURN | BRANCH_INTERRUPT, "return from interrupt" },
	{ BRANCH_TAKEN | BRANCH_CALL | BRANCH_ASYNC | BRANCH_INTERRUPT, "hardware interrupt" },
	{ BRANCH_TAKEN | BRANCH_TX_ABORT, "transaction abort" },
	{ BRANCH_TAKEN | BRANCH_CALL | BRANCH_VM_ENTRY, "vm entry" },
	{ BRANCH_TAKEN | BRANCH_CALL | BRANCH_VM_EXIT, "vm exit" },
};

bool branch_kind_name(unsigned int flags, char name[BRANCH_KIND_BYTES])
{
	for (size_t i = 0; i < ARRAY_LENGTH(kinds); i++) {
		unsigned int edge = flags ^ kinds[i].flags;

		if (edge && ((edge != BRANCH_TRACE_BEGIN && edge != BRANCH_TRACE_END) ||
			     kinds[i].flags & (BRANCH_TRACE_BEGIN | BRANCH_TRACE_END)))
			continue;
		(void)snprintf(name, BRANCH_KIND_BYTES, "%s%s%s",
			       edge == BRANCH_TRACE_BEGIN ? "trace begin / " : "", kinds[i].name,
			       edge == BRANCH_TRACE_END ? " / trace end" : "");
		return true;
	}
	return false;
}
