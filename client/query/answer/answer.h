/* The answer to a question: it adds up tallies, and writes `row`, `gap`, `lost` and `end` lines. `trace`,
 * `follow` and `query` all use it, and docs/query.md says what the lines mean.
 *
 * Tallies are merged in the order of the stream, by one thread at a time. Its memory is bounded: see
 * interval.h. Running out of memory ends the program. All moments are those of proto/util/moment.h. */
#pragma once

#include "client/lib/read/series.h"
#include "client/query/answer/tally.h"

#include <stdio.h>

struct answer;

/* The question and `out` outlive the answer. */
struct answer *answer_new(const struct question *question, FILE *out);
void answer_free(struct answer *answer);

/* The window that was asked for, before the first merge. An open end is MOMENT_MIN or MOMENT_MAX. A `since`
 * means SERIES_FROM_MIDWAY for sessions that began before it, unless an origin is set afterwards. */
void answer_set_window(struct answer *answer, int64_t since, int64_t until);
void answer_set_origin(struct answer *answer, enum series_origin origin);
/* What to add to a `ts` for its `time`, for `lost` lines that come before any line that tells it. */
void answer_set_clock(struct answer *answer, int64_t offset);
/* A part of the window that is not on record and has no `lost` line. Tell it before merging later lines. */
void answer_add_unrecorded(struct answer *answer, int64_t since, int64_t until);

/* Empties the tally. It fails only if `out` does. */
int answer_merge(struct answer *answer, struct tally *tally, struct error *error);
/* For a live stream that has reached `moment`: writes the intervals of --every that have ended by then. */
void answer_advance(struct answer *answer, int64_t moment);
/* Writes the rest. `reason` is that of the `end` line. Fails with ERROR_PARAMS if the value of --sum or
 * --hist was never a number. */
int answer_finish(struct answer *answer, const char *reason, struct error *error);
