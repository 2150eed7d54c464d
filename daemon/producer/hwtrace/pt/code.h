/* x86 code as a trace decoder needs it: straight runs of instructions, each up to the next branch.
 *
 * Runs are remembered by file and offset, so each is decoded once, whichever process runs it at whichever
 * address. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct pt_mapping {
	uint64_t start, end, offset;
	uint64_t file; /* the same number means the same content */
};

/* The address space that a trace is in at the moment. */
struct pt_memory {
	bool (*find)(void *context, uint64_t address, struct pt_mapping *mapping);
	/* Returns how many bytes there were. */
	size_t (*read)(void *context, uint64_t address, void *buffer, size_t size);
	void *context;
};

enum pt_exit {
	PT_EXIT_NONE, /* the run was too long, and goes on in another */
	PT_EXIT_DIRECT,
	PT_EXIT_CONDITIONAL,
	PT_EXIT_INDIRECT,
	PT_EXIT_RETURN,
	PT_EXIT_FAR,
};

struct pt_run {
	uint64_t file, offset;
	int32_t displacement; /* of a direct or conditional branch */
	uint16_t last;	      /* from its start to its last instruction */
	uint16_t flags;	      /* the branch flags of that instruction */
	uint8_t size;	      /* of that instruction, in bytes */
	uint8_t exit;
	uint8_t bits; /* 16, 32 or 64 */
};

struct pt_code;

/* Returns NULL for lack of memory. */
struct pt_code *pt_code_new(void);
void pt_code_free(struct pt_code *code);

/* The run that begins at `address` in `mapping`; it is valid until the next call. NULL if there is no
 * instruction. */
const struct pt_run *pt_code_run(struct pt_code *code, const struct pt_memory *memory,
				 const struct pt_mapping *mapping, uint64_t address, unsigned int bits);
