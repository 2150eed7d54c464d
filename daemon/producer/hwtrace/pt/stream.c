#include "producer/hwtrace/pt/stream.h"

#include "producer/hwtrace/pt/join.h"
#include "proto/util/array.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define LOAD_MAX (256U << 10)
/* A stretch is decoded again only for new data of at least this fraction of its size, or the work would grow
 * with the square of a recording's size. */
#define REPEAT_RATIO 64
#define CUTS_MAX 256

/* Trace that is joined already, and waits for its turn. */
struct piece {
	struct piece *next;
	uint64_t offset;
	size_t size, used;
	bool after_gap;
	unsigned char data[];
};

enum stream_state {
	STREAM_SEARCHING, /* for a synchronisation point, from `start` on */
	STREAM_READY,	  /* to decode from the one at `start` */
	STREAM_DECODING,
	STREAM_FAILED, /* on the item that came last */
	STREAM_STARVED,
};

struct pt_stream {
	struct pt_flow *flow;
	enum stream_state state;
	bool finished, gap_due, is_stored;

	/* The last stored buffer, of which the first `queued` bytes are in pieces. */
	unsigned char *last;
	size_t last_size, queued;
	uint64_t last_offset;

	struct piece *first, **end;
	size_t backlog;
	uint64_t cuts[CUTS_MAX];
	size_t cut_count;

	/* The unbroken trace that is being decoded. */
	unsigned char *window;
	size_t window_size, window_room;
	uint64_t window_end_offset;
	size_t flow_start;  /* where the flow's offsets count from */
	size_t start;	    /* the last synchronisation point that the flow passed */
	bool continues;	    /* the flow got to `start` from what lies before */
	size_t resume;	    /* after a failure, the earliest place to go on */
	size_t given, seen; /* items since `start`: given out so far, and met in the present decoding */
};

struct pt_stream *pt_stream_new(const struct pt_setup *setup, struct pt_code *code,
				const struct pt_memory *memory)
{
	struct pt_stream *stream = calloc(1, sizeof(*stream));

	if (!stream)
		return NULL;
	stream->end = &stream->first;
	stream->flow = pt_flow_new(setup, code, memory);
	if (stream->flow)
		return stream;
	free(stream);
	return NULL;
}

static void drop_first(struct pt_stream *stream)
{
	struct piece *piece = stream->first;

	stream->backlog -= piece->size - piece->used;
	stream->first = piece->next;
	if (!stream->first)
		stream->end = &stream->first;
	free(piece);
}

void pt_stream_free(struct pt_stream *stream)
{
	if (!stream)
		return;
	while (stream->first)
		drop_first(stream);
	pt_flow_free(stream->flow);
	free(stream->last);
	free(stream->window);
	free(stream);
}

static struct piece *piece_new(struct pt_stream *stream, uint64_t offset, const unsigned char *data,
			       size_t size)
{
	struct piece *piece = malloc(sizeof(*piece) + size);

	if (!piece) {
		stream->gap_due = true;
		return NULL;
	}
	*piece = (struct piece){ .offset = offset, .size = size };
	memcpy(piece->data, data, size);
	stream->backlog += size;
	return piece;
}

static void enqueue(struct pt_stream *stream, uint64_t offset, const unsigned char *data, size_t size)
{
	struct piece *piece = size ? piece_new(stream, offset, data, size) : NULL;

	if (!piece)
		return;
	piece->after_gap = stream->gap_due;
	stream->gap_due = false;
	*stream->end = piece;
	stream->end = &piece->next;
}

/* Queues the last buffer's bytes up to `size`, now that they are known to be trace and not padding. */
static void release_last(struct pt_stream *stream, size_t size)
{
	if (size <= stream->queued)
		return;
	enqueue(stream, stream->last_offset + stream->queued, stream->last + stream->queued,
		size - stream->queued);
	stream->queued = size;
}

/* Padding is zero, so the last buffer is trace up to its last byte that is not. */
static void release_last_but_zeros(struct pt_stream *stream)
{
	size_t size = stream->last_size;

	while (size > stream->queued && !stream->last[size - 1])
		size--;
	release_last(stream, size);
}

