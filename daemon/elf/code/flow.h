/* Follows a function's instructions from its entry, to find each way in which it returns. */
#pragma once

#include "elf/code/code.h"

#define FLOW_PARTS_MAX 8U
#define FLOW_BYTES_MAX (4U << 20)

/* Why `returns` may be incomplete or wrong. */
enum flow_obstacle {
	FLOW_CLEAR,
	FLOW_UNKNOWN_INSTRUCTION,
	FLOW_OVERLAP,	  /* two instructions share bytes */
	FLOW_DATA,	  /* data lies among instructions that only a table or an exception reaches */
	FLOW_INNER_CALL,  /* it calls into itself, so not each return instruction leaves it */
	FLOW_UNPROBEABLE, /* a return instruction that the kernel cannot probe */
	FLOW_TOO_LARGE,
};

struct addresses {
	uint64_t *items;
	size_t count, capacity;
};

struct flow {
	struct addresses returns;
	/* Where its tail calls and its calls go, with 0 for one through a pointer. */
	struct addresses tail_calls, calls;
	bool calls_kernel, switches_stack;
	enum flow_obstacle obstacle;
	uint64_t obstacle_address;

	struct flow_part {
		struct code_range range;
		unsigned char *marks; /* one for each byte */
	} parts[FLOW_PARTS_MAX];
	size_t part_count;
	struct addresses data; /* the fixed addresses that its instructions name */
};

/* `is_go` says that Go compiled the function. Fails only with -ENOMEM. Call `flow_clear` either way. */
int flow_scan(struct elf_code *code, const struct code_range *function, bool is_go, struct flow *flow);
void flow_clear(struct flow *flow);

enum flow_place {
	FLOW_AT_INSTRUCTION, /* or nothing can be told */
	FLOW_IN_INSTRUCTION,
	FLOW_IN_DATA,
	FLOW_IN_ATOMIC, /* between an exclusive load and its store */
};

/* What an address of the scanned function is. For FLOW_IN_INSTRUCTION, `*start` is where that begins. */
enum flow_place flow_place_of(struct elf_code *code, const struct flow *flow, uint64_t address,
			      uint64_t *start);

/* Whether the function has a jump or branch to `address`. */
bool flow_jumps_to(const struct flow *flow, uint64_t address);
