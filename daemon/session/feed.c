#include "session/feed.h"

#include "analyze/analysis.h"
#include "base/clock.h"
#include "durable/durable.h"
#include "enrich/tasks.h"
#include "source/ring/merge.h"
#include "stream/backlog.h"
#include "stream/encode/encode.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define GAPS_MAX 1024U
#define CRASHES_TO_SKIP 2
#define RECORDS_PER_CLOCK_READ 128
#define CLOCK_STEP_MIN 100000 /* ns; less than that is the jitter of reading two clocks */
#define FULL_MARGIN 1024      /* a ring with less room than this has probably refused a record */

struct feed_state {
	struct output_totals totals;
	struct {
		uint64_t added, reported;
	} gap_counts;
	bool copies[RING_KINDS];
	struct gap gaps[GAPS_MAX];
	/* These are never rolled back: they are about the pass that was lost. */
	uint64_t current, blamed;
	uint32_t crashes;
};

struct feed {
	struct feed_wiring wiring;
	struct feed_state *state;
	struct merge *merge;
	struct source *source;
	uint64_t poison; /* the record to skip, or 0 */

	bool in_round, last_round;
	uint64_t round_horizon, horizon;
	uint64_t tiny_rings_checked;

	int64_t wall_offset;
	uint64_t wall_checked;
	uint64_t wall_step_at; /* the offset is `wall_offset` for records after this time; 0 once that is
				  applied */
};

size_t feed_durable_size(void)
{
	return sizeof(struct feed_state);
}

static void feed_blame(struct feed *feed, bool after_crash)
{
	struct feed_state *state = feed->state;

	if (after_crash && state->current) {
		state->crashes = state->current == state->blamed ? state->crashes + 1 : 1;
		state->blamed = state->current;
	}
	state->current = 0;
	feed->poison = state->crashes >= CRASHES_TO_SKIP ? state->blamed : 0;
}

struct feed *feed_new(const struct feed_wiring *wiring, bool after_crash)
{
	struct feed *feed = calloc(1, sizeof(*feed));

	if (!feed)
		return NULL;
	feed->wiring = *wiring;
	feed->state = durable_part(wiring->durable, sizeof(*feed->state));
	feed->merge = merge_new(wiring->bindings);
	if (!feed->state || !feed->merge) {
		feed_free(feed);
		return NULL;
	}
	feed->source = merge_source(feed->merge);
	feed_blame(feed, after_crash);
	*output_totals(wiring->pipeline->output) = feed->state->totals;
	feed->wall_offset = clock_offset(CLOCK_REALTIME);
	feed->wall_checked = clock_now();
	encoder_set_wall_offset(wiring->pipeline->encoder, feed->wall_offset);
	return feed;
}

void feed_free(struct feed *feed)
{
	if (!feed)
		return;
	merge_free(feed->merge);
	free(feed);
}

int feed_add_ring(struct feed *feed, struct capture_ring *ring)
{
	return merge_add_ring(feed->merge, &ring->ring, ring->cpu, &ring->book->tail, ring);
}

void feed_rewind(struct feed *feed)
{
	merge_rewind(feed->merge);
	feed->in_round = false;
}

void feed_expect_copies(struct feed *feed, enum ring_kind kind)
{
	feed->state->copies[kind] = true;
}

bool feed_expects_copies(const struct feed *feed)
{
	return feed->state->copies[RING_SAMPLES];
}

void feed_commit(struct feed *feed)
{
	struct feed_state *state = feed->state;

	durable_touch(feed->wiring.durable, &state->totals, sizeof(state->totals));
	state->totals = *output_totals(feed->wiring.pipeline->output);
	merge_save(feed->merge, feed->wiring.durable);
	backlog_prepare(feed->wiring.backlog);
	durable_commit(feed->wiring.durable);
	backlog_publish(feed->wiring.backlog);
	merge_publish(feed->merge);
}

static const struct gap *gap_pending(const struct feed *feed)
{
	const struct feed_state *state = feed->state;

	return state->gap_counts.reported < state->gap_counts.added
		       ? &state->gaps[state->gap_counts.reported % GAPS_MAX]
		       : NULL;
}

static void gap_report(struct feed *feed)
{
	const struct gap *gap = gap_pending(feed);

	pipeline_lost(feed->wiring.pipeline,
		      &(struct loss){ gap->where, LOST_UNKNOWN, gap->cpu, gap->from, gap->until });
	if (gap->side_band_too)
		pipeline_lost_side_band(feed->wiring.pipeline, gap->from ? gap->from : gap->at, gap->at);
	durable_touch(feed->wiring.durable, &feed->state->gap_counts, sizeof(feed->state->gap_counts));
	feed->state->gap_counts.reported++;
}