/* Returns the first byte of `data` that is new. */
static size_t join_last(struct pt_stream *stream, enum pt_buffer_kind kind, uint64_t offset,
			struct bytes data)
{
	const uint64_t distance = offset - stream->last_offset;
	const size_t size = stream->last_size;
	struct pt_overlap overlap;

	if (kind == PT_BUFFER_STORED && distance >= stream->queued && distance <= size) {
		release_last(stream, distance);
		return 0;
	}
	overlap = pt_join((struct bytes){ stream->last, size }, stream->queued, data, distance);
	if (overlap.gap) {
		/* The zeros could complete a packet that was cut. */
		release_last_but_zeros(stream);
		stream->gap_due = true;
	}
	return overlap.fresh;
}

void pt_stream_add(struct pt_stream *stream, enum pt_buffer_kind kind, uint64_t offset, struct bytes data)
{
	size_t fresh;

	stream->is_stored = kind != PT_BUFFER_EXACT;
	if (!stream->is_stored || !data.size) {
		enqueue(stream, offset, data.data, data.size);
		return;
	}
	fresh = stream->last ? join_last(stream, kind, offset, data) : 0;
	free(stream->last);
	stream->last = malloc(data.size);
	stream->last_size = stream->queued = 0;
	if (!stream->last) {
		stream->gap_due = true;
		return;
	}
	memcpy(stream->last, data.data, data.size);
	stream->last_size = data.size;
	stream->last_offset = offset;
	stream->queued = fresh;
	release_last(stream, data.size > PT_PADDING_MAX ? data.size - PT_PADDING_MAX : 0);
	/* The end of a thread's turn must not wait for its CPU's next buffer. */
	if (kind == PT_BUFFER_STORED)
		release_last_but_zeros(stream);
}

void pt_stream_finish(struct pt_stream *stream)
{
	release_last(stream, stream->last_size);
	stream->finished = true;
}

void pt_stream_cut(struct pt_stream *stream, uint64_t offset)
{
	const uint64_t excess = stream->window_end_offset - offset;
	struct piece *piece;

	if (offset < stream->window_end_offset) {
		if (excess >= stream->window_size - stream->start)
			return;
		stream->window_size -= excess;
		stream->window_end_offset = offset;
		piece = piece_new(stream, offset, stream->window + stream->window_size, excess);
		if (piece) {
			piece->next = stream->first;
			stream->first = piece;
			if (!piece->next)
				stream->end = &piece->next;
		}
		if (stream->state == STREAM_DECODING)
			stream->state = STREAM_READY;
	}
	/* If there is no room to note the cut, the flow fails at the next synchronisation point, which is
	 * reported too. */
	if (stream->cut_count < CUTS_MAX)
		stream->cuts[stream->cut_count++] = offset;
}

static void search_from(struct pt_stream *stream, size_t start)
{
	stream->state = STREAM_SEARCHING;
	stream->start = MIN(start, stream->window_size);
	stream->given = 0;
	stream->continues = false;
}

/* Removes the cuts up to `offset`. Returns whether there were any. */
static bool pass_cuts(struct pt_stream *stream, uint64_t offset)
{
	size_t passed = 0;

	while (passed < stream->cut_count && stream->cuts[passed] <= offset)
		passed++;
	stream->cut_count -= passed;
	memmove(stream->cuts, stream->cuts + passed, stream->cut_count * sizeof(stream->cuts[0]));
	return passed;
}

static bool window_append(struct pt_stream *stream, const unsigned char *data, size_t size)
{
	if (ARRAY_RESERVE(stream->window, stream->window_room, stream->window_size + size) < 0)
		return false;
	memcpy(stream->window + stream->window_size, data, size);
	stream->window_size += size;
	return true;
}

