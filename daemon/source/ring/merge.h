/* Many rings as one source, in time order, read in place.
 *
 * Reading goes in rounds. A round looks at every ring's head once, and gives the records up to a horizon a
 * little in the past, because a record may be stamped on one CPU and still be on its way while later ones
 * show on another. Each record must carry PERF_SAMPLE_IDENTIFIER and a time.
 *
 * A LOST record is given the time of the record before it, so that the reader hears of a gap where it begins.
 */
#pragma once

#include "source/ring/bindings.h"
#include "source/ring/ring.h"
#include "source/source.h"

struct durable;
struct merge;

/* Not a kernel record: the ring is read to its end, and was full enough that the kernel may have dropped
 * records without getting to say so. */
#define MERGE_RECORD_CHECK 0x10000
/* Not a kernel record: the ring held something that is no record, and was skipped up to its head. */
#define MERGE_RECORD_DAMAGE 0x10001

/* Where the latest record came from. */
struct merge_place {
	void *owner;	   /* as given for its ring */
	uint64_t position; /* in that ring */
	int32_t root;	   /* of its binding */
};

/* It borrows `bindings`. Returns NULL for lack of memory. */
struct merge *merge_new(const struct bindings *bindings);
void merge_free(struct merge *merge);

/* Reads `ring` from `*tail` on, which `merge_save` keeps up to date. Both are borrowed. */
int merge_add_ring(struct merge *merge, const struct ring *ring, int cpu, uint64_t *tail, void *owner);

/* Ends the round and forgets what was looked ahead at. Needed when the bindings change; it must be clean. */
void merge_rewind(struct merge *merge);

struct source *merge_source(struct merge *merge);
const struct merge_place *merge_place(const struct merge *merge);

/* Begins a round, and returns its horizon: `slack` before `now`, or less where a ring is too small to wait.
 */
uint64_t merge_begin(struct merge *merge, uint64_t now, uint64_t slack);

/* Makes the source stop at `time`, which is at most the horizon. */
void merge_set_limit(struct merge *merge, uint64_t time);

/* Asks for a MERGE_RECORD_CHECK from each ring of at most `size` bytes, once it is read to its end. */
void merge_suspect(struct merge *merge, uint64_t size);

/* At a MERGE_RECORD_CHECK: whether that ring had less than `margin` bytes free when its head last moved. */
bool merge_was_full(const struct merge *merge, uint64_t margin);

/* Whether any ring holds unread bytes, or has a check due. */
bool merge_has_work(const struct merge *merge);

/* Whether what was given so far is, for each ring, all that precedes some position. It is not while a record
 * that an interrupt overtook is still to come, and the source goes past its limit to get there. */
bool merge_is_clean(const struct merge *merge);

/* When it is clean: saves the tails, and then, after they are committed, gives the space back to the kernel.
 */
void merge_save(struct merge *merge, struct durable *durable);
void merge_publish(struct merge *merge);
