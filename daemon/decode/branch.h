/* One change of flow, out of an instruction trace. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct branch {
	uint64_t from, to; /* 0 outside the trace */
	uint16_t flags;	   /* enum branch_flag, of proto/stream/branch.h */
	uint8_t size;	   /* of the instruction at `from`, or 0 where none branched */
	bool in_tx;
};
