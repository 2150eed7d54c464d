/* The lines that the daemon has sent and the server has not acknowledged.
 *
 * It is filled only up to one message. Beyond that the daemon's backlog and history are the queue, and it is
 * the daemon that counts what an outage costs. */
#pragma once

#include "client/lib/subscription.h"

/* Set the first member, and zero the rest. */
struct queue {
	struct subscription_options options;
	struct subscription *subscription;
	struct cursor_text from;
	struct cursor cursor; /* before the first line */
	char *buffer, *lines;
	size_t capacity, size;
};

/* Subscribes after `cursor`, or at the oldest line on record if that is NULL. On failure nothing changes. */
int queue_open(struct queue *queue, const struct cursor *cursor, struct error *error);
void queue_release(struct queue *queue);

/* Waits for a line, and takes what else has arrived until it has `wanted` bytes. */
int queue_fill(struct queue *queue, size_t wanted, struct error *error);
/* Puts a line after the first one. */
int queue_insert_second(struct queue *queue, const char *line, struct error *error);
/* Removes whole lines, after which the cursor is the one given. */
void queue_drop(struct queue *queue, size_t size, struct cursor cursor);

/* Makes the line after `cursor` the first. Where it is soon to come the queue skips to it, which also works
 * for a session that has been stopped; otherwise it subscribes again. */
int queue_seek(struct queue *queue, struct cursor cursor, struct error *error);

/* Moves past the session whose `end` line is at `end`. Returns 1 if a later one follows, and 0 if not. */
int queue_pass_session(struct queue *queue, struct cursor end, struct error *error);
