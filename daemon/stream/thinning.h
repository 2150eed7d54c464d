/* Limits the lines that one unit may have of one kind of event, so that a flood cannot fill the backlog and
 * the history. What is left out is counted, and written as `lost` lines with "where":"thinned".
 *
 * Each unit has an allowance for each kind: THINNING_BURST_NS' worth of lines at once, which comes back at
 * the session's rate. Tasks outside any unit have one for each cgroup. A line also takes from two allowances
 * that are THINNING_SHARED_FACTOR times as large: one that all units share for its kind, and one that all
 * kinds share for its unit. The counts are in durable memory. */
#pragma once

#include "enrich/sample_context.h"
#include "proto/util/quantity.h"

#include <stddef.h>

struct durable;
struct output;
struct thinning;

#define THINNING_BURST_NS (50 * NS_PER_SECOND)
#define THINNING_SHARED_FACTOR 5

struct line_kind {
	const char *name; /* of the event, or of the pair */
	bool is_span;
	uint32_t variant; /* those that differ in it have an allowance each, as a call's errors do */
	const struct cgroup *cgroup; /* or NULL */
};

size_t thinning_durable_size(void);

/* `rate` is in lines a second. Returns NULL without memory. */
struct thinning *thinning_new(struct durable *durable, struct output *output, uint64_t rate);
void thinning_free(struct thinning *thinning);

/* Whether a line of the time `ts` may be written. If not, it is counted. It may write a line itself. */
bool thinning_admits(struct thinning *thinning, const struct line_kind *kind, uint64_t ts);

/* Counts lines that the kernel has left out between two times. */
void thinning_count(struct thinning *thinning, const struct line_kind *kind, uint64_t count, uint64_t from,
		    uint64_t until);

/* Writes the counts if that is due at `now`, as it always is at UINT64_MAX. `thinning` may be NULL. */
void thinning_report(struct thinning *thinning, uint64_t now);
