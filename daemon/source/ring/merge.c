#include "source/ring/merge.h"

#include "base/heap.h"
#include "durable/durable.h"
#include "proto/util/array.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

/* A ring is not quite in time order: an interrupt can write its records between the moment at which another
 * record gets its time and the moment at which it gets its place. So this many are read ahead and sorted. */
#define WINDOW 64U

#define LANES_CACHED 8 /* the windows of this many fit in the L1 cache */
#define CACHE_LINE UINT64_C(64)
#define PREFETCH_AHEAD (16 * CACHE_LINE)

/* A record in a window. */
struct entry {
	uint64_t time;
	uint32_t position; /* the low half, which is enough within a ring */
	uint32_t slot;	   /* in the table of ids */
};

/* One ring, and how far it is read. Positions count bytes since the ring was made. */
struct lane {
	struct ring ring;
	uint64_t head, scanned, scanned_time;
	uint64_t tail; /* everything before it was delivered */
	uint64_t reach,
		given; /* the end of the furthest record delivered, and the bytes delivered past the tail */
	uint32_t first, end; /* the window's entries, modulo its size */
	uint64_t last_id;    /* the next record usually has the same id */
	uint32_t last_slot;
	bool moved;	     /* its tail changed since it was last published */
	bool suspect;	     /* it may have been full, so a MERGE_RECORD_CHECK is due */
	bool has_been_tight; /* at some time, the largest record may not have fitted */
	bool damaged, check_queued;
	int cpu;
	uint64_t tail_before; /* the tail at the last `merge_begin` */
	uint64_t filled;      /* the bytes in use when the head last moved */
	uint64_t *saved_tail;
	void *owner;
	struct lane *next_moved, *next_check;
	struct entry window[WINDOW];
};

struct heap_node {
	uint64_t time;
	struct lane *lane;
};

struct merge {
	struct source source;
	const struct id_table *ids;
	struct merge_place place;
	uint64_t limit;
	struct heap_node *heap;
	size_t heap_size;
	size_t unclean; /* lanes with an unread record before one that was delivered */
	struct lane *moved, *checks, *checked;
	struct lane **lanes;
	size_t lane_count, lane_capacity, heap_capacity;
	uint64_t scratch[RING_RECORD_MAX / sizeof(uint64_t)];
};

static void lane_mark_moved(struct merge *merge, struct lane *lane)
{
	if (lane->moved)
		return;
	lane->moved = true;
	lane->next_moved = merge->moved;
	merge->moved = lane;
}

/* The CPU prefetches for a few sequential readers by itself, but not for hundreds of rings. */
static inline void lane_prefetch(const struct lane *lane, uint64_t position, uint64_t bytes)
{
	for (uint64_t offset = 0; offset < bytes; offset += CACHE_LINE)
		__builtin_prefetch(ring_header(&lane->ring, position + offset));
}

/* Adds the record at `scanned` to the window. */
static inline __attribute__((always_inline)) bool lane_scan(const struct merge *merge, struct lane *lane)
{
	const struct perf_event_header *header = ring_header(&lane->ring, lane->scanned);
	uint64_t at = lane->scanned, size = header->size, id;
	bool is_sample = header->type == PERF_RECORD_SAMPLE;
	const struct traced_event *event;
	uint32_t place = lane->end;

	if (!ring_record_fits(size, lane->head - at)) {
		lane->damaged = true;
		return false;
	}
	lane_prefetch(lane, at + PREFETCH_AHEAD, 2 * CACHE_LINE);
	id = ring_word(&lane->ring, is_sample ? at + sizeof(*header) : at + size - sizeof(id));
	if (id != lane->last_id) {
		lane->last_id = id;
		lane->last_slot = (uint32_t)(id_table_slot(merge->ids, id) - merge->ids->slots);
	}
	event = merge->ids->slots[lane->last_slot].event;
	if (event && header->type != PERF_RECORD_LOST)
		lane->scanned_time =
			ring_word(&lane->ring, is_sample ? at + event->sample_time_offset
							 : at + size - event->record_time_offset);
	for (; place != lane->first && lane->window[(place - 1) % WINDOW].time > lane->scanned_time; place--)
		lane->window[place % WINDOW] = lane->window[(place - 1) % WINDOW];
	lane->window[place % WINDOW] = (struct entry){ lane->scanned_time, (uint32_t)at, lane->last_slot };
	lane->end++;
	lane->scanned += size;
	return true;
}

/* Returns whether the window holds anything. */
static inline __attribute__((always_inline)) bool lane_fill(struct merge *merge, struct lane *lane)
{
	while (lane->end - lane->first < WINDOW && lane->scanned != lane->head && lane_scan(merge, lane))
		continue;
	if (lane->first != lane->end)
		return true;
	if ((lane->suspect || lane->damaged) && !lane->check_queued) {
		lane->check_queued = true;
		lane->next_check = merge->checks;
		merge->checks = lane;
	}
	return false;
}

