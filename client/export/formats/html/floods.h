/* The lines that were thinned out, by subject, unit and time. Unlike in a gap, all else is on record. */
#pragma once

#include "client/lib/containers.h"

#include <stdio.h>

struct flood {
	uint32_t subject, unit;
	int64_t since, until;
	uint64_t count;
};

/* Zeroed, it is empty. When it is full, the floods of a subject and unit that end close together are joined.
 */
struct floods {
	struct table list;
	unsigned grid_bits; /* times that differ only in so many low bits are close together */
};

void floods_add(struct floods *floods, struct flood flood);
/* Adds `offset` to all times, for the floods that came before the wall clock was known. */
void floods_shift(struct floods *floods, int64_t offset);

/* Members of a JSON object, each followed by a comma. Times count from `origin`. */
void floods_write(const struct floods *floods, FILE *file, int64_t origin);
void floods_release(struct floods *floods);
