/* Follows a session's stream across dropped connections, without a gap or a repeat.
 *
 * The caller sees one stream: the `session` line comes once, and again only where another session of the name
 * follows, in which case a `lost` line follows it. With a history it may begin several sessions back. Lines
 * are not parsed on the way, apart from the rare `session`, `lost` and `end`. */
#pragma once

#include "client/lib/connection.h"
#include "client/lib/stream_reader.h"
#include "proto/stream/cursor.h"

struct subscription;

/* The notice after an outage. */
#define SUBSCRIPTION_CONNECTED "connected"

/* Everything it points to outlives the subscription. */
struct subscription_options {
	struct endpoint endpoint;
	const char *name;
	const char *from; /* "now" (or NULL), "start" or a cursor */
	/* `from` is a cursor that an earlier run of the caller reached. That run has seen the `session` line,
	 * and a foreign cursor means that the session was replaced, which is no error. */
	bool resumed;
	const char *since;	   /* a time that means the same in every zone, or NULL */
	const char *const *events; /* globs */
	size_t event_count;
	bool own; /* the caller's ephemeral session: reconnecting takes it over, and gives up after a while */
	bool patient; /* also the first connection is retried, and the session is waited for */
	int wake_fd;  /* reads return early while it is readable; -1 for none */
		      /* Told, as printf is, when the connection goes and comes back; may be NULL. */
	void (*notice)(const char *format, ...);
};

/* Whole lines, lent until the next read. */
struct stream_chunk {
	const char *lines;
	size_t size;
	struct cursor cursor; /* after the last of them */
	bool ended;	      /* the stream is over; `size` may then be 0 */
};

/* Subscribes on `connection`, which it takes over also when it fails, or on a new one if that is NULL. */
int subscription_open(const struct subscription_options *options, struct connection *connection,
		      struct subscription **subscription, struct error *error);
void subscription_close(struct subscription *subscription);

/* Returns 1 with a chunk, and -1 if the stream cannot go on. Returns 0 on a timeout (none if negative), on a
 * wake-up, and between attempts to reconnect. */
int subscription_read(struct subscription *subscription, int timeout_ms, struct stream_chunk *chunk,
		      struct error *error);

/* Whether the daemon had a later session than the one with this id when it was last reached. */
bool subscription_goes_beyond(const struct subscription *subscription, uint64_t id);

const struct stream_totals *subscription_totals(const struct subscription *subscription);
