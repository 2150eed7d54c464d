#include "server/methods/call.h"

#include "base/clock.h"
#include "privsep/upgrade.h"
#include "proto/cursor.h"
#include "proto/json_get.h"
#include "proto/suggest.h"
#include "recipes/recipe.h"
#include "server/audit.h"
#include "server/methods/rehearsal.h"
#include "session/state_file.h"
#include "session/status_json.h"
#include "worker/autostart.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool is_settled(struct call *call, struct entry *entry)
{
	(void)call;
	return session_is_settled(entry->session);
}

/* Like `config_errors`, what is wrong with a file is not for mere readers. */
static struct json_object *status_describe(const struct call *call, const struct entry *entry)
{
	const struct refusal *refusal = refusals_find(entry->registry->refusals, entry->name);
	struct json_object *info = entry_describe(entry);

	if (refusal && refusal->origin == ORIGIN_FILE && call->peer->controls &&
	    session_engine(entry->session))
		describe_warning(info, "it does not run as its file is written: %s", refusal->reason);
	return info;
}

static void reply_status(struct call *call, struct entry *entry)
{
	call_reply(call, status_describe(call, entry));
}

static void reply_started(struct call *call, struct entry *entry)
{
	refusals_note_start(entry->registry->refusals, entry->name,
			    session_engine(entry->session)->state->origin);
	audit_start_by(entry, call->peer);
	reply_status(call, entry);
}