/* Moves pieces into the window, up to the next break. Returns false where the first begins with a gap. */
static bool load(struct pt_stream *stream)
{
	const size_t kept = stream->window_size - stream->start, limit = kept + MAX(kept, LOAD_MAX);
	bool first = true;

	if (stream->start)
		memmove(stream->window, stream->window + stream->start, kept);
	stream->window_size = kept;
	stream->start = 0;
	if (stream->state == STREAM_STARVED)
		stream->state = STREAM_READY;
	for (; stream->first && stream->window_size < limit; first = false) {
		struct piece *piece = stream->first;
		const uint64_t offset = piece->offset + piece->used;
		size_t size = MIN(piece->size - piece->used, LOAD_MAX);

		if (piece->after_gap || (stream->cut_count && stream->cuts[0] <= offset)) {
			bool reported, gap = piece->after_gap;

			if (!first)
				break;
			reported = pass_cuts(stream, offset);
			piece->after_gap = false;
			stream->window_size = 0;
			search_from(stream, 0);
			return reported || !gap;
		}
		if (stream->cut_count && stream->cuts[0] - offset < size)
			size = stream->cuts[0] - offset;
		piece->after_gap = !window_append(stream, piece->data + piece->used, size);
		piece->used += size;
		stream->backlog -= size;
		stream->window_end_offset = offset + size;
		if (piece->used == piece->size) {
			stream->gap_due |= piece->after_gap;
			drop_first(stream);
		}
	}
	return true;
}

static bool is_worth_loading(const struct pt_stream *stream)
{
	return stream->first && (stream->finished || !stream->is_stored ||
				 stream->backlog >= (stream->window_size - stream->start) / REPEAT_RATIO);
}

static bool search(struct pt_stream *stream)
{
	size_t sync = pt_find_sync((struct bytes){ stream->window, stream->window_size }, stream->start);

	if (sync != PT_NOT_FOUND) {
		stream->start = sync;
		stream->state = STREAM_READY;
	} else if (stream->window_size - stream->start >= PT_PSB_BYTES) {
		stream->start = stream->window_size - (PT_PSB_BYTES - 1);
	}
	return sync != PT_NOT_FOUND;
}

/* Returns false at the window's end. */
static bool decode(struct pt_stream *stream, struct pt_item *item)
{
	pt_flow_next(stream->flow, item);
	if (item->kind == PT_ITEM_END) {
		stream->state = STREAM_STARVED;
		return false;
	}
	if (item->kind > PT_ITEM_END) {
		stream->state = STREAM_FAILED;
		stream->resume = stream->flow_start + item->offset;
		return true;
	}
	if (item->kind == PT_ITEM_SYNC && stream->flow_start + item->offset != stream->start) {
		stream->start = stream->flow_start + item->offset;
		stream->given = stream->seen = 0;
		stream->continues = true;
	}
	item->repeated = stream->seen++ < stream->given;
	stream->given += !item->repeated;
	return true;
}

bool pt_stream_next(struct pt_stream *stream, struct pt_item *item)
{
	for (;;) {
		if (stream->state == STREAM_DECODING && decode(stream, item))
			return true;
		if (stream->state == STREAM_FAILED)
			search_from(stream, stream->resume > stream->start ? stream->resume
									   : stream->start + PT_PSB_BYTES);
		if (stream->state == STREAM_READY || (stream->state == STREAM_SEARCHING && search(stream))) {
			pt_flow_start(stream->flow,
				      (struct bytes){ stream->window + stream->start,
						      stream->window_size - stream->start },
				      stream->continues);
			stream->state = STREAM_DECODING;
			stream->flow_start = stream->start;
			stream->seen = 0;
		} else if (!is_worth_loading(stream)) {
			return false;
		} else if (!load(stream)) {
			*item = (struct pt_item){ .kind = PT_ITEM_GAP };
			return true;
		}
	}
}

void pt_stream_retry(struct pt_stream *stream)
{
	stream->state = STREAM_READY;
}

uint64_t pt_stream_next_sync_time(const struct pt_stream *stream)
{
	const struct bytes window = { stream->window, stream->window_size };
	size_t sync = pt_find_sync(window, stream->start + PT_PSB_BYTES);

	return sync == PT_NOT_FOUND ? 0 : pt_sync_time(window, sync);
}

size_t pt_stream_backlog(const struct pt_stream *stream)
{
	return stream->backlog;
}
