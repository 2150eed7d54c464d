/* Binary search of a symbol table. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* How many of `count` entries begin at or below `address`, so the last of those is the nearest. Each entry is
 * `size` bytes long and has its address, a uint64_t, as its first member. They are sorted by it. */
static inline size_t address_search(const void *entries, size_t count, size_t size, uint64_t address)
{
	size_t low = 0, high = count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (*(const uint64_t *)((const char *)entries + middle * size) <= address)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/* Puts such entries in that order, for qsort and bsearch. */
static inline int address_compare(const void *left, const void *right)
{
	const uint64_t *a = left, *b = right;

	return *a < *b ? -1 : *a > *b;
}
