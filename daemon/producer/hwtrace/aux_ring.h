/* One CPU's ring and its AUX area. Call `aux_ring_begin`, take all the records, and then all the trace. What
 * a call gives is valid until the next call, which hands its space back to the kernel. */
#pragma once

#include "source/ring/ring.h"
#include "source/source.h"

struct aux_ring {
	struct ring ring;
	unsigned char *area;
	uint64_t area_size; /* a power of two */
	int cpu;
	uint64_t head, tail, area_head, area_tail;
	/* The area was full at `aux_ring_begin`. The kernel then disables the trace's event, and does not
	 * always write a record to say so. */
	bool was_full;
	uint64_t full_at;
	uint64_t scratch[RING_RECORD_MAX / sizeof(uint64_t)];
};

/* An area that `overwrites` is mapped read-only. The keeper has already written the area's offset and size
 * into the ring's first page. Returns 0 or a negative errno. */
int aux_ring_map(int fd, int cpu, uint64_t ring_size, uint64_t area_size, bool overwrites,
		 struct aux_ring **aux);
void aux_ring_free(struct aux_ring *aux);

/* Notes how far the ring and the area are filled. The next two calls give that much, but at most `trace_max`
 * bytes of trace. */
void aux_ring_begin(struct aux_ring *aux, uint64_t trace_max);

/* Returns false after the last. The record has no `event` and no `time`: the caller converts its clock. */
bool aux_ring_next_record(struct aux_ring *aux, struct source_record *record);

/* The next piece of trace, which ends at `area_tail`. It is empty after the last. */
struct bytes aux_ring_next_trace(struct aux_ring *aux);

/* Copies an overwriting area, oldest byte first, and returns the number of bytes. Disable its event first.
 * The head does not tell whether the area ever wrapped; if it did not, the part behind the head is still
 * zero. */
size_t aux_ring_copy(const struct aux_ring *aux, unsigned char *copy);
