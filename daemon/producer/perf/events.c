/* The producer of sampled and counted perf events. They write into the session's rings, so capture/ holds and
 * reads them; this file decides which to open where. */
#include "base/clock.h"
#include "base/log.h"
#include "capture/capture.h"
#include "catalog/kernel_filter.h"
#include "producer/perf/counters.h"
#include "proto/spec.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

struct perf_events {
	struct producer producer;
	const struct producer_plan *plan;
	struct counters *counters; /* NULL unless the session counts */
};

static const struct producer_plan *plan_of(const struct producer *producer)
{
	return ((const struct perf_events *)producer)->plan;
}

static bool perf_claims(const struct event_def *def)
{
	return def->kind != EVENT_AUX && def->kind != EVENT_SYSCALL && !def->in_kernel;
}

static struct producer_cost perf_cost(const struct spec *spec, size_t event_count)
{
	return (struct producer_cost){ .durable = spec->count ? counters_durable_size(event_count) : 0 };
}

static int perf_create(const struct producer_plan *plan, struct producer **producer, struct error *error)
{
	const struct counters_setup counting = { plan->spec,	plan->defs,	  plan->count,
						 plan->durable, DURABLE_COUNTERS, perf_claims };
	struct perf_events *self = calloc(1, sizeof(*self));

	if (!self || (plan->spec->count && counters_new(&counting, clock_now(), &self->counters) < 0)) {
		free(self);
		return error_no_memory(error);
	}
	self->producer.ops = &perf_producer;
	self->plan = plan;
	*producer = &self->producer;
	return 0;
}

static void perf_free(struct producer *producer)
{
	free(((struct perf_events *)producer)->counters);
	free(producer);
}

/* Returns the keeper's handle of the event that leads the group of `def`, or 0 if `def` leads. The items from
 * `first` on are those of one CPU. If the leader does not exist on that CPU, as on a processor with two kinds
 * of core, the first event from the same braces that does exist takes its place. */
static uint32_t leader_handle(const struct event_table *table, size_t first, const struct event_def *def)
{
	uint32_t handle = 0;

	for (size_t i = table->count; def->leader >= 0 && i-- > first;) {
		const struct open_event *event = &table->items[i];

		if (event->tag.event == (uint32_t)def->leader)
			return event->handle;
		if (event->tag.event < def->group_start)
			break;
		handle = event->handle;
	}
	return handle;
}

/* Whether the event is a counter on a thread that is opened once, with cpu -1, instead of on each CPU. */
static bool def_is_for_any_cpu(const struct producer_plan *plan, const struct event_def *def,
			       const struct producer_target *target)
{
	return plan->spec->count && target->tid > 0 && !plan->spec->has_cpus &&
	       !producer_leader(plan->defs, def)->has_cpus;
}

/* Whether the session can go on without `def`, which failed to open with `code`. It can if the event was
 * named by a glob that has other events left, and the kernel refuses this very event rather than lacking
 * resources. */
static bool def_is_dispensable(const struct producer_plan *plan, const struct event_def *def, int code)
{
	bool starting = capture_is_starting(plan->capture), leads = def->grouped && def->leader < 0;

	if (!def->glob || !starting || leads ||
	    (code != -EPERM && code != -EACCES && code != -EINVAL && code != -EOPNOTSUPP && code != -ENOENT &&
	     code != -ENODEV && code != -ENOSYS && code != -EBUSY))
		return false;
	for (const struct event_def *other = plan->defs; other < plan->defs + plan->count; other++)
		if (other != def && other->glob == def->glob && !other->refusal)
			return true;
	return false;
}

/* Whether to open `def` on this one of its files. An event that is no user probe has just the index 0. */
static bool file_is_due(const struct producer_plan *plan, const struct event_def *def, size_t file)
{
	if (!def->has_files)
		return !plan->adds_files;
	return def->files[file].state == (plan->adds_files ? PROBED_OPENING : PROBED_ACTIVE);
}

