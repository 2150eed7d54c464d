#include "session/tracer_internal.h"

#include "analyze/analysis.h"
#include "analyze/kernel/kernel.h"
#include "base/clock.h"
#include "durable/durable.h"
#include "catalog/call_graph.h"
#include "host/cgroup_watch.h"
#include "host/groups.h"
#include "host/threads.h"
#include "session/ring_sizes.h"
#include "session/state_file.h"
#include "session/targets.h"
#include "stream/backlog.h"

#include <json-c/json.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define SHRINK_ATTEMPTS 4

DURABLE_LAYOUT(DURABLE_SESSION, struct tracer_state);
DURABLE_LAYOUT(DURABLE_SPEC_GIVEN, char);
DURABLE_LAYOUT(DURABLE_SPEC_EXPANDED, char);
DURABLE_LAYOUT(DURABLE_EVENT_DEFS, struct event_def);

static int memory_create(const struct tracer *tracer, enum held_role role, size_t size, struct error *error)
{
	struct keeper_item item;
	int result = keeper_create_memory(tracer->number, (struct keeper_tag){ { role } }, size, &item);

	if (result < 0)
		return error_set(error, ERROR_SYSTEM, "cannot make %s of shared memory: %s",
				 size_text(size).text, strerror(-result));
	return item.fd;
}

static void *part_copy(struct durable *durable, enum durable_id id, const void *bytes, size_t size)
{
	return memcpy(durable_part(durable, id, size), bytes, size);
}

static int state_create(struct tracer *tracer, const struct tracer_state *state,
			const struct session_request *request, const char *expanded, struct error *error)
{
	size_t size = tracer_durable_size(tracer, state);
	int fd = memory_create(tracer, HELD_STATE, size, error), result;

	if (fd < 0)
		return -1;
	result = durable_attach(fd, size, &tracer->durable);
	close(fd);
	if (result < 0)
		return error_no_memory(error);
	tracer->state = part_copy(tracer->durable, DURABLE_SESSION, state, sizeof(*state));
	tracer->given = part_copy(tracer->durable, DURABLE_SPEC_GIVEN, request->given, state->given_size);
	part_copy(tracer->durable, DURABLE_SPEC_EXPANDED, expanded, state->expanded_size);
	tracer->kept_defs = durable_part(tracer->durable, DURABLE_EVENT_DEFS,
					 tracer->event_count * sizeof(*tracer->defs));

	fd = memory_create(tracer, HELD_BACKLOG, backlog_file_size(state->backlog_bytes), error);
	if (fd < 0)
		return -1;
	result = tracer_build(tracer, fd, error);
	close(fd);
	return result;
}

static int tracer_prepare(struct tracer *tracer, struct tracer_state *state, unsigned int shrink,
			  struct error *error)
{
	const struct spec *spec = tracer->spec;

	if (groups_resolve(&spec->readers, state->readers, TRACER_READERS_MAX, &state->reader_count, error) <
		    0 ||
	    catalog_resolve(spec, tracer->number, &tracer->defs, &tracer->event_count, error) < 0 ||
	    sampling_configure(spec, tracer->defs, tracer->event_count, &state->sampling, error) < 0)
		return -1;
	call_graph_fit(spec, tracer->defs, tracer->event_count, ring_sizes_for_samples(tracer, shrink));
	if (tracer_load_events(tracer, &state->sampling, error) < 0 ||
	    tracer_load_target(tracer, NULL, error) < 0)
		return -1;
	if ((tracer_follows_threads(tracer) || tracer->cgroup_target) &&
	    kernel_check_narrow_target(tracer->pipeline.analysis, error) < 0)
		return -1;
	state->sampling.side_band = tracer->side_band->attr;
	state->wide = tracer->cgroup_target && cgroup_watch_is_wide(tracer->cgroup_target);
	if (tracer->pipeline.analysis && analysis_has_triggers(tracer->pipeline.analysis) &&
	    tracer->host->state_fd < 0)
		return error_set(
			error, ERROR_UNSUPPORTED,
			"triggers keep their snapshots in the state directory, and this daemon has none; "
			"use the service, or start perfstreamd with --state-dir");
	if (spec->history_bytes && tracer->host->state_fd < 0)
		return error_set(error, ERROR_UNSUPPORTED,
				 "a history lies in the state directory, and this daemon has none; "
				 "use the service, or start perfstreamd with --state-dir");
	state->event_count = (uint32_t)tracer->event_count;
	return ring_sizes_choose(tracer, shrink, state, error);
}

