/* A binary heap in an array of the caller's, who keeps its count and makes room. The top is at index 0.
 *
 * `precedes` says whether `a` belongs nearer the top than `b`. The functions are always inlined, so that it
 * is too and the heap is as fast as one written for the type. `item` must not point among the `count` items.
 */
#pragma once

#include <stdbool.h>
#include <string.h>

#define HEAP_INLINE static inline __attribute__((always_inline))

typedef bool heap_precedes(const void *a, const void *b);

/* Adds `item` to a heap of `count` items, which then has one more. */
HEAP_INLINE void heap_push(void *heap, size_t count, const void *item, size_t size, heap_precedes *precedes)
{
	char *items = heap;
	size_t at = count;

	for (; at && precedes(item, items + (at - 1) / 2 * size); at = (at - 1) / 2)
		memcpy(items + at * size, items + (at - 1) / 2 * size, size);
	memcpy(items + at * size, item, size);
}

/* Replaces the item at `at` with one that does not precede that one's parent: any item, for the top. */
HEAP_INLINE void heap_replace(void *heap, size_t count, size_t at, const void *item, size_t size,
			      heap_precedes *precedes)
{
	char *items = heap;
	size_t child = 2 * at + 1;

	/* An only child is left until after the loop, so that choosing between two takes no branch. */
	for (; child + 1 < count; at = child, child = 2 * at + 1) {
		child += precedes(items + (child + 1) * size, items + child * size);
		if (!precedes(items + child * size, item))
			break;
		memcpy(items + at * size, items + child * size, size);
	}
	if (child + 1 == count && precedes(items + child * size, item)) {
		memcpy(items + at * size, items + child * size, size);
		at = child;
	}
	memcpy(items + at * size, item, size);
}

/* Removes the top of a heap of `count` items, which then has one fewer. */
HEAP_INLINE void heap_pop(void *heap, size_t count, size_t size, heap_precedes *precedes)
{
	if (count > 1)
		heap_replace(heap, count - 1, 0, (char *)heap + (count - 1) * size, size, precedes);
}
