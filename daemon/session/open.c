#include "session/build.h"

#include "analyze/analysis.h"
#include "base/clock.h"
#include "durable/durable.h"
#include "host/cgroup_watch.h"
#include "host/groups.h"
#include "host/threads.h"
#include "session/ring_sizes.h"
#include "session/state_file.h"
#include "session/targets.h"
#include "stream/backlog.h"

#include <string.h>
#include <unistd.h>

#define SHRINK_ATTEMPTS 4

static int memory_create(const struct engine *engine, enum held_role role, size_t size, struct error *error)
{
	struct keeper_item item;
	int result = keeper_create_memory(engine->number, (struct keeper_tag){ { role } }, size, &item);

	if (result < 0)
		return error_set(error, ERROR_SYSTEM, "cannot make %s of shared memory: %s",
				 size_text(size).text, strerror(-result));
	return item.fd;
}

static void *part_copy(struct durable *durable, const void *bytes, size_t size)
{
	return memcpy(durable_part(durable, size), bytes, size);
}

static int state_create(struct engine *engine, const struct engine_state *state,
			const struct engine_request *request, struct event_def **kept_defs,
			struct error *error)
{
	size_t size = stages_durable_size(engine, state);
	int fd = memory_create(engine, HELD_STATE, size, error), result;

	if (fd < 0)
		return -1;
	result = durable_attach(fd, size, &engine->durable);
	close(fd);
	if (result < 0)
		return error_no_memory(error);
	engine->state = part_copy(engine->durable, state, sizeof(*state));
	engine->given = part_copy(engine->durable, request->given, state->given_size);
	part_copy(engine->durable, request->expanded, state->expanded_size);
	*kept_defs = durable_part(engine->durable, engine->event_count * sizeof(*engine->defs));

	fd = memory_create(engine, HELD_BACKLOG, backlog_file_size(state->backlog_bytes), error);
	if (fd < 0)
		return -1;
	result = stages_build(engine, fd, error);
	close(fd);
	return result;
}

static int engine_prepare(struct engine *engine, struct engine_state *state, unsigned int shrink,
			  struct error *error)
{
	const struct spec *spec = engine->spec;

	if (groups_resolve(&spec->readers, state->readers, ENGINE_READERS_MAX, &state->reader_count, error) <
		    0 ||
	    catalog_resolve(spec, engine->number, &engine->defs, &engine->event_count, error) < 0 ||
	    sampling_configure(spec, engine->defs, engine->event_count, &state->sampling, error) < 0)
		return -1;
	if (stages_load_events(engine, &state->sampling, error) < 0 ||
	    stages_load_target(engine, NULL, error) < 0)
		return -1;
	state->wide = engine->cgroup_target && cgroup_watch_is_wide(engine->cgroup_target);
	if (engine->pipeline.analysis && analysis_has_triggers(engine->pipeline.analysis) &&
	    engine->host->state_fd < 0)
		return error_set(
			error, ERROR_UNSUPPORTED,
			"triggers keep their snapshots in the state directory, and this daemon has none; "
			"use the service, or start perfstreamd with --state-dir");
	state->event_count = (uint32_t)engine->event_count;
	return ring_sizes_choose(engine, shrink, state, error);
}

static void restart_report(struct engine *engine)
{
	struct state_file_run earlier = state_file_last_run(engine->host->state_fd, engine->spec->name);
	struct engine_state *state = engine->state;
	struct loss loss = {
		.where = LOSS_RESTART, .count = LOST_UNKNOWN, .cpu = -1, .until = state->started
	};

	state->earlier_id = earlier.id;
	if (earlier.traced_until && earlier.traced_until < state->started_wall)
		loss.duration = state->started_wall - earlier.traced_until;
	if (earlier.rebooted)
		loss.reason = "the host was rebooted";
	else if (loss.duration && loss.duration < state->started)
		loss.ts = state->started - loss.duration;
	pipeline_lost(&engine->pipeline, &loss);
}

static void control_begin(struct engine *engine, const struct engine_request *request)
{
	struct engine_control *control = engine_change(engine);
	uint64_t duration = request->duration_ns ? request->duration_ns : engine->spec->duration_ns;

	engine->state->started = clock_now();
	engine->state->started_wall = clock_read(CLOCK_REALTIME);
	control->armed = engine->spec->on_exec ? ARMED_YES : ARMED_NO;
	control->paused = request->paused;
	control->deadline = duration ? engine->state->started + duration : 0;
	engine_add_own(engine, getpid());
	engine_add_own(engine, engine->host->keeper_pid);
	control->client_pid = request->client_pid;
	if (request->client_pid)
		engine_add_own(engine, request->client_pid);
	if (request->restarted)
		restart_report(engine);
}

static int engine_try_open(struct engine *engine, const struct engine_request *request, unsigned int shrink,
			   struct error *error)
{
	struct engine_state state = {
		.restarted = request->restarted,
		.origin = request->origin,
		.id = request->id,
		.given_size = (uint32_t)strlen(request->given) + 1,
		.expanded_size = (uint32_t)strlen(request->expanded) + 1,
	};
	struct event_def *kept_defs = NULL;
	struct cpu_set cpus;

	memcpy(state.file, request->file, sizeof(state.file));
	if (stages_load_spec(engine, request->expanded, error) < 0 ||
	    threads_check_namespace(engine->spec, request->asker, error) < 0 ||
	    engine_prepare(engine, &state, shrink, error) < 0 || attach_check(engine, &cpus, error) < 0 ||
	    budget_charge(engine->host->budget, &engine->charge,
			  (struct charge){ stages_memory(engine, &state, &cpus), 0 }, error) < 0 ||
	    state_create(engine, &state, request, &kept_defs, error) < 0 ||
	    attach_first(engine, request->client_pid, error) < 0)
		return -1;
	/* Only now do they say which events the kernel refused. */
	memcpy(kept_defs, engine->defs, engine->event_count * sizeof(*engine->defs));
	/* Were it ready, a worker that follows a crash would take it up as a real session. */
	if (engine->host->rehearsal)
		return 0;
	control_begin(engine, request);
	durable_touch(engine->durable, &engine->state->ready, sizeof(engine->state->ready));
	engine->state->ready = true;
	drain_commit(engine->drain);
	return 0;
}

int engine_open(const struct engine_host *host, uint32_t number, const struct engine_request *request,
		struct engine **engine, uint64_t *lacking, struct error *error)
{
	bool retry = true;

	/* Default rings give way to a limit on locked memory, which cannot be read ahead: it counts all that
	 * this user has mapped, in any process. */
	for (unsigned int shrink = 0; retry && shrink < SHRINK_ATTEMPTS; shrink++) {
		struct engine *self = engine_new(host, number);

		if (!self)
			return error_no_memory(error);
		if (engine_try_open(self, request, shrink, error) == 0) {
			*engine = self;
			return 0;
		}
		retry = self->rings_refused && !self->spec->ring_bytes;
		*lacking = self->charge.lacking;
		engine_free(self, true);
	}
	return -1;
}
