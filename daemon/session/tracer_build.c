#include "session/tracer_internal.h"

#include "analyze/analysis.h"
#include "analyze/call_filter.h"
#include "analyze/kernel/kernel.h"
#include "base/clock.h"
#include "base/log.h"
#include "capture/sideband_peek.h"
#include "catalog/kernel_filter.h"
#include "decode/tracepoint/plan.h"
#include "durable/durable.h"
#include "history/writer.h"
#include "enrich/cgroups.h"
#include "enrich/tasks.h"
#include "host/btf.h"
#include "host/cgroup_tree.h"
#include "host/cgroup_watch.h"
#include "host/cpus.h"
#include "session/probe_alarms.h"
#include "session/probe_watch.h"
#include "session/recorder.h"
#include "stacks/stacks.h"
#include "stream/backlog.h"
#include "stream/loss_log.h"
#include "stream/thinning.h"

#include <errno.h>
#include <json-c/json.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/sysinfo.h>

#define PASS_ON_LOOP (1 * NS_PER_MS)
#define PASS_ON_THREAD (20 * NS_PER_MS)
#define DRAINS_PER_SAMPLE 16

static bool tracer_is_own(void *context, int32_t pid, uint64_t ts)
{
	const struct own *own = ((const struct tracer *)context)->state->control.own;

	for (size_t i = 0; i < TRACER_OWN_MAX && own[i].pid; i++)
		if (own[i].pid == pid && ts <= own[i].until)
			return true;
	return false;
}

static bool tracer_is_targeted(void *context, const struct cgroup *cgroup)
{
	return cgroup_watch_covers(((const struct tracer *)context)->cgroup_target,
				   cgroup ? cgroup->path : "/");
}

static bool tracer_has_left(void *context, int32_t pid, int32_t tid, const struct cgroup *cgroup)
{
	char path[PATH_MAX];

	return !cgroup_tree_read_task(pid, tid, path) ||
	       (strcmp(path, cgroup->path) != 0 &&
		!cgroup_watch_covers(((const struct tracer *)context)->cgroup_target, path));
}

static bool tracer_finds_rename(void *context, int32_t tid, uint64_t ts)
{
	const struct tracer *tracer = context;

	return tracer->capture && sideband_peek_finds_rename(tracer->capture, tid, ts);
}

static bool tracer_read_lost(void *context, const struct capture_ring *ring, struct ring_losses *lost)
{
	return capture_read_lost(((const struct tracer *)context)->capture, ring, lost);
}

static void tracer_triggered(void *context, const struct trigger_hit *hit)
{
	struct tracer *tracer = context;
	struct pending_trigger *trigger;

	if (tracer->state->control.trigger_count == TRACER_TRIGGERS_MAX) {
		log_session(LOG_WARNING, tracer->spec->name,
			    "trigger %s fired while %d snapshots were waiting, and takes none", hit->name,
			    TRACER_TRIGGERS_MAX);
		return;
	}
	trigger = &tracer_change(tracer)->triggers[tracer->state->control.trigger_count++];
	*trigger = (struct pending_trigger){ "", hit->ts, hit->ts - MIN(hit->before_ns, hit->ts),
					     hit->ts + hit->after_ns };
	trigger->noted = clock_read(CLOCK_REALTIME);
	/* A snapshot's id is this time in microseconds, and two must differ. */
	if (trigger > tracer->state->control.triggers)
		trigger->noted = MAX(trigger->noted, trigger[-1].noted + 1000);
	snprintf(trigger->name, sizeof(trigger->name), "%s", hit->name);
}

/* Lines from a producer's own buffers, such as branches, go ahead of a later sample. The limit keeps a pass
 * short; what exceeds it follows the sample. */
static void tracer_before_sample(void *context, uint64_t time)
{
	struct tracer *tracer = context;

	for (int i = 0; i < DRAINS_PER_SAMPLE && producers_drain(&tracer->producers, time); i++)
		continue;
}

int tracer_load_spec(struct tracer *tracer, const char *text, struct error *error)
{
	struct json_object *json = json_tokener_parse(text);
	int result = json ? spec_parse(json, &tracer->spec, error) : error_no_memory(error);

	json_object_put(json);
	return result;
}