void feed_add_gap(struct feed *feed, const struct gap *gap)
{
	struct feed_state *state = feed->state;
	struct gap *slot = &state->gaps[state->gap_counts.added % GAPS_MAX];

	if (state->gap_counts.added - state->gap_counts.reported == GAPS_MAX)
		gap_report(feed);
	durable_touch(feed->wiring.durable, &state->gap_counts, sizeof(state->gap_counts));
	durable_touch(feed->wiring.durable, slot, sizeof(*slot));
	state->gap_counts.added++;
	*slot = *gap;
}

/* LOST records and the events' own counters tell of the same drops, and either may tell first. So each gives
 * a total, and only what goes beyond the total reported so far is new. */
static void ring_report_loss(struct feed *feed, struct capture_ring *ring, uint64_t total, uint64_t from,
			     uint64_t until)
{
	struct loss loss = { LOSS_KERNEL, total - ring->book->reported, ring->cpu, from, until };
	bool is_first = !ring->book->reported;
	char reason[64];

	if (total <= ring->book->reported)
		return;
	durable_touch(feed->wiring.durable, &ring->book->reported, sizeof(ring->book->reported));
	ring->book->reported = total;
	if (ring->kind == RING_SIDE_BAND) {
		snprintf(reason, sizeof(reason), "%" PRIu64 " side-band records", loss.count);
		loss.count = 0;
		loss.reason = reason;
		pipeline_lost_side_band(feed->wiring.pipeline, from, until);
	}
	pipeline_lost(feed->wiring.pipeline, &loss);
	/* The doubt has no end, so it need not be told again. */
	if (ring->kind == RING_SIDE_BAND && is_first)
		pipeline_doubt_execs(feed->wiring.pipeline, from);
}

/* Reports by the events' own counters. Returns false where the kernel has none. */
static bool ring_count_loss(struct feed *feed, struct capture_ring *ring, uint64_t from)
{
	struct ring_losses lost;
	char reason[128];

	if (!feed->wiring.read_lost(feed->wiring.context, ring, &lost))
		return false;
	ring_report_loss(feed, ring, lost.certain, from, clock_now());
	if (lost.doubtful <= ring->book->doubted)
		return true;
	snprintf(reason, sizeof(reason),
		 "up to %" PRIu64 " more, of threads that began while their process was being attached",
		 lost.doubtful - ring->book->doubted);
	durable_touch(feed->wiring.durable, &ring->book->doubted, sizeof(ring->book->doubted));
	ring->book->doubted = lost.doubtful;
	pipeline_lost(feed->wiring.pipeline,
		      &(struct loss){ LOSS_KERNEL, LOST_UNKNOWN, ring->cpu, from, clock_now(), reason });
	return true;
}

static void feed_lost_record(struct feed *feed, struct capture_ring *ring, const struct source_record *source)
{
	bool counts_copies = ring->kind == RING_SAMPLES && feed_expects_copies(feed);
	struct record record;

	if (counts_copies && ring_count_loss(feed, ring, source->time))
		return;
	if (counts_copies || !source->event || record_decode(source->event, source->header, &record) < 0) {
		pipeline_lost(feed->wiring.pipeline,
			      &(struct loss){ LOSS_KERNEL, LOST_UNKNOWN, ring->cpu, source->time });
		return;
	}
	durable_touch(feed->wiring.durable, &ring->book->announced, sizeof(ring->book->announced));
	ring->book->announced += record.lost.count;
	ring_report_loss(feed, ring, ring->book->announced, source->time, record.time);
}

static void feed_check_ring(struct feed *feed, struct capture_ring *ring, const struct source_record *source)
{
	/* Before Linux 6.0 only a LOST record tells, and after the last round none can follow. */
	if (ring_count_loss(feed, ring, source->time) || !feed->last_round ||
	    !merge_was_full(feed->merge, FULL_MARGIN))
		return;
	pipeline_lost(feed->wiring.pipeline,
		      &(struct loss){ LOSS_KERNEL, ring->kind == RING_SAMPLES ? LOST_UNKNOWN : 0, ring->cpu,
				      source->time, 0, "the ring was full at the end" });
	if (ring->kind == RING_SIDE_BAND)
		pipeline_doubt_execs(feed->wiring.pipeline, source->time);
}

