#include "producer/perf/switching.h"

#include "base/log.h"
#include "enrich/tasks.h"
#include "producer/perf/forks.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#define ROUNDS_MIN 8 /* however slow they are */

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

struct switching *switching_prepare(const struct engine *engine)
{
	struct switching *switching = calloc(1, sizeof(*switching));

	if (!switching || !engine->spec->pid_count)
		return switching;
	switching->forks = forks_new(engine->capture, NULL, NULL);
	if (!switching->forks) {
		free(switching);
		return NULL;
	}
	/* Unlike /proc, the table also knows the descendants whose parents have exited. */
	tasks_visit_running(engine->pipeline.tasks, suspect_add, switching);
	for (size_t i = 0; i < capture_ring_count(engine->capture); i++) {
		const struct capture_ring *ring = capture_ring_at(engine->capture, i);

		switching->incomplete |= ring->kind == RING_SIDE_BAND && ring->book->reported;
	}
	return switching;
}

/* Without all FORK records, every thread of the target and of the suspects' processes is a suspect. */
static int suspects_list_all(struct switching *switching, const struct engine *engine)
{
	const int32_t spared[] = { getpid(), engine->host->keeper_pid, 0 };
	struct family family = { 0 };
	struct threads found = { 0 };
	int result = threads_of_spec(engine->spec, spared, &family, &found);

	for (size_t i = 0; i < switching->suspects.count && result == 0; i++)
		result = threads_add(&family.members, 0, switching->suspects.items[i].pid);
	if (result == 0)
		result = threads_of_spec(engine->spec, spared, &family, &found);
	if (result == 0)
		result = threads_join(&switching->suspects, &found);
	threads_release(&found);
	family_release(&family);
	return result;
}

/* The keeper's handles of the events that keep the suspects' sets from being swapped. */
struct pins {
	uint32_t *handles;
	size_t count;
};

/* Before Linux 6.2 a task has a second set, for the processor's own events. */
static bool engine_uses_processor(const struct engine *engine)
{
	for (size_t i = 0; i < engine->event_count; i++)
		if (engine->defs[i].kind == EVENT_HARDWARE || engine->defs[i].kind == EVENT_PMU ||
		    engine->defs[i].kind == EVENT_AUX)
			return true;
	return false;
}

static int pin_add(struct pins *pins, const struct engine *engine, int32_t tid, uint32_t type,
		   uint64_t config)
{
	struct keeper_event request = {
		.session = engine->number,
		.tag.words = { HELD_BRIEFLY },
		.attr = { .type = type,
			  .size = sizeof(request.attr),
			  .config = config,
			  .disabled = 1,
			  .exclude_kernel = 1,
			  .exclude_hv = 1 },
		.pid = tid,
		.cpu = -1,
		.cgroup_fd = -1,
	};
	struct keeper_item item;
	enum keeper_step step;
	int result = keeper_open_event(&request, &item, &step);

	if (result < 0)
		return result;
	close(item.fd);
	pins->handles[pins->count++] = item.handle;
	return 0;
}

static bool pins_open(struct pins *pins, const struct engine *engine, const struct threads *threads)
{
	bool processor = engine_uses_processor(engine);

	pins->handles = calloc(2 * threads->count + 1, sizeof(*pins->handles));
	for (size_t i = 0; pins->handles && i < threads->count; i++) {
		int32_t tid = threads->items[i].tid;
		int result = pin_add(pins, engine, tid, PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY);

		if (result < 0 && result != -ESRCH)
			return false;
		/* It fails where the processor has no counters, and then there is no such set. */
		if (result == 0 && processor)
			pin_add(pins, engine, tid, PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES);
	}
	return pins->handles != NULL;
}

static void pins_close(struct pins *pins, const struct engine *engine)
{
	for (size_t i = 0; i < pins->count; i++)
		keeper_release(engine->number, pins->handles[i]);
	free(pins->handles);
}

/* Switches once, and adds to `born` the tasks that may have got the old state from a suspect. */
static bool round_run(struct switching *switching, const struct engine *engine, bool enabled, bool pinned,
		      struct threads *born)
{
	const struct threads *suspects = &switching->suspects;
	struct fork_span *spans = calloc(suspects->count + 1, sizeof(*spans));
	struct pins pins = { 0 };
	bool sure = spans && (!pinned || pins_open(&pins, engine, suspects));

	if (sure) {
		uint64_t switched;

		engine_switch(engine, enabled);
		switched = clock_now();
		for (size_t i = 0; i < suspects->count; i++)
			spans[i] = (struct fork_span){ suspects->items[i].tid, 0, switched };
		sure = forks_settle(switching->forks, spans, suspects->count) &&
		       forks_offspring(switching->forks, spans, suspects->count, born) == 0;
	}
	pins_close(&pins, engine);
	free(spans);
	return sure;
}

static bool rounds_run(struct switching *switching, const struct engine *engine, bool enabled)
{
	uint64_t deadline = clock_now() + FORKS_PATIENCE;
	bool everyone = true; /* is a suspect */

	if (switching->result < 0)
		return false;
	forks_read(switching->forks);
	for (int round = 0; round < ROUNDS_MIN || clock_now() < deadline; round++) {
		struct threads born = { 0 };
		bool missed = forks_missed(switching->forks), sure;

		if ((everyone && forks_offspring(switching->forks, NULL, 0, &switching->suspects) < 0) ||
		    (everyone && (missed || switching->incomplete) &&
		     suspects_list_all(switching, engine) < 0))
			return false;
		forks_forget(switching->forks);
		sure = round_run(switching, engine, enabled, round > 0, &born);
		missed = forks_missed(switching->forks);
		if (!sure || (!born.count && !missed)) {
			threads_release(&born);
			return sure;
		}
		everyone = round == 0 || missed;
		if (everyone) {
			threads_release(&born);
		} else {
			threads_release(&switching->suspects);
			switching->suspects = born;
		}
	}
	return false;
}

bool switching_run(struct switching *switching, const struct engine *engine, bool enabled)
{
	bool sure = switching && switching->forks && rounds_run(switching, engine, enabled);

	if (!sure)
		engine_switch(engine, enabled);
	if (switching) {
		forks_free(switching->forks);
		threads_release(&switching->suspects);
	}
	free(switching);
	return sure || !engine->spec->pid_count;
}

void switching_report_unsure(struct engine *engine)
{
	static const char reason[] =
		"the target's forks could not be checked in time, so a new task may be missing or counted twice; trace its cgroup";

	log_session(LOG_WARNING, engine->spec->name, "%s", reason);
	pipeline_lost(&engine->pipeline, &(struct loss){ .where = LOSS_TARGET,
							 .count = LOST_UNKNOWN,
							 .cpu = -1,
							 .ts = clock_now(),
							 .reason = reason });
}