/* The fields of system calls and uprobes are the program's own values, so they reveal no kernel address. */
static bool fields_are_the_programs(const struct event_def *def)
{
	return def->has_files || def->kind == EVENT_SYSCALL ||
	       !strncmp(def->tracepoint, "syscalls/", strlen("syscalls/")) ||
	       !strncmp(def->tracepoint, "raw_syscalls/", strlen("raw_syscalls/"));
}

/* Sets `*text` to the event's filter, unless that is left to the kernel's own filters alone. */
static int own_filter_find(const struct tracer *tracer, size_t event, const char **text, struct error *error)
{
	const struct event_def *def = &tracer->defs[event];
	const char *typed = catalog_filter_of(tracer->spec, def);
	char translated[KERNEL_FILTER_MAX];
	int result = def->kind == EVENT_SYSCALL;

	if ((def->kind == EVENT_PROBE || def->kind == EVENT_TRACEPOINT) && typed)
		result = kernel_filter_translate(tracer->events[event], typed, translated, error);
	if (result <= 0)
		return result;
	if (def->kind != EVENT_SYSCALL && tracer->spec->count)
		return error_set(error, ERROR_UNSUPPORTED,
				 "cannot count \"%s\" with this filter: hits are counted in the kernel, "
				 "which can evaluate only a part of it; use a counter metric",
				 def->name);
	*text = typed;
	return 0;
}

static int call_filters_load(struct tracer *tracer, struct error *error)
{
	const struct call_prefilter prefilter = { tracer->spec->prefilter, tracer->spec->records.count > 0 };
	const char **texts = calloc(2 * tracer->event_count, sizeof(*texts));
	int result = 0;

	if (!texts)
		return error_no_memory(error);
	for (size_t i = 0; i < tracer->event_count && result == 0; i++) {
		result = own_filter_find(tracer, i, &texts[i], error);
		texts[tracer->event_count + i] = tracer->spec->events[tracer->defs[i].origin].stack_filter;
	}
	if (result == 0)
		result = call_filters_new(tracer->events, texts, tracer->event_count,
					  prefilter.text ? &prefilter : NULL, &tracer->pipeline.filters,
					  error);
	free(texts);
	return result;
}

static const char *kernel_obstacle(const struct tracer *tracer, uint32_t event)
{
	const struct event_def *def = &tracer->defs[event];

	if (tracer->spec->recorder)
		return "a flight recorder keeps its events";
	if (def->grouped || event_skips_hits(&def->attr))
		return "its events are sampled, or in a group";
	if (def->kind == EVENT_SYSCALL && !call_filters_are_exact(tracer->pipeline.filters, event))
		return "the daemon must evaluate a filter of its events";
	return tracer->kernel_refusal.message[0] ? tracer->kernel_refusal.message : NULL;
}

static int kernel_load(struct tracer *tracer, struct error *error)
{
	struct kernel_event *events = calloc(tracer->event_count, sizeof(*events));
	const bool *replaced;
	struct cgroup_tree tree;
	int result = -ENOMEM;

	cgroup_tree_find(&tree);
	for (uint32_t i = 0; events && i < tracer->event_count; i++) {
		const struct event_def *def = &tracer->defs[i];

		events[i].filter =
			def->kind == EVENT_SYSCALL ? NULL : tracer->spec->events[def->origin].filter;
		events[i].obstacle = kernel_obstacle(tracer, i);
	}
	if (events)
		result = kernel_choose(tracer->pipeline.analysis, events, tree.perf && !tree.perf_on_v1);
	free(events);
	if (result < 0)
		return error_no_memory(error);
	replaced = tracer->pipeline.of_spans = kernel_replaced_events(tracer->pipeline.analysis);
	for (size_t i = 0; i < tracer->event_count; i++)
		tracer->defs[i].in_kernel = replaced && replaced[i];
	tracer->needs.cost = producers_needs(tracer->spec, tracer->defs, tracer->event_count).cost;
	if (kernel_replaces_switches(tracer->pipeline.analysis))
		tracer->side_band->attr.context_switch = 0;
	if (replaced) {
		const struct tally_session *tables = kernel_tables(tracer->pipeline.analysis);

		tracer->needs.cost.kernel += (uint64_t)tables->waiting_max * TALLY_WAIT_BYTES;
		tracer->needs.cost.locked_per_cpu += tables->rule_count * sizeof(struct tally);
	}
	return 0;
}

