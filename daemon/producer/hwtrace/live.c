/* Opening, adopting, switching and closing the events of a hardware trace. */
#include "producer/hwtrace/live_internal.h"

#include "base/clock.h"
#include "producer/hwtrace/address_filter.h"
#include "producer/hwtrace/switch_log.h"
#include "proto/spec.h"
#include "proto/util/array.h"
#include "proto/util/quantity.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/sysinfo.h>
#include <time.h>
#include <unistd.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

#define RING_BYTES (256U << 10)
#define AREA_DEFAULT (4U << 20)
#define AREA_DEFAULT_IN_ALL (64U << 20)
#define DECODER_BYTES (1U << 20)
#define SWITCHES_KEPT 16384
#define OPEN_INHERITED 2 /* the thread has inherited the trace from its parent */

/* The config of an Intel PT event is its control register. */
#define PT_CONFIG_TSC (1ULL << 10)
#define PT_CONFIG_MTC_PERIOD(config) ((config) >> 14 & 15)

static uint64_t area_size(const struct spec *spec)
{
	uint64_t size = (uint64_t)getpagesize();

	if (!spec->aux_bytes)
		while (size < AREA_DEFAULT && 2 * size * (uint64_t)get_nprocs_conf() <= AREA_DEFAULT_IN_ALL)
			size *= 2;
	while (size < spec->aux_bytes)
		size *= 2;
	return size;
}

static bool hwtrace_claims(const struct event_def *def)
{
	return def->kind == EVENT_AUX;
}

/* Reading takes twice an area: as much again may wait for the decoder, and a snapshot is copied twice. */
static struct producer_cost hwtrace_cost(const struct spec *spec, size_t event_count)
{
	(void)event_count;
	return (struct producer_cost){
		.locked_per_cpu = (uint64_t)getpagesize() + RING_BYTES + area_size(spec),
		.reading_per_cpu =
			2 * area_size(spec) + 4ULL * SWITCHES_KEPT * SWITCH_LOG_SWITCH_BYTES + DECODER_BYTES,
	};
}

static struct pt_setup host_setup(uint64_t config)
{
	struct pt_setup setup = { .mtc_period = PT_CONFIG_MTC_PERIOD(config) };
#ifdef __x86_64__
	unsigned int a = 0, b = 0, c = 0, d = 0;

	if (__get_cpuid(1, &a, &b, &c, &d)) {
		setup.family = (uint16_t)((a >> 8 & 15) + (a >> 20 & 255));
		setup.model = (uint8_t)((a >> 4 & 15) | (a >> 12 & 0xf0));
		setup.stepping = a & 15;
	}
	if (__get_cpuid(0x15, &a, &b, &c, &d)) {
		setup.tsc_per_ctc_denominator = a;
		setup.tsc_per_ctc_numerator = b;
	}
	/* The base frequency in MHz, as a multiple of the 100 MHz bus clock. */
	if (__get_cpuid(0x16, &a, &b, &c, &d))
		setup.nominal_ratio = (uint8_t)((a & 0xffff) / 100);
#endif
	return setup;
}

static bool is_member(const struct hwtrace *trace, uint32_t event)
{
	return trace->plan.defs[event].leader == (int32_t)trace->leader;
}

static int check_plan(const struct hwtrace *trace, struct error *error)
{
	const struct event_def *leader = &trace->plan.defs[trace->leader];

	for (uint32_t i = 0; i < trace->plan.count; i++) {
		const struct event_def *def = &trace->plan.defs[i];

		if (def->kind == EVENT_AUX && (def != leader || def->leader >= 0))
			return error_set(
				error, ERROR_PARAMS,
				"a session has room for one hardware trace, which leads any group it is in; start another for %s",
				def->name);
		if (is_member(trace, i) && trace->plan.spec->recorder)
			return error_set(
				error, ERROR_PARAMS,
				"a recorder cannot have %s in the group of %s; name it outside the braces",
				def->name, leader->name);
	}
	if (!trace->decodes)
		return 0;
	if (leader->chose_mode && !leader->attr.exclude_kernel)
		return error_set(error, ERROR_UNSUPPORTED,
				 "%s would trace the kernel, whose code is not decoded; use intel_pt//u",
				 leader->name);
	if (!(leader->attr.config & PT_CONFIG_TSC))
		return error_set(
			error, ERROR_UNSUPPORTED,
			"%s has no times, which it takes to tell a CPU's threads apart; leave out tsc=0",
			leader->name);
	return 0;
}

