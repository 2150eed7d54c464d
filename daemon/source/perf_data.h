/* A perf.data recording as a source: a file, a directory of them, or the form that perf writes to a pipe.
 *
 * It gives the kernel's records in time order, in bounded memory. Of perf's own records it passes on the
 * three below, without an event and ahead of the records around them, and digests the rest. Every call may
 * block. */
#pragma once

#include "proto/error.h"
#include "source/source.h"

#define PERF_DATA_AUXTRACE_INFO 70
#define PERF_DATA_AUXTRACE 71 /* with a payload */
#define PERF_DATA_TIME_CONV 79

struct perf_data_build_id {
	char *path;
	unsigned char id[20];
	size_t size;
};

/* What a recording says about itself. A string is NULL where it does not say. */
struct perf_data_info {
	char *host, *release, *arch, *cpuid;
	bool same_kernel; /* as the one that runs here */
	bool has_wall_offset;
	int64_t wall_offset; /* from its clock to the wall clock */

	/* A pipe may add to these two later. An event keeps its address. */
	struct traced_event **events;
	size_t event_count;
	struct perf_data_build_id *build_ids;
	size_t build_id_count;

	uint64_t long_attrs, unknown_records; /* skipped by their size */
	uint64_t trailing_bytes;	      /* behind the feature sections, and no part of it */
	uint64_t size;			      /* of all its records, or 0 for a pipe */
};

struct perf_data;

/* Reads up to the first record that is due. `fd` stays the caller's. `on_wait`, which may be NULL, is called
 * before waiting for a pipe. Fails only where there is no record to give. */
int perf_data_open(int fd, void (*on_wait)(void *context), void *context, struct perf_data **data,
		   struct error *error);
void perf_data_free(struct perf_data *data);

const struct perf_data_info *perf_data_info(const struct perf_data *data);
struct source *perf_data_source(struct perf_data *data);

/* How many of the recording's bytes are dealt with, roughly. */
uint64_t perf_data_progress(const struct perf_data *data);

/* Once the source has run dry: why that was before the recording's proper end, or NULL. */
const struct error *perf_data_damage(const struct perf_data *data);
