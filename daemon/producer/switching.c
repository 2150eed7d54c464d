#include "producer/switching.h"

#include "base/log.h"
#include "enrich/tasks.h"
#include "producer/forks.h"
#include "proto/spec.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#define ATTEMPTS_MIN 8 /* are made even if they take longer than FORKS_PATIENCE */

struct switching {
	struct forks *forks;	 /* NULL where nothing is inherited */
	struct threads suspects; /* the tasks that may have the old state */
	bool incomplete;	 /* FORK records were lost, so there may be more of them */
	int result;
};

static void suspect_add(void *context, const struct task *task)
{
	struct switching *switching = context;

	if (switching->result == 0)
		switching->result = threads_add(&switching->suspects, task->pid, task->tid);
}

static bool events_are_inherited(const struct producers *producers)
{
	return producers->plan.spec->pid_count && producers->plan.has_target_events;
}

struct switching *switching_prepare(const struct producers *producers)
{
	struct switching *switching = calloc(1, sizeof(*switching));

	if (!switching || !events_are_inherited(producers))
		return switching;
	switching->forks = forks_new(producers->plan.capture, NULL, NULL);
	if (!switching->forks) {
		free(switching);
		return NULL;
	}
	/* Unlike /proc, the task table also knows the descendants whose parents have exited. */
	tasks_visit_running(producers->plan.pipeline->tasks, suspect_add, switching);
	for (size_t i = 0; i < capture_ring_count(producers->plan.capture); i++) {
		const struct capture_ring *ring = capture_ring_at(producers->plan.capture, i);

		switching->incomplete |= ring->kind == RING_SIDE_BAND && ring->state->reported;
	}
	return switching;
}

/* Without all FORK records, every thread of the target and of the suspects' processes is a suspect. */
static int suspects_list_all(struct switching *switching, const struct producers *producers)
{
	const int32_t spared[] = { getpid(), producers->keeper_pid, 0 };
	struct thread_family family = { 0 };
	struct threads found = { 0 };
	int result = threads_of_spec(producers->plan.spec, spared, &family, &found);

	for (size_t i = 0; i < switching->suspects.count && result == 0; i++)
		result = threads_add(&family.members, 0, switching->suspects.items[i].pid);
	if (result == 0)
		result = threads_of_spec(producers->plan.spec, spared, &family, &found);
	if (result == 0)
		result = threads_join(&switching->suspects, &found);
	threads_release(&found);
	thread_family_release(&family);
	return result;
}

/* Before Linux 6.2 a task has a second set for hardware events, which needs a pin of its own. */
static bool events_use_processor(const struct producers *producers)
{
	for (size_t i = 0; i < producers->plan.count; i++)
		if (producers->plan.defs[i].kind == EVENT_HARDWARE ||
		    producers->plan.defs[i].kind == EVENT_PMU || producers->plan.defs[i].kind == EVENT_AUX)
			return true;
	return false;
}

static int pin_open(struct event_table *pins, int32_t tid, uint32_t type, uint64_t config)
{
	struct keeper_event request = event_request_dummy(tid);
	enum keeper_step step;

	request.attr.type = type;
	request.attr.config = config;
	request.attr.disabled = 1;
	return event_table_open(pins, &request, (struct event_tag){ HELD_BRIEFLY, .cpu = -1 }, &step);
}

static bool pins_open(struct event_table *pins, const struct producers *producers,
		      const struct threads *threads)
{
	bool processor = events_use_processor(producers);

	for (size_t i = 0; i < threads->count; i++) {
		int32_t tid = threads->items[i].tid;
		int result = pin_open(pins, tid, PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY);

		if (result < 0 && result != -ESRCH)
			return false;
		/* It fails where the processor has no counters, and then there is no such set. */
		if (result == 0 && processor)
			pin_open(pins, tid, PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES);
	}
	return true;
}

/* Switches once, and adds to `born` the tasks that may have got the old state from a suspect. */
static bool attempt_run(struct switching *switching, const struct producers *producers, bool enabled,
			bool pinned, struct threads *born)
{
	const struct threads *suspects = &switching->suspects;
	struct fork_span *spans = calloc(suspects->count + 1, sizeof(*spans));
	struct event_table pins = { producers->plan.session };
	bool sure = spans && (!pinned || pins_open(&pins, producers, suspects));

	if (sure) {
		uint64_t switched;

		producers_enable(producers, enabled);
		switched = clock_now();
		for (size_t i = 0; i < suspects->count; i++)
			spans[i] = (struct fork_span){ suspects->items[i].tid, 0, switched };
		sure = forks_settle(switching->forks, spans, suspects->count) &&
		       forks_offspring(switching->forks, spans, suspects->count, born) == 0;
	}
	event_table_close(&pins, NULL, NULL);
	event_table_free(&pins);
	free(spans);
	return sure;
}

static bool attempts_run(struct switching *switching, const struct producers *producers, bool enabled)
{
	uint64_t deadline = clock_now() + FORKS_PATIENCE;
	bool everyone = true; /* every task is a suspect, not only those born during the last attempt */

	if (switching->result < 0)
		return false;
	forks_read(switching->forks);
	for (int attempt = 0; attempt < ATTEMPTS_MIN || clock_now() < deadline; attempt++) {
		struct threads born = { 0 };
		bool missed = forks_missed(switching->forks), sure;

		if (everyone &&
		    (forks_offspring(switching->forks, NULL, 0, &switching->suspects) < 0 ||
		     ((missed || switching->incomplete) && suspects_list_all(switching, producers) < 0)))
			return false;
		forks_forget(switching->forks);
		sure = attempt_run(switching, producers, enabled, attempt > 0, &born);
		missed = forks_missed(switching->forks);
		if (!sure || (!born.count && !missed)) {
			threads_release(&born);
			return sure;
		}
		everyone = attempt == 0 || missed;
		if (everyone) {
			threads_release(&born);
		} else {
			threads_release(&switching->suspects);
			switching->suspects = born;
		}
	}
	return false;
}

bool switching_run(struct switching *switching, const struct producers *producers, bool enabled)
{
	bool sure = switching && switching->forks && attempts_run(switching, producers, enabled);

	if (!sure)
		producers_enable(producers, enabled);
	if (switching) {
		forks_free(switching->forks);
		threads_release(&switching->suspects);
	}
	free(switching);
	return sure || !events_are_inherited(producers);
}

void switching_report_unsure(const struct producers *producers)
{
	static const char reason[] =
		"the target's forks could not be checked in time, so a new task may be missing or counted twice; trace its cgroup";

	log_session(LOG_WARNING, producers->plan.spec->name, "%s", reason);
	pipeline_lost_target(producers->plan.pipeline, clock_now(), 0, reason);
}
