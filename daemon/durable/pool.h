/* A pool allocator: hands out the cells of an array in durable memory. Cell 0 is never used, so that 0 can
 * mean none. Each cell begins with a uint32_t, which links it while it is free. */
#pragma once

#include "durable/durable.h"
#include "proto/util/array.h"

struct cell_list {
	uint32_t free, used;
};

/* Counts what it adds to the undo log, for callers that must bound that. */
struct journal {
	struct durable *durable;
	size_t logged;
};

static inline void journal_touch(struct journal *journal, const void *at, size_t size)
{
	journal->logged += size + 3 * sizeof(uint64_t);
	durable_touch(journal->durable, at, size);
}

static inline void journal_set(struct journal *journal, uint32_t *at, uint32_t value)
{
	journal_touch(journal, at, sizeof(*at));
	*at = value;
}

/* Returns a cell that is ready to be written, or 0. */
static inline uint32_t cells_take(struct journal *journal, struct cell_list *list, void *cells, size_t size,
				  size_t count)
{
	uint32_t index = list->free ? list->free : list->used + 1;
	uint32_t *cell;

	if (index >= count)
		return 0;
	cell = (uint32_t *)((char *)cells + index * size);
	if (list->free)
		journal_set(journal, &list->free, *cell);
	else
		journal_set(journal, &list->used, index);
	journal_touch(journal, cell, size);
	return index;
}

#define CELLS_TAKE(journal, list, array)                                                                     \
	cells_take(journal, list, array, sizeof((array)[0]), ARRAY_LENGTH(array))

/* Gives back the linked cells from `first` to the one whose link is `last`. */
static inline void cells_give(struct journal *journal, struct cell_list *list, uint32_t first, uint32_t *last)
{
	journal_set(journal, last, list->free);
	journal_set(journal, &list->free, first);
}
