/* The HTTP endpoint that Prometheus scrapes. */
#pragma once

#include "server/prometheus/exposition.h"

struct event_base;

/* The descriptors that it uses at most, besides the listening one. */
#define METRICS_CONNECTIONS_MAX 32

struct metrics_server;

/* Serves on the listening socket `fd`, which stays the caller's. `look` fills a view, which is valid until
 * the loop's next turn or the next call. The server may be freed only once the loop has ended. */
struct metrics_server *metrics_server_new(struct event_base *base, int fd,
					  void (*look)(void *context, struct metrics_view *view),
					  void *context);
void metrics_server_free(struct metrics_server *server);
