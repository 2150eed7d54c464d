/* The daemon's histories, of running and of stopped sessions. Call everything here on the event loop; all
 * that touches a disk runs as jobs, so a slow or failing disk holds up nobody. */
#pragma once

#include "history/writer.h"

#include <sys/queue.h>

struct event_base;
struct histories;
struct history;
struct thread_pool;

/* Finds the histories in the data directory, which blocks. They are repaired and pruned once the loop runs,
 * so attach the feeds of recovered sessions before that. `state_fd` may be -1. Returns NULL for lack of
 * memory. */
struct histories *histories_new(struct event_base *base, struct thread_pool *jobs, int state_fd);

/* No job may be running. */
void histories_free(struct histories *histories);

/* Whether each history's extent is known, and none is being deleted. */
bool histories_are_settled(const struct histories *histories);

/* Both return NULL if there is none. A history may be freed in any later turn of the loop, so keep its name
 * and not the pointer. `history` is NULL for the first. */
struct history *histories_find(const struct histories *histories, const char *name);
struct history *histories_next(const struct histories *histories, const struct history *history);

const char *history_name(const struct history *history);

/* The number of the first file that a member of these groups may read, or 0 for none. */
uint64_t history_first_readable(const struct history *history, const gid_t *groups, size_t count);

/* The `seq` of the first line of the session `id` that is still to be written. UINT64_MAX if that session is
 * not being written, its latest write failed, or `history` is NULL. */
uint64_t history_unwritten(const struct history *history, uint64_t id);

/* Notes that the session `id` of this name runs without writing a history. Its place is after the sessions
 * that are attached so far. */
void history_note_unrecorded(struct history *history, uint64_t id);

/* For a session that was noted so: files below this number are of sessions before it. 0 for any other. */
uint64_t history_file_after(const struct history *history, uint64_t id);

struct history_status {
	uint64_t limit, age_ns; /* `age_ns` is 0 where it has no limit */
	struct history_extent extent;
	uint64_t last_id;   /* of the session that wrote last */
	uint64_t lost;	    /* samples in the gaps that this worker had to mark */
	int error;	    /* the negative errno of its latest work, or 0 */
	bool short_of_room; /* it is smaller than its limit allows, to leave the file system its reserve */
	bool fed;	    /* a session still writes to it */
};

struct history_status history_status(const struct history *history);

/* One session's stream on its way into the history of its name. Sessions of one name take turns, in the order
 * that they were attached. The caller owns it and fills in the first three members. It keeps the feed, and
 * what `source` points to, until `done` is true. */
struct history_feed {
	struct history_source source;
	void (*changed)(void *owner); /* it has begun or is done; this must not free the feed */
	void *owner;

	bool begun; /* its first file was made, or that failed */
	bool done;  /* its last line is on the disk, or is marked as lost */
	bool ended;
	struct history *history;
	TAILQ_ENTRY(history_feed) link;
};

/* Returns 0 or -ENOMEM. */
int histories_attach(struct histories *histories, struct history_feed *feed);

/* Call it whenever the session may have published lines. With `ended`, no more will come. */
void history_feed_advance(struct history_feed *feed, bool ended);

/* Deletes a history that is not fed, and then calls `done` with 0 or a negative errno. From this call on, the
 * history is not found. */
void history_forget(struct history *history, void (*done)(void *context, int result), void *context);
