#include "client/query/scan.h"

#include "client/query/sequence.h"
#include "proto/util/quantity.h"
#include "proto/util/text.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/param.h>

/* Each holds a block, and what was selected from it: about 3 MB. */
#define SLOTS_MAX 16
/* After this long, whoever watches the progress is told of a value that no line has had yet. */
#define DOUBT_MS 1000

struct slot {
	struct sieve sieve;
	struct block block;
	struct run run;
	int result; /* of `source_next` */
	struct error error;
	bool is_sifted;
};

/* Blocks take the slots in turn. Any thread sifts any block, and they are reported in their order. A thread
 * whose block is not the next leaves it in its slot and takes another, so that no core waits. */
struct scan {
	struct screen *screen;
	struct slot *slots;
	size_t slot_count;

	pthread_mutex_t source_lock;
	struct source *source;
	uint64_t blocks_given;
	atomic_bool is_over;

	pthread_mutex_t order_lock; /* also guards `is_sifted` */
	pthread_cond_t slot_freed;
	uint64_t blocks_done;
	bool is_reporting;

	/* Only the thread that set `is_reporting` may use what follows. */
	struct sequence sequence;
	struct report report;
	struct vocabulary *vocabulary; /* of all slots, until `doubt_ms` */
	uint64_t doubt_ms;
	bool failed;
	struct error error;
};

/* Returns NULL at the end. A failure takes a slot too, so that what precedes it is reported. */
static struct slot *slot_fill(struct scan *scan)
{
	struct slot *slot;

	pthread_mutex_lock(&scan->source_lock);
	pthread_mutex_lock(&scan->order_lock);
	while (scan->blocks_given - scan->blocks_done == scan->slot_count)
		pthread_cond_wait(&scan->slot_freed, &scan->order_lock);
	pthread_mutex_unlock(&scan->order_lock);
	slot = &scan->slots[scan->blocks_given % scan->slot_count];
	slot->result = scan->is_over ? 0 : source_next(scan->source, &slot->block, &slot->error);
	if (slot->result <= 0)
		scan->is_over = true;
	if (slot->result)
		scan->blocks_given++;
	else
		slot = NULL;
	pthread_mutex_unlock(&scan->source_lock);
	return slot;
}

static void values_doubt(struct scan *scan, const struct vocabulary *vocabulary)
{
	struct error error;

	if (!scan->doubt_ms)
		return;
	vocabulary_merge(scan->vocabulary, vocabulary);
	if (monotonic_ms() < scan->doubt_ms)
		return;
	scan->doubt_ms = 0;
	if (vocabulary_check(scan->vocabulary, &error) == 0 &&
	    vocabulary_remark(scan->vocabulary, &error) == 0)
		return;
	screen_clear(scan->screen);
	text_complain("so far, %s", error.message);
}

static void slot_report(struct scan *scan, struct slot *slot)
{
	if (scan->failed)
		return;
	if (slot->result > 0) {
		slot->result =
			sequence_take(&scan->sequence, &slot->sieve, &slot->block, &slot->run, &slot->error);
		values_doubt(scan, slot->sieve.vocabulary);
		screen_advance(scan->screen, slot->block.percent);
	}
	if (slot->result < 0) {
		scan->is_over = scan->failed = true;
		scan->error = slot->error;
	}
}

/* Reports every block that is due now, unless another thread is at it. */
static void slot_hand_in(struct scan *scan, struct slot *slot)
{
	pthread_mutex_lock(&scan->order_lock);
	slot->is_sifted = true;
	while (!scan->is_reporting &&
	       (slot = &scan->slots[scan->blocks_done % scan->slot_count])->is_sifted) {
		scan->is_reporting = true;
		pthread_mutex_unlock(&scan->order_lock);
		slot_report(scan, slot);
		pthread_mutex_lock(&scan->order_lock);
		scan->is_reporting = slot->is_sifted = false;
		scan->blocks_done++;
		pthread_cond_signal(&scan->slot_freed);
	}
	pthread_mutex_unlock(&scan->order_lock);
}

static void *thread_run(void *context)
{
	struct scan *scan = context;

	for (struct slot *slot; (slot = slot_fill(scan));) {
		if (slot->result > 0) {
			block_unpack(&slot->block);
			sieve_take_run(&slot->sieve, &slot->block, source_has_pieces(scan->source),
				       &slot->run);
		}
		slot_hand_in(scan, slot);
	}
	return NULL;
}

/* A pipe is read by one thread, as a second could be waiting for it when the first fails. */
static size_t thread_count(const struct source *source)
{
	cpu_set_t cpus;

	if (source->files && source->files->has_pipes)
		return 1;
	if (sched_getaffinity(0, sizeof(cpus), &cpus) < 0)
		return SLOTS_MAX;
	return (size_t)MIN(CPU_COUNT(&cpus), SLOTS_MAX);
}

