/* What the keeper holds for sessions, so that it outlives a worker: events with their rings, shared memory
 * and probes. For one thread at a time. */
#pragma once

#include "keeper/probes.h"

struct closer;
struct store;

struct mapping {
	void *at; /* or NULL */
	size_t size;
};

enum holding_kind {
	HOLDING_EVENT,
	HOLDING_MEMORY,
	HOLDING_PROBE, /* has no descriptor, and so is never listed */
};

struct holding {
	enum holding_kind kind;
	struct keeper_item item;
	struct mapping ring, aux;
	uint16_t tracepoint; /* an event's id in tracefs, or 0 */
	struct probe probe;
	uint64_t serial;
};

/* It holds at most `capacity` things, counting those that `closer` has yet to close. */
int store_new(struct closer *closer, size_t capacity, struct store **store);
/* Releases everything. */
void store_free(struct store *store);

/* Makes room for one more, or fails with -EMFILE or -ENOMEM. Follow it with `store_add` or `store_discard`.
 */
int store_reserve(struct store *store);

/* Takes what `holding` has, and gives it a handle. */
struct keeper_item store_add(struct store *store, const struct holding *holding);

/* Lets go of a holding that was never added. */
void store_discard(struct store *store, const struct holding *holding);

/* The descriptor of one of the session's events, which stays the store's, or -EBADF. */
int store_find_event(const struct store *store, uint32_t session, uint32_t handle);

/* Up to `most` items after `*cursor`, which starts at 0 and is moved on. */
size_t store_list(const struct store *store, uint64_t *cursor, struct keeper_item *items, size_t most);

/* As `keeper_release`. Memory is free when this returns; events are disabled. */
void store_release(struct store *store, uint32_t session, uint32_t handle);

/* Releases the probes of sessions that have nothing else, since the next worker cannot learn of those. */
void store_release_orphans(struct store *store);