/* Opens the event that `tag` describes. The table's items from `first` on are those of the same ring. Returns
 * 1, 0 where the thread or the CPU is gone, or -1. */
static int event_open(const struct producer_plan *plan, const struct producer_target *target,
		      struct event_tag tag, size_t first, struct error *error)
{
	const struct event_table *table = capture_events(plan->capture);
	struct event_def *def = &plan->defs[tag.event];
	const char *typed = catalog_filter_of(plan->spec, def);
	char filter[KERNEL_FILTER_MAX], narrowed[KERNEL_FILTER_MAX];
	struct keeper_event request = { .attr = def->attr, .filter = typed ? filter : NULL };
	size_t opened = table->count;
	enum keeper_step step;
	int result;

	if (typed && kernel_filter_translate(plan->events[tag.event], typed, filter, error) < 0)
		return -1;
	/* A period counts only the hits that pass the filter, so a narrower one would change the samples. */
	if (plan->spec->prefilter && plan->events[tag.event]->plan && !event_skips_hits(&def->attr) &&
	    kernel_filter_narrow(plan->events[tag.event], plan->spec->prefilter, request.filter, narrowed))
		request.filter = narrowed;
	if (def->has_files)
		request.attr.config = def->files[tag.file].tracepoint_id;
	/* A file that is added later cannot join a group that has been inherited. */
	request.group_handle = plan->adds_files ? 0 : leader_handle(table, first, def);
	/* A group's member stays enabled, and runs when its leader does. If it were disabled, the
	 * kernel would leave it out when it checks that the group fits the PMU. */
	tag.switched = !request.group_handle;
	request.attr.enable_on_exec = plan->spec->on_exec && capture_is_starting(plan->capture);
	result = capture_open_event(plan->capture, target, &request, tag, &step);
	/* On AMD, precise sampling uses IBS, which refuses `exclude_guest`. That was only our
	 * default. */
	if (result == -EINVAL && def->attr.precise_ip && def->attr.exclude_guest && !def->chose_guest) {
		request.attr.exclude_guest = 0;
		result = capture_open_event(plan->capture, target, &request, tag, &step);
	}
	/* The client evaluates the whole prefilter, so nothing is wrong without it. */
	if (result < 0 && step == KEEPER_STEP_FILTER && request.filter == narrowed) {
		request.filter = typed ? filter : NULL;
		result = capture_open_event(plan->capture, target, &request, tag, &step);
	}
	if (result < 0 && step == KEEPER_STEP_FILTER)
		return kernel_filter_explain(plan->events[tag.event], typed, result, error);
	/* The kernel also refuses a member whose thread has exited or forked since the leader was opened,
	 * with ENODEV or EINVAL. Opened alone, it shows whether the thread is gone or the event itself is at
	 * fault. */
	if (result < 0 && request.group_handle && target->tid > 0) {
		request.group_handle = 0;
		tag.switched = true;
		if (capture_open_event(plan->capture, target, &request, tag, &step) == -ESRCH)
			return 0;
	}
	if (result == -ESRCH)
		return 0;
	if (result == -ENOENT && target->cgroup_fd >= 0 &&
	    (def->tracepoint[0] || def->kind == EVENT_SOFTWARE))
		return capture_explain_cgroup(error);
	if (result < 0 && (table->count > opened || !def_is_dispensable(plan, def, result)))
		return catalog_explain_open(def, result, error);
	if (result < 0) {
		def->refusal = result;
		log_session(LOG_WARNING, plan->spec->name, CATALOG_SKIPPED_FORMAT, def->name,
			    strerror(-result));
	}
	return 1;
}

static enum ring_kind ring_of(const struct producer_plan *plan, const struct event_def *def)
{
	return producer_is_tracepoint(plan->defs, def) ? capture_tracepoint_ring(plan->capture)
						       : RING_SAMPLES;
}

