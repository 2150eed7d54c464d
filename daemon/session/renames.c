#include "session/renames.h"

#include "base/clock.h"
#include "enrich/tasks.h"
#include "host/cgroup_watch.h"
#include "session/tracer.h"

#include <sys/param.h>

#define POLL_INTERVAL (50 * NS_PER_MS)
/* About a millisecond's worth. Any other task's name is read when its next sample comes. */
#define NAMES_PER_LOOK 32U

bool renames_are_polled(const struct tracer *tracer)
{
	return !tracer->spec->count &&
	       (tracer->spec->tid_count ||
		(tracer->cgroup_target && cgroup_watch_hides_renames(tracer->cgroup_target)));
}

bool renames_are_due(const struct tracer *tracer)
{
	return renames_are_polled(tracer) &&
	       clock_now() >= tasks_doubted(tracer->pipeline.tasks) + POLL_INTERVAL;
}

static void names_poll(const struct spec *spec, struct tasks *tasks)
{
	uint64_t now = clock_now(), first = now / POLL_INTERVAL * NAMES_PER_LOOK;

	tasks_doubt(tasks, now);
	for (size_t i = 0; i < MIN(spec->tid_count, NAMES_PER_LOOK); i++)
		tasks_check(tasks, spec->tids[(first + i) % spec->tid_count]);
	if (!spec->tid_count)
		tasks_check_some(tasks, NAMES_PER_LOOK);
}

bool renames_look(struct tracer *tracer)
{
	struct tasks *tasks = tracer->pipeline.tasks;
	uint64_t joined;

	if (renames_are_due(tracer))
		names_poll(tracer->spec, tasks);
	if (tracer->spec->count || !tracer->cgroup_target || renames_are_polled(tracer))
		return false;
	joined = cgroup_watch_last_joined(tracer->cgroup_target);
	if (joined > tasks_doubted(tasks))
		tasks_doubt(tasks, joined);
	/* A recorder's samples are read long afterwards, when the task may be gone. */
	return tracer->spec->recorder && tasks_check_some(tasks, NAMES_PER_LOOK);
}