static inline bool node_precedes(const void *a, const void *b)
{
	return ((const struct heap_node *)a)->time < ((const struct heap_node *)b)->time;
}

/* Puts the lane into the heap in place of the node at `at`, under the time of its oldest record. */
static inline __attribute__((always_inline)) void lane_sink(struct merge *merge, size_t at, struct lane *lane)
{
	struct heap_node node = { lane->window[lane->first % WINDOW].time, lane };

	heap_replace(merge->heap, merge->heap_size, at, &node, sizeof(node), node_precedes);
}

static __attribute__((noinline)) bool merge_next_check(struct merge *merge, struct source_record *record)
{
	static const _Alignas(8) struct perf_event_header check = { MERGE_RECORD_CHECK, 0, sizeof(check) };
	static const _Alignas(8) struct perf_event_header damage = { MERGE_RECORD_DAMAGE, 0, sizeof(damage) };
	struct lane *lane = merge->checks;

	*record = (struct source_record){ lane->damaged ? &damage : &check, NULL, lane->scanned_time,
					  lane->cpu };
	merge->place = (struct merge_place){ lane->owner, lane->tail, 0 };
	merge->checked = lane;
	merge->checks = lane->next_check;
	lane->check_queued = false;
	if (lane->damaged) {
		lane->tail = lane->reach = lane->scanned = lane->head;
		lane->damaged = false;
		lane_mark_moved(merge, lane);
	} else {
		lane->suspect = false;
	}
	return true;
}

static inline void lane_consume(struct merge *merge, struct lane *lane, uint64_t position, uint64_t size)
{
	lane_mark_moved(merge, lane);
	if (position == lane->reach && !lane->given) {
		lane->tail = lane->reach = position + size;
		return;
	}
	merge->unclean -= lane->given != 0;
	lane->given += size;
	lane->reach = MAX(lane->reach, position + size);
	if (lane->given == lane->reach - lane->tail) {
		lane->tail = lane->reach;
		lane->given = 0;
	} else {
		merge->unclean++;
	}
}

static bool merge_next(struct source *source, struct source_record *record)
{
	struct merge *merge = (struct merge *)source;
	const struct perf_event_header *header;
	const struct id_entry *id;
	struct lane *lane;
	struct entry entry;
	uint64_t position;

	if (merge->checks)
		return merge_next_check(merge, record);
	if (!merge->heap_size || (merge->heap[0].time > merge->limit && !merge->unclean))
		return false;
	lane = merge->heap[0].lane;
	entry = lane->window[lane->first++ % WINDOW];
	position = lane->tail + (uint32_t)(entry.position - (uint32_t)lane->tail);
	header = ring_header(&lane->ring, position);
	if ((position & (lane->ring.size - 1)) + header->size > lane->ring.size) {
		ring_copy_out(&lane->ring, position, merge->scratch, header->size);
		header = (const struct perf_event_header *)merge->scratch;
	}
	id = &merge->ids->slots[entry.slot];
	*record = (struct source_record){ header, id->event, entry.time, lane->cpu };
	merge->place = (struct merge_place){ lane->owner, position, id->root };
	lane_consume(merge, lane, position, header->size);

	if (lane_fill(merge, lane))
		lane_sink(merge, 0, lane);
	else
		heap_pop(merge->heap, merge->heap_size--, sizeof(*merge->heap), node_precedes);
	/* Fetch the next record into the cache while this one is encoded. */
	if (merge->heap_size > LANES_CACHED) {
		lane = merge->heap[0].lane;
		lane_prefetch(lane, lane->window[lane->first % WINDOW].position, 3 * CACHE_LINE);
		lane_prefetch(lane, lane->scanned, CACHE_LINE);
		__builtin_prefetch(&lane->window[(lane->end - 1) % WINDOW]);
	}
	return true;
}

struct merge *merge_new(const struct id_table *ids)
{
	struct merge *merge = calloc(1, sizeof(*merge));

	if (merge) {
		merge->source.next = merge_next;
		merge->ids = ids;
	}
	return merge;
}

void merge_free(struct merge *merge)
{
	if (!merge)
		return;
	for (size_t i = 0; i < merge->lane_count; i++)
		free(merge->lanes[i]);
	free(merge->lanes);
	free(merge->heap);
	free(merge);
}

static void lane_rewind(const struct merge *merge, struct lane *lane)
{
	lane->head = lane->scanned = lane->reach = lane->tail;
	lane->first = lane->end;
	lane->last_id = 0;
	lane->last_slot = (uint32_t)(id_table_slot(merge->ids, 0) - merge->ids->slots);
}

