/* One change of flow, out of an instruction trace. The flags and their names are those of perf's database. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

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
	BRANCH_VM_ENTRY = 2048,
	BRANCH_VM_EXIT = 4096,
};

struct branch {
	uint64_t from, to; /* 0 outside the trace */
	uint16_t flags;
	uint8_t size; /* of the instruction at `from`, or 0 where none branched */
	bool in_tx;
};
