#include "session/engine.h"

#include "analyze/analysis.h"
#include "enrich/cgroups.h"
#include "enrich/stacks.h"
#include "enrich/tasks.h"
#include "session/lookahead.h"
#include "session/attach.h"
#include "session/aux_capture.h"
#include "session/readers.h"
#include "session/sizes.h"
#include "source/cgroup_target.h"
#include "source/counters.h"
#include "source/host.h"
#include "source/kernel.h"
#include "state/clock.h"
#include "state/durable.h"
#include "state/log.h"
#include "stream/backlog.h"
#include "stream/encode.h"

#include <errno.h>
#include <json-c/json.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#define PASS_ON_LOOP (1 * NS_PER_MS)
#define PASS_ON_THREAD (20 * NS_PER_MS)
#define SHRINK_ATTEMPTS 4
#define AUX_DRAINS_PER_SAMPLE 16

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

static bool engine_is_own(void *context, int32_t pid, uint64_t ts)
{
	const struct own *own = ((const struct engine *)context)->state->control.own;

	for (size_t i = 0; i < ENGINE_OWN_MAX && own[i].pid; i++)
		if (own[i].pid == pid && ts <= own[i].until)
			return true;
	return false;
}

static bool engine_is_targeted(void *context, const struct cgroup *cgroup)
{
	return cgroup_target_covers(((const struct engine *)context)->cgroup_target,
				    cgroup ? cgroup->path : "/");
}

static bool engine_finds_rename(void *context, int32_t tid)
{
	const struct engine *engine = context;

	return engine->capture && lookahead_finds_rename(engine->capture, tid);
}

static bool engine_read_lost(void *context, const struct capture_ring *ring, uint64_t *lost)
{
	return capture_read_lost(((const struct engine *)context)->capture, ring, lost);
}

static void engine_triggered(void *context, const struct trigger_hit *hit)
{
	struct engine *engine = context;
	struct pending_trigger *trigger;

	if (engine->state->control.trigger_count == ENGINE_TRIGGERS_MAX) {
		log_session(LOG_WARNING, engine->spec->name,
			    "trigger %s fired while %d snapshots were waiting, and takes none", hit->name,
			    ENGINE_TRIGGERS_MAX);
		return;
	}
	trigger = &engine_change(engine)->triggers[engine->state->control.trigger_count++];
	*trigger = (struct pending_trigger){ "", hit->ts, hit->ts - MIN(hit->before_ns, hit->ts),
					     hit->ts + hit->after_ns };
	snprintf(trigger->name, sizeof(trigger->name), "%s", hit->name);
}

/* Puts the branches that came before a sample ahead of it, as far as a pass has room for them. */
static void engine_before_sample(void *context, uint64_t time)
{
	struct engine *engine = context;

	for (int i = 0; i < AUX_DRAINS_PER_SAMPLE && aux_capture_drain(engine->aux, &engine->pipeline, time);
	     i++)
		continue;
}

static bool engine_has_aux(const struct engine *engine)
{
	for (size_t i = 0; i < engine->event_count; i++)
		if (engine->defs[i].kind == EVENT_AUX)
			return true;
	return false;
}

static bool engine_has_stacks(const struct engine *engine)
{
	for (size_t i = 0; i < engine->event_count; i++)
		if (engine->defs[i].attr.sample_type & PERF_SAMPLE_CALLCHAIN)
			return true;
	return engine_has_aux(engine);
}

static int spec_load(struct engine *engine, const char *text, struct error *error)
{
	struct json_object *json = json_tokener_parse(text);
	int result = json ? spec_parse(json, &engine->spec, error) : error_no_memory(error);

	json_object_put(json);
	return result;
}

