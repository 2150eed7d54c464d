#include "client/forward/queue.h"

#include "proto/util/array.h"

#include <stdlib.h>

/* Further ahead than this, subscribing again is cheaper than reading on. */
#define SKIPPED_LINES_MAX 10000

int queue_open(struct queue *queue, const struct cursor *cursor, struct error *error)
{
	struct subscription *subscription;

	if (cursor)
		queue->from = cursor_text(*cursor);
	queue->options.from = cursor ? queue->from.text : "start";
	queue->options.resumed = cursor != NULL;
	if (subscription_open(&queue->options, NULL, &subscription, error) < 0)
		return -1;
	subscription_close(queue->subscription);
	queue->subscription = subscription;
	queue->cursor = cursor ? *cursor : (struct cursor){ 0 };
	queue->size = 0;
	return 0;
}

void queue_release(struct queue *queue)
{
	subscription_close(queue->subscription);
	free(queue->buffer);
}

static int queue_reserve(struct queue *queue, size_t more, struct error *error)
{
	size_t start = queue->size ? (size_t)(queue->lines - queue->buffer) : 0;

	if (start && start + queue->size + more > queue->capacity) {
		memmove(queue->buffer, queue->lines, queue->size);
		start = 0;
	}
	/* Twice the room, so that the lines are rarely moved to the front. */
	if (queue->size + more > queue->capacity &&
	    ARRAY_RESERVE(queue->buffer, queue->capacity, 2 * (queue->size + more)) < 0)
		return error_no_memory(error);
	queue->lines = queue->buffer + start;
	return 0;
}

int queue_fill(struct queue *queue, size_t wanted, struct error *error)
{
	while (!queue->size || queue->size < wanted) {
		struct stream_chunk chunk;
		int result = subscription_read(queue->subscription, queue->size ? 0 : -1, &chunk, error);

		/* Lines that are already queued are sent first. If the failure lasts, the next read reports
		 * it. */
		if (queue->size && (result <= 0 || !chunk.size))
			return 0;
		if (result < 0)
			return -1;
		if (result == 0)
			continue;
		if (!chunk.size)
			return error_set(error, ERROR_STATE, "the session ended before the cursor %s",
					 cursor_text(queue->cursor).text);
		if (queue_reserve(queue, chunk.size, error) < 0)
			return -1;
		memcpy(queue->lines + queue->size, chunk.lines, chunk.size);
		queue->size += chunk.size;
	}
	return 0;
}

int queue_insert_second(struct queue *queue, const char *line, struct error *error)
{
	size_t first = stream_line_size(queue->lines, queue->size), size = strlen(line);

	if (queue_reserve(queue, size, error) < 0)
		return -1;
	memmove(queue->lines + first + size, queue->lines + first, queue->size - first);
	mempcpy(queue->lines + first, line, size);
	queue->size += size;
	return 0;
}

void queue_drop(struct queue *queue, size_t size, struct cursor cursor)
{
	queue->lines += size;
	queue->size -= size;
	queue->cursor = cursor;
}

int queue_seek(struct queue *queue, struct cursor cursor, struct error *error)
{
	struct error ignored;

	if (cursor.seq > queue->cursor.seq + SKIPPED_LINES_MAX && queue_open(queue, &cursor, &ignored) == 0)
		return 0;
	for (;;) {
		struct cursor next = queue->cursor;
		bool reached = next.id == cursor.id && next.seq == cursor.seq, numbered;
		size_t size;

		if (queue_fill(queue, 0, error) < 0)
			return -1;
		size = stream_line_size(queue->lines, queue->size);
		numbered = cursor_advance(&next, queue->lines, size);
		/* A `lost` line stands for a range of lines, and only the daemon can count a part of it. */
		if (next.id != cursor.id || (numbered && next.seq > cursor.seq))
			return reached && (next.id != cursor.id || next.seq == cursor.seq + 1 ||
					   stream_line_is(queue->lines, size, "lost"))
				       ? 0
				       : queue_open(queue, &cursor, error);
		queue_drop(queue, size, next);
	}
}

int queue_pass_session(struct queue *queue, struct cursor end, struct error *error)
{
	if (!subscription_goes_beyond(queue->subscription, end.id))
		return 0;
	if (queue->cursor.id == end.id && queue->cursor.seq == end.seq)
		return 1;
	return queue_open(queue, &end, error) < 0 ? -1 : 1;
}
