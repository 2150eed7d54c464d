/* Named sessions in the state directory, a file each, so that they come back after a full restart.
 *
 * A file's modification time says up to when its session traced. Setting that needs no room on the disk.
 *
 * Every call blocks. A session runs whether or not it is saved. */
#pragma once

#include "session/engine.h"

#define STATE_FILE_VERSION 1

/* Whether this session is one that is saved. */
bool state_file_applies(const struct engine *engine);

/* Writes its file, or brings `paused` up to date. `traced_until` is on the wall clock. Returns 0 or a
 * negative errno; `*found` says whether there is a file for it now, even an outdated one. */
int state_file_write(const struct engine *engine, bool paused, uint64_t traced_until, bool *found);

/* Brings only the time up to date. */
int state_file_note_time(const struct engine *engine, uint64_t traced_until);

struct state_file_run {
	uint64_t id;
	uint64_t traced_until; /* on the wall clock, or 0 where the file does not say */
	bool rebooted;	       /* the host, since then */
};

/* What the file of `name` says of the session that wrote it. All is zero if there is none. */
struct state_file_run state_file_last_run(int state_fd, const char *name);

/* Removes the file of `name` if it is that of the session `id`, and not of one that has replaced it. */
void state_file_remove(int state_fd, const char *name, uint64_t id);

struct state_file_session {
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
void state_file_list(int state_fd, void (*found)(void *context, const struct state_file_session *saved),
		     void *context);
