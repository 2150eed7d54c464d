/* Counting sessions: sums each event over its threads and CPUs, and writes one `counter` line per interval.
 *
 *	for each open descriptor:  counters_read(counters, index of its event, fd);
 *	counters_write(counters, events, output, encoder, now);
 *
 * Open a task's events with cpu -1 unless the spec or the event names CPUs: that takes fewer descriptors, and
 * only then do the kernel's times say how long an event was multiplexed out. One thread at a time. */
#pragma once

#include "catalog/catalog.h"
#include "durable/layout.h"

struct counters;
struct durable;
struct encoder;
struct output;

size_t counters_durable_size(size_t event_count);

/* Everything is borrowed. */
struct counters_setup {
	const struct spec *spec;
	const struct event_def *defs;
	size_t count;
	struct durable *durable;
	enum durable_id part;
	bool (*claims)(
		const struct event_def *def); /* the events that get lines; other producers count the rest */
};

/* Takes one part of the durable memory. `now` starts the first interval, unless another worker already did.
 * The caller frees the result. */
int counters_new(const struct counters_setup *setup, uint64_t now, struct counters **counters);

/* Adds to the coming lines a count that has no descriptor. Both numbers are since the session began. */
void counters_add(struct counters *counters, size_t event, uint64_t value, uint64_t enabled_ns);

/* In the next two calls `context` is the `struct counters`, so that they can be given to `capture_visit`. */

/* Adds one descriptor to the coming lines. Reading an event that runs on another CPU waits for that CPU. */
void counters_read(void *context, size_t event, int fd);

/* Keeps the final count of a descriptor that is about to be closed while the session goes on. */
void counters_retire(void *context, size_t event, int fd);

/* Ends the interval at `now`. `events` are the ones loaded from the defs. */
void counters_write(struct counters *counters, struct traced_event *const *events, struct output *output,
		    struct encoder *encoder, uint64_t now);
