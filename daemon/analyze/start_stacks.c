#include "analyze/start_stacks.h"

#include <stdlib.h>
#include <sys/param.h>

#define CELL_WORDS 15U
/* A full table has room for 60 frames a pair. The extra cells are for a small table of deep stacks. */
#define CELLS_PER_PAIR 4U
#define CELLS_EXTRA 8192U

struct stack_cell {
	uint64_t next;
	uint64_t words[CELL_WORDS];
};

DURABLE_LAYOUT(DURABLE_ANALYSIS, struct stack_cell, DURABLE_NUMBER(CELLS_PER_PAIR),
	       DURABLE_NUMBER(CELLS_EXTRA));

size_t start_stacks_init(struct start_stacks *stacks, uint32_t max_open)
{
	*stacks = (struct start_stacks){ .capacity = max_open * CELLS_PER_PAIR + CELLS_EXTRA };
	stacks->spare = calloc(stacks->capacity, sizeof(*stacks->spare));
	return stacks->spare ? stacks->capacity * sizeof(*stacks->spare) : 0;
}

void start_stacks_shrink(struct start_stacks *stacks, uint32_t max_open)
{
	if (stacks->capacity)
		stacks->capacity = max_open * CELLS_PER_PAIR + CELLS_EXTRA;
}

void start_stacks_release(struct start_stacks *stacks)
{
	free(stacks->spare);
}

size_t start_stacks_durable_size(const struct start_stacks *stacks)
{
	return stacks->capacity * sizeof(struct stack_cell);
}

void start_stacks_attach(struct start_stacks *stacks, struct durable *durable, void *memory)
{
	stacks->durable = durable;
	stacks->cells = memory;
}

/* `spare` is still empty, and lends its room for a mark on each cell. */
void start_stacks_claim(struct start_stacks *stacks, const struct start_stack *stack)
{
	uint32_t cell = stack->first;

	for (size_t at = 0; at < stack->count; at += CELL_WORDS, cell = (uint32_t)stacks->cells[cell].next) {
		stacks->spare[cell] = true;
		stacks->used = MAX(stacks->used, cell + 1);
	}
}

void start_stacks_free_unclaimed(struct start_stacks *stacks)
{
	for (uint32_t cell = 0; cell < stacks->used; cell++)
		if (!stacks->spare[cell])
			stacks->spare[stacks->free_count++] = cell;
}

/* Frees the cells that were retired in a transaction that is over. */
static void transaction_follow(struct start_stacks *stacks)
{
	uint64_t transaction = durable_transaction(stacks->durable);

	if (stacks->transaction == transaction)
		return;
	memmove(stacks->spare + stacks->free_count, stacks->spare + stacks->capacity - stacks->retired_count,
		stacks->retired_count * sizeof(*stacks->spare));
	stacks->free_count += stacks->retired_count;
	stacks->retired_count = 0;
	stacks->transaction = transaction;
}

struct start_stack start_stacks_keep(struct start_stacks *stacks, const struct bare_stack *bare)
{
	struct start_stack stack = { durable_transaction(stacks->durable), bare->time };
	struct stack_cell *last = NULL;

	transaction_follow(stacks);
	while (stack.count < bare->count && (stacks->free_count || stacks->used < stacks->capacity)) {
		uint32_t cell = stacks->free_count ? stacks->spare[--stacks->free_count] : stacks->used++;
		size_t count = MIN(bare->count - stack.count, CELL_WORDS);

		if (last)
			last->next = cell;
		else
			stack.first = cell;
		last = &stacks->cells[cell];
		memcpy(last->words, bare->words + stack.count, count * sizeof(*bare->words));
		stack.count += (uint16_t)count;
	}
	stack.truncated = bare->truncated || stack.count < bare->count;
	return stack;
}

void start_stacks_drop(struct start_stacks *stacks, const struct start_stack *stack)
{
	uint32_t cell = stack->first;

	transaction_follow(stacks);
	for (size_t at = 0; at < stack->count; at += CELL_WORDS, cell = (uint32_t)stacks->cells[cell].next) {
		if (stack->transaction == stacks->transaction)
			stacks->spare[stacks->free_count++] = cell;
		else
			stacks->spare[stacks->capacity - ++stacks->retired_count] = cell;
	}
}

void start_stacks_read(const struct start_stacks *stacks, const struct start_stack *stack,
		       uint64_t words[STACK_FRAMES_MAX])
{
	uint32_t cell = stack->first;

	for (size_t at = 0; at < stack->count; at += CELL_WORDS, cell = (uint32_t)stacks->cells[cell].next)
		memcpy(words + at, stacks->cells[cell].words,
		       MIN(stack->count - at, CELL_WORDS) * sizeof(*words));
}
