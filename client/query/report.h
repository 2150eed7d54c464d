/* Writes what a query finds: the answer to its question, or else a stream of the selected lines. It is for
 * one thread at a time, which calls it in the order of the input. */
#pragma once

#include "client/lib/read/line.h"
#include "client/query/sieve.h"

#include <stdio.h>

/* Set the first two members, zero the rest, and call `report_start`. */
struct report {
	const struct query *query;
	FILE *out;

	struct answer *answer;
	/* A session with nothing in the window is left out, so its line waits for another. */
	char *session;
	bool session_is_written, wrote_any;
	char *end;		/* the session's own `end` line, if its totals are those of the report */
	uint64_t samples, lost; /* written for this session */
};

void report_start(struct report *report);
void report_release(struct report *report);

/* Empties the sieve. */
int report_take(struct report *report, struct sieve *sieve, struct error *error);

/* These two take the line that the sieve's picker is at. Before a `session` line, the sieve must hold no
 * lines. */
void report_session(struct report *report, struct sieve *sieve, const struct line *line);
void report_lost(struct report *report, struct sieve *sieve, const struct line *line);

/* Tells the wall clock's time minus `ts`, for a `lost` line that has no line with a time near it. */
void report_set_clock(struct report *report, int64_t offset);
/* The record lacks the first lines of this session. */
void report_begin_midway(struct report *report);
/* Tells of a time that is not on record, as far as it is in the window. The sieve is empty. */
void report_gap(struct report *report, int64_t since, int64_t until);
void report_keep_end(struct report *report, const struct line *line);
/* Ends the session. If `is_whole` and no `end` line was kept, it makes one. */
void report_end_session(struct report *report, bool is_whole, bool is_last);
int report_finish(struct report *report, const char *reason, struct error *error);