/* Returns true where it skipped the record, which should be committed before another can crash the worker. */
static bool feed_record(struct feed *feed, const struct source_record *record,
			const struct merge_place *place)
{
	struct capture_ring *ring = place->owner;
	uint64_t name = ((uint64_t)(ring->cpu * RING_KINDS + (int)ring->kind + 1) << 48) ^ place->position;

	if (name == feed->poison && record->header->type != MERGE_RECORD_CHECK) {
		pipeline_skip(feed->wiring.pipeline, record,
			      "a record that kept crashing the worker was skipped");
		return true;
	}
	*(volatile uint64_t *)&feed->state->current = name;
	if (feed->state->copies[ring->kind] && record->header->type != PERF_RECORD_LOST &&
	    copies_is_repeat(&ring->book->copies, feed->wiring.durable, feed->wiring.pipeline->tasks, record,
			     place->root))
		return false;
	switch (record->header->type) {
	case PERF_RECORD_SAMPLE:
		if (feed->wiring.before_sample)
			feed->wiring.before_sample(feed->wiring.context, record->time);
		pipeline_feed(feed->wiring.pipeline, record);
		break;
	case PERF_RECORD_LOST:
		feed_lost_record(feed, ring, record);
		break;
	case MERGE_RECORD_CHECK:
		feed_check_ring(feed, ring, record);
		break;
	case MERGE_RECORD_DAMAGE:
		pipeline_lost(feed->wiring.pipeline,
			      &(struct loss){ LOSS_DECODER, LOST_UNKNOWN, ring->cpu, record->time, 0,
					      "the ring held bytes that are no record" });
		break;
	default:
		pipeline_feed(feed->wiring.pipeline, record);
	}
	return false;
}

/* Returns whether it got to the source's limit. */
static bool feed_records(struct feed *feed, uint64_t deadline)
{
	const struct merge_place *place = merge_place(feed->merge);
	struct source_record record;
	unsigned int count = 0, look_mask = feed->wiring.pipeline->stacks ? 0 : 7;
	bool enough = false;

	while (feed->source->next(feed->source, &record)) {
		enough |= feed_record(feed, &record, place);
		/* A plain sample is quick, and adds little to the backlog and to the undo log. */
		if (record.header->type != PERF_RECORD_SAMPLE || (++count & look_mask) == 0)
			enough |= backlog_wants_publishing(feed->wiring.backlog) ||
				  durable_is_full(feed->wiring.durable);
		if (record.header->type != PERF_RECORD_SAMPLE || count % RECORDS_PER_CLOCK_READ == 0)
			enough |= clock_now() > deadline;
		if (enough && merge_is_clean(feed->merge))
			break;
	}
	*(volatile uint64_t *)&feed->state->current = 0;
	return !enough;
}

/* The clock stepped at some moment since the last look. Records from before that look keep the old offset. */
static void wall_clock_look(struct feed *feed, uint64_t now)
{
	int64_t offset = clock_offset(CLOCK_REALTIME);

	if (llabs(offset - feed->wall_offset) >= CLOCK_STEP_MIN) {
		feed->wall_offset = offset;
		feed->wall_step_at = feed->wall_checked;
	}
	feed->wall_checked = now;
}

static void round_begin(struct feed *feed, uint64_t now, uint64_t limit)
{
	wall_clock_look(feed, now);
	feed->last_round = limit == FEED_EVERYTHING;
	if (feed->last_round || !feed->tiny_rings_checked) {
		merge_suspect(feed->merge, UINT64_MAX);
		feed->tiny_rings_checked = now;
	} else if (now - feed->tiny_rings_checked >= NS_PER_SECOND) {
		/* A record can be larger than such a ring, and be dropped without moving its head. */
		merge_suspect(feed->merge, RING_RECORD_MAX);
		feed->tiny_rings_checked = now;
	}
	feed->round_horizon = merge_begin(feed->merge, now, feed->last_round ? 0 : FEED_SLACK);
	if (limit)
		feed->round_horizon = feed->last_round ? limit : MIN(feed->round_horizon, limit);
	feed->in_round = true;
}

/* Returns whether the round is over. */
static bool round_continue(struct feed *feed, uint64_t deadline)
{
	for (;;) {
		const struct gap *gap = gap_pending(feed);
		uint64_t limit = MIN(feed->round_horizon, gap ? gap->at : UINT64_MAX);

		limit = MIN(limit, feed->wall_step_at ? feed->wall_step_at : UINT64_MAX);
		merge_set_limit(feed->merge, limit);
		if (!feed_records(feed, deadline))
			return false;
		if (feed->wall_step_at == limit) {
			encoder_set_wall_offset(feed->wiring.pipeline->encoder, feed->wall_offset);
			feed->wall_step_at = 0;
		} else if (gap && gap->at == limit) {
			gap_report(feed);
		} else {
			return true;
		}
	}
}

bool feed_pass(struct feed *feed, uint64_t limit)
{
	struct analysis *analysis = feed->wiring.pipeline->analysis;
	uint64_t now = clock_now();

	if (!feed->in_round || (limit == FEED_EVERYTHING && !feed->last_round))
		round_begin(feed, now, limit);
	if (round_continue(feed, now + feed->wiring.pass_ns)) {
		feed->in_round = false;
		feed->horizon = MAX(feed->horizon, MIN(feed->round_horizon, now));
		if (analysis && !feed->last_round)
			analysis_advance(analysis, feed->horizon);
	}
	feed_commit(feed);
	return feed->in_round;
}

bool feed_has_work(const struct feed *feed)
{
	return feed->in_round || gap_pending(feed) || merge_has_work(feed->merge);
}

uint64_t feed_horizon(const struct feed *feed)
{
	return feed->horizon;
}
