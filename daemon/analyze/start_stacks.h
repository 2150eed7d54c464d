/* The stacks of open pairs, as bare addresses in durable memory. Each is a chain of cells from one pool, so
 * that a few deep stacks can use the room that many shallow ones leave.
 *
 * Cells are never in the undo log. Instead, one that a rollback would need is not written before the
 * transaction is over. Which cells are free is not kept: a new worker learns it from the pairs that it finds.
 */
#pragma once

#include "durable/durable.h"
#include "stacks/frame.h"

/* Lies in the open pair, and is rolled back with it. All zero is no stack. */
struct start_stack {
	uint64_t transaction; /* that wrote its cells */
	uint64_t time;
	uint32_t first; /* cell */
	uint16_t count; /* of frames */
	bool truncated;
};

/* All zero is a pool without cells, for pairs that keep no stacks. */
struct start_stacks {
	struct stack_cell *cells;
	struct durable *durable;
	/* Cells that were given back. The free ones fill it from the front, and from the back those that
	 * must stay as they are during `transaction`. */
	uint32_t *spare;
	uint32_t capacity, used, free_count, retired_count;
	uint64_t transaction;
};

/* Returns the most heap that it will use, or 0 without memory. */
size_t start_stacks_init(struct start_stacks *stacks, uint32_t max_open);
void start_stacks_shrink(struct start_stacks *stacks, uint32_t max_open);
void start_stacks_release(struct start_stacks *stacks);
size_t start_stacks_durable_size(const struct start_stacks *stacks);

/* After attaching, claim every stack that an earlier worker left, and then free the rest. */
void start_stacks_attach(struct start_stacks *stacks, struct durable *durable, void *memory);
void start_stacks_claim(struct start_stacks *stacks, const struct start_stack *stack);
void start_stacks_free_unclaimed(struct start_stacks *stacks);

/* Where the pool is too full, the stack loses its outermost frames and is marked as truncated. */
struct start_stack start_stacks_keep(struct start_stacks *stacks, const struct bare_stack *bare);
void start_stacks_drop(struct start_stacks *stacks, const struct start_stack *stack);
void start_stacks_read(const struct start_stacks *stacks, const struct start_stack *stack,
		       uint64_t words[STACK_FRAMES_MAX]);
