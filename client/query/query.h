/* What one run of `perfstream query` asks for. Nothing in it changes once the threads have started.
 *
 * source.h cuts the input into blocks. Each thread of scan.h takes one, and passes its lines through a
 * sieve.h. Then one thread at a time takes the blocks in their order: sequence.h does what depends on earlier
 * lines, and report.h writes. */
#pragma once

#include "client/lib/read/globs.h"
#include "client/lib/read/where.h"
#include "client/query/answer/question.h"
#include "proto/util/moment.h"

struct query {
	struct time_window window;
	struct globs globs;
	struct where *where;	   /* or NULL */
	struct question *question; /* NULL where the lines themselves are wanted */
	struct picks *picks;
	unsigned pick_seq, pick_ts, pick_name;
};

/* Wall-clock times, both inclusive. */
struct period {
	int64_t earliest, latest;
};

#define PERIOD_EMPTY ((struct period){ MOMENT_MAX, MOMENT_MIN })

static inline void period_extend(struct period *period, struct period more)
{
	period->earliest = more.earliest < period->earliest ? more.earliest : period->earliest;
	period->latest = more.latest > period->latest ? more.latest : period->latest;
}

static inline bool query_has_window(const struct query *query)
{
	return query->window.since != MOMENT_MIN || query->window.until != MOMENT_MAX;
}

static inline bool query_overlaps(const struct query *query, struct period period)
{
	return period.latest >= query->window.since && period.earliest < query->window.until;
}

static inline bool query_contains(const struct query *query, struct period period)
{
	return !query_has_window(query) ||
	       (period.earliest >= query->window.since && period.latest < query->window.until);
}
