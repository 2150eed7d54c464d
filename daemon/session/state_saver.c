#include "session/state_saver.h"

#include "base/clock.h"
#include "base/log.h"
#include "session/lifecycle.h"
#include "session/state_file.h"

#include <string.h>
#include <sys/param.h>

/* After a crash of the keeper or the host, the gap is said to begin up to this much earlier than it did. */
#define NOTE_INTERVAL (5 * NS_PER_SECOND)
#define RETRY_INTERVAL NS_PER_SECOND

static void saving_work(void *context)
{
	struct session *session = context;
	const struct engine *engine = session->engine;
	struct state_saver *saving = &session->saving;

	saving->found = saving->task != SAVING_REMOVE;
	saving->result = 0;
	if (saving->task == SAVING_REMOVE) {
		state_file_remove(engine->host->state_fd, engine->spec->name, engine->state->id);
		/* If it could never be saved, the file that it was restored from is still there. */
		if (engine->state->earlier_id)
			state_file_remove(engine->host->state_fd, engine->spec->name,
					  engine->state->earlier_id);
	} else if (saving->task == SAVING_WRITE || state_file_note_time(engine, saving->traced_until) < 0) {
		saving->result =
			state_file_write(engine, saving->paused, saving->traced_until, &saving->found);
	}
}

static void saving_done(void *context)
{
	struct session *session = context;
	struct state_saver *saving = &session->saving;
	const char *name = session->engine->spec->name;

	if (saving->result < 0 && saving->result != saving->error)
		log_session(LOG_WARNING, name,
			    "cannot save the session for a restart, and will keep trying: %s",
			    strerror(-saving->result));
	else if (saving->result == 0 && saving->error && saving->task != SAVING_REMOVE)
		log_session(LOG_INFO, name, "the session is saved now");
	saving->busy = false;
	saving->error = saving->result;
	saving->has_file = saving->found;
	if (!session->ending)
		saving->next = clock_now() + (saving->error ? RETRY_INTERVAL : NOTE_INTERVAL);
	session_step(session);
}

/* A gap that is still open has no line yet, and would get none if the daemon were killed now. */
static uint64_t traced_until(const struct session *session)
{
	const struct engine_control *control = control_of(session);

	if (control->gap_where != LOSS_NONE)
		return control->gap_from;
	if (control->ending[0])
		return control->ending_at;
	return MAX(session->horizon, session->engine->state->started);
}

void state_saver_step(struct session *session, uint64_t now)
{
	const struct engine_control *control = control_of(session);
	struct state_saver *saving = &session->saving;

	if (!state_saver_is_due(saving, now))
		return;
	if (control->ending[0] && strcmp(control->ending, "shutdown") != 0)
		saving->task = SAVING_REMOVE;
	else
		saving->task = saving->due || saving->error ? SAVING_WRITE : SAVING_NOTE_TIME;
	saving->due = false;
	saving->next = 0;
	if (!state_file_applies(session->engine))
		return;
	saving->paused = control->paused;
	saving->traced_until = traced_until(session) + (uint64_t)clock_offset(CLOCK_REALTIME);
	saving->busy = true;
	saving->job = (struct job){ saving_work, saving_done, session };
	thread_pool_run(session->host->jobs, &saving->job);
}
