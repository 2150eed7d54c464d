#include "server/methods/call.h"

#include "history/histories.h"
#include "proto/util/suggest.h"

#include <stdlib.h>

void call_keep(struct call *call, void *context, void (*context_free)(void *context))
{
	if (call->context)
		call->context_free(call->context);
	call->context = context;
	call->context_free = context_free;
}

void call_free(struct call *call)
{
	call_keep(call, NULL, NULL);
	entry_unwatch(&call->watcher);
	free(call);
}

void call_reply(struct call *call, struct json_object *result)
{
	connection_reply(call->connection, result);
	call_free(call);
}

void call_fail(struct call *call)
{
	connection_fail(call->connection, &call->error, NULL);
	call_free(call);
}

struct history_reach call_history_reach(const struct call *call, const char *name)
{
	const struct registry *registry = call->methods->registry;
	struct history_reach reach = { .state_fd = registry->host.state_fd };

	reach.first = peer_first_history_file(call->peer, histories_find(registry->histories, name));
	snprintf(reach.name, sizeof(reach.name), "%s", name);
	return reach;
}

bool call_reach_holds(const struct call *call, const struct history_reach *reach)
{
	return !reach->first || call_history_reach(call, reach->name).first == reach->first;
}

struct refusal *call_find_failed(const struct call *call, const char *name)
{
	struct registry *registry = call->methods->registry;

	return call->peer->controls && !registry_find(registry, name)
		       ? refusals_find(registry->refusals, name)
		       : NULL;
}

struct registry_entry *call_find_session(struct call *call)
{
	struct suggestion suggestion = { 0 };
	const struct refusal *failed;
	struct registry_entry *entry;

	if (value_require(&call->params, "name") < 0 ||
	    value_string(&call->params, "name", &suggestion.typed) < 0)
		return NULL;
	entry = registry_find(call->methods->registry, suggestion.typed);
	if (entry && peer_may_read(call->peer, session_info(entry->session)))
		return entry;
	/* It has the code of a missing session, so that whoever waits for it goes on waiting. */
	failed = call_find_failed(call, suggestion.typed);
	if (failed) {
		error_set(&call->error, ERROR_NO_SESSION, "session \"%s\" failed to start: %s", failed->name,
			  failed->reason);
		return NULL;
	}
	/* To a reader, another's session and one that does not exist look the same. */
	TAILQ_FOREACH(entry, &call->methods->registry->entries, link)
		if (call_may_list(call, entry))
			suggestion_offer(&suggestion, entry->name);
	if (!call->peer->controls)
		error_set(
			&call->error, ERROR_NO_SESSION,
			"no session \"%.200s\" that you may read; that takes the group \"perfstream\" or one in its "
			"\"readers\"",
			suggestion.typed);
	else if (suggestion.best[0])
		error_set(&call->error, ERROR_NO_SESSION, "no session \"%s\"; did you mean \"%s\"?",
			  suggestion.typed, suggestion.best);
	else
		error_set(&call->error, ERROR_NO_SESSION,
			  "no session \"%.200s\"; perfstream sessions lists them", suggestion.typed);
	return NULL;
}

static void call_changed(struct watcher *watcher, struct registry_entry *entry)
{
	struct call *call = watcher->context;

	if (session_phase(entry->session) == SESSION_FAILED && call->again &&
	    call_find_failed(call, entry->name)) {
		entry_unwatch(watcher);
		call->again(call);
	} else if (session_phase(entry->session) == SESSION_FAILED) {
		call->error = *session_failure(entry->session);
		call_fail(call);
	} else if (call->is_ready && call->is_ready(call, entry)) {
		call->is_ready = NULL;
		call->resume(call, entry);
	}
}

void call_wait(struct call *call, struct registry_entry *entry,
	       bool (*is_ready)(struct call *call, struct registry_entry *entry),
	       void (*resume)(struct call *call, struct registry_entry *entry))
{
	call->is_ready = is_ready;
	call->resume = resume;
	if (!call->watcher.entry) {
		call->watcher = (struct watcher){ call_changed, call };
		entry_watch(entry, &call->watcher);
	}
	call_changed(&call->watcher, entry);
}

bool call_session_has_started(struct call *call, struct registry_entry *entry)
{
	(void)call;
	return session_info(entry->session) != NULL;
}

bool call_session_has_history(struct call *call, struct registry_entry *entry)
{
	return call_session_has_started(call, entry) && (!entry->feed.history || entry->feed.begun);
}

bool call_session_is_current(struct call *call, struct registry_entry *entry)
{
	return session_has_reached(entry->session, call->time);
}

static void call_answer(void *context)
{
	struct call *call = context;

	if (call->status < 0)
		call_fail(call);
	else
		call_reply(call, call->result);
}

void call_run(struct call *call, void (*work)(void *context), void (*done)(void *context))
{
	call->job = (struct job){ work, done ? done : call_answer, call };
	thread_pool_run_in_line(call->methods->registry->host.jobs, &call->job);
}

void call_with_session(struct call *call, bool (*is_ready)(struct call *call, struct registry_entry *entry),
		       void (*resume)(struct call *call, struct registry_entry *entry))
{
	struct registry_entry *entry = call_find_session(call);

	if (entry)
		call_wait(call, entry, is_ready, resume);
	else
		call_fail(call);
}

bool call_may_list(const struct call *call, const struct registry_entry *entry)
{
	return entry_is_listed(entry) && peer_may_read(call->peer, session_info(entry->session));
}
