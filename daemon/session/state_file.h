/* Named sessions in the state directory, a file each, so that they come back after a full restart.
 *
 * A file's modification time says up to when its session traced. Setting that needs no room on the disk.
 *
 * Every call blocks. A session runs whether or not it is saved. */
#pragma once

#include "session/request.h"

#define STATE_FILE_VERSION 1

/* What the file says of a running session. */
struct state_file_record {
	const struct spec *spec;
	const char *given; /* the spec as the user wrote it, as JSON text */
	enum session_origin origin;
	uint64_t id;
	uint64_t earlier_id;	     /* of the saved session that it was restored from, or 0 */
	uint64_t ends, traced_until; /* on the wall clock; `ends` is 0 without a duration */
	bool paused;
};

/* Writes the file, or brings `paused` and the time up to date. Returns 0 or a negative errno; `*found` says
 * whether the session has a file now, even an outdated one. */
int state_file_write(int state_fd, const struct state_file_record *record, bool *found);

/* Brings only the time up to date. */
int state_file_note_time(int state_fd, const struct state_file_record *record);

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
