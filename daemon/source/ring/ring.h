/* One perf ring buffer in this process's memory. */
#pragma once

#include <linux/perf_event.h>
#include <stdbool.h>
#include <stdint.h>

/* No record is longer: its size is a u16. */
#define RING_RECORD_MAX 65536U

struct ring {
	struct perf_event_mmap_page *page;
	unsigned char *data;
	uint64_t size; /* a power of two, and at least a page */
};

/* Maps the ring of an event. One that overwrites is mapped read-only, which is what makes it overwrite. */
int ring_map(int fd, uint64_t size, bool overwrites, struct ring *ring);

/* A ring that no kernel writes to. */
int ring_allocate(uint64_t size, struct ring *ring);

/* Accepts a zeroed ring. */
void ring_unmap(struct ring *ring);

static inline uint64_t ring_head(const struct ring *ring)
{
	return __atomic_load_n(&ring->page->data_head, __ATOMIC_ACQUIRE);
}

/* The kernel may write over what precedes it. */
static inline uint64_t ring_tail(const struct ring *ring)
{
	return __atomic_load_n(&ring->page->data_tail, __ATOMIC_ACQUIRE);
}

/* Records are aligned to 8 bytes, so no header and no u64 wraps. */
static inline const struct perf_event_header *ring_header(const struct ring *ring, uint64_t position)
{
	return (const struct perf_event_header *)(ring->data + (position & (ring->size - 1)));
}

static inline uint64_t ring_word(const struct ring *ring, uint64_t position)
{
	return *(const uint64_t *)(ring->data + (position & (ring->size - 1)));
}

static inline bool ring_record_fits(uint64_t size, uint64_t available)
{
	return size >= sizeof(struct perf_event_header) && size % 8 == 0 && size <= available;
}

void ring_copy_out(const struct ring *ring, uint64_t position, void *to, uint64_t size);

/* Copies an overwriting ring, which the kernel fills backwards, into a new ring that reads oldest first from
 * `data_tail`. The kernel keeps writing meanwhile. `*wrapped` says whether older records are missing. */
int ring_copy_overwriting(const struct ring *ring, struct ring *copy, bool *wrapped);
