/* How large a session's rings and backlog are where its spec does not say. */
#pragma once

#include "session/tracer.h"

/* The ring for samples, per CPU, before it is rounded up to hold two of them. */
uint64_t ring_sizes_for_samples(const struct tracer *tracer, unsigned int shrink);

/* Sets `ring_bytes` and `backlog_bytes`. Each step of `shrink` quarters the default rings. */
int ring_sizes_choose(const struct tracer *tracer, unsigned int shrink, struct tracer_state *state,
		      struct error *error);

/* The default ring for samples, per CPU. */
uint64_t ring_sizes_default_ring(int cpus, uint64_t memory_budget);
/* The side-band ring that goes with it. */
uint64_t ring_sizes_side_band_ring(uint64_t default_ring);
