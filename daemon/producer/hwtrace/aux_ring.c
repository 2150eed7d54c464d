#include "producer/hwtrace/aux_ring.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

/* The kernel always keeps a byte free, and hardware needs room for a whole packet. */
#define FULL_MARGIN 32

bool aux_ring_next_record(struct aux_ring *aux, struct source_record *record)
{
	const struct ring *ring = &aux->ring;
	const struct perf_event_header *header = ring_header(ring, aux->tail);

	if (aux->tail != aux->head && !ring_record_fits(header->size, aux->head - aux->tail))
		aux->tail = aux->head;
	__atomic_store_n(&ring->page->data_tail, aux->tail, __ATOMIC_RELEASE);
	if (aux->tail == aux->head)
		return false;
	if ((aux->tail & (ring->size - 1)) + header->size > ring->size) {
		ring_copy_out(ring, aux->tail, aux->scratch, header->size);
		header = (const struct perf_event_header *)aux->scratch;
	}
	aux->tail += header->size;
	*record = (struct source_record){ .header = header, .cpu = aux->cpu };
	return true;
}

/* Trace that wraps comes in two parts. */
struct bytes aux_ring_next_trace(struct aux_ring *aux)
{
	const uint64_t start = aux->area_tail & (aux->area_size - 1);
	const uint64_t size = MIN(aux->area_head - aux->area_tail, aux->area_size - start);

	__atomic_store_n(&aux->ring.page->aux_tail, aux->area_tail, __ATOMIC_RELEASE);
	aux->area_tail += size;
	return (struct bytes){ aux->area + start, size };
}

int aux_ring_map(int fd, int cpu, uint64_t ring_size, uint64_t area_size, bool overwrites,
		 struct aux_ring **aux)
{
	struct aux_ring *made = calloc(1, sizeof(*made));
	int result = made ? ring_map(fd, ring_size, false, &made->ring) : -ENOMEM;
	void *area = MAP_FAILED;

	if (!result)
		area = mmap(NULL, area_size, overwrites ? PROT_READ : PROT_READ | PROT_WRITE, MAP_SHARED, fd,
			    (off_t)(getpagesize() + ring_size));
	if (area == MAP_FAILED) {
		result = result ?: -errno;
		aux_ring_free(made);
		return result;
	}
	made->area = area;
	made->area_size = area_size;
	made->cpu = cpu;
	made->head = made->tail = made->ring.page->data_tail;
	made->area_head = made->area_tail = made->ring.page->aux_tail;
	*aux = made;
	return 0;
}

void aux_ring_free(struct aux_ring *aux)
{
	if (!aux)
		return;
	if (aux->area)
		munmap(aux->area, aux->area_size);
	ring_unmap(&aux->ring);
	free(aux);
}

/* The area's head is read before the ring's. That way, every break in the trace that we take has its AUX
 * record among the records that we take. */
void aux_ring_begin(struct aux_ring *aux, uint64_t trace_max)
{
	const uint64_t held = __atomic_load_n(&aux->ring.page->aux_head, __ATOMIC_ACQUIRE) - aux->area_tail;

	aux->was_full = trace_max && held > aux->area_size - FULL_MARGIN;
	aux->full_at = aux->area_tail + held;
	aux->area_head = aux->area_tail + MIN(MIN(held, aux->area_size), trace_max);
	aux->head = ring_head(&aux->ring);
}

size_t aux_ring_copy(const struct aux_ring *aux, unsigned char *copy)
{
	const uint64_t head =
		__atomic_load_n(&aux->ring.page->aux_head, __ATOMIC_ACQUIRE) & (aux->area_size - 1);
	uint64_t oldest = head;

	while (oldest < aux->area_size && !aux->area[oldest])
		oldest++;
	/* If anything behind the head is not zero, the area has wrapped, and the zeros before it are trace
	 * too. */
	if (oldest < aux->area_size)
		oldest = head;
	memcpy(mempcpy(copy, aux->area + oldest, aux->area_size - oldest), aux->area, head);
	return aux->area_size - oldest + head;
}
