/* The protocol's methods. */
#pragma once

#include "server/connection.h"
#include "worker/worker.h"

struct autostart;

/* Everything is borrowed. */
struct methods {
	const struct worker_options *options;
	struct registry *registry;
	struct connections *connections;
	struct autostart *startup;
	size_t connection_limit;
	uint64_t started;
	uint64_t readers_snapshot_bytes; /* that their snapshots take of the budget */
};

/* For `connections_options.dispatch`, with a `struct methods` as its context. */
void methods_dispatch(void *context, struct connection *connection, const struct rpc_request *request);
