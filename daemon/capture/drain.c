#include "capture/drain.h"

#include "analyze/analysis.h"
#include "base/clock.h"
#include "durable/durable.h"
#include "enrich/tasks.h"
#include "source/ring/merge.h"
#include "stream/backlog.h"
#include "stream/encode/encode.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#define GAPS_MAX 1024U
#define CRASHES_TO_SKIP 2
#define RECORDS_PER_CLOCK_READ 128
#define CLOCK_STEP_MIN 100000 /* ns; less than that is the jitter of reading two clocks */
#define FULL_MARGIN 1024      /* a ring with less room than this has probably refused a record */

struct drain_state {
	struct output_totals totals;
	struct {
		uint64_t added, reported;
	} gap_counts;
	bool copies[RING_KINDS];
	struct gap gaps[GAPS_MAX];
	/* The record being handled, the one that the last crash was blamed on, and how often in a row. They
	 * are not in the undo log, because they must outlast the pass that a crash rolls back. */
	uint64_t current, blamed;
	uint32_t crashes;
};

DURABLE_LAYOUT(DURABLE_DRAIN, struct drain_state);

struct drain {
	struct drain_wiring wiring;
	struct drain_state *state;
	struct merge *merge;
	struct source *source;
	uint64_t poison; /* the record to skip, or 0 */

	bool in_round, last_round;
	uint64_t round_horizon, horizon;
	uint64_t tiny_rings_checked;
	size_t rings_followed;

	int64_t wall_offset;
	uint64_t wall_checked;
	/* After a step of the wall clock: `wall_offset` holds for records after this time. 0 once applied. */
	uint64_t wall_step_at;
};

size_t drain_durable_size(void)
{
	return sizeof(struct drain_state);
}

static void crash_blame(struct drain *drain, bool after_crash)
{
	struct drain_state *state = drain->state;

	if (after_crash && state->current) {
		state->crashes = state->current == state->blamed ? state->crashes + 1 : 1;
		state->blamed = state->current;
	}
	state->current = 0;
	drain->poison = state->crashes >= CRASHES_TO_SKIP ? state->blamed : 0;
}

struct drain *drain_new(const struct drain_wiring *wiring, bool after_crash)
{
	struct drain *drain = calloc(1, sizeof(*drain));

	if (!drain)
		return NULL;
	drain->wiring = *wiring;
	drain->state = durable_part(wiring->durable, DURABLE_DRAIN, sizeof(*drain->state));
	drain->merge = merge_new(wiring->ids);
	if (!drain->state || !drain->merge) {
		drain_free(drain);
		return NULL;
	}
	drain->source = merge_source(drain->merge);
	crash_blame(drain, after_crash);
	*output_totals(wiring->pipeline->output) = drain->state->totals;
	drain->wall_offset = clock_offset(CLOCK_REALTIME);
	drain->wall_checked = clock_now();
	encoder_set_wall_offset(wiring->pipeline->encoder, drain->wall_offset);
	return drain;
}

void drain_free(struct drain *drain)
{
	if (!drain)
		return;
	merge_free(drain->merge);
	free(drain);
}

int drain_add_ring(struct drain *drain, struct capture_ring *ring)
{
	return merge_add_ring(drain->merge, &ring->ring, ring->cpu, &ring->state->tail, ring);
}

int drain_follow(struct drain *drain, const struct capture *capture)
{
	merge_rewind(drain->merge);
	drain->in_round = false;
	for (; drain->rings_followed < capture_ring_count(capture); drain->rings_followed++) {
		struct capture_ring *ring = capture_ring_at(capture, drain->rings_followed);

		if (ring->kind != RING_RECORDER && drain_add_ring(drain, ring) < 0)
			return -ENOMEM;
	}
	return 0;
}

void drain_expect_copies(struct drain *drain, enum ring_kind kind)
{
	drain->state->copies[kind] = true;
}

bool drain_expects_copies(const struct drain *drain)
{
	return drain->state->copies[RING_SAMPLES];
}

