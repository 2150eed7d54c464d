#include "session/build.h"

#include "durable/durable.h"
#include "host/cgroup_watch.h"
#include "producer/hwtrace/aux_capture.h"
#include "producer/perf/counters.h"
#include "producer/perf/renames.h"
#include "producer/perf/sideband_peek.h"
#include "stacks/stacks.h"
#include "stream/backlog.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

struct engine_control *engine_change(struct engine *engine)
{
	durable_touch(engine->durable, &engine->state->control, sizeof(engine->state->control));
	return &engine->state->control;
}

void engine_add_own(struct engine *engine, pid_t pid)
{
	struct own *own = engine_change(engine)->own;
	size_t slot = 0;

	/* A free slot has the lowest `until`. */
	for (size_t i = 0; i < ENGINE_OWN_MAX && own[slot].pid != pid; i++)
		if (own[i].pid == pid || own[i].until < own[slot].until)
			slot = i;
	own[slot] = (struct own){ pid, UINT64_MAX };
}

void engine_switch(const struct engine *engine, bool enabled)
{
	capture_switch(engine->capture, enabled);
	if (engine->aux)
		aux_capture_switch(engine->aux, enabled);
}

bool engine_pass(struct engine *engine, uint64_t limit)
{
	struct stacks *stacks = engine->pipeline.stacks;
	bool names_left = renames_look(engine), more;

	if (stacks)
		sideband_peek_show_mappings(engine->capture, stacks);
	more = drain_pass(engine->drain, limit);
	if (engine->aux && !more) {
		more = aux_capture_drain(engine->aux, &engine->pipeline,
					 limit == DRAIN_EVERYTHING ? UINT64_MAX
								   : drain_horizon(engine->drain));
		drain_commit(engine->drain);
	}
	if (stacks)
		stacks_tick(stacks);
	return more || names_left;
}

bool engine_has_work(const struct engine *engine)
{
	return engine->aux || drain_has_work(engine->drain) || renames_are_due(engine);
}

size_t engine_descriptors(const struct engine *engine)
{
	return capture_descriptors(engine->capture) +
	       (engine->aux ? aux_capture_descriptors(engine->aux) : 0);
}

int engine_feed_rings(struct engine *engine)
{
	drain_rewind(engine->drain);
	for (; engine->fed_rings < capture_ring_count(engine->capture); engine->fed_rings++) {
		struct capture_ring *ring = capture_ring_at(engine->capture, engine->fed_rings);

		if (ring->kind != RING_RECORDER && drain_add_ring(engine->drain, ring) < 0)
			return -ENOMEM;
	}
	return 0;
}

struct engine *engine_new(const struct engine_host *host, uint32_t number)
{
	struct engine *engine = calloc(1, sizeof(*engine));

	if (engine)
		*engine = (struct engine){ .host = host, .number = number };
	return engine;
}

void engine_close_events(struct engine *engine)
{
	static const struct cpu_set none;
	aux_capture_free(engine->aux);
	capture_free(engine->capture);
	engine->aux = NULL;
	engine->capture = NULL;
	keeper_release(engine->number, KEEPER_HANDLE_EVENTS);
	budget_charge(engine->host->budget, &engine->charge,
		      (struct charge){ engine_memory(engine, &none), 0 }, NULL);
}

void engine_free(struct engine *engine, bool release)
{
	if (!engine)
		return;
	drain_free(engine->drain);
	aux_capture_free(engine->aux);
	capture_free(engine->capture);
	counters_free(engine->counters);
	cgroup_watch_free(engine->cgroup_target);
	pipeline_release(&engine->pipeline);
	backlog_free(engine->backlog);
	for (size_t i = 0; engine->events && i < engine->event_count; i++)
		event_destroy(engine->events[i]);
	event_destroy(engine->side_band);
	free(engine->events);
	free(engine->drained);
	free(engine->defs);
	durable_free(engine->durable);
	spec_free(engine->spec);
	if (release)
		keeper_release(engine->number, 0);
	budget_release(engine->host->budget, &engine->charge);
	free(engine);
}
