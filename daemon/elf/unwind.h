/* Walks the copy of a user stack that a sample holds, one caller at a time.
 *
 * libdw works out the call frame information for an address. That is kept as a small rule, which callers
 * cache, so that a step costs only a few loads. */
#pragma once

#include "decode/sample.h"

#include <elfutils/libdw.h>

#define UNWIND_REGISTERS 33
/* libdw makes room for every register up to the highest that a file names. A larger frame is crafted. */
#define UNWIND_FRAME_BYTES_MAX (64U << 10)

enum unwind_machine {
	UNWIND_UNKNOWN,
	UNWIND_X86, /* both 32 and 64 bits */
	UNWIND_ARM64,
};

/* `arch` is as uname -m spells it, or NULL. */
enum unwind_machine unwind_machine_named(const char *arch);

struct unwind_abi;
struct unwind_rule;

/* The registers of one frame, by their DWARF numbers. */
struct unwind {
	const struct unwind_abi *abi;
	struct bytes stack;
	uint64_t stack_address, ip;
	uint64_t registers[UNWIND_REGISTERS], known;
	bool exact; /* `ip` is where it was interrupted, and not a return address */
};

/* The caller frees `*rule`, which is good as long as `cfi`. Fails with -ENOENT where there is none. -E2BIG
 * means that the file is crafted to waste memory, and that `cfi` should not be used again. */
int unwind_rule_new(Dwarf_CFI *cfi, uint64_t address, struct unwind_rule **rule);
/* Whether the rule is for the frame that a signal handler returns to. */
bool unwind_rule_is_signal(const struct unwind_rule *rule);

/* False where the sample has no registers that are understood. */
bool unwind_begin(struct unwind *unwind, enum unwind_machine machine, const struct sample *sample);

/* The return address, for a sample from where its function has no frame. */
bool unwind_frameless_caller(enum unwind_machine machine, const struct sample *sample, uint64_t *address);

enum unwind_step {
	UNWIND_CALLER,
	UNWIND_OUTERMOST,
	UNWIND_STUCK,
};

/* Without a rule it follows the frame pointer. */
enum unwind_step unwind_step(struct unwind *unwind, const struct unwind_rule *rule);
