/* One CPU's ring and its AUX area, as a source. It gives the ring's records first, and then the trace that
 * the area holds.
 *
 * Call `aux_ring_begin`, and then read the source until it is empty. Space goes back to the kernel as the
 * source moves on. Records have no `event` and no `time`: the caller has to convert their clock. */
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
	/* The area was full at `aux_ring_begin`. The kernel then disables the trace's event, and does not
	 * always write a record to say so. */
	bool was_full;
	uint64_t full_at;
	struct perf_event_header data_header;
	uint64_t scratch[RING_RECORD_MAX / sizeof(uint64_t)];
};

/* An area that `overwrites` is mapped read-only. The keeper has already written the area's offset and size
 * into the ring's first page. Returns 0 or a negative errno. */
int aux_ring_map(int fd, int cpu, uint64_t ring_size, uint64_t area_size, bool overwrites,
		 struct aux_ring **aux);
void aux_ring_free(struct aux_ring *aux);

/* Notes how far the ring and the area are filled. The source then gives that much, but at most `trace_max`
 * bytes of trace. */
void aux_ring_begin(struct aux_ring *aux, uint64_t trace_max);

/* Copies an overwriting area, oldest byte first, and returns the number of bytes. Disable its event first.
 * The head does not tell whether the area ever wrapped; if it did not, the part behind the head is still
 * zero. */
size_t aux_ring_copy(const struct aux_ring *aux, unsigned char *copy);
