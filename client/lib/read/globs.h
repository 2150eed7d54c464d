/* The events that -e selects. */
#pragma once

#include "client/lib/containers.h"

/* Zeroed, it selects all. The owner frees `items`. */
struct globs {
	const char **items;
	size_t count, capacity;
};

/* Takes the value of one -e, which it splits at commas and which must outlive it. */
void globs_add(struct globs *globs, char *list);

/* `verdicts` remembers earlier answers. It begins zeroed, and the caller releases it. */
bool globs_select(const struct globs *globs, struct table *verdicts, struct text event);
