/* The snapshots that triggers took, as stream files in the state directory. Every call blocks. */
#pragma once

#include "base/atomic_file.h"

#include <stdint.h>

struct json_object;

/* The oldest give way when all together would exceed either limit, or the disk is full. */
#define SNAPSHOT_STORE_BYTES_MAX (UINT64_C(1) << 30)
#define SNAPSHOT_STORE_COUNT_MAX 1000

struct snapshot_id {
	char text[48];
};

/* A snapshot that is being stored. The calls on it return 0 or a negative errno. Once begun, it ends with
 * `snapshot_store_commit` or `snapshot_store_discard`. */
struct snapshot_draft {
	struct draft file;
	uint64_t bytes; /* so far, including what the last call failed to add */
	uint64_t room;	/* after -ENOSPC: the size that could have been stored */
};

int snapshot_store_begin(int state_fd, struct snapshot_draft *draft);

/* Removes as many old snapshots as `size` more bytes need, and then adds that much from the start of `fd`.
 * Gives -ENOSPC, and removes none, where removing all would not do. */
int snapshot_store_append(struct snapshot_draft *draft, int fd, uint64_t size);

/* The session and the time `wall` make the id, so a worker that repeats a dead one's work replaces that
 * one's file. */
int snapshot_store_commit(struct snapshot_draft *draft, uint64_t session_id, uint64_t wall,
			  struct snapshot_id *id);
void snapshot_store_discard(struct snapshot_draft *draft);

/* An array, oldest first, of objects with snapshot, session, id, trigger, time and bytes. */
struct json_object *snapshot_store_list(int state_fd);

/* Returns a descriptor or a negative errno, and gives the same object about it. */
int snapshot_store_open(int state_fd, const char *id, struct json_object **about);

/* Removes what a dead worker had begun to write. */
void snapshot_store_sweep(int state_fd);
