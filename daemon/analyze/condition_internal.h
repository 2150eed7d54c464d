/* A clause with its terms bound to events. call_filter.c compiles it for the kernel. */
#pragma once

#include "analyze/condition.h"

struct condition {
	enum relation relation;
	struct condition *first, *second;
	struct operand left, right;
	const struct clause *clause;
	struct clause *tree; /* which the root owns */
};
