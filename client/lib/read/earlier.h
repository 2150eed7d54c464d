/* Counts each loss once when pieces of a stream (see pieces.h) report it in different ways.
 *
 * A subscriber that starts late gets the totals of the losses before its start, as `lost` lines without
 * `seq`. Another piece may hold the same losses as numbered `lost` lines, or in totals of its own. This
 * module works out what the totals add to the numbered lines, in whatever order the pieces come. A zeroed
 * struct is ready. */
#pragma once

#include "client/lib/read/loss.h"
#include "proto/stream/loss_kind.h"

struct earlier_total {
	uint64_t samples;
	bool uncounted;
	uint64_t before; /* it covers the lines before this `seq`; 0 while there is no total */
};

struct earlier {
	/* For each kind of loss: the largest total so far, and one that was just read and whose `before` the
	 * next numbered line will give. */
	struct earlier_total latest[LOSS_SUBSCRIBER], unplaced[LOSS_SUBSCRIBER];
	bool has_unplaced;
	struct numbered_loss *losses;
	size_t count, capacity;
};

/* `loss_kind_parse` for text that does not end in NUL. */
enum loss_kind loss_kind_of_text(struct text where);

/* A negative count is unknown. `earlier_add_total` returns false for a kind that has no totals. */
bool earlier_add_total(struct earlier *earlier, enum loss_kind kind, int64_t count, bool uncounted);
void earlier_add_numbered(struct earlier *earlier, enum loss_kind kind, int64_t count, uint64_t seq);

/* The totals just added precede line `seq`, which is UINT64_MAX if their piece has no more lines. */
void earlier_place(struct earlier *earlier, uint64_t seq);

/* Adds to `loss` what only the totals tell, and returns how many samples that is. */
uint64_t earlier_settle(struct earlier *earlier, struct loss *loss);
void earlier_release(struct earlier *earlier);
