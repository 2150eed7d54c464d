/* Many rings as one source, in time order, read in place.
 *
 * Records are read in rounds. `merge_begin` reads every ring's head once, and the source then delivers the
 * records up to the horizon, a time a little in the past. Newer ones wait, because another CPU may still be
 * writing an older record. Each record must carry PERF_SAMPLE_IDENTIFIER and a time.
 *
 * A LOST record gets the time of the record before it, so that a gap is reported where it begins. */
#pragma once

#include "source/id_table.h"
#include "source/ring/ring.h"
#include "source/source.h"

struct durable;
struct merge;

/* Not a kernel record: the ring is read to its end, and was full enough that the kernel may have dropped
 * records without having had room for a LOST record yet. */
#define MERGE_RECORD_CHECK 0x10000
/* Not a kernel record: the ring held something that is no record, and was skipped up to its head. */
#define MERGE_RECORD_DAMAGE 0x10001

/* Where the latest record came from. */
struct merge_place {
	void *owner;	   /* as given for its ring */
	uint64_t position; /* in that ring */
	int32_t root;	   /* see `struct id_entry` */
};

/* It borrows `ids`. Returns NULL for lack of memory. */
struct merge *merge_new(const struct id_table *ids);
void merge_free(struct merge *merge);

/* Reads `ring` from `*tail` on, which `merge_save` keeps up to date. Both are borrowed. */
int merge_add_ring(struct merge *merge, const struct ring *ring, int cpu, uint64_t *tail, void *owner);

/* Ends the round and forgets the records that were read ahead. Call it whenever the ids change, at a time
 * when `merge_is_clean` is true. */
void merge_rewind(struct merge *merge);

struct source *merge_source(struct merge *merge);
const struct merge_place *merge_place(const struct merge *merge);

/* Begins a round, and returns its horizon: `slack` before `now`, or later if a ring is too full to wait. */
uint64_t merge_begin(struct merge *merge, uint64_t now, uint64_t slack);

/* Makes the source stop at `time`, which is at most the horizon. */
void merge_set_limit(struct merge *merge, uint64_t time);

/* Asks for a MERGE_RECORD_CHECK from each ring of at most `size` bytes, once it is read to its end. */
void merge_suspect(struct merge *merge, uint64_t size);

/* At a MERGE_RECORD_CHECK: whether that ring had less than `margin` bytes free when its head last moved. */
bool merge_was_full(const struct merge *merge, uint64_t margin);
/* At a MERGE_RECORD_CHECK: whether that ring has had room for any record ever since it was added. */
bool merge_always_had_room(const struct merge *merge);

/* Whether any ring holds unread bytes, or has a check due. */
bool merge_has_work(const struct merge *merge);

/* True if no ring has an unread record before one that was delivered, so the tails can be saved. Sorting by
 * time can leave such a record behind; the source then goes past its limit until it has delivered it. */
bool merge_is_clean(const struct merge *merge);

/* Call these when `merge_is_clean` is true. `merge_save` writes the tails to durable memory, before the
 * commit. `merge_publish` gives the space back to the kernel, after it. */
void merge_save(struct merge *merge, struct durable *durable);
void merge_publish(struct merge *merge);
