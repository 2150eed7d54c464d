/* Arrays: the length of a fixed one, and the growth of one on the heap. */
#pragma once

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define ARRAY_LENGTH(array) (sizeof(array) / sizeof((array)[0]))

/* Makes room for `needed` items in `items`, a pointer that starts as NULL. `capacity` is a size_t that
 * starts as 0. The array at least doubles, and new items are not initialised. Returns 0, or -ENOMEM with
 * both as they were.
 *
 *	if (ARRAY_RESERVE(list->items, list->capacity, list->count + 1) < 0)
 *		return -ENOMEM;
 *	list->items[list->count++] = item; */
#define ARRAY_RESERVE(items, capacity, needed)                                                               \
	array_reserve(&(items), &(capacity), needed, sizeof(__typeof__(*(items))))

/* `pointer` is the address of a pointer of any type, so it is read and written with memcpy. */
static inline int array_reserve(void *pointer, size_t *capacity, size_t needed, size_t item_size)
{
	size_t grown = needed > 2 * *capacity ? needed : 2 * *capacity;
	void *items;

	if (needed <= *capacity)
		return 0;
	memcpy(&items, pointer, sizeof(items));
	items = reallocarray(items, grown, item_size);
	if (!items)
		return -ENOMEM;
	memcpy(pointer, &items, sizeof(items));
	*capacity = grown;
	return 0;
}
