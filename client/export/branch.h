/* The kinds of branch, as perf's database numbers and names them. A type's id is its flags. */
#pragma once

#include "client/export/table.h"

enum branch_flag {
	BRANCH_TAKEN = 1,
	BRANCH_CALL = 2,
	BRANCH_RETURN = 4,
	BRANCH_SYSTEM_CALL = 16,
	BRANCH_INTERRUPT = 64,
	BRANCH_TRACE_BEGIN = 256,
	BRANCH_TRACE_END = 512,
	BRANCH_IN_TX = 1024,
};

/* The flags that are part of a type. */
#define BRANCH_TYPE_MASK (0x1fff & ~BRANCH_IN_TX)

struct branch_type {
	unsigned id;
	char name[48];
};

/* The first is number 0. NULL past the last. */
const struct branch_type *branch_type_at(size_t index);
/* The id, or 0 for an unknown name. */
unsigned branch_type_find(struct text name);
