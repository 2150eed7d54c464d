#include "capture/sideband_peek.h"

#include "stacks/stacks.h"

#include <limits.h>
#include <sys/param.h>

/* Room for a record with a path. */
struct copy {
	uint64_t words[(PATH_MAX + 256) / sizeof(uint64_t)];
};

/* Decodes the next record of this type from `*position` on. */
static bool record_find(const struct capture *capture, const struct ring *ring, uint64_t *position,
			uint32_t type, struct copy *copy, struct record *record)
{
	for (uint64_t head = ring_head(ring); *position < head;) {
		const struct perf_event_header *header = ring_header(ring, *position);
		uint64_t at = *position;
		const struct traced_event *event;

		if (!ring_record_fits(header->size, head - at))
			return false;
		*position += header->size;
		if (header->type != type || header->size > sizeof(*copy))
			continue;
		event = id_table_slot(capture_ids(capture), ring_word(ring, *position - sizeof(uint64_t)))
				->event;
		ring_copy_out(ring, at, copy, header->size);
		if (event && record_decode(event, (const struct perf_event_header *)copy, record) == 0)
			return true;
	}
	return false;
}

bool sideband_peek_finds_rename(const struct capture *capture, int32_t tid, uint64_t ts)
{
	struct record record;
	struct copy copy;

	for (size_t i = 0; i < capture_ring_count(capture); i++) {
		const struct capture_ring *ring = capture_ring_at(capture, i);
		uint64_t position = ring->state->tail;

		while (ring->kind == RING_SIDE_BAND &&
		       record_find(capture, &ring->ring, &position, PERF_RECORD_COMM, &copy, &record))
			if (record.comm.tid == tid && record.time > ts)
				return true;
	}
	return false;
}

void sideband_peek_show_mappings(const struct capture *capture, struct stacks *stacks)
{
	struct record record;
	struct copy copy;

	for (size_t i = 0; i < capture_ring_count(capture); i++) {
		struct capture_ring *ring = capture_ring_at(capture, i);

		ring->peeked = MAX(ring->peeked, ring->state->tail);
		while (ring->kind == RING_SIDE_BAND &&
		       record_find(capture, &ring->ring, &ring->peeked, PERF_RECORD_MMAP2, &copy, &record))
			stacks_peek(stacks, &record);
	}
}
