/* The part of a query that depends on earlier lines: which session a line is of, whether it came before,
 * where in time a `lost` line lies, and what is not on record. It gets the blocks in order, one at a time. */
#pragma once

#include "client/lib/read/pieces.h"
#include "client/query/report.h"

/* Set the first three members, zero the rest, and call `sequence_start`. */
struct sequence {
	const struct query *query;
	struct report *report;
	bool has_pieces;

	struct scanner scanner;
	struct line_reader reader;
	struct pieces pieces;
	uint64_t line_number; /* in its file */
	uint64_t line_count;

	struct {
		bool is_open, has_ended;
		uint64_t id;
		int64_t started;     /* or MOMENT_MIN */
		uint64_t first_seq;  /* or 0 */
		bool is_placed;	     /* it is known where its record begins */
		bool is_rejoined;    /* its line has just come again */
		int64_t time;	     /* of the last line that had one, or MOMENT_MIN */
		int64_t wall_offset; /* `time` minus `ts`, or 0 */
	} session;
	int64_t recorded_until; /* MOMENT_MIN before anything was */

	/* The next line with a time that follows the current one in its block, once it has been looked for.
	 */
	const char *next_timed;
	int64_t next_time;

	/* `lost` lines of a reader that fell behind, which a later piece may make good. */
	struct held_miss *misses;
	size_t miss_count, miss_capacity;
};

void sequence_start(struct sequence *sequence);
void sequence_release(struct sequence *sequence);

/* Reports the run, and goes through the rest of the block line by line. It leaves the sieve empty. */
int sequence_take(struct sequence *sequence, struct sieve *sieve, const struct block *block, struct run *run,
		  struct error *error);
/* After the last block. It tells what is not on record after it, and ends the last session. */
int sequence_finish(struct sequence *sequence, struct sieve *sieve, const struct source *source,
		    struct error *error);
