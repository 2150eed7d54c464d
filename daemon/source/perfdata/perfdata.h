/* A perf.data recording as a source: a file, a directory of them, or the form that perf writes to a pipe.
 *
 * It gives the kernel's records in time order, in bounded memory. perf also writes records of its own. The
 * three types below are passed on, without an event and ahead of the records around them; the others go into
 * `struct perfdata_info`. Every call may block. */
#pragma once

#include "proto/error.h"
#include "source/source.h"

#define PERFDATA_AUXTRACE_INFO 70
#define PERFDATA_AUXTRACE 71 /* with a payload */
#define PERFDATA_TIME_CONV 79

struct perfdata_build_id {
	char *path;
	unsigned char id[20];
	size_t size;
};

/* What a recording says about itself. A string is NULL where it does not say. */
struct perfdata_info {
	char *host, *release, *arch, *cpuid;
	bool same_kernel; /* as the one that runs here */
	bool has_wall_offset;
	int64_t wall_offset; /* from its clock to the wall clock */

	/* In a pipe, more events and build ids may come later. An event keeps its address. */
	struct traced_event **events;
	size_t event_count;
	struct perfdata_build_id *build_ids;
	size_t build_id_count;

	uint64_t long_attrs,
		unknown_records; /* attrs and records from a newer perf, whose unknown part was skipped */
	uint64_t trailing_bytes; /* behind the feature sections, and no part of it */
	uint64_t size;		 /* of all its records, or 0 for a pipe */
};

struct perfdata;

/* Reads until the first record can be given. `fd` stays the caller's. `on_wait`, which may be NULL, is called
 * before waiting for a pipe. Damage makes this fail only if no record precedes it; see `perfdata_damage`. */
int perfdata_open(int fd, void (*on_wait)(void *context), void *context, struct perfdata **data,
		  struct error *error);
void perfdata_free(struct perfdata *data);

const struct perfdata_info *perfdata_info(const struct perfdata *data);
struct source *perfdata_source(struct perfdata *data);

/* How many of the recording's bytes are dealt with, roughly. */
uint64_t perfdata_progress(const struct perfdata *data);

/* Once the source is empty: the damage that ended it early, or NULL if the recording was whole. */
const struct error *perfdata_damage(const struct perfdata *data);
