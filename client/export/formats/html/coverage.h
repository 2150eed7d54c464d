/* When each line happened, which sessions the input has, and which times it does not cover. */
#pragma once

#include "client/lib/read/line.h"
#include "client/lib/read/times.h"

#include <stdio.h>

#define COVERAGE_HOLES_MAX 4096

struct hole {
	int64_t since, until; /* MOMENT_MIN and MOMENT_MAX are open ends */
	uint64_t lost;
	bool is_uncounted; /* more than `lost` may be missing */
	bool is_loss;	   /* a `lost` line told of it */
	char where[32];
};

/* Zeroed, it is empty. */
struct coverage {
	struct time_reader times;
	int64_t now;	     /* the time of the last line that had one, or 0 */
	int64_t wall_offset; /* its `time` minus its `ts` */
	bool has_wall_clock;

	struct table names, hosts; /* of the first few sessions */
	bool is_saved;		   /* some session is a replay or a snapshot, and so in no history */
	int64_t started;	   /* of the last session, or 0 */
	struct stretch *sessions;
	size_t session_count, session_capacity;

	struct hole holes[COVERAGE_HOLES_MAX];
	size_t hole_count;
	size_t open_count; /* at most so many end at the next line with a time */
	bool has_merged_holes;
};

/* Whether it counts lines that were thinned out of a flood. That leaves no hole. */
static inline bool line_is_thinning(const struct line *line)
{
	return line->type == LINE_LOST && text_is(line_string(line, "where"), "thinned") &&
	       line_integer(line, "count", -1) >= 0;
}

/* The nearest time that a page can show. */
int64_t coverage_clamp(__int128 time);

/* Takes every line, and returns its time, which is not negative. That is its `ts` if no line has a `time`. */
int64_t coverage_add(struct coverage *coverage, const struct line *line);

/* Call it after the last line. Without `has_losses`, other pieces have made good all that was lost. */
void coverage_finish(struct coverage *coverage, bool has_losses);

/* Members of a JSON object, each followed by a comma. Times count from `origin`. */
void coverage_write(const struct coverage *coverage, FILE *file, int64_t origin);
void coverage_release(struct coverage *coverage);