/* Everything that follows from the spec and the defs alone. */
static int events_load(struct engine *engine, const struct sampling *sampling, struct error *error)
{
	const struct spec *spec = engine->spec;
	int result = 0;

	engine->events = calloc(engine->event_count, sizeof(struct event *));
	engine->drained = calloc(engine->event_count, sizeof(bool));
	engine->side_band = event_create("side-band", 0, &sampling->side_band, NULL);
	if (!engine->events || !engine->drained || !engine->side_band)
		return error_no_memory(error);
	for (uint32_t i = 0; i < engine->event_count && result == 0; i++)
		result = catalog_load(&engine->defs[i], i, &engine->events[i], error);
	kernel_host_trim();
	engine->threaded = spec->count || engine_has_stacks(engine);
	if (result < 0 ||
	    analysis_new(spec, engine->events, engine->event_count, engine->threaded || spec->recorder,
			 &engine->pipeline.analysis, error) < 0)
		return -1;
	for (size_t i = 0; i < engine->event_count; i++)
		engine->drained[i] =
			engine->defs[i].kind != EVENT_AUX &&
			(!spec->recorder || (engine->pipeline.analysis &&
					     analysis_uses(engine->pipeline.analysis, engine->events[i])));
	return 0;
}

static size_t engine_durable_size(const struct engine *engine, const struct engine_state *state)
{
	const struct analysis *analysis = engine->pipeline.analysis;

	return durable_file_size(sizeof(*state) + state->given_size + state->expanded_size +
				 engine->event_count * sizeof(struct event_def) + backlog_durable_size() +
				 tasks_durable_size() + cgroups_durable_size() + capture_durable_size() +
				 feed_durable_size() +
				 (engine_has_stacks(engine) ? stacks_durable_size() : 0) +
				 (analysis ? analysis_durable_size(analysis) : 0) +
				 (engine->spec->count ? counters_durable_size(engine->event_count) : 0));
}

/* `state` may be one that is not in durable memory yet. */
static uint64_t memory_needed(const struct engine *engine, const struct engine_state *state,
			      const struct cpu_set *cpus)
{
	const struct analysis *analysis = engine->pipeline.analysis;
	uint64_t bytes = engine_durable_size(engine, state) + backlog_file_size(state->backlog_bytes);
	uint64_t per_cpu = state->ring_bytes[RING_SAMPLES] + state->ring_bytes[RING_RECORDER];

	if (analysis)
		bytes += analysis_memory_size(analysis) - analysis_durable_size(analysis);
	if (engine_has_aux(engine))
		per_cpu += aux_capture_locked_size(engine->spec) + aux_capture_memory_size(engine->spec);
	if (engine_has_stacks(engine))
		bytes += stacks_memory_size() - MIN(stacks_durable_size(), stacks_memory_size());
	for (int cpu = -1; (cpu = cpu_set_next(cpus, cpu)) >= 0;) {
		bytes += state->ring_bytes[RING_SIDE_BAND];
		if (!engine->spec->has_cpus || cpu_set_has(&engine->spec->cpus, cpu))
			bytes += per_cpu;
	}
	return bytes;
}

uint64_t engine_memory(const struct engine *engine, const struct cpu_set *cpus)
{
	return memory_needed(engine, engine->state, cpus);
}

static int pipeline_build(struct engine *engine)
{
	struct pipeline *pipeline = &engine->pipeline;
	const struct spec *spec = engine->spec;

	pipeline->output = output_new_backlog(engine->backlog);
	pipeline->tasks = tasks_new(engine->durable, spec->recorder ? TASKS_HISTORY : TASKS_LIVE);
	pipeline->encoder = encoder_new(engine->state->sampling.show);
	if (!pipeline->output || !pipeline->tasks || !pipeline->encoder ||
	    (!spec->count && cgroups_new(engine->durable, true, &pipeline->cgroups) < 0) ||
	    (engine_has_stacks(engine) && stacks_new_live(engine->durable, &pipeline->stacks) < 0))
		return -ENOMEM;
	for (size_t i = 0; i < engine->event_count; i++)
		if (encoder_add_event(pipeline->encoder, engine->events[i]) < 0)
			return -ENOMEM;
	tasks_set_lookahead(pipeline->tasks, engine_finds_rename, engine);
	pipeline->records = engine->state->sampling.records;
	pipeline->quiet = spec->recorder;
	pipeline->global_tids = host_has_global_tids();
	pipeline->context = engine;
	if (!engine_follows_threads(engine))
		pipeline->is_own = engine_is_own;
	if (engine->cgroup_target && cgroup_target_is_wide(engine->cgroup_target))
		pipeline->is_targeted = engine_is_targeted;
	if (pipeline->analysis) {
		analysis_attach(pipeline->analysis,
				&(struct analysis_wiring){ engine->durable, pipeline->output,
							   pipeline->encoder, engine_triggered, engine });
		pipeline->quiet |= !analysis_streams_samples(pipeline->analysis);
		pipeline->records &= ~analysis_hidden_records(pipeline->analysis);
	}
	return 0;
}

