/* Named sessions in the state directory, a file each, so that they come back after a full restart.
 *
 * A file's modification time says up to when its session traced. Setting that needs no room on the disk.
 *
 * Every call blocks. A session runs whether or not it is saved. */
#pragma once

#include "session/engine.h"

#define SAVED_VERSION 1

/* Whether this session is one that is saved. */
bool saved_applies(const struct engine *engine);

/* Writes its file, or brings `paused` up to date. `traced_until` is on the wall clock. Returns 0 or a
 * negative errno; `*found` says whether there is a file for it now, even an outdated one. */
int saved_write(const struct engine *engine, bool paused, uint64_t traced_until, bool *found);

/* Brings only the time up to date. */
int saved_note_time(const struct engine *engine, uint64_t traced_until);

struct saved_run {
	uint64_t id;
	uint64_t traced_until; /* on the wall clock, or 0 where the file does not say */
	bool rebooted;	       /* the host, since then */
};

/* What the file of `name` says of the session that wrote it. All is zero if there is none. */
struct saved_run saved_last_run(int state_fd, const char *name);

/* Removes the file of `name` if it is that of the session `id`, and not of one that has replaced it. */
void saved_remove(int state_fd, const char *name, uint64_t id);

struct saved_session {
	const char *name;
	uint64_t id;
	enum session_origin origin;
	bool paused;
	struct json_object *given; /* the spec as it was saved */
	struct json_object *spec;  /* with only the pids and tids that are still the same tasks */
	const char *over;	   /* why it cannot come back, or NULL */
	uint64_t duration_ns;	   /* what is left of it, or 0 */
};

/* Calls `found` for each saved session. What it is given lasts until it returns. */
void saved_list(int state_fd, void (*found)(void *context, const struct saved_session *saved), void *context);