static double tracer_table_share(const struct tracer *tracer)
{
	return budget_table_share(tracer->host->budget->limit.memory);
}

int tracer_load_events(struct tracer *tracer, const struct sampling *sampling, struct error *error)
{
	const struct spec *spec = tracer->spec;
	int result = 0;

	tracer->events = calloc(tracer->event_count, sizeof(struct traced_event *));
	tracer->drained = calloc(tracer->event_count, sizeof(bool));
	tracer->side_band = event_create("side-band", 0, &sampling->side_band, NULL);
	if (!tracer->events || !tracer->drained || !tracer->side_band)
		return error_no_memory(error);
	for (uint32_t i = 0; i < tracer->event_count && result == 0; i++)
		result = catalog_load(&tracer->defs[i], i, &tracer->events[i], error);
	for (size_t i = 0; i < tracer->event_count && result == 0 && spec->hides_kernel_addresses; i++)
		if (tracer->events[i]->plan && !fields_are_the_programs(&tracer->defs[i]))
			plan_hide_kernel_addresses(tracer->events[i]->plan);
	for (size_t i = 0; i < tracer->event_count && result == 0; i++)
		tracer->events[i]->hidden = spec->events[tracer->defs[i].origin].hidden;
	btf_trim();
	tracer->needs = producers_needs(spec, tracer->defs, tracer->event_count);
	for (size_t i = 0; i < tracer->event_count; i++)
		tracer->needs.stacks |= event_has_frames(&tracer->defs[i].attr);
	tracer->threaded = spec->count || tracer->needs.stacks;
	if (result < 0 ||
	    analysis_new(spec, tracer->events, tracer->event_count, tracer->threaded || spec->recorder,
			 &tracer->pipeline.analysis, error) < 0)
		return -1;
	if (tracer->pipeline.analysis)
		analysis_shrink(tracer->pipeline.analysis, tracer_table_share(tracer));
	/* A prefilter is a condition on lines, and lets the kernel drop samples. These sessions need every
	 * sample, for what they compute or record. */
	if (tracer->pipeline.analysis || spec->count || spec->recorder)
		tracer->spec->prefilter = NULL;
	if (call_filters_load(tracer, error) < 0 ||
	    (tracer->pipeline.analysis && kernel_load(tracer, error) < 0))
		return -1;
	for (size_t i = 0; i < tracer->event_count; i++)
		tracer->drained[i] =
			producers_use_rings(&tracer->defs[i]) &&
			(!spec->recorder || (tracer->pipeline.analysis &&
					     analysis_uses(tracer->pipeline.analysis, tracer->events[i])));
	return 0;
}

size_t tracer_durable_size(const struct tracer *tracer, const struct tracer_state *state)
{
	const struct analysis *analysis = tracer->pipeline.analysis;

	return durable_file_size(sizeof(*state) + state->given_size + state->expanded_size +
				 tracer->event_count * sizeof(struct event_def) + backlog_durable_size() +
				 tasks_durable_size() + cgroups_durable_size() + capture_durable_size() +
				 drain_durable_size() + (tracer->spec->recorder ? loss_log_size() : 0) +
				 (tracer->spec->thin ? thinning_durable_size() : 0) +
				 (tracer->needs.stacks ? stacks_durable_size() : 0) +
				 (analysis ? analysis_durable_size(analysis) : 0) +
				 tracer->needs.cost.durable);
}

/* What one reading of a recorder copies for each CPU. */
static uint64_t reading_memory_per_cpu(const struct tracer *tracer, const struct tracer_state *state)
{
	return state->ring_bytes[RING_RECORDER] + tracer->needs.cost.reading_per_cpu;
}

uint64_t tracer_snapshot_memory(const struct tracer *tracer)
{
	int cpus = tracer->spec->has_cpus ? cpu_set_count(&tracer->spec->cpus) : get_nprocs_conf();

	return RECORDER_READING_BYTES + (uint64_t)cpus * reading_memory_per_cpu(tracer, tracer->state);
}