/* Takes the parts of durable memory that follow the defs, in the one order that every worker uses. */
static int stages_build(struct engine *engine, int backlog_fd, struct error *error)
{
	struct capture_plan plan = {
		.session = engine->number,
		.spec = engine->spec,
		.defs = engine->defs,
		.events = engine->events,
		.count = engine->event_count,
		.drained = engine->drained,
		.side_band = engine->side_band,
		.eager_side_band = engine_has_stacks(engine),
		.locked_limit = engine->host->locked_limit,
	};
	struct feed_wiring wiring = {
		.durable = engine->durable,
		.pipeline = &engine->pipeline,
		.pass_ns = engine->threaded ? PASS_ON_THREAD : PASS_ON_LOOP,
		.read_lost = engine_read_lost,
		.context = engine,
	};

	memcpy(plan.ring_bytes, engine->state->ring_bytes, sizeof(plan.ring_bytes));
	if (backlog_attach(backlog_fd, engine->state->backlog_bytes, engine->durable, &engine->backlog) < 0 ||
	    pipeline_build(engine) < 0)
		return error_no_memory(error);
	engine->capture = capture_new(&plan, engine->durable);
	if (!engine->capture)
		return error_no_memory(error);
	if (aux_capture_new(&plan, &engine->aux, error) < 0)
		return -1;
	wiring.before_sample = engine->aux ? engine_before_sample : NULL;
	wiring.backlog = engine->backlog;
	wiring.bindings = capture_bindings(engine->capture);
	engine->feed = feed_new(&wiring, engine->host->after_crash);
	if (!engine->feed ||
	    (engine->spec->count && counters_new(engine->spec, engine->defs, engine->event_count,
						 engine->durable, clock_now(), &engine->counters) < 0))
		return error_no_memory(error);
	return 0;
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
	bool more;

	if (stacks)
		lookahead_show_mappings(engine->capture, stacks);
	more = feed_pass(engine->feed, limit);
	if (engine->aux && !more) {
		more = aux_capture_drain(engine->aux, &engine->pipeline,
					 limit == FEED_EVERYTHING ? UINT64_MAX : feed_horizon(engine->feed));
		feed_commit(engine->feed);
	}
	if (stacks)
		stacks_tick(stacks);
	return more;
}

bool engine_has_work(const struct engine *engine)
{
	return engine->aux || feed_has_work(engine->feed);
}

size_t engine_descriptors(const struct engine *engine)
{
	return capture_descriptors(engine->capture) +
	       (engine->aux ? aux_capture_descriptors(engine->aux) : 0);
}

int engine_feed_rings(struct engine *engine)
{
	feed_rewind(engine->feed);
	for (; engine->fed_rings < capture_ring_count(engine->capture); engine->fed_rings++) {
		struct capture_ring *ring = capture_ring_at(engine->capture, engine->fed_rings);

		if (ring->kind != RING_RECORDER && feed_add_ring(engine->feed, ring) < 0)
			return -ENOMEM;
	}
	return 0;
}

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
			const struct engine_request *request, struct error *error)
{
	size_t size = engine_durable_size(engine, state);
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
	part_copy(engine->durable, engine->defs, engine->event_count * sizeof(*engine->defs));

	fd = memory_create(engine, HELD_BACKLOG, backlog_file_size(state->backlog_bytes), error);
	if (fd < 0)
		return -1;
	result = stages_build(engine, fd, error);
	close(fd);
	return result;
}

