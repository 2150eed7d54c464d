/* The insides of one connection and of their set, shared by the files that serve one, admit them and give
 * them turns, and bound their memory. */
#pragma once

#include "server/connection.h"

enum connection_state {
	CONNECTION_READING,
	CONNECTION_ANSWERING, /* or its file is being refilled */
	CONNECTION_STREAMING,
	CONNECTION_CLOSING, /* once its output and its file are sent */
};

struct ownership {
	struct watcher watcher;
	SLIST_ENTRY(ownership) link;
};

struct connection {
	struct connections *all;
	int fd;
	struct peer peer;
	enum connection_state state;
	struct event *readable, *writable;
	struct evbuffer *input, *output;
	size_t searched;	/* bytes of the input that hold no newline */
	uint64_t last_heard;	/* when it connected, or was last answered */
	uint64_t request_began; /* or 0 */
	bool input_ended, blocked, queued, dead;
	struct rpc_request request;
	/* Its memory, in bytes. */
	size_t parsed;		/* the request that is being answered, if that is large */
	size_t output_peak;	/* the largest size of `output` since it was last empty */
	size_t held;		/* those two, and `input` */
	uint64_t holding_since; /* since when `held` has been large enough for an eviction, or 0 */

	struct subscriber subscriber;
	struct recall *recall;
	bool waiting;  /* for the history's writer */
	size_t passed; /* descriptors that it was sent, and may not have received */
	struct watcher watcher;
	int file_fd;
	off_t file_offset;
	struct file_source file_source;
	SLIST_HEAD(, ownership) owned;
	TAILQ_ENTRY(connection) link, queue_link;
};

struct connections {
	struct connections_options options;
	struct event *listener, *turn, *sweeper;
	TAILQ_HEAD(, connection) list, queue;
	size_t count;
	size_t held, held_peak; /* by all; the peak is since memory was last returned to the system */
	size_t parsed[2];	/* by readers, and by those in control */
	size_t passed[2];	/* likewise */
	bool accepting, in_turn;
};

/* Takes over `fd` and `peer`, and enters the connection into the set. */
void connection_init(struct connection *connection, struct connections *all, int fd, struct peer peer);
void connection_free(struct connection *connection);

/* Does one bounded piece of its work, which may be to free it. */
void connection_serve(struct connection *connection);

/* Looks for what no event announces: a subscriber that has gone, and a request that is never finished. */
bool connection_sweep(struct connection *connection, uint64_t now);

/* Starts a timer that calls `connection_sweep` on every connection, until all of them return false. */
void connections_sweep_soon(struct connections *all);

/* Empties its buffers now, and closes it in its next turn. It must not be in the middle of an answer. */
void connection_evict(struct connection *connection, size_t limit);

/* Follows any change to its buffers. Where they have grown too large for the limit, it evicts others. */
void connection_memory_update(struct connection *connection);
void connection_memory_release(struct connection *connection);

/* Says whether there is room to parse a request, and counts that room until the request ends. */
int connection_memory_begin_request(struct connection *connection, const char *line, size_t size,
				    struct error *error);
void connection_memory_end_request(struct connection *connection);

/* Returns freed memory to the system, if there is much. */
void connections_memory_trim(struct connections *all);
