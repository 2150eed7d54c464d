/* A set of line numbers, kept as ranges that do not overlap. A zeroed set is empty. Numbers lie from 1 to
 * INT64_MAX. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The times distinguish a repeated line from a line of another session that has the same number. */
struct range {
	uint64_t first, last;
	uint64_t first_ts, min_ts, max_ts;
};

struct ranges {
	void *tree;
	uint64_t lowest;
	struct range *highest; /* NULL while the set is empty */
};

/* The range that holds `number`, or NULL. */
const struct range *ranges_find(const struct ranges *ranges, uint64_t number);
/* Adds a number that is not in the set. `ts` is 0 for a line without a time. */
void ranges_add(struct ranges *ranges, uint64_t number, uint64_t ts);
/* Adds a range unless the set has any of its numbers. */
bool ranges_add_whole(struct ranges *ranges, struct range range);
/* Adds the numbers from `first` to `last`, and returns how many of them were new. */
uint64_t ranges_fill(struct ranges *ranges, uint64_t first, uint64_t last);
/* The lowest number from `number` on that is not in the set. */
uint64_t ranges_next_hole(const struct ranges *ranges, uint64_t number);
void ranges_release(struct ranges *ranges);