static int target_load(struct engine *engine, struct error *error)
{
	if (!engine->spec->cgroup && !engine->spec->unit)
		return 0;
	return cgroup_target_new(engine->spec, &engine->cgroup_target, error);
}

static int engine_prepare(struct engine *engine, struct engine_state *state, unsigned int shrink,
			  struct error *error)
{
	const struct spec *spec = engine->spec;

	if (readers_resolve(&spec->readers, state->readers, ENGINE_READERS_MAX, &state->reader_count, error) <
		    0 ||
	    catalog_resolve(spec, engine->number, &engine->defs, &engine->event_count, error) < 0 ||
	    sampling_configure(spec, engine->defs, engine->event_count, &state->sampling, error) < 0)
		return -1;
	if (spec->count) {
		struct perf_event_attr *attr = &state->sampling.side_band;

		attr->comm = attr->comm_exec = attr->task = attr->cgroup = 0;
	}
	if (events_load(engine, &state->sampling, error) < 0 || target_load(engine, error) < 0)
		return -1;
	if (engine->pipeline.analysis && analysis_has_triggers(engine->pipeline.analysis) &&
	    engine->host->state_fd < 0)
		return error_set(
			error, ERROR_UNSUPPORTED,
			"triggers keep their snapshots in the state directory, and this daemon has none; "
			"use the service, or start perfstreamd with --state-dir");
	state->event_count = (uint32_t)engine->event_count;
	return sizes_choose(engine, shrink, state, error);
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
	if (request->client_pid)
		engine_add_own(engine, request->client_pid);
	if (request->restarted)
		output_lost(engine->pipeline.output,
			    &(struct loss){ "restart", LOST_UNKNOWN, -1, 0, engine->state->started });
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
	struct cpu_set cpus;

	memcpy(state.file, request->file, sizeof(state.file));
	if (spec_load(engine, request->expanded, error) < 0 ||
	    engine_prepare(engine, &state, shrink, error) < 0 || attach_check(engine, &cpus, error) < 0 ||
	    budget_charge(engine->host->budget, &engine->charge,
			  (struct charge){ memory_needed(engine, &state, &cpus), 0 }, error) < 0 ||
	    state_create(engine, &state, request, error) < 0 ||
	    attach_first(engine, request->client_pid, error) < 0)
		return -1;
	control_begin(engine, request);
	durable_touch(engine->durable, &engine->state->ready, sizeof(engine->state->ready));
	engine->state->ready = true;
	feed_commit(engine->feed);
	return 0;
}

static struct engine *engine_new(const struct engine_host *host, uint32_t number)
{
	struct engine *engine = calloc(1, sizeof(*engine));

	if (engine)
		*engine = (struct engine){ .host = host, .number = number };
	return engine;
}

int engine_open(const struct engine_host *host, uint32_t number, const struct engine_request *request,
		struct engine **engine, struct error *error)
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
		engine_free(self, true);
	}
	return -1;
}

static int item_take(struct keeper_item *items, size_t count, enum held_role role)
{
	for (size_t i = 0; i < count; i++) {
		int fd = items[i].fd;

		if (items[i].tag.words[0] == role) {
			items[i].fd = -1;
			return fd;
		}
	}
	return -1;
}

/* Returns 1, or 0 where the session was never finished. */
static int state_recover(struct engine *engine, int fd, struct error *error)
{
	const struct engine_state *state;
	const struct event_def *defs;
	const char *expanded;
	struct stat status;

	if (fd < 0 || fstat(fd, &status) < 0)
		return 0;
	if (durable_attach(fd, (size_t)status.st_size, &engine->durable) < 0)
		return error_set(error, ERROR_INTERNAL, "its shared state is damaged");
	state = engine->state = durable_part(engine->durable, sizeof(*state));
	if (!state || !state->ready)
		return 0;
	engine->event_count = state->event_count;
	engine->given = durable_part(engine->durable, state->given_size);
	expanded = durable_part(engine->durable, state->expanded_size);
	defs = durable_part(engine->durable, state->event_count * sizeof(*defs));
	engine->defs = calloc(state->event_count, sizeof(*defs));
	if (!engine->given || !expanded || !defs || !engine->defs)
		return error_no_memory(error);
	memcpy(engine->defs, defs, state->event_count * sizeof(*defs));
	if (spec_load(engine, expanded, error) < 0 || events_load(engine, &state->sampling, error) < 0)
		return -1;
	if (engine_durable_size(engine, state) != (size_t)status.st_size)
		return error_set(error, ERROR_INTERNAL, "its shared state was laid out by another version");
	return 1;
}