static void restart_report(struct tracer *tracer)
{
	struct state_file_run earlier = state_file_last_run(tracer->host->state_fd, tracer->spec->name);
	struct tracer_state *state = tracer->state;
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
	pipeline_lost(&tracer->pipeline, &loss);
}

static void control_begin(struct tracer *tracer, const struct session_request *request)
{
	struct tracer_control *control = tracer_change(tracer);
	uint64_t duration = request->duration_ns ? request->duration_ns : tracer->spec->duration_ns;

	tracer->state->started = clock_now();
	tracer->state->started_wall = clock_read(CLOCK_REALTIME);
	control->armed = tracer->spec->on_exec ? ARMED_YES : ARMED_NO;
	control->paused = request->paused;
	control->deadline = duration ? tracer->state->started + duration : 0;
	tracer_add_own(tracer, getpid());
	tracer_add_own(tracer, tracer->host->keeper_pid);
	control->client_pid = request->client_pid;
	if (request->client_pid)
		tracer_add_own(tracer, request->client_pid);
	if (request->restarted)
		restart_report(tracer);
}

static int tracer_try_open(struct tracer *tracer, const struct session_request *request, unsigned int shrink,
			   struct error *error)
{
	const char *expanded = json_object_to_json_string(request->spec->json);
	struct tracer_state state = {
		.restarted = request->restarted,
		.origin = request->origin,
		.id = request->id,
		.given_size = (uint32_t)strlen(request->given) + 1,
		.expanded_size = (uint32_t)strlen(expanded) + 1,
	};
	struct cpu_set cpus;

	memcpy(state.file, request->file, sizeof(state.file));
	snprintf(state.kernel_refusal, sizeof(state.kernel_refusal), "%.199s",
		 tracer->kernel_refusal.message);
	tracer->spec = request->spec;
	if (threads_check_namespace(tracer->spec, request->asker, error) < 0 ||
	    tracer_prepare(tracer, &state, shrink, error) < 0 || targets_check(tracer, &cpus, error) < 0 ||
	    budget_charge(tracer->host->budget, &tracer->charge,
			  (struct charge){ tracer_memory(tracer, &state, &cpus), 0 }, error) < 0 ||
	    state_create(tracer, &state, request, expanded, error) < 0 ||
	    targets_open(tracer, request->client_pid, error) < 0)
		return -1;
	/* The defs are saved only now, because opening marks those that the kernel refused. */
	memcpy(tracer->kept_defs, tracer->defs, tracer->event_count * sizeof(*tracer->defs));
	/* A rehearsal never becomes `ready`, or the worker after a crash would recover it as a session. */
	if (tracer->host->rehearsal)
		return 0;
	control_begin(tracer, request);
	durable_touch(tracer->durable, &tracer->state->ready, sizeof(tracer->state->ready));
	tracer->state->ready = true;
	drain_commit(tracer->drain);
	return 0;
}

int tracer_open(const struct session_host *host, uint32_t number, const struct session_request *request,
		struct tracer **tracer, uint64_t *lacking, struct error *error)
{
	struct error refusal = { 0 };
	bool retry = true;

	/* If rings of the default size exceed the limit on locked memory, try smaller ones. That cannot be
	 * known beforehand, as the limit counts all that this user has mapped in any process. */
	for (unsigned int shrink = 0; retry && shrink < SHRINK_ATTEMPTS;) {
		struct tracer *self = tracer_new(host, number);

		if (!self)
			return error_no_memory(error);
		self->kernel_refusal = refusal;
		if (tracer_try_open(self, request, shrink, error) == 0) {
			*tracer = self;
			return 0;
		}
		/* If the BPF programs that count were refused, try again with the counting in the daemon. */
		if (self->kernel_refusal.message[0] && !refusal.message[0]) {
			refusal = self->kernel_refusal;
		} else {
			retry = self->rings_refused && !self->spec->ring_bytes;
			shrink++;
		}
		*lacking = self->charge.lacking;
		self->spec = NULL;
		tracer_free(self, true);
	}
	return -1;
}
