/* The Intel PT of one CPU or thread: buffers go in as they come, and its items come out, each once.
 *
 * A buffer may end anywhere. libipt cannot be given more data later, so the stretch since the last
 * synchronisation point is decoded again; its items then come out marked as `repeated`. After an error,
 * decoding goes on at the next synchronisation point. */
#pragma once

#include "producer/hwtrace/pt/flow.h"

enum pt_buffer_kind {
	PT_BUFFER_EXACT,    /* straight from an AUX area */
	PT_BUFFER_STORED,   /* from a recording, perhaps with padding */
	PT_BUFFER_SNAPSHOT, /* the same, and it may overlap the one before */
};

struct pt_stream;

/* It borrows `code` and copies the rest. Returns NULL for lack of memory. */
struct pt_stream *pt_stream_new(const struct pt_setup *setup, struct pt_code *code,
				const struct pt_memory *memory);
void pt_stream_free(struct pt_stream *stream);

/* `offset` counts the bytes that went through the AUX area before. If memory runs out, the data is dropped
 * and comes out as PT_ITEM_GAP. */
void pt_stream_add(struct pt_stream *stream, enum pt_buffer_kind kind, uint64_t offset, struct bytes data);

/* Says that trace is missing at `offset`; the caller reports why. Call it before or after adding the data
 * there. */
void pt_stream_cut(struct pt_stream *stream, uint64_t offset);

/* No buffer will follow, so the last bytes cannot be padding that splits a packet. */
void pt_stream_finish(struct pt_stream *stream);

/* Returns false where it needs more data. It never gives PT_ITEM_END. */
bool pt_stream_next(struct pt_stream *stream, struct pt_item *item);

/* Takes back the PT_ITEM_NO_CODE that came last, to try that code again. */
void pt_stream_retry(struct pt_stream *stream);

/* The time of the next synchronisation point, or 0. */
uint64_t pt_stream_next_sync_time(const struct pt_stream *stream);

/* The bytes that wait for their turn. */
size_t pt_stream_backlog(const struct pt_stream *stream);