void drain_commit(struct drain *drain)
{
	struct drain_state *state = drain->state;

	durable_touch(drain->wiring.durable, &state->totals, sizeof(state->totals));
	state->totals = *output_totals(drain->wiring.pipeline->output);
	merge_save(drain->merge, drain->wiring.durable);
	backlog_prepare(drain->wiring.backlog);
	durable_commit(drain->wiring.durable);
	backlog_publish(drain->wiring.backlog);
	merge_publish(drain->merge);
}

static const struct gap *gap_pending(const struct drain *drain)
{
	const struct drain_state *state = drain->state;

	return state->gap_counts.reported < state->gap_counts.added
		       ? &state->gaps[state->gap_counts.reported % GAPS_MAX]
		       : NULL;
}

static void gap_report(struct drain *drain)
{
	const struct gap *gap = gap_pending(drain);

	pipeline_lost(drain->wiring.pipeline,
		      &(struct loss){ gap->where, LOST_UNKNOWN, gap->cpu, gap->from, gap->until });
	if (gap->side_band_too)
		pipeline_lost_side_band(drain->wiring.pipeline, gap->from ? gap->from : gap->at, gap->at);
	durable_touch(drain->wiring.durable, &drain->state->gap_counts, sizeof(drain->state->gap_counts));
	drain->state->gap_counts.reported++;
}

void drain_add_gap(struct drain *drain, const struct gap *gap)
{
	struct drain_state *state = drain->state;
	struct gap *slot = &state->gaps[state->gap_counts.added % GAPS_MAX];

	if (state->gap_counts.added - state->gap_counts.reported == GAPS_MAX)
		gap_report(drain);
	durable_touch(drain->wiring.durable, &state->gap_counts, sizeof(state->gap_counts));
	durable_touch(drain->wiring.durable, slot, sizeof(*slot));
	state->gap_counts.added++;
	*slot = *gap;
}

/* The kernel reports the same drops twice, in LOST records and in each event's lost count, in either order.
 * So both are turned into a running total, and a line is written only for what exceeds the total reported. */
static void ring_report_loss(struct drain *drain, struct capture_ring *ring, uint64_t total, uint64_t from,
			     uint64_t until, const char *cause)
{
	struct loss loss = { LOSS_KERNEL, total - ring->state->reported, ring->cpu, from, until, cause };
	bool is_first = !ring->state->reported;
	char reason[64];

	if (total <= ring->state->reported)
		return;
	durable_touch(drain->wiring.durable, &ring->state->reported, sizeof(ring->state->reported));
	ring->state->reported = total;
	if (ring->kind == RING_SIDE_BAND) {
		snprintf(reason, sizeof(reason), "%" PRIu64 " side-band records", loss.count);
		loss.count = 0;
		loss.reason = reason;
		pipeline_lost_side_band(drain->wiring.pipeline, from, until);
	}
	if (ring->kind == RING_SAMPLES && drain->wiring.pairs_have_own_ring)
		output_lost(drain->wiring.pipeline->output, &loss);
	else
		pipeline_lost(drain->wiring.pipeline, &loss);
	/* That line covers the rest of the session, so one for each ring is enough. */
	if (ring->kind == RING_SIDE_BAND && is_first)
		pipeline_doubt_execs(drain->wiring.pipeline, from);
}

/* Reports by the events' own counters. Returns false where the kernel has none. */
static bool ring_count_loss(struct drain *drain, struct capture_ring *ring,
			    const struct source_record *source)
{
	uint64_t from = source->time;
	struct ring_losses lost;
	bool had_room;
	char reason[128];

	if (!drain->wiring.read_lost(drain->wiring.context, ring, &lost))
		return false;
	/* An overflow is announced in the ring, which may have been before this worker began. */
	had_room = source->header->type == MERGE_RECORD_CHECK && !ring->state->announced &&
		   merge_always_had_room(drain->merge);
	ring_report_loss(drain, ring, lost.certain, from, clock_now(),
			 had_room ? "the kernel dropped them although the ring had room" : NULL);
	if (lost.maybe_repeats <= ring->state->repeats_reported)
		return true;
	snprintf(reason, sizeof(reason),
		 "up to %" PRIu64 " more, of threads that began while their process was being attached",
		 lost.maybe_repeats - ring->state->repeats_reported);
	durable_touch(drain->wiring.durable, &ring->state->repeats_reported,
		      sizeof(ring->state->repeats_reported));
	ring->state->repeats_reported = lost.maybe_repeats;
	pipeline_lost(drain->wiring.pipeline,
		      &(struct loss){ LOSS_KERNEL, LOST_UNKNOWN, ring->cpu, from, clock_now(), reason });
	return true;
}

