/* What the keeper holds for sessions, so that it outlives a worker: events with their rings, shared memory,
 * probes and BPF programs. For one thread at a time. */
#pragma once

#include "keeper/probes.h"

struct bpf_programs;
struct closer;
struct held_fds;

struct held_mapping {
	void *at; /* or NULL */
	size_t size;
};

enum holding_kind {
	HOLDING_EVENT,
	HOLDING_MEMORY,
	HOLDING_PROBE,	  /* has no descriptor, and so is never listed */
	HOLDING_PROGRAMS, /* its descriptor is that of their map, and is closed with them */
};

struct holding {
	uint64_t serial; /* first, for `address_search` */
	enum holding_kind kind;
	struct keeper_item item;
	struct held_mapping ring, aux;
	uint16_t tracepoint; /* an event's id in tracefs, or 0 */
	struct tracefs_probe probe;
	struct bpf_programs *programs;
};

/* It holds at most `capacity` things, counting those that `closer` has yet to close. */
int held_fds_new(struct closer *closer, size_t capacity, struct held_fds **held);
/* Releases everything. */
void held_fds_free(struct held_fds *held);

/* Makes room for one more, or fails with -EMFILE or -ENOMEM. Follow it with `held_fds_add` or
 * `held_fds_discard`.
 */
int held_fds_reserve(struct held_fds *held);

/* Takes what `holding` has, and gives it a handle. */
struct keeper_item held_fds_add(struct held_fds *held, const struct holding *holding);

/* Lets go of a holding that was never added. */
void held_fds_discard(struct held_fds *held, const struct holding *holding);

/* The descriptor of one of the session's events, or -EBADF. The caller must not close it. */
int held_fds_find_event(const struct held_fds *held, uint32_t session, uint32_t handle);

/* The session's BPF programs, or NULL. */
const struct bpf_programs *held_fds_find_programs(const struct held_fds *held, uint32_t session);

/* Up to `most` items after `*cursor`, which starts at 0 and is moved on. */
size_t held_fds_list(const struct held_fds *held, uint64_t *cursor, struct keeper_item *items, size_t most);

/* As `keeper_release`. Memory is free when this returns; events are disabled. */
void held_fds_release(struct held_fds *held, uint32_t session, uint32_t handle);

/* As `keeper_remove_probe`. Fails with -ENOENT. */
int held_fds_release_probe(struct held_fds *held, uint32_t session, uint32_t number);

/* Releases the probes of sessions that have nothing else, since the next worker cannot learn of those. */
void held_fds_release_orphans(struct held_fds *held);
