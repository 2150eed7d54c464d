/* Adds up what a stream says it is missing. A zeroed tally is empty. */
#pragma once

#include "client/lib/containers.h"

struct loss {
	struct table places;
	uint64_t thinned;  /* left out of floods on purpose, and so not among the places */
	uint64_t unplaced; /* counted by `end` lines, and by no `lost` line */
};

/* A negative count is unknown. */
void loss_add(struct loss *loss, struct text where, int64_t count);
/* "lost 12 samples (kernel 10, subscriber 2)", which the caller frees; NULL where nothing was lost. It does
 * not tell of `thinned`. */
char *loss_describe(const struct loss *loss);
void loss_release(struct loss *loss);
