#include "session/ring_sizes.h"

#include "analyze/analysis.h"
#include "catalog/call_graph.h"
#include "host/cpus.h"
#include "proto/util/quantity.h"

#include <sys/param.h>
#include <unistd.h>

#define KIB (UINT64_C(1) << 10)
#define MIB (UINT64_C(1) << 20)

/* One core makes about 100 MB of records a second, so this lasts 160 ms. The drain can fall that far behind
 * in a virtual machine when a backlog first fills, because the hypervisor must then allocate each page. */
#define RING_DEFAULT_MAX (16 * MIB)
#define RING_FOR_COPIES_MAX (32 * MIB) /* with -g, whose samples carry a copy of the stack */
#define RING_DEFAULT_MIN (64 * KIB)
#define RINGS_DEFAULT_TOTAL (128 * MIB)
#define SIDE_BAND_MAX (1 * MIB)
#define BACKLOG_DEFAULT (64 * MIB)
#define QUIET_BACKLOG_DIVISOR 8 /* for a session that streams no samples or stacks */

static uint64_t ring_within_total(uint64_t size, int cpus, uint64_t memory_budget)
{
	uint64_t total = MIN(RINGS_DEFAULT_TOTAL, budget_buffer_bytes(memory_budget));

	while (size > RING_DEFAULT_MIN && size * (uint64_t)cpus > total)
		size /= 2;
	return size;
}

uint64_t ring_sizes_default_ring(int cpus, uint64_t memory_budget)
{
	return ring_within_total(RING_DEFAULT_MAX, cpus, memory_budget);
}

static uint64_t ring_on_this_host(const struct tracer *tracer, uint64_t size, unsigned int shrink)
{
	struct cpu_set cpus = { 0 };

	host_cpus_present(&cpus);
	return ring_within_total(size, cpu_set_count(&cpus), tracer->host->budget->limit.memory) >>
	       (2 * shrink);
}

uint64_t ring_sizes_for_samples(const struct tracer *tracer, unsigned int shrink)
{
	if (tracer->spec->ring_bytes)
		return tracer->spec->ring_bytes;
	return call_graph_ring(tracer->spec, tracer->defs, tracer->event_count,
			       ring_on_this_host(tracer, RING_DEFAULT_MAX, shrink),
			       ring_on_this_host(tracer, RING_FOR_COPIES_MAX, shrink));
}

uint64_t ring_sizes_side_band_ring(uint64_t default_ring)
{
	return MIN(default_ring / 4, SIDE_BAND_MAX);
}

/* The least ring that holds two of the session's samples. Only copies of stacks make them large. */
static uint64_t ring_least(const struct tracer *tracer)
{
	uint64_t size = SPEC_RING_MIN;

	for (size_t i = 0; i < tracer->event_count; i++)
		while (size < 2 * (KIB + tracer->defs[i].attr.sample_stack_user))
			size *= 2;
	return size;
}

/* Tracepoints are thinned only after their ring, so a flood of one could fill it at the cost of the rest. */
static bool tracepoints_need_own_ring(const struct tracer *tracer)
{
	size_t count = 0;

	for (size_t i = 0; i < tracer->event_count; i++)
		count += producer_is_tracepoint(tracer->defs, &tracer->defs[i]);
	return tracer->spec->thin && count > 0 && count < tracer->event_count;
}

int ring_sizes_choose(const struct tracer *tracer, unsigned int shrink, struct tracer_state *state,
		      struct error *error)
{
	const struct analysis *analysis = tracer->pipeline.analysis;
	const struct spec *spec = tracer->spec;
	uint64_t page = (uint64_t)getpagesize(), budget = tracer->host->budget->limit.memory, ring, side_band;
	bool quiet = spec->count || spec->recorder ||
		     (analysis && !analysis_streams_samples(analysis) && !analysis_has_stacks(analysis));
	uint64_t usual = ring_on_this_host(tracer, RING_DEFAULT_MAX, shrink);
	bool drains = false;

	if (spec->ring_bytes && spec->ring_bytes < ring_least(tracer))
		return error_set(
			error, ERROR_PARAMS,
			"ring: %s is too small for samples that carry a copy of the stack; pass -m %s or more",
			size_text(spec->ring_bytes).text, size_text(ring_least(tracer)).text);
	ring = ring_sizes_for_samples(tracer, shrink);
	for (size_t i = 0; i < tracer->event_count; i++)
		drains |= tracer->drained[i];
	/* A recorder with triggers has two rings for samples, within the same total. */
	if (spec->recorder && drains && usual < RING_DEFAULT_MAX) {
		ring /= 2;
		usual /= 2;
	}
	/* Context switches come as often as samples do. */
	side_band = state->sampling.side_band.context_switch ? usual / 2 : ring_sizes_side_band_ring(usual);
	if (spec->ring_bytes) {
		side_band = MAX(MIN(side_band, 256 * KIB),
				spec->ring_bytes / (state->sampling.side_band.context_switch ? 2 : 8));
		ring = spec->ring_bytes;
	}
	ring = MAX(ring, ring_least(tracer));

	if (spec->count) {
		state->ring_bytes[RING_SIDE_BAND] = tracer_follows_threads(tracer) ? MAX(side_band, page) : 0;
	} else {
		state->ring_bytes[RING_SIDE_BAND] = MAX(side_band, page);
		state->ring_bytes[RING_SAMPLES] = drains ? MAX(ring, page) : 0;
		state->ring_bytes[RING_RECORDER] = spec->recorder ? MAX(ring, page) : 0;
		state->ring_bytes[RING_TRACEPOINTS] =
			tracepoints_need_own_ring(tracer) ? MAX(MAX(ring / 4, ring_least(tracer)), page) : 0;
	}
	state->backlog_bytes = spec->backlog_bytes;
	if (!state->backlog_bytes) {
		uint64_t most = MIN(BACKLOG_DEFAULT, budget_buffer_bytes(budget));

		state->backlog_bytes = MAX((quiet ? most / QUIET_BACKLOG_DIVISOR : most) / MIB * MIB, MIB);
	}
	return 0;
}
