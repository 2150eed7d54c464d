/* Puts streams together from pieces. A piece is a run of consecutive lines of one stream, such as the output
 * of one `follow`. Pieces may overlap and come in any order. This module lets each line through once, and
 * says at the end what is missing. A zeroed struct is ready.
 *
 * A line is identified by its stream and its `seq`. A `session` line says which stream follows. A piece
 * without one continues the stream before it; at the start of the input, it belongs to the first stream that
 * is named. */
#pragma once

#include "client/lib/read/loss.h"
#include "client/lib/read/overlap.h"
#include "client/lib/read/ranges.h"

struct pieces {
	struct table streams, recorders;
	struct stream *current;
	struct header *header; /* of a replay whose first line is still to come */
	struct overlap overlap;
	struct loss loss;
	uint32_t sessions;
	/* Of the last line that was let through. */
	const struct stream *last_stream;
	uint64_t last_seq;
	bool at_seam; /* a new piece has begun since that line */

	uint64_t repeats; /* the lines that were held back, other than `session` lines */
};

/* The next line is the first of a file. */
void pieces_begin_file(struct pieces *pieces);
/* False for a line that came before. Otherwise it sets the line's `session` and `after_gap`. */
bool pieces_take(struct pieces *pieces, struct line *line);
/* Lets consecutive lines through at once, none of them a `session`, `lost` or `end` line. False if they need
 * `pieces_take` one by one, as they do where any came before. */
bool pieces_take_range(struct pieces *pieces, struct range range);
/* Whether the current stream has had all these lines. */
bool pieces_have(const struct pieces *pieces, uint64_t first, uint64_t last);
/* Call it once, at the end. Returns a sentence about all that the input lacks, which the caller frees, or
 * NULL where it is whole. */
char *pieces_describe(struct pieces *pieces);
/* Instead of that: only what no `lost` line tells. `*has_holes` says whether numbered lines are missing. */
char *pieces_describe_faults(struct pieces *pieces, bool *has_holes);
void pieces_release(struct pieces *pieces);
