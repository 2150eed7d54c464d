/* Named sessions in the state directory, a file each, so that they come back after a full restart.
 *
 * Every call blocks. A failure is logged and costs only that: the session runs whether or not it is saved. */
#pragma once

#include "session/engine.h"

#define SAVED_VERSION 1

/* Whether this session is one that is saved. */
bool saved_applies(const struct engine *engine);

/* Writes its file, or brings `paused` up to date. Returns whether it is saved. */
bool saved_write(const struct engine *engine, bool paused);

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
