#include "session/tracer_internal.h"

#include "capture/sideband_peek.h"
#include "durable/durable.h"
#include "host/cgroup_watch.h"
#include "session/probe_alarms.h"
#include "session/renames.h"
#include "stacks/source_loader.h"
#include "stacks/stacks.h"
#include "stream/backlog.h"
#include "stream/thinning.h"

#include <stdlib.h>
#include <unistd.h>

struct tracer_control *tracer_change(struct tracer *tracer)
{
	durable_touch(tracer->durable, &tracer->state->control, sizeof(tracer->state->control));
	return &tracer->state->control;
}

/* The pid's own slot if it has one, or else the one that expires first. An unused one has 0. */
static size_t own_slot(const struct own *own, pid_t pid)
{
	size_t slot = 0;

	for (size_t i = 0; i < TRACER_OWN_MAX && own[slot].pid != pid; i++)
		if (own[i].pid == pid || own[i].until < own[slot].until)
			slot = i;
	return slot;
}

void tracer_add_own(struct tracer *tracer, pid_t pid)
{
	struct own *own = tracer_change(tracer)->own;

	own[own_slot(own, pid)] = (struct own){ pid, UINT64_MAX };
}

/* A reader's EXIT record may be lost and its pid used again, so it is left out for no longer than it can
 * live. Its last samples come just after that record. */
void tracer_note_reader(void *context, const struct record *record)
{
	struct tracer *tracer = context;
	const struct own *own = tracer->state->control.own;
	bool begins = record->type == PERF_RECORD_FORK;
	size_t slot = own_slot(own, record->task.pid);

	if (record->task.ppid == getpid() && own[slot].until != UINT64_MAX &&
	    (begins || own[slot].pid == record->task.pid))
		tracer_change(tracer)->own[slot] =
			(struct own){ record->task.pid,
				      record->time + (begins ? SOURCE_READER_SECONDS : 1) * NS_PER_SECOND };
}

static bool rings_are_filling(const void *capture)
{
	return capture_is_filling(capture);
}

bool tracer_pass(struct tracer *tracer, uint64_t limit)
{
	struct stacks *stacks = tracer->pipeline.stacks;
	bool names_left = renames_look(tracer), more;

	if (stacks) {
		sideband_peek_show_mappings(tracer->capture, stacks);
		stacks_set_hurry(stacks, rings_are_filling, tracer->capture);
	}
	more = drain_pass(tracer->drain, limit);
	if (tracer->producers.has_drain && !more) {
		more = producers_drain(&tracer->producers,
				       limit == DRAIN_EVERYTHING ? UINT64_MAX : drain_horizon(tracer->drain));
		drain_commit(tracer->drain);
	}
	if (tracer->pipeline.thinning && !more) {
		thinning_report(tracer->pipeline.thinning, clock_now());
		drain_commit(tracer->drain);
	}
	if (stacks) {
		stacks_set_hurry(stacks, NULL, NULL);
		stacks_tick(stacks);
	}
	return more || names_left;
}

bool tracer_has_work(const struct tracer *tracer)
{
	return tracer->producers.own_buffers || drain_has_work(tracer->drain) || renames_are_due(tracer);
}

bool tracer_target_has_exited(const struct tracer *tracer)
{
	return tracer_follows_threads(tracer) && producers_target_exited(&tracer->producers);
}

struct tracer *tracer_new(const struct session_host *host, uint32_t number)
{
	struct tracer *tracer = calloc(1, sizeof(*tracer));

	if (tracer)
		*tracer = (struct tracer){ .host = host, .number = number };
	return tracer;
}

void tracer_close_events(struct tracer *tracer)
{
	static const struct cpu_set none;

	producers_free(&tracer->producers);
	capture_free(tracer->capture);
	tracer->capture = tracer->producers.plan.capture = NULL;
	keeper_release(tracer->number, KEEPER_HANDLE_EVENTS);
	budget_charge(tracer->host->budget, &tracer->charge,
		      (struct charge){ tracer_memory(tracer, tracer->state, &none), 0 }, NULL);
}

void tracer_free(struct tracer *tracer, bool release)
{
	if (!tracer)
		return;
	drain_free(tracer->drain);
	producers_free(&tracer->producers);
	capture_free(tracer->capture);
	cgroup_watch_free(tracer->cgroup_target);
	probe_alarms_free(tracer->probe_alarms);
	pipeline_release(&tracer->pipeline);
	backlog_free(tracer->backlog);
	for (size_t i = 0; tracer->events && i < tracer->event_count; i++)
		event_destroy(tracer->events[i]);
	event_destroy(tracer->side_band);
	free(tracer->events);
	free(tracer->drained);
	free(tracer->defs);
	durable_free(tracer->durable);
	spec_free(tracer->spec);
	if (release)
		keeper_release(tracer->number, 0);
	budget_release(tracer->host->budget, &tracer->charge);
	free(tracer);
}
