/* Keeps a running session's file in the state directory up to date. The rings are read on while its job
 * writes, so a slow disk costs no events. */
#pragma once

#include "base/thread_pool.h"
#include "session/state_file.h"

struct session;

struct state_saver {
	bool due;      /* the session has changed since the last job began */
	bool busy;     /* a job runs */
	bool has_file; /* a restart would bring the session back */
	int error;     /* why the file is missing or out of date, as a negative errno; or 0 */
	uint64_t next; /* when to try again, or to note how far it has traced; or 0 */

	/* While `busy`, only the job uses these. */
	struct job job;
	enum {
		SAVING_NOTE_TIME,
		SAVING_WRITE,
		SAVING_REMOVE
	} task;
	struct state_file_record record;
	bool found;
	int result;
};

/* Begins a job if one is due. No other job may be using the tracer. */
void state_saver_step(struct session *session, uint64_t now);

static inline bool state_saver_is_due(const struct state_saver *saving, uint64_t now)
{
	return !saving->busy && (saving->due || (saving->next && now >= saving->next));
}

static inline bool state_saver_is_done(const struct state_saver *saving)
{
	return !saving->due && !saving->busy;
}