static int events_recover(struct engine *engine, struct keeper_item *items, size_t count)
{
	struct engine_control *control = engine_change(engine);
	struct cpu_set cpus = { 0 };
	int result = 0;

	for (size_t i = 0; i < count && result == 0; i++) {
		if (items[i].fd >= 0 && items[i].tag.words[0] >= HELD_AUX)
			result = aux_capture_adopt(engine->aux, &items[i]);
		else if (items[i].fd >= 0)
			result = capture_adopt(engine->capture, &items[i]);
		items[i].fd = -1;
	}
	if (result < 0 || capture_index(engine->capture) < 0 || engine_feed_rings(engine) < 0)
		return -ENOMEM;
	for (size_t i = 0; i < capture_ring_count(engine->capture); i++)
		cpu_set_add(&cpus, capture_ring_at(engine->capture, i)->cpu);
	budget_charge(engine->host->budget, &engine->charge,
		      (struct charge){ engine_memory(engine, &cpus), engine_descriptors(engine) }, NULL);

	/* Whoever has gone may have its pid used again. */
	for (size_t i = 0; i < ENGINE_OWN_MAX; i++)
		if (control->own[i].until == UINT64_MAX && kill(control->own[i].pid, 0) < 0 && errno == ESRCH)
			control->own[i].until = clock_now();
	engine_add_own(engine, getpid());
	if (engine->aux && control->armed != ARMED_YES)
		aux_capture_switch(engine->aux, false);
	feed_commit(engine->feed);
	return 0;
}

int engine_recover(const struct engine_host *host, struct keeper_item *items, size_t count,
		   struct engine **engine, struct error *error)
{
	int state_fd = item_take(items, count, HELD_STATE),
	    backlog_fd = item_take(items, count, HELD_BACKLOG);
	struct engine *self = engine_new(host, items[0].session);
	int result = self ? state_recover(self, state_fd, error) : error_no_memory(error);

	/* A cgroup that is gone by now leaves its events as they are: open, and silent. */
	if (result > 0)
		target_load(self, error);
	if (result > 0 && stages_build(self, backlog_fd, error) < 0)
		result = -1;
	if (result > 0 && events_recover(self, items, count) < 0)
		result = error_no_memory(error);
	for (size_t i = 0; i < count; i++)
		if (items[i].fd >= 0)
			close(items[i].fd);
	if (state_fd >= 0)
		close(state_fd);
	if (backlog_fd >= 0)
		close(backlog_fd);
	if (result <= 0) {
		engine_free(self, true);
		self = NULL;
	}
	*engine = self;
	return MIN(result, 0);
}

void engine_close_events(struct engine *engine)
{
	static const struct cpu_set none;
	struct cpu_set all;

	memset(&all, 0xff, sizeof(all));
	if (engine->aux)
		aux_capture_close(engine->aux, &all);

	capture_free(engine->capture, true);
	engine->capture = NULL;
	budget_charge(engine->host->budget, &engine->charge,
		      (struct charge){ engine_memory(engine, &none), 0 }, NULL);
}

void engine_free(struct engine *engine, bool release)
{
	if (!engine)
		return;
	feed_free(engine->feed);
	aux_capture_free(engine->aux);
	capture_free(engine->capture, false);
	counters_free(engine->counters);
	cgroup_target_free(engine->cgroup_target);
	analysis_free(engine->pipeline.analysis);
	stacks_free(engine->pipeline.stacks);
	cgroups_free(engine->pipeline.cgroups);
	encoder_free(engine->pipeline.encoder);
	tasks_free(engine->pipeline.tasks);
	output_free(engine->pipeline.output);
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