/* The durable memory that this host's share of the tables leaves untouched. */
static uint64_t durable_unused(const struct tracer *tracer, double share)
{
	uint64_t shrinking = tasks_shrinking_size() + tracer->needs.cost.shrinking +
			     (tracer->needs.stacks ? stacks_shrinking_size() : 0);

	return (uint64_t)((double)shrinking * (1 - share));
}

uint64_t tracer_descriptors(const struct tracer *tracer)
{
	return producers_descriptors(&tracer->producers) +
	       (tracer->spec->history_bytes ? HISTORY_DESCRIPTORS : 0);
}

uint64_t tracer_memory(const struct tracer *tracer, const struct tracer_state *state,
		       const struct cpu_set *cpus)
{
	const struct analysis *analysis = tracer->pipeline.analysis;
	double share = tracer_table_share(tracer);
	uint64_t bytes = tracer_durable_size(tracer, state) - durable_unused(tracer, share) +
			 backlog_file_size(state->backlog_bytes);
	uint64_t per_cpu = state->ring_bytes[RING_SAMPLES] + state->ring_bytes[RING_RECORDER] +
			   state->ring_bytes[RING_TRACEPOINTS];

	if (analysis)
		bytes += analysis_memory_size(analysis) - analysis_durable_size(analysis);
	if (tracer->spec->history_bytes)
		bytes += HISTORY_WRITER_BYTES;
	if (cpu_set_count(cpus))
		bytes += tracer->needs.cost.kernel;
	per_cpu += tracer->needs.cost.locked_per_cpu;
	if (tracer->spec->recorder) {
		/* Memory for a snapshot is reserved, so that a full budget cannot prevent one. Triggers get
		 * their own, so that they need not wait for a client's snapshot. */
		uint64_t readings = analysis && analysis_has_triggers(analysis) ? 2 : 1;

		bytes += readings * RECORDER_READING_BYTES;
		per_cpu += readings * reading_memory_per_cpu(tracer, state);
	} else {
		per_cpu += tracer->needs.cost.reading_per_cpu;
	}
	if (tracer->needs.stacks)
		bytes += stacks_heap_size(share);
	for (int cpu = -1; (cpu = cpu_set_next(cpus, cpu)) >= 0;) {
		bytes += state->ring_bytes[RING_SIDE_BAND];
		if (!tracer->spec->has_cpus || cpu_set_has(&tracer->spec->cpus, cpu))
			bytes += per_cpu;
	}
	return bytes;
}

static int pipeline_build(struct tracer *tracer)
{
	struct pipeline *pipeline = &tracer->pipeline;
	const struct spec *spec = tracer->spec;
	const struct pipeline_setup setup = {
		.output = output_new_backlog(tracer->backlog),
		.durable = tracer->durable,
		.tasks_mode = spec->recorder ? TASKS_HISTORY : TASKS_LIVE,
		.show = tracer->state->sampling.show,
		.live_cgroups = !spec->count,
		.live_stacks = tracer->needs.stacks,
		.shows_secrets = spec->shows_secrets,
		.secret_patterns = { spec->mask.words, spec->mask.count },
		.hides_kernel_addresses = spec->hides_kernel_addresses,
		.events = tracer->events,
		.event_count = tracer->event_count,
	};

	if (pipeline_init(pipeline, &setup) < 0)
		return -ENOMEM;
	if (spec->thin && !(pipeline->thinning = thinning_new(tracer->durable, pipeline->output, spec->thin)))
		return -ENOMEM;
	tasks_set_lookahead(pipeline->tasks, tracer_finds_rename, tracer);
	pipeline->records = tracer->state->sampling.records;
	pipeline->quiet = spec->recorder;
	pipeline->global_tids = host_has_global_tids();
	pipeline->follows_threads = tracer_follows_threads(tracer);
	pipeline->context = tracer;
	if (!tracer_follows_threads(tracer)) {
		pipeline->is_own = tracer_is_own;
		pipeline->process_changed = tracer_note_reader;
	}
	if (tracer->cgroup_target && cgroup_watch_is_wide(tracer->cgroup_target))
		pipeline->is_targeted = tracer_is_targeted;
	for (size_t i = 0; i < tracer->event_count && !tracer->probe_alarms; i++)
		if (tracer->defs[i].has_files &&
		    !(tracer->probe_alarms = probe_alarms_new(tracer->defs, tracer->event_count)))
			return -ENOMEM;
	/* Any other session gets the records of the whole host. */
	if (tracer->probe_alarms &&
	    (pipeline->follows_threads || (tracer->cgroup_target && !pipeline->is_targeted)))
		pipeline->mapped = probe_watch_mapped;
	if (tracer->probe_alarms && pipeline->follows_threads)
		pipeline->forked = probe_watch_forked;
	if (pipeline->analysis) {
		analysis_attach(pipeline->analysis,
				&(struct analysis_wiring){
					tracer->durable, pipeline->output, pipeline->encoder,
					tracer_triggered, tracer, pipeline->tasks, pipeline->cgroups,
					tracer->cgroup_target ? tracer_has_left : NULL, pipeline->stacks,
					.thinning = pipeline->thinning });
		pipeline->hidden = analysis_hidden_events(pipeline->analysis);
		pipeline->quiet |= !analysis_streams_samples(pipeline->analysis);
		pipeline->records &= ~analysis_hidden_records(pipeline->analysis);
	}
	return 0;
}

