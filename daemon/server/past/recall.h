/* Moves one subscriber between a history and the backlog, so that it reads them as one stream.
 *
 * The backlog serves every line that it still holds. For older ones, and for earlier sessions of the name, a
 * playback runs on the thread pool. Call everything here on the event loop. */
#pragma once

#include "server/past/playback.h"
#include "server/registry.h"
#include "server/subscriber.h"

/* Takes over the selection of `playback`, which gives the first group of its members but for `pending`.
 * Returns NULL for lack of memory. */
struct recall *recall_new(struct registry *registry, struct playback *playback);

/* Not while it is running. */
void recall_free(struct recall *recall);

/* The parts of a connection that a recall works on. */
struct recall_client {
	int fd;
	struct subscriber *subscriber;
	struct watcher *watcher; /* of the session whose backlog can serve the cursor, or of none */
	struct evbuffer *output;
	/* A run is over, with a state that `recall_send` could return. */
	void (*resume)(void *context, enum subscriber_state state);
	void *context;
};

/* As `subscriber_send`. SUBSCRIBER_RUNNING means that another thread has the socket until `resume` is called,
 * and SUBSCRIBER_WAITING that it should be called again in a while. */
enum subscriber_state recall_send(struct recall *recall, const struct recall_client *client);

bool recall_is_running(const struct recall *recall);

/* The watched session's memory is needed: the rest of its lines must come from the history. Returns false if
 * it has none. */
bool recall_let_go(struct recall *recall, const struct subscriber *subscriber, struct watcher *watcher);
