/* Texts, growing arrays and tables for the client programs. Running out of memory ends the program; an export
 * then removes its unfinished output. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* Holds any integer of a line, signed or not, and the sum of 2^63 of them. It lies in tables, which align
 * their values to 8 bytes. */
typedef __int128 wide_int __attribute__((aligned(8)));

/* Bytes that somebody else owns. They may hold NUL, and need not end in one. `at` is NULL for "absent". */
struct text {
	const char *at;
	size_t size;
};

static inline struct text text_of(const char *string)
{
	return (struct text){ string, strlen(string) };
}

static inline bool text_equal(struct text a, struct text b)
{
	return a.size == b.size && (a.size == 0 || memcmp(a.at, b.at, a.size) == 0);
}

static inline bool text_is(struct text text, const char *string)
{
	return text_equal(text, text_of(string));
}

uint64_t text_hash(struct text text);

/* Returns its argument, unless that is the NULL of a failed allocation. */
void *memory_check(void *memory);
void *memory_zeroed(size_t size);
void *memory_grow(void *items, size_t *capacity, size_t count, size_t item_size);
char *memory_format(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Appends `more` to a string, which may be NULL, and frees it. */
void memory_append(char **string, char *more);

/* Makes room for `count` items in the array `items`, which may move. New items are zero. */
#define memory_reserve(items, capacity, count)                                                               \
	((count) > (capacity) ? (void)((items) = memory_grow(items, &(capacity), count, sizeof(*(items))))   \
			      : (void)0)

/* Numbers distinct keys from 1, in the order of their arrival, and keeps a zeroed value beside each. Keys and
 * values never move. A zeroed table with `value_size` set is empty. */
struct table {
	size_t value_size;
	uint32_t count;
	struct table_entry **entries;
	size_t capacity;
	struct table_slot *slots;
	size_t slot_count;
};

/* `added` may be NULL. A key that is a struct must have no padding. */
uint32_t table_add(struct table *table, const void *key, size_t size, bool *added);
/* 0 where the key is not there. */
uint32_t table_find(const struct table *table, const void *key, size_t size);
/* The key is aligned for any integer, and a NUL follows it. */
struct text table_key(const struct table *table, uint32_t id);
void *table_value(const struct table *table, uint32_t id);
void table_release(struct table *table);

static inline uint32_t table_add_text(struct table *table, struct text text, bool *added)
{
	return table_add(table, text.at ? text.at : "", text.size, added);
}
