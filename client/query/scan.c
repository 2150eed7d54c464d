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
#define THREADS_MAX 16
/* After this long, whoever watches the progress is told of a value that no line has had yet. */
#define DOUBT_MS 1000

struct scan {
	struct screen *screen;

	pthread_mutex_t source_lock;
	struct source *source;
	uint64_t blocks_given;
	atomic_bool is_over;

	/* Only the thread whose block is next may use what follows. */
	pthread_mutex_t turn_lock;
	pthread_cond_t turn_changed;
	uint64_t blocks_done;
	struct sequence sequence;
	struct report report;
	struct vocabulary *vocabulary; /* of all threads, until `doubt_ms` */
	uint64_t doubt_ms;
	bool failed;
	struct error error;
};

struct worker {
	struct scan *scan;
	pthread_t thread;
	struct sieve sieve;
	struct block block;
};

static void turn_wait(struct scan *scan, uint64_t turn)
{
	pthread_mutex_lock(&scan->turn_lock);
	while (scan->blocks_done != turn)
		pthread_cond_wait(&scan->turn_changed, &scan->turn_lock);
	pthread_mutex_unlock(&scan->turn_lock);
}

static void turn_pass_on(struct scan *scan)
{
	pthread_mutex_lock(&scan->turn_lock);
	scan->blocks_done++;
	pthread_cond_broadcast(&scan->turn_changed);
	pthread_mutex_unlock(&scan->turn_lock);
}

/* Returns as `source_next` does. A failure takes a turn too, so that what precedes it is reported. */
static int block_fetch(struct worker *worker, uint64_t *turn, struct error *error)
{
	struct scan *scan = worker->scan;
	int result;

	pthread_mutex_lock(&scan->source_lock);
	result = scan->is_over ? 0 : source_next(scan->source, &worker->block, error);
	if (result)
		*turn = scan->blocks_given++;
	if (result <= 0)
		scan->is_over = true;
	pthread_mutex_unlock(&scan->source_lock);
	return result;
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

static void *worker_run(void *context)
{
	struct worker *worker = context;
	struct scan *scan = worker->scan;
	struct error error;
	struct run run;
	uint64_t turn;

	for (int result; (result = block_fetch(worker, &turn, &error));) {
		if (result > 0) {
			block_unpack(&worker->block);
			sieve_take_run(&worker->sieve, &worker->block, source_has_pieces(scan->source), &run);
		}
		turn_wait(scan, turn);
		if (result > 0 && !scan->failed) {
			result = sequence_take(&scan->sequence, &worker->sieve, &worker->block, &run, &error);
			values_doubt(scan, worker->sieve.vocabulary);
			screen_advance(scan->screen, worker->block.percent);
		}
		if (result < 0 && !scan->failed) {
			scan->is_over = scan->failed = true;
			scan->error = error;
		}
		turn_pass_on(scan);
	}
	return NULL;
}

/* A pipe is read by one thread, as a second could be waiting for it when the first fails. Otherwise there is
 * a spare one, which works while another waits for its turn. */
static size_t thread_count(const struct source *source)
{
	cpu_set_t cpus;

	if (source->files && source->files->has_pipes)
		return 1;
	if (sched_getaffinity(0, sizeof(cpus), &cpus) < 0)
		return THREADS_MAX;
	return (size_t)MIN(CPU_COUNT(&cpus) + 1, THREADS_MAX);
}

/* Fewer threads than were wished for only take longer. */
static void workers_run(struct worker *workers, size_t count)
{
	size_t started = 1;

	while (started < count &&
	       pthread_create(&workers[started].thread, NULL, worker_run, &workers[started]) == 0)
		started++;
	worker_run(&workers[0]);
	for (size_t i = 1; i < started; i++) {
		pthread_join(workers[i].thread, NULL);
		vocabulary_merge(workers[0].sieve.vocabulary, workers[i].sieve.vocabulary);
	}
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
static int vocabulary_complete(struct worker *worker, struct error *error)
{
	const struct source *scanned = worker->scan->source;
	struct table events = { 0 };
	struct source source = { .files = scanned->files,
				 .past = scanned->past,
				 .wants = frame_has_new_event,
				 .context = &events,
				 .only_frames = true,
				 .input.signal_fd = -1 };
	struct sieve *sieve = &worker->sieve;
	int result = scanned->passed_any;

	source_start(&source);
	while (result > 0 && !vocabulary_is_settled(sieve->vocabulary) &&
	       (result = source_next(&source, &worker->block, error)) > 0) {
		block_unpack(&worker->block);
		for (struct text lines = worker->block.lines; lines.size;)
			if (picker_next(sieve->picker, &lines))
				vocabulary_learn(sieve->vocabulary, sieve->picker);
	}
	source_release(&source);
	table_release(&events);
	return result < 0 ? -1 : 0;
}

static int scan_finish(struct scan *scan, struct worker *worker, struct error *error)
{
	struct error remark;

	screen_clear(scan->screen);
	if (scan->failed) {
		*error = scan->error;
		return -1;
	}
	if (vocabulary_complete(worker, error) < 0 || vocabulary_check(worker->sieve.vocabulary, error) < 0 ||
	    sequence_finish(&scan->sequence, &worker->sieve, scan->source, error) < 0)
		return -1;
	if (vocabulary_remark(worker->sieve.vocabulary, &remark) < 0)
		text_complain("%s", remark.message);
	return report_finish(&scan->report, scan->source->input.interrupted ? "stopped" : "eof", error);
}

int scan_run(const struct query *query, struct source *source, struct screen *screen, struct error *error)
{
	struct scan scan = {
		.screen = screen,
		.source_lock = PTHREAD_MUTEX_INITIALIZER,
		.source = source,
		.turn_lock = PTHREAD_MUTEX_INITIALIZER,
		.turn_changed = PTHREAD_COND_INITIALIZER,
		.sequence = { .query = query,
			      .report = &scan.report,
			      .has_pieces = source_has_pieces(source) },
		.report = { .query = query, .out = screen->out },
		.vocabulary =
			vocabulary_new(query->picks, query->where, query->globs.items, query->globs.count),
		.doubt_ms = screen->progress == PROGRESS_NEVER ? 0 : monotonic_ms() + DOUBT_MS,
	};
	size_t count = thread_count(source);
	struct worker *workers = memory_zeroed(count * sizeof(*workers));
	struct sieve frame_sieve;
	int result;

	sieve_init(&frame_sieve, query);
	source->wants = sieve_wants_frame;
	source->context = &frame_sieve;
	source_start(source);
	sequence_start(&scan.sequence);
	report_start(&scan.report);
	for (size_t i = 0; i < count; i++) {
		workers[i].scan = &scan;
		sieve_init(&workers[i].sieve, query);
	}
	workers_run(workers, count);
	result = scan_finish(&scan, &workers[0], error);

	for (size_t i = 0; i < count; i++) {
		sieve_release(&workers[i].sieve);
		block_release(&workers[i].block);
	}
	free(workers);
	vocabulary_free(scan.vocabulary);
	sieve_release(&frame_sieve);
	source->context = NULL;
	sequence_release(&scan.sequence);
	report_release(&scan.report);
	return result;
}
