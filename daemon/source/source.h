/* The one interface through which records enter a pipeline, from rings, files and tests alike. */
#pragma once

#include "decode/event.h"

#include <stdbool.h>

/* Valid until the source is asked for the next one. */
struct source_record {
	/* Aligned to 8 bytes, whole, and in this machine's byte order. */
	const struct perf_event_header *header;
	const struct traced_event *event; /* whose attr describes the record; NULL where its id is unknown */
	uint64_t time;			  /* 0 where it has none */
	int cpu;			  /* of its ring, or -1 */
	struct bytes payload;		  /* what follows outside header->size, such as AUX data */
};

struct source {
	/* Gives the records in time order. Returns false where there is none, for now or for good. */
	bool (*next)(struct source *source, struct source_record *record);
};
