/* What a session tells the server and the worker about itself. */
#include "session/session_internal.h"

#include "proto/util/json_get.h"
#include "session/status_json.h"
#include "stream/backlog.h"

#include <stdio.h>
#include <string.h>

void session_info_fill(struct session *session)
{
	const struct tracer *tracer = session->tracer;
	const struct tracer_state *state = tracer->state;

	session->info = (struct session_info){
		.spec = tracer->spec,
		.given = tracer->given,
		.file = state->file,
		.origin = state->origin,
		.id = state->id,
		.started = state->started,
		.started_wall = state->started_wall,
		.restarted = state->restarted,
		.client_pid = state->control.client_pid,
		.readers = state->readers,
		.reader_count = state->reader_count,
		.events = tracer->events,
		.event_count = tracer->event_count,
		.backlog = tracer->backlog,
		.analysis = tracer->pipeline.analysis,
		.has_totals = tracer->spec->count || member(tracer->spec->json, "metrics"),
		.has_samples = !tracer->spec->count && !tracer->pipeline.quiet,
	};
}

const struct session_info *session_info(const struct session *session)
{
	return session->info.spec ? &session->info : NULL;
}

uint64_t session_memory(const struct session *session)
{
	return session->tracer->charge.memory;
}

uint64_t session_snapshot_memory(const struct session *session)
{
	return tracer_snapshot_memory(session->tracer);
}

void session_set_file(struct session *session, const char *file)
{
	snprintf(session->tracer->state->file, sizeof(session->tracer->state->file), "%s", file);
}

bool session_owes_history(const struct session *session)
{
	return session->tracer->spec->history_bytes && !session->tracer->state->in_history;
}

void session_note_history_done(struct session *session)
{
	session->tracer->state->in_history = true;
}

/* Warns if a restart would not bring the session back as it is. */
static void saving_warn(const struct session *session, struct json_object *info)
{
	const struct tracer *tracer = session->tracer;
	const struct state_saver *saving = &session->saving;

	if (session->wishes.ending || tracer->state->origin == ORIGIN_EPHEMERAL)
		return;
	if (tracer->host->state_fd < 0 && tracer->state->origin == ORIGIN_API)
		status_json_warn(
			info,
			"the session will not survive a restart: the daemon runs without a state directory");
	else if (saving->error)
		status_json_warn(
			info,
			"%s: cannot write to the state directory: %s; it is saved as soon as that works again",
			saving->has_file || tracer->state->origin == ORIGIN_FILE
				? "a restart may not bring the session back as it is now, paused or running"
				: "the session will not survive a restart",
			strerror(-saving->error));
}

bool session_is_paused(const struct session *session)
{
	return session->wishes.paused;
}

bool session_is_stopped(const struct session *session)
{
	return session->wishes.stopped;
}

struct json_object *session_status(const struct session *session, uint64_t subscribers, const char *warning)
{
	bool ended = session_phase(session) == SESSION_ENDED;
	struct json_object *status = status_json_new(session->tracer, !ended);
	uint64_t first, end;

	member_set_string(status, "state",
			  ended			   ? "ended"
			  : session->enabling	   ? "starting"
			  : session->wishes.paused ? "paused"
						   : "running");
	member_set_unsigned(status, "samples", session->info.totals.samples);
	member_set_unsigned(status, "lost", session->info.totals.lost);
	if (session->info.totals.losses[LOSS_THINNED].samples)
		member_set_unsigned(status, "thinned", session->info.totals.losses[LOSS_THINNED].samples);
	member_set_unsigned(status, "uncounted", session->info.totals.uncounted);
	member_set_unsigned(status, "late", session->info.totals.late);
	member_set_unsigned(status, "unknown_records", session->info.totals.unknown_records);
	member_set_unsigned(status, "subscribers", subscribers);
	backlog_range(session->info.backlog, &first, &end);
	member_set_unsigned(status, "first_seq", first);
	member_set_unsigned(status, "last_seq", end - 1);
	saving_warn(session, status);
	if (warning)
		status_json_warn(status, "%s", warning);
	return status;
}

struct json_object *session_header(const struct session *session)
{
	return describe_header(session->tracer, "live");
}
