#include "source/ring/ring.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

/* A record can be interrupted by another in a soft interrupt, a hard interrupt and an NMI. */
#define WRITERS_NESTED 4

static int ring_place(int fd, uint64_t size, int protection, int flags, struct ring *ring)
{
	size_t page = (size_t)getpagesize();
	void *base = mmap(NULL, page + size, protection, flags, fd, 0);

	if (base == MAP_FAILED)
		return -errno;
	*ring = (struct ring){ base, (unsigned char *)base + page, size };
	return 0;
}

int ring_map(int fd, uint64_t size, bool overwrites, struct ring *ring)
{
	return ring_place(fd, size, overwrites ? PROT_READ : PROT_READ | PROT_WRITE, MAP_SHARED, ring);
}

int ring_allocate(uint64_t size, struct ring *ring)
{
	return ring_place(-1, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, ring);
}

void ring_unmap(struct ring *ring)
{
	if (ring->page)
		munmap(ring->page, (size_t)getpagesize() + ring->size);
	*ring = (struct ring){ 0 };
}

void ring_copy_out(const struct ring *ring, uint64_t position, void *to, uint64_t size)
{
	uint64_t offset = position & (ring->size - 1), first = MIN(size, ring->size - offset);

	memcpy(to, ring->data + offset, first);
	memcpy((unsigned char *)to + first, ring->data, size - first);
}

/* Pausing the ring would turn every hit during the copy into a loss, and a worker that died meanwhile would
 * leave it paused. So this reads from the newest record on, and stops where the kernel may have got there
 * first: at the head as it is after each record, plus room for records that are being written but not
 * published. */
int ring_copy_overwriting(const struct ring *ring, struct ring *copy, bool *wrapped)
{
	uint64_t head = ring_head(ring), written = -head, taken = 0, largest = 0;
	int result = ring_allocate(ring->size, copy);

	if (result < 0)
		return result;
	while (taken < MIN(written, ring->size)) {
		uint64_t size = ring_header(ring, head + taken)->size, advanced;

		if (!ring_record_fits(size, ring->size - taken))
			break;
		ring_copy_out(ring, head + taken, copy->data + ring->size - taken - size, size);
		__atomic_thread_fence(__ATOMIC_ACQUIRE);
		advanced = head - ring_head(ring);
		largest = MAX(largest, size);
		if (taken + size + advanced + MIN(WRITERS_NESTED * largest, ring->size / 2) > ring->size)
			break;
		taken += size;
	}
	copy->page->data_tail = ring->size - taken;
	copy->page->data_head = ring->size;
	*wrapped = taken < written;
	return 0;
}
