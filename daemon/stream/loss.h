/* A gap in a stream, as a `lost` line reports it. */
#pragma once

#include "proto/stream/loss_kind.h"

#include <stdbool.h>
#include <stdint.h>

#define LOST_UNKNOWN UINT64_MAX

/* What was thinned out, as two keys of the line with their values. An empty value is left out. */
struct loss_subject {
	const char *name_key, *name, *group_key, *group;
};

struct loss {
	enum loss_kind where;
	uint64_t count;	    /* samples, or LOST_UNKNOWN */
	int cpu;	    /* or -1 */
	uint64_t ts;	    /* or 0 */
	uint64_t until;	    /* the `ts` at which a gap ended, or 0 */
	const char *reason; /* or NULL */
	int32_t tid;	    /* where one thread alone is affected, or 0 */
	uint64_t duration;  /* of a gap whose start may have no `ts`, because the host booted since; or 0 */
	const struct loss_subject *thinned; /* or NULL */
};

/* True for a gap that has no end: a part of the target is no longer traced. */
static inline bool loss_lasts(const struct loss *loss)
{
	return loss->where == LOSS_TARGET && !loss->until;
}