/* Fewer threads than were wished for only take longer. */
static void threads_run(struct scan *scan, size_t count)
{
	pthread_t others[SLOTS_MAX];
	size_t started = 0;

	while (started + 1 < count && pthread_create(&others[started], NULL, thread_run, scan) == 0)
		started++;
	thread_run(scan);
	while (started)
		pthread_join(others[--started], NULL);
	for (size_t i = 1; i < scan->slot_count; i++)
		vocabulary_merge(scan->slots[0].sieve.vocabulary, scan->slots[i].sieve.vocabulary);
}

static bool frame_has_new_event(void *context, const struct history_frame *frame)
{
	struct table *events = context;
	bool is_summary = frame->flags & HISTORY_SUMMARY;
	bool is_new = frame->flags & HISTORY_HAS_OTHER && !table_find(events, "", 0);

	if (is_new && !is_summary)
		table_add(events, "", 0, NULL);
	for (const char *event = NULL; (event = history_frame_next_event(frame, event));) {
		is_new |= !table_find(events, event, strlen(event));
		if (!is_summary)
			table_add_text(events, text_of(event), NULL);
	}
	return is_new || (frame->flags & HISTORY_ANY_EVENT && !(frame->flags & HISTORY_DAMAGED));
}

/* A field that the window lacks is no mistake if the frames that were left out have it. One frame for each
 * event tells. */
static int vocabulary_complete(const struct source *scanned, struct slot *slot, struct error *error)
{
	struct table events = { 0 };
	struct source source = { .files = scanned->files,
				 .past = scanned->past,
				 .wants = frame_has_new_event,
				 .context = &events,
				 .only_frames = true,
				 .input.signal_fd = -1 };
	struct sieve *sieve = &slot->sieve;
	int result = scanned->passed_any;

	source_start(&source);
	while (result > 0 && !vocabulary_is_settled(sieve->vocabulary) &&
	       (result = source_next(&source, &slot->block, error)) > 0) {
		block_unpack(&slot->block);
		for (struct text lines = slot->block.lines; lines.size;)
			if (picker_next(sieve->picker, &lines))
				vocabulary_learn(sieve->vocabulary, sieve->picker);
	}
	source_release(&source);
	table_release(&events);
	return result < 0 ? -1 : 0;
}

static int scan_finish(struct scan *scan, struct error *error)
{
	struct slot *slot = &scan->slots[0];
	struct error remark;

	screen_clear(scan->screen);
	if (scan->failed) {
		*error = scan->error;
		return -1;
	}
	if (vocabulary_complete(scan->source, slot, error) < 0 ||
	    vocabulary_check(slot->sieve.vocabulary, error) < 0 ||
	    sequence_finish(&scan->sequence, &slot->sieve, scan->source, error) < 0)
		return -1;
	if (vocabulary_remark(slot->sieve.vocabulary, &remark) < 0)
		text_complain("%s", remark.message);
	return report_finish(&scan->report, scan->source->input.interrupted ? "stopped" : "eof", error);
}

int scan_run(const struct query *query, struct source *source, struct screen *screen, struct error *error)
{
	size_t threads = thread_count(source), count = MIN(2 * threads - 1, SLOTS_MAX);
	struct scan scan = {
		.screen = screen,
		.slots = memory_zeroed(count * sizeof(struct slot)),
		.slot_count = count,
		.source_lock = PTHREAD_MUTEX_INITIALIZER,
		.source = source,
		.order_lock = PTHREAD_MUTEX_INITIALIZER,
		.slot_freed = PTHREAD_COND_INITIALIZER,
		.sequence = { .query = query,
			      .report = &scan.report,
			      .has_pieces = source_has_pieces(source) },
		.report = { .query = query, .out = screen->out },
		.vocabulary =
			vocabulary_new(query->picks, query->where, query->globs.items, query->globs.count),
		.doubt_ms = screen->progress == PROGRESS_NEVER ? 0 : monotonic_ms() + DOUBT_MS,
	};
	struct sieve frame_sieve;
	int result;

	sieve_init(&frame_sieve, query);
	source->wants = sieve_wants_frame;
	source->context = &frame_sieve;
	source_start(source);
	sequence_start(&scan.sequence);
	report_start(&scan.report);
	for (size_t i = 0; i < count; i++)
		sieve_init(&scan.slots[i].sieve, query);
	threads_run(&scan, threads);
	result = scan_finish(&scan, error);

	for (size_t i = 0; i < count; i++) {
		sieve_release(&scan.slots[i].sieve);
		block_release(&scan.slots[i].block);
	}
	free(scan.slots);
	vocabulary_free(scan.vocabulary);
	sieve_release(&frame_sieve);
	source->context = NULL;
	sequence_release(&scan.sequence);
	report_release(&scan.report);
	return result;
}
