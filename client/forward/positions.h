/* Remembers how far each session has come, after the stream's limits have removed its messages.
 *
 * A second stream, NAME-positions, keeps the latest message of each subject. A position is written before the
 * lines are, so it is never behind them. Each write names the one that it replaces, and fails if another
 * forwarder came between. */
#pragma once

#include "client/forward/jetstream.h"

#define POSITION_NONE (-1)

/* Lines are given by `seq`, and the `session` line is 0. */
struct position {
	int64_t stored; /* the server has acknowledged the lines up to here */
	int64_t sent;	/* and it may have stored those up to here, */
	uint64_t after; /* in messages with higher numbers than this */
	bool ended;	/* `sent` is the `end` line */
};

/* A zeroed struct is ready for positions_read. */
struct positions {
	struct position known; /* as last read or written */
	/* The server refuses this stream for good. Reads then find nothing, and writes do nothing. */
	bool unusable;
	struct error cause;

	struct jetstream store;
	char stream[JETSTREAM_NAME_MAX + 1];
	struct subject subject;
	uint64_t id;
	struct log_end end;
};

/* Turns to a session and sets `known`. `lines` is the store of its lines, and has been prepared. */
enum outcome positions_read(struct positions *positions, const struct jetstream *lines, const char *host,
			    const char *session, uint64_t id, struct error *error);
/* The latest position of any session of this name. */
enum outcome positions_find_any(struct positions *positions, const char *host, const char *session,
				struct log_end *end, struct error *error);
enum outcome positions_write(struct positions *positions, struct position position, int failures,
			     struct error *error);
