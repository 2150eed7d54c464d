/* The insides of one connection and of their set, shared by the file that serves one and the one that admits
 * them and gives them turns. */
#pragma once

#include "server/connection.h"

enum connection_state {
	CONNECTION_READING,
	CONNECTION_ANSWERING,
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

	struct subscriber subscriber;
	struct watcher watcher;
	int file_fd;
	off_t file_offset;
	void (*file_sent)(void *context);
	void *file_context;
	SLIST_HEAD(, ownership) owned;
	TAILQ_ENTRY(connection) link, queue_link;
};

struct connections {
	struct connections_options options;
	struct event *listener, *turn, *sweeper;
	TAILQ_HEAD(, connection) list, queue;
	size_t count;
	bool accepting, in_turn;
};

/* Takes over `fd` and `peer`, and enters the connection into the set. */
void connection_init(struct connection *connection, struct connections *all, int fd, struct peer peer);
void connection_free(struct connection *connection);

/* Its turn: one bounded piece of work, which may be to free it. */
void connection_serve(struct connection *connection);

/* Looks for what no event announces: a subscriber that has gone, and a request that is never finished. */
bool connection_sweep(struct connection *connection, uint64_t now);

/* Makes sweeps begin. They go on while any connection's returns true. */
void connections_sweep_soon(struct connections *all);