int merge_add_ring(struct merge *merge, const struct ring *ring, int cpu, uint64_t *tail, void *owner)
{
	struct lane *lane;

	if (ARRAY_RESERVE(merge->lanes, merge->lane_capacity, merge->lane_count + 1) < 0 ||
	    ARRAY_RESERVE(merge->heap, merge->heap_capacity, merge->lane_count + 1) < 0)
		return -ENOMEM;
	lane = calloc(1, sizeof(*lane));
	if (!lane)
		return -ENOMEM;
	lane->ring = *ring;
	lane->cpu = cpu;
	lane->owner = owner;
	lane->saved_tail = tail;
	lane->tail = lane->tail_before = *tail;
	lane_rewind(merge, lane);
	/* The last worker may have died after committing this tail, but before telling the kernel. */
	__atomic_store_n(&ring->page->data_tail, lane->tail, __ATOMIC_RELEASE);
	merge->lanes[merge->lane_count++] = lane;
	return 0;
}

void merge_rewind(struct merge *merge)
{
	for (size_t i = 0; i < merge->lane_count; i++) {
		lane_rewind(merge, merge->lanes[i]);
		merge->lanes[i]->check_queued = merge->lanes[i]->damaged = false;
	}
	merge->heap_size = 0;
	merge->checks = NULL;
}

struct source *merge_source(struct merge *merge)
{
	return &merge->source;
}

const struct merge_place *merge_place(const struct merge *merge)
{
	return &merge->place;
}

/* For most of the time since the last look the kernel saw `tail_before` and not `tail`, so the distance from
 * that to the head says how full the ring got. */
static bool lane_is_tight(const struct lane *lane, uint64_t head)
{
	return head - lane->tail_before + RING_RECORD_MAX > lane->ring.size;
}

static void lane_look(struct lane *lane)
{
	uint64_t head = ring_head(&lane->ring);

	if (head != lane->tail_before && lane_is_tight(lane, head))
		lane->suspect = lane->has_been_tight = true;
	if (head != lane->head)
		lane->filled = head - lane->tail_before;
	lane->tail_before = lane->tail;
	lane->head = head;
}

uint64_t merge_begin(struct merge *merge, uint64_t now, uint64_t slack)
{
	merge->heap_size = 0;
	for (size_t i = 0; i < merge->lane_count; i++) {
		struct lane *lane = merge->lanes[i];
		uint64_t oldest;

		lane_look(lane);
		lane_prefetch(lane, lane->scanned, MIN(lane->head - lane->scanned, PREFETCH_AHEAD));
		if (!lane_fill(merge, lane))
			continue;
		oldest = lane->window[lane->first % WINDOW].time;
		merge->heap[merge->heap_size++] = (struct heap_node){ oldest, lane };
		/* This ring fills so fast that it would overflow if its records were held back for all of
		 * `slack`. */
		if (lane->head - lane->tail >= lane->ring.size / 4)
			slack = MIN(slack, (now - MIN(oldest, now)) / 4);
	}
	for (size_t at = merge->heap_size / 2; at-- > 0;)
		lane_sink(merge, at, merge->heap[at].lane);
	merge->limit = now - MIN(slack, now);
	return merge->limit;
}

void merge_set_limit(struct merge *merge, uint64_t time)
{
	merge->limit = time;
}

void merge_suspect(struct merge *merge, uint64_t size)
{
	for (size_t i = 0; i < merge->lane_count; i++)
		merge->lanes[i]->suspect |= merge->lanes[i]->ring.size <= size;
}

bool merge_was_full(const struct merge *merge, uint64_t margin)
{
	return merge->checked->filled + margin > merge->checked->ring.size;
}

bool merge_always_had_room(const struct merge *merge)
{
	const struct lane *lane = merge->checked;

	return !lane->has_been_tight && !lane_is_tight(lane, ring_head(&lane->ring));
}

bool merge_has_work(const struct merge *merge)
{
	for (size_t i = 0; i < merge->lane_count; i++) {
		const struct lane *lane = merge->lanes[i];

		if (lane->suspect || ring_head(&lane->ring) != lane->tail_before)
			return true;
	}
	return false;
}

bool merge_is_clean(const struct merge *merge)
{
	return !merge->unclean;
}

void merge_save(struct merge *merge, struct durable *durable)
{
	for (struct lane *lane = merge->moved; lane; lane = lane->next_moved) {
		durable_touch(durable, lane->saved_tail, sizeof(*lane->saved_tail));
		*lane->saved_tail = lane->tail;
	}
}

void merge_publish(struct merge *merge)
{
	for (struct lane *lane = merge->moved; lane; lane = lane->next_moved) {
		__atomic_store_n(&lane->ring.page->data_tail, lane->tail, __ATOMIC_RELEASE);
		lane->moved = false;
	}
	merge->moved = NULL;
}
