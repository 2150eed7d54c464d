#include "producer/thread_attach.h"

#include "durable/durable.h"
#include "enrich/tasks.h"
#include "producer/forks.h"
#include "producer/switching.h"
#include "proto/spec.h"
#include "stacks/stacks.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SCANS_MIN 8 /* are made even if they take longer than FORKS_PATIENCE */
/* How many scans in a row must find no new thread. A scan lists processes and then threads. A thread that
 * forks and exits between the two hides its child from that scan, but not from the next. */
#define QUIET_SCANS 2
/* After this many attempts to open a thread's events, a sampling session accepts that a child has two copies
 * of them. A counting session goes on trying, because it cannot drop what was counted twice. */
#define ATTEMPTS_BEFORE_COPIES 32
/* Every so many attempts, it waits for the children that were born during the open to exit. Each wait is
 * twice as long as the last. */
#define ATTEMPTS_PER_WAIT 8

struct progress {
	const struct thread_attachment *attachment;
	const struct producers *producers;
	struct forks *forks; /* NULL where the target cannot start a thread meanwhile */
	struct thread_family family;
	struct threads done; /* those that were given events, or had exited */
	struct fork_span
		*heirs; /* for each thread with events, the time from which children inherit them all */
	size_t heir_count, attached;
	uint64_t deadline;
	bool copies; /* a thread that gets events may have inherited some too */
	bool unsure; /* a thread may be missing, or be counted twice */
};

void thread_attach_learn(const struct producers *producers, const struct thread *thread)
{
	tasks_add_running(producers->plan.pipeline->tasks, thread->pid, thread->tid);
	if (producers->plan.pipeline->stacks)
		stacks_add_process(producers->plan.pipeline->stacks, thread->pid, thread->tid, clock_now());
	if (durable_is_full(producers->plan.durable))
		drain_commit(producers->drain);
}

/* No pass runs meanwhile, and a long attach must not lose FORK records to a full ring. */
static void rings_drain(void *context)
{
	const struct producers *producers = ((struct progress *)context)->producers;

	if (capture_index(producers->plan.capture) == 0 &&
	    drain_follow(producers->drain, producers->plan.capture) == 0)
		while (drain_pass(producers->drain, 0))
			;
}

/* Opens all but the side-band, and notes when. Returns 1, 0 where the thread has exited, or -1. */
static int events_open(struct progress *progress, const struct thread *thread, struct fork_span *span,
		       struct error *error)
{
	const struct producers *producers = progress->producers;
	const struct cpu_set *cpus = progress->attachment->cpus;
	struct producer_target target = { thread->tid, -1, !thread->alone };
	int result = 1;

	*span = (struct fork_span){ thread->tid, clock_now() };
	PRODUCERS_FOR_EACH(producer, producers) {
		/* Events that cannot be closed on one thread are never opened again, so any thread that a
		 * later scan finds may have inherited them. */
		target.may_have_copies =
			producer->ops->close_thread ? progress->copies : progress->done.count > 0;
		if (result > 0)
			result = producer->ops->open(producer, &target, cpus, false, error);
	}
	span->until = clock_now();
	span->settled = !progress->forks || thread->alone;
	if (!span->settled)
		fork_span_glance(span);
	return result;
}

static void events_close(const struct producers *producers, int32_t tid)
{
	PRODUCERS_FOR_EACH(producer, producers)
		if (producer->ops->close_thread)
			producer->ops->close_thread(producer, tid);
}

/* Whether a task that was born within the span still runs, or a descendant of one. */
static bool offspring_runs(struct progress *progress, const struct fork_span *span)
{
	struct threads offspring = { 0 };
	size_t checked = 0;
	bool runs = false;

	/* The records of a task that has exited are all written, and may name more. */
	while (!runs) {
		forks_read(progress->forks);
		runs = forks_offspring(progress->forks, span, 1, &offspring) < 0;
		if (offspring.count == checked)
			break;
		for (checked = 0; checked < offspring.count && !runs; checked++)
			runs = thread_is_running(offspring.items[offspring.count - 1 - checked].tid);
	}
	threads_release(&offspring);
	return runs;
}

static bool offspring_outlasts(struct progress *progress, const struct fork_span *span, int attempt)
{
	uint64_t wait = attempt % ATTEMPTS_PER_WAIT ? 0 : NS_PER_MS << (attempt / ATTEMPTS_PER_WAIT % 12);

	for (uint64_t until = clock_now() + wait; offspring_runs(progress, span); usleep(500))
		if (clock_now() >= until)
			return true;
	return false;
}