static void method_start(struct call *call)
{
	struct engine_request request = { .origin = ORIGIN_API,
					  .client_pid = call->peer->pid,
					  .asker = call->peer->pid ?: -1 };
	struct entry *entry =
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

static void method_check(struct call *call)
{
	call->rehearsal = rehearsal_new(call->methods->registry, &call->params);
	if (call->rehearsal)
		call_run(call, check_work, NULL);
	else
		call_fail(call);
}

/* Most methods on a session wait until it has started. */
static void with_session(struct call *call, bool (*is_ready)(struct call *call, struct entry *entry),
			 void (*resume)(struct call *call, struct entry *entry))
{
	struct entry *entry = call_find_session(call);

	if (entry)
		call_wait(call, entry, is_ready, resume);
	else
		call_fail(call);
}

static void stop_resume(struct call *call, struct entry *entry)
{
	audit_change(entry->name, "stopped", call->peer);
	refusal_remove(refusals_find(entry->registry->refusals, entry->name));
	session_stop(entry->session);
	call_wait(call, entry, is_settled, reply_status);
}

static void failed_unsave(void *context)
{
	struct call *call = context;
	uint64_t id;

	if (cursor_parse_id(member_string(call->result, "id"), &id) == 0)
		state_file_remove(call->methods->registry->host.engine.state_fd,
				  member_string(call->result, "name"), id);
}

static void method_stop(struct call *call)
{
	struct refusal *failed = call_find_failed(call, member_string(call->params.object, "name"));

	if (!failed) {
		with_session(call, call_session_has_started, stop_resume);
		return;
	}
	audit_change(failed->name, "stopped", call->peer);
	call->result = refusal_describe(failed);
	refusal_remove(failed);
	call_run(call, failed_unsave, NULL);
}

static void paused_set(struct call *call, struct entry *entry, bool paused)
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

static void pause_resume(struct call *call, struct entry *entry)
{
	paused_set(call, entry, true);
}

static void resume_resume(struct call *call, struct entry *entry)
{
	paused_set(call, entry, false);
}

static void method_pause(struct call *call)
{
	with_session(call, call_session_has_started, pause_resume);
}

static void method_resume(struct call *call)
{
	with_session(call, call_session_has_started, resume_resume);
}

static void method_status(struct call *call)
{
	const struct refusal *failed = call_find_failed(call, member_string(call->params.object, "name"));

	if (failed)
		call_reply(call, refusal_describe(failed));
	else
		with_session(call, call_session_is_current, reply_status);
}

static bool is_visible(const struct call *call, const struct entry *entry)
{
	return entry_is_listed(entry) && peer_may_read(call->peer, session_engine(entry->session));
}

static void method_list(struct call *call)
{
	struct json_object *result = json_object_new_object(), *sessions = json_object_new_array();
	struct entry *entry;

	TAILQ_FOREACH(entry, &call->methods->registry->entries, link)
		if (is_visible(call, entry))
			json_object_array_add(sessions, status_describe(call, entry));
	for (struct refusal *refusal = NULL;
	     (refusal = refusals_next(call->methods->registry->refusals, refusal));)
		if (call_find_failed(call, refusal->name))
			json_object_array_add(sessions, refusal_describe(refusal));
	json_object_object_add(result, "sessions", sessions);
	call_reply(call, result);
}

static struct json_object *pair_new(const char *key, uint64_t value, const char *other_key,
				    uint64_t other_value)
{
	struct json_object *pair = json_object_new_object();

	member_set_unsigned(pair, key, value);
	member_set_unsigned(pair, other_key, other_value);
	return pair;
}

static void method_daemon_status(struct call *call)
{
	const struct methods *methods = call->methods;
	struct budget *budget = methods->registry->host.engine.budget;
	struct json_object *result = json_object_new_object(), *limits;
	struct charge used = budget_used(budget);
	struct entry *entry;
	uint64_t sessions = 0;

	TAILQ_FOREACH(entry, &methods->registry->entries, link)
		sessions += is_visible(call, entry);
	member_set_string(result, "version", PACKAGE_VERSION);
	member_set_unsigned(result, "pid", (uint64_t)methods->options->keeper_pid);
	member_set_bool(result, "restart_needed", upgrade_is_pending(methods->options->keeper_program));
	member_set_unsigned(result, "worker_pid", (uint64_t)getpid());
	member_set_unsigned(result, "worker_restarts", methods->options->restarts);
	member_set_unsigned(result, "uptime",
			    (clock_read(CLOCK_BOOTTIME) - methods->started) / NS_PER_SECOND);
	member_set_unsigned(result, "sessions", sessions);
	member_set_unsigned(result, "connections", connections_count(methods->connections));
	json_object_object_add(result, "memory",
			       pair_new("used", used.memory, "budget", budget->limit.memory));
	json_object_object_add(result, "descriptors",
			       pair_new("used", used.descriptors, "limit", budget->limit.descriptors));
	limits = pair_new("sessions", REGISTRY_SESSIONS_MAX, "connections", methods->connection_limit);
	member_set_unsigned(limits, "request_bytes", RPC_REQUEST_MAX);
	member_set_unsigned(limits, "depth", DOCUMENT_DEPTH_MAX);
	member_set_unsigned(limits, "backlog_bytes", SPEC_BACKLOG_MAX);
	json_object_object_add(result, "limits", limits);
	json_object_object_add(result, "config_errors",
			       call->peer->controls ? autostart_errors(methods->startup)
						    : json_object_new_array());
	call_reply(call, result);
}

static void event_list_work(void *context)
{
	struct call *call = context;

	call->status = catalog_list(call->argument, &call->result, &call->error);
}

static void method_event_list(struct call *call)
{
	if (value_string(&call->params, "glob", &call->argument) < 0)
		call_fail(call);
	else
		call_run(call, event_list_work, NULL);
}

static void event_describe_work(void *context)
{
	struct call *call = context;

	call->status = catalog_describe(call->argument, &call->result, &call->error);
}

static void method_event_describe(struct call *call)
{
	if (value_require(&call->params, "name") < 0 ||
	    value_string(&call->params, "name", &call->argument) < 0)
		call_fail(call);
	else
		call_run(call, event_describe_work, NULL);
}

static void method_recipe_list(struct call *call)
{
	if (recipe_list(&call->result, &call->error) < 0)
		call_fail(call);
	else
		call_reply(call, call->result);
}

#define KEYS(...) ((const char *const[]){ __VA_ARGS__, NULL })

static const struct method {
	const char *name;
	void (*run)(struct call *call);
	bool for_readers;
	const char *const *keys; /* NULL where the method checks them */
} method_table[] = {
	{ "session.start", method_start, false, NULL },
	{ "session.check", method_check, false, KEYS("spec", "planned") },
	{ "session.stop", method_stop, false, KEYS("name") },
	{ "session.pause", method_pause, false, KEYS("name") },
	{ "session.resume", method_resume, false, KEYS("name") },
	{ "session.status", method_status, true, KEYS("name") },
	{ "session.list", method_list, true, KEYS(NULL) },
	{ "session.subscribe", method_subscribe, true, KEYS("name", "from", "events", "own") },
	{ "session.snapshot", method_snapshot, true, KEYS("name") },
	{ "snapshot.list", method_snapshot_list, true, KEYS("name") },
	{ "snapshot.fetch", method_snapshot_fetch, true, KEYS("snapshot") },
	{ "daemon.status", method_daemon_status, true, KEYS(NULL) },
	{ "event.list", method_event_list, false, KEYS("glob") },
	{ "event.describe", method_event_describe, false, KEYS("name") },
	{ "recipe.list", method_recipe_list, true, KEYS(NULL) },
};

static const struct method *method_find(const char *name, struct call *call)
{
	struct suggestion suggestion = { .typed = name };
	const struct method *method, *end = method_table + sizeof(method_table) / sizeof(*method_table);

	for (method = method_table; method < end && strcmp(method->name, name) != 0; method++)
		suggestion_offer(&suggestion, method->name);
	if (method == end && suggestion.best[0])
		error_set(&call->error, ERROR_METHOD, "no method \"%s\"; did you mean \"%s\"?", name,
			  suggestion.best);
	else if (method == end)
		error_set(&call->error, ERROR_METHOD, "no method \"%.200s\"", name);
	else if (!method->for_readers && !call->peer->controls)
		error_set(&call->error, ERROR_DENIED,
			  "permission denied: %s takes root or the group \"perfstream\"; you may only read",
			  name);
	else if (!method->keys || value_check_keys(&call->params, method->keys) == 0)
		return method;
	return NULL;
}

void methods_dispatch(void *context, struct connection *connection, const struct rpc_request *request)
{
	struct call *call = calloc(1, sizeof(*call));
	const struct method *method;

	if (!call) {
		struct error error;

		error_no_memory(&error);
		connection_fail(connection, &error, NULL);
		return;
	}
	call->methods = context;
	call->connection = connection;
	call->peer = connection_peer(connection);
	call->params = (struct value_source){ request->params, "", &call->error };
	call->time = clock_now();
	method = method_find(request->method, call);
	if (!method) {
		call_fail(call);
		return;
	}
	call->again = method->run == method_start ? NULL : method->run;
	method->run(call);
}