static void hwtrace_free(struct producer *producer)
{
	struct hwtrace *trace = (struct hwtrace *)producer;

	for (size_t i = 0; i < trace->cpu_count; i++)
		aux_ring_free(trace->cpus[i].ring);
	event_table_free(&trace->events);
	if (trace->sink)
		trace->sink->free(trace->sink);
	switch_log_free(trace->switches);
	pthread_mutex_destroy(&trace->lock);
	free(trace->filter);
	free(trace->cpus);
	free(trace);
}

static int hwtrace_create(const struct producer_plan *plan, struct producer **producer, struct error *error)
{
	struct hwtrace *trace = calloc(1, sizeof(*trace));
	const struct event_def *def = plan->defs;

	if (!trace)
		return error_no_memory(error);
	while (!hwtrace_claims(def))
		def++;
	(void)snprintf(trace->pmu, sizeof(trace->pmu), "%.*s", (int)strcspn(def->name, "/"), def->name);
	pthread_mutex_init(&trace->lock, NULL);
	trace->producer.ops = &hwtrace_producer;
	trace->plan = *plan;
	trace->leader = (uint32_t)(def - plan->defs);
	trace->decodes = aux_sink_decodes(trace->pmu);
	trace->events.session = plan->session;
	trace->switches = switch_log_new(SWITCHES_KEPT);
	trace->setup = (struct aux_setup){
		trace->pmu,	 plan->events[trace->leader], host_setup(def->attr.config),
		trace->switches, perf_clock_from_tsc,	      &trace->clock
	};
	if (!plan->spec->recorder)
		trace->sink = aux_sink_new(&trace->setup);
	if (!trace->switches || (!plan->spec->recorder && !trace->sink) ? error_no_memory(error)
									: check_plan(trace, error)) {
		hwtrace_free(&trace->producer);
		return -1;
	}
	*producer = &trace->producer;
	return 0;
}

static const struct hwtrace_cpu *find_cpu(const struct hwtrace *trace, int cpu)
{
	for (size_t i = 0; i < trace->cpu_count; i++)
		if (trace->cpus[i].ring->cpu == cpu)
			return &trace->cpus[i];
	return NULL;
}

/* Maps the ring and the AUX area of the event that was added last, if it has them. */
static int map_area(struct hwtrace *trace)
{
	const struct open_event *event = event_table_last(&trace->events);
	int result;

	if (!event->tag.area_pages)
		return 0;
	if (ARRAY_RESERVE(trace->cpus, trace->cpu_room, trace->cpu_count + 1) < 0)
		return -ENOMEM;
	trace->cpus[trace->cpu_count] = (struct hwtrace_cpu){ .fd = event->fd, .base = trace->next_base };
	result = aux_ring_map(event->fd, event->tag.cpu, RING_BYTES,
			      (uint64_t)event->tag.area_pages * (uint64_t)getpagesize(),
			      trace->plan.spec->recorder, &trace->cpus[trace->cpu_count].ring);
	trace->cpu_count += !result;
	return result;
}

static int hwtrace_adopt(struct producer *producer, const struct keeper_item *item)
{
	struct hwtrace *trace = (struct hwtrace *)producer;
	int result = event_table_adopt(&trace->events, item);
	uint32_t index;

	if (result < 0)
		return result;
	index = event_table_last(&trace->events)->tag.event;
	if (index >= trace->plan.count && index != HWTRACE_SWITCH_EVENT)
		return -EBADMSG;
	/* What the last worker had taken from the areas and not yet written is gone. */
	trace->restart_unreported = true;
	trace->adopted_at = clock_now();
	trace->enabled = true;
	return map_area(trace);
}

