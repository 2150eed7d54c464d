#include "session/state_saver.h"

#include "base/clock.h"
#include "base/log.h"
#include "session/session_internal.h"

#include <string.h>
#include <sys/param.h>

/* After a crash of the keeper or the host, the gap is said to begin up to this much earlier than it did. */
#define NOTE_INTERVAL (5 * NS_PER_SECOND)
#define RETRY_INTERVAL NS_PER_SECOND

static void saving_work(void *context)
{
	struct session *session = context;
	struct state_saver *saving = &session->saving;
	const struct state_file_record *record = &saving->record;
	int state_fd = session->host->state_fd;

	saving->found = saving->task != SAVING_REMOVE;
	saving->result = 0;
	if (saving->task == SAVING_REMOVE) {
		state_file_remove(state_fd, record->spec->name, record->id);
		/* If it could never be saved, the file that it was restored from is still there. */
		if (record->earlier_id)
			state_file_remove(state_fd, record->spec->name, record->earlier_id);
	} else if (saving->task == SAVING_WRITE || state_file_note_time(state_fd, record) < 0) {
		saving->result = state_file_write(state_fd, record, &saving->found);
	}
}

static void saving_done(void *context)
{
	struct session *session = context;
	struct state_saver *saving = &session->saving;
	const char *name = session->tracer->spec->name;

	if (saving->result < 0 && saving->result != saving->error)
		log_session(LOG_WARNING, name,
			    "cannot save the session for a restart, and will keep trying: %s",
			    strerror(-saving->result));
	else if (saving->result == 0 && saving->error && saving->task != SAVING_REMOVE)
		log_session(LOG_INFO, name, "the session is saved now");
	saving->busy = false;
	saving->error = saving->result;
	saving->has_file = saving->found;
	if (!session->wishes.ending)
		saving->next = clock_now() + (saving->error ? RETRY_INTERVAL : NOTE_INTERVAL);
	session_step(session);
}

/* A pause gets its `lost` line only when it ends. If the daemon were killed before that, the restart's `lost`
 * line must cover the pause too, so the time stays at the start of the pause. */
static uint64_t traced_until(const struct session *session)
{
	const struct tracer_control *control = control_of(session);

	if (control->gap_where != LOSS_NONE)
		return control->gap_from;
	if (control->ending[0])
		return control->ending_at;
	return MAX(session->published_until, session->tracer->state->started);
}

void state_saver_step(struct session *session, uint64_t now)
{
	const struct tracer_control *control = control_of(session);
	const struct tracer_state *state = session->tracer->state;
	struct state_saver *saving = &session->saving;

	if (!state_saver_is_due(saving, now))
		return;
	if (control->ending[0] && strcmp(control->ending, "shutdown") != 0)
		saving->task = SAVING_REMOVE;
	else
		saving->task = saving->due || saving->error ? SAVING_WRITE : SAVING_NOTE_TIME;
	saving->due = false;
	saving->next = 0;
	if (session->host->state_fd < 0 || state->origin == ORIGIN_EPHEMERAL)
		return;
	saving->record = (struct state_file_record){
		.spec = session->info.spec,
		.given = session->info.given,
		.origin = state->origin,
		.id = state->id,
		.earlier_id = state->earlier_id,
		.ends = control->deadline ? state->started_wall + (control->deadline - state->started) : 0,
		.traced_until = traced_until(session) + (uint64_t)clock_offset(CLOCK_REALTIME),
		.paused = control->paused,
	};
	saving->busy = true;
	saving->job = (struct job){ saving_work, saving_done, session };
	thread_pool_run(session->host->jobs, &saving->job);
}
