/* One CPU's ring and its AUX area, as a source: first the ring's records, and then what the area holds.
 *
 * A round begins with `aux_ring_begin`. Space goes back to the kernel as the source moves on. Records have no
 * `event` and no `time`, because they are on a clock of their own. */
#pragma once

#include "source/ring/ring.h"
#include "source/source.h"

/* Not a kernel record: its payload is trace, which began at `offset`. */
#define AUX_RING_DATA 0x10010

struct aux_ring {
	struct source source;
	struct ring ring;
	unsigned char *area;
	uint64_t area_size; /* a power of two */
	int cpu;
	uint64_t head, tail, area_head, area_tail;
	uint64_t offset;
	/* At the round's start the area had no room left. The kernel then disables any event that needs some,
	 * and does not always say so. */
	bool was_full;
	uint64_t full_at;
	struct perf_event_header data_header;
	uint64_t scratch[RING_RECORD_MAX / sizeof(uint64_t)];
};

/* An area that `overwrites` is mapped read-only. Its place is in the ring's first page already. */
int aux_ring_map(int fd, int cpu, uint64_t ring_size, uint64_t area_size, bool overwrites,
		 struct aux_ring **aux);
void aux_ring_free(struct aux_ring *aux);

/* The round gives at most `trace_max` bytes of trace. */
void aux_ring_begin(struct aux_ring *aux, uint64_t trace_max);

/* Copies an overwriting area, whose event is disabled, oldest byte first. Its head does not tell whether it
 * ever wrapped, but then the part behind the head is still zero. Returns how many bytes there were. */
size_t aux_ring_copy(const struct aux_ring *aux, unsigned char *copy);
