/* Reads a session's rings in time order, through a pipeline into a backlog, and accounts for every loss.
 *
 * A round reads all rings up to one point in time, its horizon. That lies DRAIN_SLACK in the past, so that
 * records from slower CPUs have arrived. A round is done in one or more passes, each of limited length.
 *
 * Each pass is one transaction: the lines, the ring tails, the totals and whatever the stages keep are
 * committed together, and only then shown to readers and to the kernel. A worker that dies loses the pass,
 * and the next one does it again. One thread at a time uses a drain. */
#pragma once

#include "capture/capture.h"

struct backlog;
struct drain;

/* How long a record may take from its time stamp into its ring before it counts as late. */
#define DRAIN_SLACK (10 * UINT64_C(1000000))

/* Everything is borrowed. */
struct drain_wiring {
	struct durable *durable;
	struct backlog *backlog;
	struct pipeline *pipeline;
	const struct id_table *ids;
	uint64_t pass_ns; /* a pass stops after about this long */
	/* The kernel's count of a ring's dropped records; see `capture_read_lost`. */
	bool (*read_lost)(void *context, const struct capture_ring *ring, struct ring_losses *lost);
	/* Lets a producer with buffers of its own write its earlier lines first. May be NULL. */
	void (*before_sample)(void *context, uint64_t time);
	void *context;
	bool pairs_have_own_ring; /* a loss in RING_SAMPLES costs them no event, so they stay open */
};

size_t drain_durable_size(void);

/* Takes one part of the durable memory. `after_crash` says that the last worker crashed. The record that it
 * was handling is blamed, and is skipped if that happens twice. Returns NULL for lack of memory. */
struct drain *drain_new(const struct drain_wiring *wiring, bool after_crash);
void drain_free(struct drain *drain);

/* The ring is borrowed. */
int drain_add_ring(struct drain *drain, struct capture_ring *ring);

/* Call it after `capture_index`. It starts the round again, and adds the rings that are new. */
int drain_follow(struct drain *drain, const struct capture *capture);

/* From now on some threads may have two copies of the events that write to this kind of ring, so repeats are
 * dropped; see capture/inherited_duplicates.h. `drain_expects_copies` tells whether this was called for
 * RING_SAMPLES, in which case a recorder's rings have repeats too. */
void drain_expect_copies(struct drain *drain, enum ring_kind kind);
bool drain_expects_copies(const struct drain *drain);

/* A stretch of time for which samples are missing, in a number that cannot be known. */
struct gap {
	enum loss_kind where;
	int32_t cpu;   /* or -1 */
	uint64_t from; /* or 0 */
	uint64_t until;
	uint64_t at; /* its `lost` line follows the records up to this time */
	bool side_band_too;
};

void drain_add_gap(struct drain *drain, const struct gap *gap);

/* Whether a pass would find a record or a gap. */
bool drain_has_work(const struct drain *drain);

#define DRAIN_EVERYTHING UINT64_MAX

/* Handles records that are old enough, but none after `limit`, which may be 0 for no limit. DRAIN_EVERYTHING
 * is for when the events are disabled: it waits for nothing, and asks the kernel for each ring's losses.
 * Returns whether there is more to do at once. */
bool drain_pass(struct drain *drain, uint64_t limit);

/* Every record up to this time has been handled, unless it came late. */
uint64_t drain_horizon(const struct drain *drain);

/* Commits what was written or changed between passes. */
void drain_commit(struct drain *drain);
