/* Merges runs by time. A run that waits costs one heap entry; only those being read have a buffer. */
#include "base/fd.h"
#include "base/heap.h"
#include "proto/util/array.h"
#include "source/perfdata/perfdata_internal.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

#define RUNS_MAX (1U << 19)
#define BUFFER_BYTES (64U << 10)
/* Beyond this sum, buffers are made small, and beyond twice that, as small as can be. */
#define BUFFERS_BYTES (8U << 20)
#define SMALL_BUFFER_BYTES 2048U

struct buffer {
	size_t at, size, capacity;
	_Alignas(uint64_t) unsigned char bytes[];
};

struct run {
	uint64_t time;		/* of its next record */
	uint64_t position, end; /* of that record, and of the run */
	struct buffer *buffer;
	uint32_t order; /* in the recording, which decides between equal times */
	int fd;
};

struct runs {
	struct run *heap, open;
	size_t count, capacity, buffered;
	uint64_t open_time, latest, due, waiting;
	uint32_t order;
	size_t given; /* the size of the record that the heap's top gave last, and still has to move past */
};

struct runs *runs_new(void)
{
	return calloc(1, sizeof(struct runs));
}

void runs_free(struct runs *runs)
{
	if (!runs)
		return;
	for (size_t i = 0; i < runs->count; i++)
		free(runs->heap[i].buffer);
	free(runs->heap);
	free(runs);
}

static inline bool run_precedes(const void *first, const void *second)
{
	const struct run *a = first, *b = second;

	return a->time != b->time ? a->time < b->time : (int32_t)(a->order - b->order) < 0;
}

static int run_close(struct runs *runs)
{
	if (runs->open.position == runs->open.end)
		return 0;
	if (ARRAY_RESERVE(runs->heap, runs->capacity, runs->count + 1) < 0)
		return -ENOMEM;
	heap_push(runs->heap, runs->count++, &runs->open, sizeof(runs->open), run_precedes);
	runs->open = (struct run){ 0 };
	return 0;
}

int runs_add(struct runs *runs, int fd, uint64_t position, uint64_t size, uint64_t time, bool alone)
{
	struct run *open = &runs->open;

	if (alone || time < runs->open_time || position != open->end || fd != open->fd || !open->end) {
		if (run_close(runs) < 0)
			return -ENOMEM;
		*open = (struct run){ .time = time, .position = position, .order = runs->order++, .fd = fd };
	}
	open->end = position + size;
	runs->open_time = time;
	runs->latest = MAX(runs->latest, time);
	runs->waiting += size;
	return alone ? run_close(runs) : 0;
}

int runs_release(struct runs *runs, uint64_t time)
{
	runs->due = time;
	return run_close(runs);
}

bool runs_relieve(struct runs *runs, bool anyway)
{
	if ((!anyway && runs->count < RUNS_MAX) || run_close(runs) < 0 || !runs->count)
		return false;
	runs->due = runs->heap[0].time;
	return true;
}

uint64_t runs_latest(const struct runs *runs)
{
	return runs->latest;
}

uint64_t runs_waiting_bytes(const struct runs *runs)
{
	return runs->waiting;
}

bool runs_has_due(const struct runs *runs)
{
	return runs->count && runs->heap[0].time <= runs->due;
}

uint64_t runs_spool_start(const struct runs *runs, uint64_t head)
{
	for (size_t i = 0; i < runs->count; i++)
		if (runs->heap[i].fd < 0)
			head = MIN(head, runs->heap[i].position);
	return runs->open.end && runs->open.fd < 0 ? MIN(head, runs->open.position) : head;
}

static void run_drop_buffer(struct runs *runs, struct run *run)
{
	runs->buffered -= run->buffer ? run->buffer->capacity : 0;
	free(run->buffer);
	run->buffer = NULL;
}

/* Reads from the run's next record on: `size` bytes or more. */
static bool run_fill(struct perfdata *data, struct run *run, uint64_t size)
{
	struct runs *runs = data->runs;
	uint64_t left = run->end - run->position;
	int code;

	if (size > left) {
		damage_set(data, "the file changed while it was read, at offset %" PRIu64, run->position);
		return false;
	}
	if (!run->buffer || run->buffer->capacity < size) {
		size_t wanted = runs->buffered < BUFFERS_BYTES		     ? BUFFER_BYTES
				: runs->buffered < 2 * (size_t)BUFFERS_BYTES ? SMALL_BUFFER_BYTES
									     : 0;
		size_t capacity = MAX(size, MIN(left, wanted));

		run_drop_buffer(runs, run);
		run->buffer = malloc(sizeof(*run->buffer) + capacity);
		if (!run->buffer) {
			damage_set_errno(data, -ENOMEM);
			return false;
		}
		run->buffer->capacity = capacity;
		runs->buffered += capacity;
	}
	run->buffer->at = 0;
	run->buffer->size = MIN(left, run->buffer->capacity);
	if (run->fd < 0)
		code = spool_read(&data->spool, run->position, run->buffer->bytes, run->buffer->size);
	else
		code = fd_read_at(run->fd, run->position, run->buffer->bytes, run->buffer->size);
	if (code < 0)
		damage_set_errno(data, code);
	return !code;
}

static inline const void *run_view(struct perfdata *data, struct run *run, uint64_t size)
{
	if ((!run->buffer || run->buffer->size - run->buffer->at < size) && !run_fill(data, run, size))
		return NULL;
	return run->buffer->bytes + run->buffer->at;
}

/* The run's next record and its size, or 0. The scan checked it, but a file can change since. */
static inline size_t run_peek(struct perfdata *data, struct run *run, struct source_record *record)
{
	const struct perf_event_header *header = run_view(data, run, sizeof(*header));
	uint64_t size = 0;
	bool of_perf;

	if (!header)
		return 0;
	of_perf = header->type >= TYPE_ATTR; /* then the run is this record and its payload */
	size = of_perf ? run->end - run->position : header->size;
	header = run_view(data, run, size < sizeof(*header) || (!of_perf && size % 8) ? UINT64_MAX : size);
	if (!header)
		return 0;
	if (header->size > size || header->size < sizeof(*header)) {
		run_fill(data, run, UINT64_MAX);
		return 0;
	}
	*record = (struct source_record){
		.header = header,
		.cpu = -1,
		.payload = { (const unsigned char *)header + header->size, size - header->size },
	};
	if (!of_perf)
		events_identify(data, (const unsigned char *)header, record);
	return size;
}

static void heap_remove_top(struct runs *runs)
{
	run_drop_buffer(runs, &runs->heap[0]);
	heap_pop(runs->heap, runs->count--, sizeof(struct run), run_precedes);
}

bool runs_next(struct perfdata *data, struct source_record *record)
{
	struct runs *runs = data->runs;
	struct run *top = runs->heap;

	if (runs->given) {
		top->position += runs->given;
		top->buffer->at += runs->given;
		runs->waiting -= runs->given;
		runs->given = top->position < top->end ? run_peek(data, top, record) : 0;
		if (runs->given) {
			struct run moved = *top;

			moved.time = record->time;
			heap_replace(runs->heap, runs->count, 0, &moved, sizeof(moved), run_precedes);
			if (top->order == moved.order && top->time <= runs->due)
				return true;
		} else {
			heap_remove_top(runs);
		}
	}
	for (runs->given = 0; runs_has_due(runs); heap_remove_top(runs)) {
		runs->given = run_peek(data, top, record);
		if (runs->given)
			return true;
	}
	return false;
}
