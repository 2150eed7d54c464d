/* The methods that start, check, stop, pause, resume and show sessions. */
#include "server/methods/methods.h"

#include "proto/stream/cursor.h"
#include "proto/util/json_get.h"
#include "server/audit.h"
#include "server/history_status.h"
#include "server/methods/rehearsal.h"
#include "session/state_file.h"

static bool is_settled(struct call *call, struct registry_entry *entry)
{
	(void)call;
	return entry_is_settled(entry);
}

/* Only clients in control are told what is wrong with a session file, here as in `config_errors`. */
static struct json_object *session_describe(const struct call *call, const struct registry_entry *entry)
{
	const struct refusal *refusal = refusals_find(entry->registry->refusals, entry->name);
	struct error warning;

	if (!refusal || refusal->origin != ORIGIN_FILE || !call->peer->controls)
		return entry_describe(entry, NULL);
	error_set(&warning, ERROR_STATE, "it does not run as its file is written: %s", refusal->reason);
	return entry_describe(entry, warning.message);
}

static struct history *history_readable(const struct call *call, const char *name)
{
	struct history *history = histories_find(call->methods->registry->histories, name);

	return peer_first_history_file(call->peer, history) ? history : NULL;
}

static struct json_object *with_history(const struct call *call, struct json_object *status)
{
	const struct history *history = history_readable(call, member_string(status, "name"));

	if (history)
		history_status_add(history, status);
	return status;
}

static struct json_object *status_describe(const struct call *call, const struct registry_entry *entry)
{
	return with_history(call, session_describe(call, entry));
}

/* The history of that name, if the caller may read it and is shown no session that it belongs to. */
static struct history *history_left(const struct call *call, const char *name)
{
	const struct registry_entry *entry = registry_find(call->methods->registry, name);

	return (entry && call_may_list(call, entry)) || call_find_failed(call, name)
		       ? NULL
		       : history_readable(call, name);
}

static void reply_status(struct call *call, struct registry_entry *entry)
{
	call_reply(call, status_describe(call, entry));
}

static void reply_started(struct call *call, struct registry_entry *entry)
{
	refusals_note_start(entry->registry->refusals, entry->name, session_info(entry->session)->origin);
	audit_start_by(entry, call->peer);
	reply_status(call, entry);
}

void method_start(struct call *call)
{
	struct session_request request = { .origin = ORIGIN_API,
					   .client_pid = call->peer->pid,
					   .asker = call->peer->pid ?: -1 };
	struct registry_entry *entry =
		registry_start(call->methods->registry, call->params.object, request, false, &call->error);

	if (entry && member_bool(call->params.object, "ephemeral") &&
	    connection_own(call->connection, entry) < 0) {
		session_stop(entry->session);
		error_no_memory(&call->error);
		entry = NULL;
	}
	if (entry)
		call_wait(call, entry, is_settled, reply_started);
	else
		call_fail(call);
}

static void check_work(void *context)
{
	struct call *call = context;

	call->status = rehearsal_run(call->rehearsal, &call->result, &call->error);
}

void method_check(struct call *call)
{
	call->rehearsal = rehearsal_new(call->methods->registry, &call->params);
	if (call->rehearsal)
		call_run(call, check_work, NULL);
	else
		call_fail(call);
}

static void stop_when_started(struct call *call, struct registry_entry *entry)
{
	audit_change(entry->name, "stopped", call->peer);
	refusal_remove(refusals_find(entry->registry->refusals, entry->name));
	session_stop(entry->session);
	call_wait(call, entry, is_settled, reply_status);
}

/* Removes the saved state of a session that failed to start. */
static void failed_unsave(void *context)
{
	struct call *call = context;
	uint64_t id;

	if (cursor_parse_id(member_string(call->result, "id"), &id) == 0)
		state_file_remove(call->methods->registry->host.state_fd, member_string(call->result, "name"),
				  id);
}

void method_stop(struct call *call)
{
	struct refusal *failed = call_find_failed(call, member_string(call->params.object, "name"));

	if (!failed) {
		call_with_session(call, call_session_has_started, stop_when_started);
		return;
	}
	audit_change(failed->name, "stopped", call->peer);
	call->result = refusal_describe(failed);
	refusal_remove(failed);
	call_run(call, failed_unsave, NULL);
}

static void paused_set(struct call *call, struct registry_entry *entry, bool paused)
{
	if (session_phase(entry->session) == SESSION_ENDED) {
		error_set(&call->error, ERROR_STATE,
			  "session \"%s\" has ended; it can only be read or stopped", entry->name);
		call_fail(call);
		return;
	}
	audit_change(entry->name, paused ? "paused" : "resumed", call->peer);
	session_set_paused(entry->session, paused);
	call_wait(call, entry, is_settled, reply_status);
}

static void pause_when_started(struct call *call, struct registry_entry *entry)
{
	paused_set(call, entry, true);
}

static void resume_when_started(struct call *call, struct registry_entry *entry)
{
	paused_set(call, entry, false);
}

void method_pause(struct call *call)
{
	call_with_session(call, call_session_has_started, pause_when_started);
}

void method_resume(struct call *call)
{
	call_with_session(call, call_session_has_started, resume_when_started);
}

void method_status(struct call *call)
{
	const char *name = member_string(call->params.object, "name");
	const struct refusal *failed = call_find_failed(call, name);
	const struct history *history = history_left(call, name);

	if (failed)
		call_reply(call, with_history(call, refusal_describe(failed)));
	else if (history)
		call_reply(call, history_status_alone(history));
	else
		call_with_session(call, call_session_is_current, reply_status);
}

void method_list(struct call *call)
{
	struct json_object *result = json_object_new_object(), *sessions = json_object_new_array(),
			   *stopped = json_object_new_array();
	struct registry_entry *entry;

	TAILQ_FOREACH(entry, &call->methods->registry->entries, link)
		if (call_may_list(call, entry))
			json_object_array_add(sessions, status_describe(call, entry));
	for (struct refusal *refusal = NULL;
	     (refusal = refusals_next(call->methods->registry->refusals, refusal));)
		if (call_find_failed(call, refusal->name))
			json_object_array_add(sessions, with_history(call, refusal_describe(refusal)));
	for (struct history *history = NULL;
	     (history = histories_next(call->methods->registry->histories, history));)
		if (history_left(call, history_name(history)))
			json_object_array_add(stopped, history_status_alone(history));
	json_object_object_add(result, "sessions", sessions);
	json_object_object_add(result, "stopped", stopped);
	call_reply(call, result);
}