static struct keeper_event make_request(const struct hwtrace *trace, const struct producer_target *target,
					uint32_t index, int cpu)
{
	const struct spec *spec = trace->plan.spec;
	struct keeper_event request = event_request_dummy(target->tid);

	if (index == HWTRACE_SWITCH_EVENT) {
		request.attr.sample_type = trace->setup.event->attr.sample_type;
		request.attr.sample_id_all = 1;
		request.attr.context_switch = 1;
	} else {
		request.attr = trace->plan.defs[index].attr;
	}
	event_request_aim(&request, target);
	/* A decoder converts the time stamp counter, and the kernel gives the scale only for its default
	 * clock. */
	request.attr.use_clockid = !trace->decodes;
	request.attr.clockid = trace->decodes ? 0 : CLOCK_MONOTONIC;
	request.attr.disabled = index == trace->leader;
	if (index != trace->leader)
		return request;
	request.filter = trace->filter;
	request.attr.enable_on_exec = spec->on_exec && target->tid > 0;
	request.attr.exclude_kernel |= trace->decodes;
	if (!find_cpu(trace, cpu)) {
		request.ring_bytes = RING_BYTES;
		request.aux_bytes = area_size(spec);
		request.aux_overwrite = spec->recorder;
		/* The kernel hands trace over only when this much has piled up, or its thread leaves the CPU.
		 */
		request.attr.aux_watermark = (uint32_t)MAX(request.aux_bytes / 16, (uint64_t)getpagesize());
	}
	return request;
}

/* Returns 1, 0 if the thread has exited, OPEN_INHERITED, or -1. */
static int open_event(struct hwtrace *trace, const struct producer_target *target, uint32_t index, int cpu,
		      uint32_t group_handle, struct error *error)
{
	const struct event_def *def =
		&trace->plan.defs[index == HWTRACE_SWITCH_EVENT ? trace->leader : index];
	struct keeper_event request = make_request(trace, target, index, cpu);
	const struct event_tag tag = { .role = HELD_AUX,
				       .switched = index == trace->leader,
				       .event = index,
				       .cpu = cpu,
				       .area_pages =
					       (uint32_t)(request.aux_bytes / (uint64_t)getpagesize()) };
	enum keeper_step step;
	int result;

	request.group_handle = group_handle;
	result = event_table_open(&trace->events, &request, tag, &step);
	if (result == -ESRCH && step == KEEPER_STEP_OPEN)
		return 0;
	/* The kernel allows a thread one trace on each CPU. */
	if (result == -EBUSY && step == KEEPER_STEP_OPEN && index == trace->leader && target->may_have_copies)
		return OPEN_INHERITED;
	if (result < 0 && step == KEEPER_STEP_FILTER)
		return error_set(
			error, ERROR_PARAMS,
			"the kernel refused the filter \"%s\" for %s: %s; address filters need a process as the target, and the processor has room for only a few",
			request.filter, def->name, strerror(-result));
	if (result < 0 && step == KEEPER_STEP_OPEN)
		return catalog_explain_open(def, result, error);
	if (!result)
		result = map_area(trace);
	if (result < 0)
		return error_set(
			error, result == -EPERM ? ERROR_LIMIT : ERROR_SYSTEM,
			"cannot map an AUX area of %s on each CPU: %s; ask for a smaller one, or raise LimitMEMLOCK (ulimit -l)",
			size_text(area_size(trace->plan.spec)).text, strerror(-result));
	if (!request.ring_bytes && ioctl(event_table_last(&trace->events)->fd, PERF_EVENT_IOC_SET_OUTPUT,
					 find_cpu(trace, cpu)->fd) < 0)
		return catalog_explain_open(def, -errno, error);
	return 1;
}

static int open_group(struct hwtrace *trace, const struct producer_target *target, int cpu, bool enabled,
		      struct error *error)
{
	const size_t first = trace->events.count;
	int result = open_event(trace, target, trace->leader, cpu, 0, error);
	const bool inherited = result == OPEN_INHERITED;

