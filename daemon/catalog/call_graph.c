#include "catalog/call_graph.h"

#include "proto/spec.h"
#include "proto/util/array.h"
#include "proto/util/quantity.h"

#include <fnmatch.h>
#include <sys/param.h>

#define DWARF_BYTES 8192U
#define MARK_BYTES 64U /* enough for the return address at a function's entry */
/* A record has less than 64 KiB. These leave room for its other fields, which for a call can be 29 KiB. */
#define COPY_MAX (48U << 10)
#define CALL_COPY_MAX (32U << 10)
/* A recorder's ring is its history, which every byte of a copy shortens. */
#define RECORDER_COPY_MAX (16U << 10)
#define COPY_STEP 256U
#define RING_MIN (256U << 10)

/* The ring must last while the drain reads the symbols of a file that it has not seen before. */
#define STEADY_HOLD_MS 500U
#define BURST_HOLD_MS 125U
#define RECORDER_HOLD_MS 2000U

/* The hits per second and CPU that are allowed for where the spec sets no rate. */
#define TRACEPOINT_RATE 100000U
#define PROBE_RATE 50000U
#define RARE_RATE 5000U
#define COUNTER_RATE 4000000000U

/* Each hit of these takes the kernel so long that they cannot come often. */
static const char *const rare_events[] = {
	"major-faults*",	 "sched:sched_process_*", "task:task_newtask",	  "oom:*",
	"module:module_load",	 "syscalls:sys_*sync",	  "syscalls:sys_*_exec*", "syscalls:sys_*fork",
	"syscalls:sys_*_clone*", "syscalls:sys_*mount",
};

static uint32_t bytes_asked(const struct spec *spec, const struct event_def *def)
{
	if (def->only_marks)
		return MARK_BYTES;
	return (def->origin < spec->event_count ? spec->events[def->origin].stack_bytes : 0)
		       ?: spec->stack_bytes;
}

void call_graph_configure(const struct spec *spec, struct event_def *def)
{
	enum spec_call_graph method =
		def->only_marks ? SPEC_CALL_GRAPH_DWARF : spec_event_call_graph(spec, def->origin);
	struct perf_event_attr *attr = &def->attr;

	if (method)
		attr->sample_type |= PERF_SAMPLE_IP | PERF_SAMPLE_CALLCHAIN;
	if (method == SPEC_CALL_GRAPH_AUTO || method == SPEC_CALL_GRAPH_DWARF)
		attr->sample_type |= PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
	attr->exclude_callchain_user = method == SPEC_CALL_GRAPH_DWARF;
	if (attr->sample_type & PERF_SAMPLE_STACK_USER) {
		attr->sample_stack_user = roundup(bytes_asked(spec, def) ?: DWARF_BYTES, 8);
	} else if (def->caller_bytes && attr->sample_type & PERF_SAMPLE_CALLCHAIN) {
		/* See `event_samples_caller`. */
		attr->sample_type |= PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
		attr->sample_stack_user = def->caller_bytes;
	}
}

/* The BPF programs write all calls of a session through the same perf events. */
int call_graph_check(const struct spec *spec, const struct event_def *defs, size_t count, struct error *error)
{
	const struct event_def *first = NULL;

	for (const struct event_def *def = defs; def < defs + count; def++) {
		if (def->kind != EVENT_SYSCALL)
			continue;
		first = first ?: def;
		if (spec_event_call_graph(spec, def->origin) != spec_event_call_graph(spec, first->origin) ||
		    def->attr.sample_stack_user != first->attr.sample_stack_user)
			return error_set(
				error, ERROR_PARAMS,
				"\"%s\" and \"%s\" have different call graphs; the syscall: events of a "
				"session share one, so give them the same or start two sessions",
				first->name, def->name);
	}
	return 0;
}

