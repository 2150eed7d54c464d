/* The calls of session/ that do not go through `hwtrace_producer` yet. */
#pragma once

#include "producer/perf/capture.h"

#define aux_snapshot producer_snapshot
struct aux_capture;

#define aux_capture_locked_size(spec) (hwtrace_producer.cost(spec, 0).locked_per_cpu)
#define aux_capture_memory_size(spec) (hwtrace_producer.cost(spec, 0).reading_per_cpu)
#define aux_capture_free(aux) ((aux) ? hwtrace_producer.free((struct producer *)(aux)) : (void)0)
#define aux_capture_adopt(aux, item) hwtrace_producer.adopt((struct producer *)(aux), item)
#define aux_capture_close(aux, cpus) hwtrace_producer.close((struct producer *)(aux), cpus)
#define aux_capture_descriptors(aux) hwtrace_producer.descriptors((struct producer *)(aux))
#define aux_capture_switch(aux, on) hwtrace_producer.enable((struct producer *)(aux), on)
#define aux_capture_take_restart(aux) hwtrace_producer.take_restart((struct producer *)(aux))
#define aux_capture_drain(aux, ...) hwtrace_producer.drain((struct producer *)(aux), __VA_ARGS__)
#define aux_capture_snapshot(aux, ...) hwtrace_producer.snapshot((struct producer *)(aux), __VA_ARGS__)
#define aux_snapshot_complete_from(copy) ((copy)->complete_from)
#define aux_snapshot_write(copy, ...) (copy)->write(copy, __VA_ARGS__)
#define aux_snapshot_rewind(copy, from) (copy)->rewind(copy, from)
#define aux_snapshot_free(copy) ((copy) ? (copy)->free(copy) : (void)0)

static inline int aux_capture_new(const struct capture_plan *plan, struct aux_capture **aux,
				  struct error *error)
{
	for (size_t i = 0; i < plan->count; i++)
		if (hwtrace_producer.claims(&plan->defs[i]))
			return hwtrace_producer.create(&(struct producer_plan){ plan->session, plan->spec,
										plan->defs, plan->events,
										plan->count },
						       (struct producer **)aux, error);
	return 0;
}

static inline int aux_capture_open_target(struct aux_capture *aux, const struct capture_target *target,
					  const struct cpu_set *cpus, bool enabled, struct error *error)
{
	return hwtrace_producer.open(
		(struct producer *)aux,
		&(struct producer_target){ target->tid, target->cgroup_fd, target->inherit, target->newborn },
		cpus, enabled, error);
}