static void copies_accept(struct progress *progress)
{
	progress->copies = true;
	drain_expect_copies(progress->producers->drain, RING_SAMPLES);
	drain_expect_copies(progress->producers->drain, RING_TRACEPOINTS);
	/* Repeated samples can be dropped, but repeated counts cannot. */
	progress->unsure |= progress->producers->plan.spec->count;
}

/* Opens the thread's events anew until no running task may have a part of them. `result` and `span` are those
 * of the first attempt. Returns as `events_open` does.
 *
 * A fork can make an open fail too: the kernel may swap the parent's events with the child's, and then
 * refuses to add to a group. And a breakpoint can fail for lack of debug registers, until the keeper has
 * closed those of the last attempt. */
static int events_redo(struct progress *progress, const struct thread *thread, struct fork_span *span,
		       int result, struct error *error)
{
	const struct producers *producers = progress->producers;
	bool can_reopen = true;

	PRODUCERS_FOR_EACH(producer, producers)
		can_reopen &= producer->ops->close_thread || producer->ops->picks_tasks;
	for (int attempt = 1; result != 0; attempt++) {
		bool late = clock_now() >= progress->deadline && attempt > ATTEMPTS_PER_WAIT;

		if (result > 0 && !offspring_outlasts(progress, span, attempt))
			return 1;
		if (result > 0 && (late || !can_reopen ||
				   (!producers->plan.spec->count && attempt >= ATTEMPTS_BEFORE_COPIES))) {
			copies_accept(progress);
			return 1;
		}
		if (result < 0 && (attempt >= ATTEMPTS_BEFORE_COPIES || !can_reopen))
			return -1;
		if (result < 0)
			usleep(1000);
		events_close(producers, thread->tid);
		result = events_open(progress, thread, span, error);
		progress->unsure |= !forks_settle(progress->forks, span, 1);
	}
	return 0;
}

/* Adds the tasks that have inherited all events. */
static int heirs_list(struct progress *progress, struct threads *heirs)
{
	if (!progress->forks || !progress->heir_count)
		return 0;
	forks_read(progress->forks);
	if (forks_missed(progress->forks))
		copies_accept(progress);
	qsort(progress->heirs, progress->heir_count, sizeof(*progress->heirs), fork_span_compare);
	return forks_offspring(progress->forks, progress->heirs, progress->heir_count, heirs);
}

static int thread_open(struct progress *progress, const struct thread *thread, struct fork_span *span,
		       struct error *error)
{
	const struct producers *producers = progress->producers;
	struct producer_target target = { thread->tid, -1, !thread->alone };
	/* The side-band comes first, so that a task with any of the other events also writes FORK records. */
	int result =
		capture_open_side_band(producers->plan.capture, &target, progress->attachment->cpus, error);

	*span = (struct fork_span){ thread->tid, .settled = true };
	if (result > 0)
		result = events_open(progress, thread, span, error);
	if (result < 0 && progress->forks && span->from && producers->plan.has_target_events) {
		forks_settle(progress->forks, span, 1);
		if (forks_has_child(progress->forks, span))
			result = events_redo(progress, thread, span, result, error);
	}
	if (result >= 0 && progress->attachment->first)
		thread_attach_learn(producers, thread);
	if (progress->forks)
		forks_read(progress->forks);
	return result;
}

/* Keeps the events that were opened on a thread, or takes them back. `result` is that of the open. */
static int thread_conclude(struct progress *progress, const struct thread *thread, struct fork_span *span,
			   int result, struct error *error)
{
	if (result > 0 && progress->forks && !thread->alone && progress->producers->plan.has_target_events &&
	    forks_has_child(progress->forks, span))
		result = events_redo(progress, thread, span, result, error);
	if (result == 0 && span->from)
		events_close(progress->producers, thread->tid);
	if (result > 0 && !thread->alone)
		progress->heirs[progress->heir_count++] =
			(struct fork_span){ thread->tid, span->until, UINT64_MAX };
	progress->attached += result > 0;
	return result;
}

/* `spans` and `results` have a place for each thread. */
static int batch_attach(struct progress *progress, const struct threads *batch, struct fork_span *spans,
			int *results, struct error *error)
{
	struct threads heirs = { 0 };
	int result = 0;

	/* The youngest go first: in a chain of threads, that is the one about to start the next. */
	for (size_t i = batch->count; i-- > 0;)
		if ((results[i] = thread_open(progress, &batch->items[i], &spans[i], error)) < 0)
			return -1;
	if (progress->forks) {
		progress->unsure |= !forks_settle(progress->forks, spans, batch->count);
		if (heirs_list(progress, &heirs) < 0)
			result = error_no_memory(error);
	}
	for (size_t i = batch->count; i-- > 0 && result >= 0;) {
		/* A task appears in /proc just before its FORK record is written, so the scan may have listed
		 * one that had inherited the events. Its record is there by now, and its own events are
		 * closed again. */
		bool inherited = threads_have(&heirs, batch->items[i].tid);

		result = thread_conclude(progress, &batch->items[i], &spans[i], inherited ? 0 : results[i],
					 error);
	}
	threads_release(&heirs);
	return result < 0 ? -1 : 0;
}

