/* Adds up what a stream says it is missing. A zeroed tally is empty. */
#pragma once

#include "client/export/line.h"

struct loss {
	struct table places;
	uint64_t in_session; /* counted by the `lost` lines since the last `end` */
	uint64_t unplaced;   /* counted by `end` lines beyond that */
};

void loss_add(struct loss *loss, const struct line *line);
/* "lost 12 samples (kernel 10, subscriber 2)", which the caller frees; NULL where nothing was lost. */
char *loss_describe(const struct loss *loss);
void loss_release(struct loss *loss);