static bool copy_is_open(const struct spec *spec, const struct event_def *def)
{
	return def->attr.sample_type & PERF_SAMPLE_STACK_USER &&
	       spec_event_call_graph(spec, def->origin) == SPEC_CALL_GRAPH_AUTO && !bytes_asked(spec, def);
}

/* Samples per second and CPU, or 0 where that is up to the workload. */
static uint64_t steady_rate(const struct event_def *def)
{
	const struct perf_event_attr *attr = &def->attr;

	if (attr->freq)
		return attr->sample_freq;
	if (attr->type == PERF_TYPE_SOFTWARE && attr->config <= PERF_COUNT_SW_TASK_CLOCK &&
	    attr->sample_period)
		return howmany(NS_PER_SECOND, attr->sample_period);
	return 0;
}

static uint64_t burst_rate(const struct event_def *def)
{
	uint64_t hits = def->kind == EVENT_PROBE ? PROBE_RATE : TRACEPOINT_RATE;

	if (def->kind == EVENT_HARDWARE || def->kind == EVENT_PMU)
		hits = COUNTER_RATE;
	for (size_t i = 0; i < ARRAY_LENGTH(rare_events); i++)
		if (fnmatch(rare_events[i], def->name, 0) == 0)
			hits = RARE_RATE;
	return howmany(hits, MAX(def->attr.sample_period, 1));
}

static uint64_t steady_total(const struct event_def *defs, size_t count)
{
	uint64_t total = 0;

	for (size_t i = 0; i < count; i++)
		total += MIN(steady_rate(&defs[i]), NS_PER_SECOND);
	return total;
}

uint64_t call_graph_ring(const struct spec *spec, const struct event_def *defs, size_t count, uint64_t usual,
			 uint64_t most)
{
	uint64_t ring = RING_MIN, second = steady_total(defs, count) * COPY_MAX;
	bool copies = false;

	for (size_t i = 0; i < count; i++) {
		bool steady = steady_rate(&defs[i]);

		if (!steady && spec_event_call_graph(spec, defs[i].origin) == SPEC_CALL_GRAPH_AUTO)
			return most;
		copies |= copy_is_open(spec, &defs[i]);
		if (!steady || spec->recorder)
			ring = MAX(ring, usual);
	}
	while (ring < second && ring < most)
		ring *= 2;
	return copies ? MIN(ring, most) : usual;
}

void call_graph_fit(const struct spec *spec, struct event_def *defs, size_t count, uint64_t ring_bytes)
{
	uint64_t steady = steady_total(defs, count);

	for (struct event_def *def = defs; def < defs + count; def++) {
		uint64_t bytes;

		if (!copy_is_open(spec, def))
			continue;
		if (def->kind == EVENT_SYSCALL)
			bytes = CALL_COPY_MAX;
		else if (steady && steady_rate(def))
			bytes = ring_bytes * 1000 /
				(steady * (spec->recorder ? RECORDER_HOLD_MS : STEADY_HOLD_MS));
		else
			bytes = ring_bytes * 1000 / (burst_rate(def) * BURST_HOLD_MS);
		bytes = MIN(MIN(bytes, ring_bytes / 16), spec->recorder ? RECORDER_COPY_MAX : COPY_MAX);
		def->attr.sample_stack_user = (uint32_t)MAX(bytes - bytes % COPY_STEP, COPY_STEP);
	}
}

/* Whole copies may take a quarter of the ring at once, and as much again in each BURST_HOLD_MS. */
struct call_graph_pace call_graph_pace(const struct spec *spec, const struct event_def *def,
				       uint64_t ring_bytes)
{
	uint32_t burst;

	if (!copy_is_open(spec, def) || def->attr.sample_stack_user <= CALL_GRAPH_BRIEF_BYTES)
		return (struct call_graph_pace){ 0 };
	burst = (uint32_t)MAX(ring_bytes / 4 / def->attr.sample_stack_user, 1);
	return (struct call_graph_pace){ burst, (uint32_t)(BURST_HOLD_MS * NS_PER_MS / burst) };
}