int tracer_build(struct tracer *tracer, int backlog_fd, struct error *error)
{
	struct producers *producers = &tracer->producers;
	const struct capture_setup setup = { &producers->plan, tracer->side_band, tracer->state->ring_bytes,
					     tracer->needs.stacks, tracer->host->locked_limit };
	struct drain_wiring wiring = {
		.durable = tracer->durable,
		.pipeline = &tracer->pipeline,
		.pass_ns = tracer->threaded ? PASS_ON_THREAD : PASS_ON_LOOP,
		.read_lost = tracer_read_lost,
		.context = tracer,
	};

	durable_set_share(tracer->durable, tracer_table_share(tracer));
	producers->keeper_pid = tracer->host->keeper_pid;
	producers->plan = (struct producer_plan){
		.session = tracer->number,
		.spec = tracer->spec,
		.defs = tracer->defs,
		.events = tracer->events,
		.count = tracer->event_count,
		.drained = tracer->drained,
		.durable = tracer->durable,
		.pipeline = &tracer->pipeline,
		.rehearsal = tracer->host->rehearsal,
		.kernel_refusal = &tracer->kernel_refusal,
	};
	if (backlog_attach(backlog_fd, tracer->state->backlog_bytes, tracer->durable, &tracer->backlog) < 0 ||
	    pipeline_build(tracer) < 0)
		return error_no_memory(error);
	tracer->capture = producers->plan.capture = capture_new(&setup);
	if (!tracer->capture)
		return error_no_memory(error);
	if (producers_create(producers, error) < 0)
		return -1;
	tracer->pipeline.follows_set_id = !producers->plan.has_target_events;
	wiring.before_sample = producers->own_buffers ? tracer_before_sample : NULL;
	wiring.backlog = tracer->backlog;
	wiring.pairs_have_own_ring = tracer->pipeline.analysis && tracer->state->ring_bytes[RING_TRACEPOINTS];
	for (size_t i = 0; i < tracer->event_count && wiring.pairs_have_own_ring; i++)
		wiring.pairs_have_own_ring =
			producer_is_tracepoint(tracer->defs, &tracer->defs[i]) ||
			!analysis_pairs_use(tracer->pipeline.analysis, tracer->events[i]);
	wiring.ids = capture_ids(tracer->capture);
	tracer->drain = producers->drain = drain_new(&wiring, tracer->host->after_crash);
	return tracer->drain ? 0 : error_no_memory(error);
}

int tracer_load_target(struct tracer *tracer, const bool *was_wide, struct error *error)
{
	if (!tracer->spec->cgroup && !tracer->spec->unit)
		return 0;
	return cgroup_watch_new(tracer->spec, was_wide, &tracer->cgroup_target, error);
}