	for (uint32_t i = trace->leader + 1; i < trace->plan.count && result > 0; i++) {
		const struct event_def *def = &trace->plan.defs[i];

		if (!is_member(trace, i) || (def->has_cpus && !cpu_set_has(&def->cpus, cpu)))
			continue;
		/* The thread was forked while its parent's group was being opened, so it may have inherited
		 * the leader without this member. Nothing can be added to an inherited group. */
		if (inherited)
			trace->members_missed_at = clock_now();
		else
			result = open_event(trace, target, i, cpu, trace->events.items[first].handle, error);
	}
	/* A thread that inherited the trace may lack this event too. A switch that is recorded twice does no
	 * harm. */
	if (result > 0 && trace->decodes)
		result = open_event(trace, target, HWTRACE_SWITCH_EVENT, cpu, 0, error);
	if (result <= 0 || inherited)
		return MIN(result, 1);
	if (trace->decodes && !perf_clock_read(&trace->clock, find_cpu(trace, cpu)->ring->ring.page))
		return error_set(
			error, ERROR_UNSUPPORTED,
			"the kernel does not trust this machine's time stamp counter, so the times of %s cannot be converted",
			trace->plan.defs[trace->leader].name);
	result = enabled ? event_table_switch(&trace->events, first, cpu, true) : 0;
	return result < 0 ? catalog_explain_open(&trace->plan.defs[trace->leader], result, error) : 1;
}

static int hwtrace_open(struct producer *producer, const struct producer_target *target,
			const struct cpu_set *cpus, bool enabled, struct error *error)
{
	struct hwtrace *trace = (struct hwtrace *)producer;
	const struct event_def *def = &trace->plan.defs[trace->leader];
	const struct spec *spec = trace->plan.spec;
	const char *filter = spec->events[def->origin].filter;
	int result = 1;

	if (filter && !trace->filter && address_filter_resolve(filter, &trace->filter, error) < 0)
		return -1;
	pthread_mutex_lock(&trace->lock);
	trace->enabled = enabled || spec->on_exec;
	pthread_mutex_unlock(&trace->lock);
	for (int cpu = -1; result > 0 && (cpu = cpu_set_next(cpus, cpu)) >= 0;)
		if ((!spec->has_cpus || cpu_set_has(&spec->cpus, cpu)) &&
		    (!def->has_cpus || cpu_set_has(&def->cpus, cpu)))
			result = open_group(trace, target, cpu, enabled, error);
	return result;
}

static bool is_on_cpus(const void *cpus, const struct open_event *event)
{
	return cpu_set_has(cpus, event->tag.cpu);
}

static void hwtrace_close(struct producer *producer, const struct cpu_set *cpus)
{
	struct hwtrace *trace = (struct hwtrace *)producer;
	size_t kept = 0;

	for (size_t i = 0; i < trace->cpu_count; i++) {
		struct aux_ring *ring = trace->cpus[i].ring;

		if (!cpu_set_has(cpus, ring->cpu)) {
			trace->cpus[kept++] = trace->cpus[i];
			continue;
		}
		trace->next_base =
			MAX(trace->next_base, trace->cpus[i].base + ring->area_tail + ring->area_size);
		/* The keeper closes its copies later, and a CPU has room for one running trace. */
		event_table_switch(&trace->events, 0, ring->cpu, false);
		aux_ring_free(ring);
	}
	trace->cpu_count = kept;
	event_table_close(&trace->events, is_on_cpus, cpus);
}

static size_t hwtrace_descriptors(const struct producer *producer)
{
	return ((const struct hwtrace *)producer)->events.count;
}

static void hwtrace_enable(struct producer *producer, bool enabled)
{
	struct hwtrace *trace = (struct hwtrace *)producer;

	pthread_mutex_lock(&trace->lock);
	trace->enabled = enabled;
	event_table_switch(&trace->events, 0, -1, enabled);
	pthread_mutex_unlock(&trace->lock);
}

static bool hwtrace_take_restart(struct producer *producer)
{
	struct hwtrace *trace = (struct hwtrace *)producer;
	bool restarted = trace->restarted;

	trace->restarted = false;
	return restarted;
}

const struct producer_ops hwtrace_producer = {
	.role = HELD_AUX,
	.needs_stacks = true,
	.own_buffers = true,
	.claims = hwtrace_claims,
	.cost = hwtrace_cost,
	.create = hwtrace_create,
	.free = hwtrace_free,
	.open = hwtrace_open,
	.enable = hwtrace_enable,
	.close = hwtrace_close,
	.adopt = hwtrace_adopt,
	.descriptors = hwtrace_descriptors,
	.drain = hwtrace_drain,
	.take_restart = hwtrace_take_restart,
	.snapshot = hwtrace_snapshot,
};