/* Opens the session's events for one ring. Returns 1, or 0 where the thread or the CPU is gone. */
static int events_open(const struct producer_plan *plan, const struct producer_target *target, int cpu,
		       enum ring_kind kind, bool enabled, struct error *error)
{
	const struct event_table *table = capture_events(plan->capture);
	size_t first = table->count;
	int result = 1;

	for (uint32_t i = 0; i < plan->count; i++) {
		struct event_def *def = &plan->defs[i];
		struct event_tag tag = { .ring_kind = kind, .event = i, .cpu = cpu };

		if (def->refusal || !perf_claims(producer_leader(plan->defs, def)) ||
		    def_is_for_any_cpu(plan, def, target) != (cpu < 0) ||
		    (cpu >= 0 && def->has_cpus && !cpu_set_has(&def->cpus, cpu)) ||
		    (ring_kind_streams_samples(kind) && (!plan->drained[i] || kind != ring_of(plan, def))))
			continue;
		for (tag.file = 0; result > 0 && tag.file < (def->has_files ? PROBED_FILES_MAX : 1);
		     tag.file++)
			if (file_is_due(plan, def, tag.file))
				result = event_open(plan, target, tag, first, error);
		if (result <= 0)
			return result;
	}
	/* Only now is each group whole. */
	result = enabled ? event_table_switch(table, first, -1, true) : 0;
	return result < 0 ? catalog_explain_open(&plan->defs[0], result, error) : 1;
}

static int perf_open(struct producer *producer, const struct producer_target *target,
		     const struct cpu_set *cpus, bool enabled, struct error *error)
{
	const struct producer_plan *plan = plan_of(producer);
	int result = 1;

	if (plan->spec->count && (capture_is_starting(plan->capture) || plan->adds_files))
		result = events_open(plan, target, -1, RING_KINDS, enabled, error);
	for (int cpu = -1; result > 0 && (cpu = cpu_set_next(cpus, cpu)) >= 0;) {
		if (plan->spec->has_cpus && !cpu_set_has(&plan->spec->cpus, cpu))
			continue;
		if (plan->spec->count)
			result = events_open(plan, target, cpu, RING_KINDS, enabled, error);
		if (result > 0 && capture_has_ring(plan->capture, cpu, RING_RECORDER))
			result = events_open(plan, target, cpu, RING_RECORDER, enabled, error);
		if (result > 0 && capture_has_ring(plan->capture, cpu, RING_SAMPLES))
			result = events_open(plan, target, cpu, RING_SAMPLES, enabled, error);
		if (result > 0 && capture_has_ring(plan->capture, cpu, RING_TRACEPOINTS))
			result = events_open(plan, target, cpu, RING_TRACEPOINTS, enabled, error);
	}
	return result;
}

static void perf_enable(struct producer *producer, bool enabled)
{
	event_table_switch(capture_events(plan_of(producer)->capture), 0, -1, enabled);
}

static void perf_close_thread(struct producer *producer, int32_t tid)
{
	capture_close_thread(plan_of(producer)->capture, tid);
}

static void perf_retire(struct producer *producer, const struct cpu_set *cpus)
{
	struct perf_events *self = (struct perf_events *)producer;

	if (self->counters)
		capture_visit(self->plan->capture, cpus, counters_retire, self->counters);
}

static void perf_report(struct producer *producer)
{
	struct perf_events *self = (struct perf_events *)producer;
	const struct producer_plan *plan = self->plan;

	if (!self->counters)
		return;
	capture_visit(plan->capture, NULL, counters_read, self->counters);
	counters_write(self->counters, plan->events, plan->pipeline->output, plan->pipeline->encoder,
		       clock_now());
}

const struct producer_ops perf_producer = {
	.claims = perf_claims,
	.cost = perf_cost,
	.create = perf_create,
	.free = perf_free,
	.open = perf_open,
	.enable = perf_enable,
	.close_thread = perf_close_thread,
	.retire = perf_retire,
	.report = perf_report,
};
