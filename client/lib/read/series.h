/* Turns the totals of `metric` lines into what each line added. */
#pragma once

#include "client/lib/containers.h"

#define METRIC_BUCKETS_MAX 65
#define SERIES_BYTES_MAX (8U << 20)

/* Where in its session the stream begins. A metric's line is a total, so this decides what its first added.
 */
enum series_origin {
	SERIES_FROM_START,
	SERIES_FROM_NOW, /* a subscription from `now` */
	SERIES_FROM_MIDWAY,
};

/* A series, as one of its lines shows it: totals since the session began. */
struct series_reading {
	uint64_t series; /* a hash of the metric's name and the labels */
	uint64_t ts;
	uint64_t count;
	wide_int sum;
	uint32_t bucket_count;
	bool retired;
};

struct series_list {
	struct table last; /* each series' last reading */
	size_t bytes;
	enum series_origin origin; /* where the lines of the present session begin */
	uint64_t first_ts;	   /* of its first reading */
	uint64_t unknown;	   /* the readings of which it cannot tell what they added */
};

/* Replaces the reading's count and sum, and the counts in `buckets`, by what they have gained. Returns false
 * for a reading that adds nothing that is known; its figures then mean nothing. */
bool series_read(struct series_list *list, struct series_reading *reading, uint64_t *buckets);
/* Forgets all series, for a new session or for good. */
void series_forget(struct series_list *list);