/* Lists the threads that need events of their own. */
static int batch_list(struct progress *progress, struct threads *batch)
{
	struct threads heirs = { 0 };
	size_t kept = 0;
	int result = threads_of_spec(progress->producers->plan.spec, progress->attachment->spared,
				     &progress->family, batch);

	if (result == 0)
		result = heirs_list(progress, &heirs);
	for (size_t i = 0; i < batch->count; i++)
		if (!threads_have(&progress->done, batch->items[i].tid) &&
		    !threads_have(&heirs, batch->items[i].tid))
			batch->items[kept++] = batch->items[i];
	batch->count = kept;
	threads_release(&heirs);
	return result;
}

/* Returns 1 if it found a thread without the events, 0 if not, or -1. */
static int scan(struct progress *progress, struct error *error)
{
	const struct thread_attachment *attachment = progress->attachment;
	struct threads batch = { 0 };
	int result = batch_list(progress, &batch), *results = calloc(batch.count + 1, sizeof(*results));
	struct fork_span *spans = calloc(batch.count + 1, sizeof(*spans));
	struct fork_span *heirs =
		reallocarray(progress->heirs, progress->heir_count + batch.count + 1, sizeof(*heirs));

	progress->heirs = heirs ? heirs : progress->heirs;
	if (result < 0) {
		result =
			error_set(error, ERROR_SYSTEM, "cannot list threads in /proc: %s", strerror(-result));
	} else if (!results || !spans || !heirs) {
		result = error_no_memory(error);
	} else if (batch.count) {
		/* A thread that a later scan finds may have inherited a part of the side-band. */
		if (progress->done.count)
			drain_expect_copies(progress->producers->drain, RING_SIDE_BAND);
		if (attachment->prepare(attachment->context, batch.count, error) < 0 ||
		    batch_attach(progress, &batch, spans, results, error) < 0)
			result = -1;
		else
			result = threads_join(&progress->done, &batch) < 0 ? error_no_memory(error) : 1;
	}
	threads_release(&batch);
	free(results);
	free(spans);
	return result;
}

static int scans_run(struct progress *progress, struct error *error)
{
	for (int scans = 0, quiet = 0; quiet < QUIET_SCANS; scans++) {
		int found;

		if (scans >= SCANS_MIN && !quiet && clock_now() >= progress->deadline) {
			progress->unsure = true;
			break;
		}
		found = scan(progress, error);
		if (found < 0 || !progress->forks)
			return found;
		quiet = found ? 0 : quiet + 1;
		/* The first scan takes as long as the target is large. */
		if (scans == 0)
			progress->deadline = clock_now() + FORKS_PATIENCE;
	}
	return 0;
}

static void member_add(void *context, const struct task *task)
{
	struct progress *progress = context;

	if (!threads_have(&progress->family.members, task->pid))
		progress->unsure |=
			threads_join(&progress->family.members,
				     &(struct threads){ &(struct thread){ .tid = task->pid }, 1 }) < 0;
}

int thread_attach_all(const struct thread_attachment *attachment, struct error *error)
{
	const struct producers *producers = attachment->producers;
	struct progress progress = { attachment, producers, .deadline = clock_now() + FORKS_PATIENCE };
	int result;

	/* A traced command is held before its exec until the events are open, so it cannot fork meanwhile. */
	if (producers->plan.spec->pid_count && !(attachment->first && producers->plan.spec->on_exec) &&
	    !(progress.forks = forks_new(producers->plan.capture, rings_drain, &progress)))
		return error_no_memory(error);
	/* /proc does not tell that an orphan descends from the target, but the task table does. */
	if (progress.forks && !attachment->first && !producers->plan.spec->tid_count)
		tasks_visit_running(producers->plan.pipeline->tasks, member_add, &progress);
	result = scans_run(&progress, error);
	if (result >= 0 && attachment->first && !progress.attached)
		result = error_set(error, ERROR_NO_TARGET, "the target exited before it could be traced");
	if (result >= 0 && progress.unsure && producers->plan.has_target_events)
		switching_report_unsure(producers);
	forks_free(progress.forks);
	thread_family_release(&progress.family);
	threads_release(&progress.done);
	free(progress.heirs);
	return result < 0 ? -1 : 0;
}
