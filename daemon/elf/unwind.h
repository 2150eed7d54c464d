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
/* Whether it says that there is no caller. */
bool unwind_rule_is_outermost(const struct unwind_rule *rule);
/* Whether the frame pointer is the function's own at that place, so that a chain of them leads to its caller.
 * That is assumed without a rule. */
bool unwind_rule_has_frame(const struct unwind_rule *rule);
/* The rule for Go's code where the stack has grown by `bytes` since the function's entry, or NULL. */
struct unwind_rule *unwind_rule_for_go(unsigned int elf_machine, uint32_t bytes);

/* False where the sample has no registers that are understood. */
bool unwind_begin(struct unwind *unwind, enum unwind_machine machine, const struct sample *sample);

uint64_t unwind_stack_pointer(const struct unwind *unwind);
/* 0 where it is not known. */
uint64_t unwind_frame_pointer(const struct unwind *unwind);

/* Whether two frames agree in the registers that a callee must preserve, as far as both know them. */
bool unwind_preserves(const struct unwind *one, const struct unwind *other);

/* The index in `chain`, which the kernel followed from `leaf`, of the return address that belongs to the
 * frame pointer `fp`. 0 where the chain did not pass it. `probed` says that the leaf may be at a user probe.
 */
size_t unwind_chain_place(const struct unwind *leaf, struct bytes chain, uint64_t fp, bool probed);

/* The return address, for a sample from where its function has no frame. */
bool unwind_frameless_caller(enum unwind_machine machine, const struct sample *sample, uint64_t *address);

enum unwind_step {
	UNWIND_CALLER,
	UNWIND_OUTERMOST,
	UNWIND_STUCK,
};

/* Without a rule it follows the frame pointer. */
enum unwind_step unwind_step(struct unwind *unwind, const struct unwind_rule *rule);
/* For a function that has put no more than `pushed` words on the stack since it was called. */
enum unwind_step unwind_step_frameless(struct unwind *unwind, unsigned int pushed);
