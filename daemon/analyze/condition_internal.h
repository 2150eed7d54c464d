/* The tree of a condition. call_filter.c compiles it for the kernel. */
#pragma once

#include "analyze/condition.h"

enum relation {
	RELATION_OR,
	RELATION_AND,
	RELATION_NOT,
	RELATION_TRUTH, /* of one operand: it is not zero, or not empty */
	RELATION_EQUAL,
	RELATION_UNEQUAL,
	RELATION_AT_MOST,
	RELATION_AT_LEAST,
	RELATION_LESS,
	RELATION_GREATER,
	RELATION_BITS,
	RELATION_GLOB,
};

struct condition {
	enum relation relation;
	struct condition *first, *second;
	struct operand left, right;
	bool negated; /* a filter's pattern began with ! */
};