static void lost_record_handle(struct drain *drain, struct capture_ring *ring,
			       const struct source_record *source)
{
	bool counts_copies = ring_kind_streams_samples(ring->kind) && drain_expects_copies(drain);
	struct record record;

	if (counts_copies && ring_count_loss(drain, ring, source))
		return;
	if (counts_copies || !source->event || record_decode(source->event, source->header, &record) < 0) {
		pipeline_lost(drain->wiring.pipeline,
			      &(struct loss){ LOSS_KERNEL, LOST_UNKNOWN, ring->cpu, source->time });
		return;
	}
	durable_touch(drain->wiring.durable, &ring->state->announced, sizeof(ring->state->announced));
	ring->state->announced += record.lost.count;
	ring_report_loss(drain, ring, ring->state->announced, source->time, record.time, NULL);
}

static void ring_check(struct drain *drain, struct capture_ring *ring, const struct source_record *source)
{
	/* Before Linux 6.0 the kernel reports drops only with the next record that fits. After the last round
	 * none will come, so a full ring is reported as a loss without a count. */
	if (ring_count_loss(drain, ring, source) || !drain->last_round ||
	    !merge_was_full(drain->merge, FULL_MARGIN))
		return;
	pipeline_lost(drain->wiring.pipeline,
		      &(struct loss){ LOSS_KERNEL, ring->kind == RING_SIDE_BAND ? 0 : LOST_UNKNOWN, ring->cpu,
				      source->time, 0, "the ring was full at the end" });
	if (ring->kind == RING_SIDE_BAND)
		pipeline_doubt_execs(drain->wiring.pipeline, source->time);
}

/* Returns true if it skipped the record. The pass then ends, so that the skip is committed before another
 * record can crash the worker and take over the blame. */
static bool record_handle(struct drain *drain, const struct source_record *record,
			  const struct merge_place *place)
{
	struct capture_ring *ring = place->owner;
	uint64_t name = ((uint64_t)(ring->cpu * RING_KINDS + (int)ring->kind + 1) << 48) ^ place->position;

	if (name == drain->poison && record->header->type != MERGE_RECORD_CHECK) {
		pipeline_skip(drain->wiring.pipeline, record,
			      "a record that kept crashing the worker was skipped");
		return true;
	}
	*(volatile uint64_t *)&drain->state->current = name;
	if (drain->state->copies[ring->kind] && record->header->type != PERF_RECORD_LOST &&
	    duplicates_is_repeat(&ring->state->copies, drain->wiring.durable, drain->wiring.pipeline->tasks,
				 record, place->root))
		return false;
	switch (record->header->type) {
	case PERF_RECORD_SAMPLE:
		if (drain->wiring.before_sample)
			drain->wiring.before_sample(drain->wiring.context, record->time);
		pipeline_feed(drain->wiring.pipeline, record);
		break;
	case PERF_RECORD_LOST:
		lost_record_handle(drain, ring, record);
		break;
	case MERGE_RECORD_CHECK:
		ring_check(drain, ring, record);
		break;
	case MERGE_RECORD_DAMAGE:
		pipeline_lost(drain->wiring.pipeline,
			      &(struct loss){ LOSS_DECODER, LOST_UNKNOWN, ring->cpu, record->time, 0,
					      "the ring held bytes that are no record" });
		break;
	default:
		pipeline_feed(drain->wiring.pipeline, record);
	}
	return false;
}

