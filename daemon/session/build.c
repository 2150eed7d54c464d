#include "session/build.h"

#include "analyze/analysis.h"
#include "base/clock.h"
#include "base/log.h"
#include "decode/tracepoint/plan.h"
#include "durable/durable.h"
#include "enrich/cgroups.h"
#include "enrich/tasks.h"
#include "host/btf.h"
#include "host/cgroup_watch.h"
#include "host/cpus.h"
#include "producer/hwtrace/aux_capture.h"
#include "producer/perf/counters.h"
#include "producer/perf/sideband_peek.h"
#include "session/recorder.h"
#include "stacks/stacks.h"
#include "stream/backlog.h"
#include "stream/loss_log.h"

#include <errno.h>
#include <json-c/json.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/sysinfo.h>

#define PASS_ON_LOOP (1 * NS_PER_MS)
#define PASS_ON_THREAD (20 * NS_PER_MS)
#define AUX_DRAINS_PER_SAMPLE 16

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
	return cgroup_watch_covers(((const struct engine *)context)->cgroup_target,
				   cgroup ? cgroup->path : "/");
}

static bool engine_finds_rename(void *context, int32_t tid)
{
	const struct engine *engine = context;

	return engine->capture && sideband_peek_finds_rename(engine->capture, tid);
}

static bool engine_read_lost(void *context, const struct capture_ring *ring, struct ring_losses *lost)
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
	trigger->noted = clock_read(CLOCK_REALTIME);
	/* An id tells microseconds apart. */
	if (trigger > engine->state->control.triggers)
		trigger->noted = MAX(trigger->noted, trigger[-1].noted + 1000);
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
		if (event_has_frames(&engine->defs[i].attr))
			return true;
	return engine_has_aux(engine);
}

int stages_load_spec(struct engine *engine, const char *text, struct error *error)
{
	struct json_object *json = json_tokener_parse(text);
	int result = json ? spec_parse(json, &engine->spec, error) : error_no_memory(error);

	json_object_put(json);
	return result;
}

/* What a program passes to a system call or to its own functions says nothing about the kernel. */
static bool fields_are_the_programs(const struct event_def *def)
{
	return def->probed_inode || !strncmp(def->tracepoint, "syscalls/", strlen("syscalls/")) ||
	       !strncmp(def->tracepoint, "raw_syscalls/", strlen("raw_syscalls/"));
}

int stages_load_events(struct engine *engine, const struct sampling *sampling, struct error *error)
{
	const struct spec *spec = engine->spec;
	int result = 0;

	engine->events = calloc(engine->event_count, sizeof(struct traced_event *));
	engine->drained = calloc(engine->event_count, sizeof(bool));
	engine->side_band = event_create("side-band", 0, &sampling->side_band, NULL);
	if (!engine->events || !engine->drained || !engine->side_band)
		return error_no_memory(error);
	for (uint32_t i = 0; i < engine->event_count && result == 0; i++)
		result = catalog_load(&engine->defs[i], i, &engine->events[i], error);
	for (size_t i = 0; i < engine->event_count && result == 0 && spec->hides_kernel_addresses; i++)
		if (engine->events[i]->plan && !fields_are_the_programs(&engine->defs[i]))
			plan_hide_kernel_addresses(engine->events[i]->plan);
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

size_t stages_durable_size(const struct engine *engine, const struct engine_state *state)
{
	const struct analysis *analysis = engine->pipeline.analysis;

	return durable_file_size(sizeof(*state) + state->given_size + state->expanded_size +
				 engine->event_count * sizeof(struct event_def) + backlog_durable_size() +
				 tasks_durable_size() + cgroups_durable_size() + capture_durable_size() +
				 drain_durable_size() + (engine->spec->recorder ? loss_log_size() : 0) +
				 (engine_has_stacks(engine) ? stacks_durable_size() : 0) +
				 (analysis ? analysis_durable_size(analysis) : 0) +
				 (engine->spec->count ? counters_durable_size(engine->event_count) : 0));
}

/* What one reading of a recorder copies for each CPU. */
static uint64_t reading_memory_per_cpu(const struct engine *engine, const struct engine_state *state)
{
	return state->ring_bytes[RING_RECORDER] +
	       (engine_has_aux(engine) ? aux_capture_memory_size(engine->spec) : 0);
}

uint64_t engine_snapshot_memory(const struct engine *engine)
{
	int cpus = engine->spec->has_cpus ? cpu_set_count(&engine->spec->cpus) : get_nprocs_conf();

	return RECORDER_READING_BYTES + (uint64_t)cpus * reading_memory_per_cpu(engine, engine->state);
}

uint64_t stages_memory(const struct engine *engine, const struct engine_state *state,
		       const struct cpu_set *cpus)
{
	const struct analysis *analysis = engine->pipeline.analysis;
	uint64_t bytes = stages_durable_size(engine, state) + backlog_file_size(state->backlog_bytes);
	uint64_t per_cpu = state->ring_bytes[RING_SAMPLES] + state->ring_bytes[RING_RECORDER];

	if (analysis)
		bytes += analysis_memory_size(analysis) - analysis_durable_size(analysis);
	if (engine_has_aux(engine))
		per_cpu += aux_capture_locked_size(engine->spec);
	if (engine->spec->recorder) {
		/* It must be readable whatever else fills the budget, and a trigger waits for no client. */
		uint64_t readings = analysis && analysis_has_triggers(analysis) ? 2 : 1;

		bytes += readings * RECORDER_READING_BYTES;
		per_cpu += readings * reading_memory_per_cpu(engine, state);
	} else if (engine_has_aux(engine)) {
		per_cpu += aux_capture_memory_size(engine->spec);
	}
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
	return stages_memory(engine, engine->state, cpus);
}

static int pipeline_build(struct engine *engine)
{
	struct pipeline *pipeline = &engine->pipeline;
	const struct spec *spec = engine->spec;
	const struct pipeline_setup setup = {
		.output = output_new_backlog(engine->backlog),
		.durable = engine->durable,
		.tasks_mode = spec->recorder ? TASKS_HISTORY : TASKS_LIVE,
		.show = engine->state->sampling.show,
		.live_cgroups = !spec->count,
		.live_stacks = engine_has_stacks(engine),
		.hides_kernel_addresses = spec->hides_kernel_addresses,
		.events = engine->events,
		.event_count = engine->event_count,
	};

	if (pipeline_init(pipeline, &setup) < 0)
		return -ENOMEM;
	tasks_set_lookahead(pipeline->tasks, engine_finds_rename, engine);
	pipeline->records = engine->state->sampling.records;
	pipeline->quiet = spec->recorder;
	pipeline->global_tids = host_has_global_tids();
	pipeline->follows_threads = engine_follows_threads(engine);
	pipeline->context = engine;
	if (!engine_follows_threads(engine))
		pipeline->is_own = engine_is_own;
	if (engine->cgroup_target && cgroup_watch_is_wide(engine->cgroup_target))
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

int stages_build(struct engine *engine, int backlog_fd, struct error *error)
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
	struct drain_wiring wiring = {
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
	engine->drain = drain_new(&wiring, engine->host->after_crash);
	if (!engine->drain ||
	    (engine->spec->count && counters_new(engine->spec, engine->defs, engine->event_count,
						 engine->durable, clock_now(), &engine->counters) < 0))
		return error_no_memory(error);
	return 0;
}

int stages_load_target(struct engine *engine, const bool *was_wide, struct error *error)
{
	if (!engine->spec->cgroup && !engine->spec->unit)
		return 0;
	return cgroup_watch_new(engine->spec, was_wide, &engine->cgroup_target, error);
}
