/* The `flags` of a branch line, and the `kind` that names them. Values and names are those of perf's
 * database. */
#pragma once

#include <stdbool.h>

enum branch_flag {
	BRANCH_TAKEN = 1,
	BRANCH_CALL = 2,
	BRANCH_RETURN = 4,
	BRANCH_CONDITIONAL = 8,
	BRANCH_SYSTEM = 16,
	BRANCH_ASYNC = 32,
	BRANCH_INTERRUPT = 64,
	BRANCH_TX_ABORT = 128,
	BRANCH_TRACE_BEGIN = 256,
	BRANCH_TRACE_END = 512,
	BRANCH_IN_TX = 1024, /* not part of the kind */
	BRANCH_VM_ENTRY = 2048,
	BRANCH_VM_EXIT = 4096,
};

#define BRANCH_KIND_BYTES 48
#define BRANCH_KIND_FLAGS_MAX 0x1fff

/* Returns false for flags that have no row in that database. */
bool branch_kind_name(unsigned int flags, char name[BRANCH_KIND_BYTES]);
