/* Turns the totals of `metric` lines into what each line added. */
#pragma once

#include "client/query/answer/answer.h"
#include "client/query/answer/tally_internal.h"

#define SERIES_BYTES_MAX (8U << 20)

struct series_list {
	struct table last; /* each series' last reading */
	size_t bytes;
	enum answer_origin origin; /* where the lines of the present session begin */
	uint64_t first_ts;	   /* of its first reading */
	uint64_t unknown;	   /* the readings of which it cannot tell what they added */
};

/* Adds to `increase` what the reading added to its series. */
void series_read(struct series_list *list, const struct reading *reading, const uint64_t *buckets,
		 struct group *increase);
/* Forgets all series, for a new session or for good. */
void series_forget(struct series_list *list);
