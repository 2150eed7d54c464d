/* The daemon's one budget of memory and descriptors. A session is charged before it opens anything. It is
 * safe from any thread. */
#pragma once

#include "proto/error.h"

#include <pthread.h>
#include <stdint.h>

struct charge {
	uint64_t memory, descriptors;
	uint64_t lacking; /* the memory that was missing when a charge was last refused */
};

struct budget {
	pthread_mutex_t lock;
	struct charge limit, used;
	uint64_t descriptors_reserved; /* kept out of `limit`, for connections and files */
};

/* Changes what `*held` is charged to `wanted`. Growth is refused where it does not fit, unless `error` is
 * NULL: what a new worker finds open is charged whatever the budget says. */
int budget_charge(struct budget *budget, struct charge *held, struct charge wanted, struct error *error);
void budget_release(struct budget *budget, struct charge *held);

/* The memory that is set aside for the connections' buffers, and that no session can have. */
uint64_t budget_of_connections(const struct budget *budget);

/* How much of their full size the tables and caches of each session get under a budget of `memory` bytes:
 * all from 2 GiB on, and at least an eighth. */
double budget_table_share(uint64_t memory);

/* What a session's rings, and again its backlog, take of that budget at most, unless it asks for more. */
uint64_t budget_buffer_bytes(uint64_t memory);

struct charge budget_used(struct budget *budget);
