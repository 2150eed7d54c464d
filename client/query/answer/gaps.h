/* The parts of a window that are not on record, in the order of their starts. */
#pragma once

#include "client/lib/containers.h"

#include <stdio.h>

#define GAPS_MAX 1024

struct gap {
	int64_t since, until; /* wall clock */
	char where[16];
	bool written;
};

/* Zeroed, it is empty. */
struct gaps {
	struct gap items[GAPS_MAX];
	size_t count;
	bool any; /* also among those that were forgotten */
};

/* Gaps of one cause that overlap become one. When there is no room, a gap joins its neighbour, so more is
 * reported missing than is, and never less. */
void gaps_add(struct gaps *gaps, int64_t since, int64_t until, struct text where);

bool gaps_overlap(const struct gaps *gaps, int64_t since, int64_t until);
/* The end of the gap that `moment` lies in, or `moment`. */
int64_t gaps_skip(const struct gaps *gaps, int64_t moment);

/* Writes a `gap` line for a part of the window that no session recorded. */
void unrecorded_write(FILE *out, int64_t since, int64_t until);

/* Writes a `gap` line for each new one that starts before `until`, and forgets those that have ended by then.
 */
void gaps_write(struct gaps *gaps, FILE *out, int64_t until);