/* Returns whether it got to the source's limit. */
static bool records_handle(struct drain *drain, uint64_t deadline)
{
	const struct merge_place *place = merge_place(drain->merge);
	struct source_record record;
	unsigned int count = 0, check_mask = drain->wiring.pipeline->stacks ? 0 : 7;
	bool enough = false;

	while (drain->source->next(drain->source, &record)) {
		enough |= record_handle(drain, &record, place);
		/* A sample without a stack adds little to backlog and undo log: check every eighth. */
		if (record.header->type != PERF_RECORD_SAMPLE || (++count & check_mask) == 0)
			enough |= backlog_wants_publishing(drain->wiring.backlog) ||
				  durable_is_full(drain->wiring.durable);
		if (record.header->type != PERF_RECORD_SAMPLE || count % RECORDS_PER_CLOCK_READ == 0)
			enough |= clock_now() > deadline;
		if (enough && merge_is_clean(drain->merge))
			break;
	}
	*(volatile uint64_t *)&drain->state->current = 0;
	return !enough;
}

/* Notices a step of the wall clock. It came after the last check, so earlier records keep the old offset. */
static void wall_clock_check(struct drain *drain, uint64_t now)
{
	int64_t offset = clock_offset(CLOCK_REALTIME);

	if (llabs(offset - drain->wall_offset) >= CLOCK_STEP_MIN) {
		drain->wall_offset = offset;
		drain->wall_step_at = drain->wall_checked;
	}
	drain->wall_checked = now;
}

static void round_begin(struct drain *drain, uint64_t now, uint64_t limit)
{
	wall_clock_check(drain, now);
	drain->last_round = limit == DRAIN_EVERYTHING;
	if (drain->last_round || !drain->tiny_rings_checked) {
		merge_suspect(drain->merge, UINT64_MAX);
		drain->tiny_rings_checked = now;
	} else if (now - drain->tiny_rings_checked >= NS_PER_SECOND) {
		/* A ring smaller than the largest record can drop one while it looks empty. */
		merge_suspect(drain->merge, RING_RECORD_MAX);
		drain->tiny_rings_checked = now;
	}
	drain->round_horizon = merge_begin(drain->merge, now, drain->last_round ? 0 : DRAIN_SLACK);
	if (limit)
		drain->round_horizon = drain->last_round ? limit : MIN(drain->round_horizon, limit);
	drain->in_round = true;
}

/* Returns whether the round is over. */
static bool round_continue(struct drain *drain, uint64_t deadline)
{
	for (;;) {
		const struct gap *gap = gap_pending(drain);
		uint64_t limit = MIN(drain->round_horizon, gap ? gap->at : UINT64_MAX);

		limit = MIN(limit, drain->wall_step_at ? drain->wall_step_at : UINT64_MAX);
		merge_set_limit(drain->merge, limit);
		if (!records_handle(drain, deadline))
			return false;
		if (drain->wall_step_at == limit) {
			encoder_set_wall_offset(drain->wiring.pipeline->encoder, drain->wall_offset);
			drain->wall_step_at = 0;
		} else if (gap && gap->at == limit) {
			gap_report(drain);
		} else {
			return true;
		}
	}
}

bool drain_pass(struct drain *drain, uint64_t limit)
{
	struct analysis *analysis = drain->wiring.pipeline->analysis;
	uint64_t now = clock_now();

	if (!drain->in_round || (limit == DRAIN_EVERYTHING && !drain->last_round))
		round_begin(drain, now, limit);
	if (round_continue(drain, now + drain->wiring.pass_ns)) {
		drain->in_round = false;
		drain->horizon = MAX(drain->horizon, MIN(drain->round_horizon, now));
		if (analysis && !drain->last_round)
			analysis_advance(analysis, drain->horizon);
	}
	drain_commit(drain);
	return drain->in_round;
}

bool drain_has_work(const struct drain *drain)
{
	return drain->in_round || gap_pending(drain) || merge_has_work(drain->merge);
}

uint64_t drain_horizon(const struct drain *drain)
{
	return drain->horizon;
}
