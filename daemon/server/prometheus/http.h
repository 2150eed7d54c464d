/* The HTTP endpoint that Prometheus scrapes. */
#pragma once

#include "stream/output.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct analysis;
struct event_base;

/* The descriptors that it uses at most, besides the listening one. */
#define METRICS_CONNECTIONS_MAX 32

struct metrics_session {
	const char *name;
	struct analysis *analysis; /* or NULL */
	bool paused;
	uint64_t age_ns;
	uint64_t samples, late, subscriber_lost, subscribers;
	struct loss_totals losses[LOSS_KINDS];
};

struct metrics_view {
	uint64_t worker_restarts, connections, memory_used, memory_budget;
	struct metrics_session *sessions;
	size_t session_count;
	const char **failed; /* the names of the sessions that could not start */
	size_t failed_count;
};

struct metrics_server;

/* Serves on the listening socket `fd`, which stays the caller's. `look` fills a view, which is valid until
 * the loop's next turn or the next call. The server may be freed only once the loop has ended. */
struct metrics_server *metrics_server_new(struct event_base *base, int fd,
					  void (*look)(void *context, struct metrics_view *view),
					  void *context);
void metrics_server_free(struct metrics_server *server);
