/* The snapshots that triggers took, as stream files in the state directory. Every call blocks. */
#pragma once

#include <stdint.h>

struct json_object;

/* The oldest give way when all together exceed either limit. */
#define SNAPSHOTS_BYTES_MAX (UINT64_C(1) << 30)
#define SNAPSHOTS_COUNT_MAX 1000

struct snapshot_id {
	char text[48];
};

/* Stores what `write` puts into a descriptor. Both return a negative errno; -EFBIG is over the limit by
 * itself. The session and the time `wall` make the id, so a worker that repeats a dead one's work replaces
 * that one's file. */
int snapshots_add(int state_fd, uint64_t session_id, uint64_t wall, int (*write)(void *context, int fd),
		  void *context, struct snapshot_id *id, uint64_t *bytes);

/* An array, oldest first, of objects with snapshot, session, id, trigger, time and bytes. */
struct json_object *snapshots_list(int state_fd);

/* Returns a descriptor or a negative errno, and gives the same object about it. */
int snapshots_open(int state_fd, const char *id, struct json_object **about);

/* Removes what a dead worker had begun to write. */
void snapshots_sweep(int state_fd);
