/* The method `session.subscribe`. */
#include "server/methods/methods.h"

#include "decode/event.h"
#include "decode/syscall/calls.h"
#include "proto/cursor.h"
#include "proto/json_get.h"
#include "proto/suggest.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define FILTER_GLOBS_MAX 256

/* Marks the events that one glob takes. One that takes none is a mistake that would give an empty stream. */
static int glob_apply(const struct session_info *info, const char *glob, bool *wanted, struct error *error)
{
	struct suggestion suggestion = { .typed = glob };
	bool any = false;

	for (size_t i = 0; i < info->event_count; i++)
		if (strcmp(glob, info->events[i]->name) == 0 ||
		    event_name_matches(glob, info->events[i]->name))
			wanted[i] = any = true;
	if (any)
		return 0;
	for (size_t i = 0; i < info->event_count; i++)
		suggestion_offer(&suggestion, info->events[i]->name);
	return error_set(error, ERROR_NO_EVENT, "session \"%s\" has no event \"%.200s\"; %s \"%s\"%s",
			 info->spec->name, glob, suggestion.best[0] ? "did you mean" : "one that it has is",
			 suggestion.best[0] ? suggestion.best : info->events[0]->name,
			 suggestion.best[0] ? "?" : "");
}

static int filter_compile(struct call *call, const struct session_info *info, bool **wanted)
{
	struct spec_words globs = { 0 };
	int result = value_words(&call->params, "events", FILTER_GLOBS_MAX, &globs);

	if (result > 0 && globs.count) {
		*wanted = calloc(info->event_count, sizeof(bool));
		if (!*wanted)
			result = error_no_memory(&call->error);
		for (size_t i = 0; *wanted && i < globs.count && result >= 0; i++)
			result = glob_apply(info, globs.words[i], *wanted, &call->error);
	}
	free(globs.words);
	return result;
}

static void cursor_refuse(struct call *call, const struct registry_entry *entry, const char *from)
{
	struct json_object *data = json_object_new_object();

	error_set(&call->error, ERROR_CURSOR,
		  "the cursor %s is another session's: \"%s\" now has the id %s; follow it from the start",
		  from, entry->name, cursor_id_text(entry->id).text);
	member_set_string(data, "id", cursor_id_text(entry->id).text);
	member_set_bool(data, "restarted", session_info(entry->session)->restarted);
	connection_fail(call->connection, &call->error, data);
	call_free(call);
}

static int ownership_take(struct call *call, struct registry_entry *entry)
{
	bool own = false;

	if (value_bool(&call->params, "own", &own) < 0)
		return -1;
	if (!own || session_info(entry->session)->origin != ORIGIN_EPHEMERAL)
		return 0;
	if (!call->peer->controls)
		return error_set(&call->error, ERROR_DENIED,
				 "permission denied: a reader cannot own a session");
	if (connection_own(call->connection, entry) < 0)
		return error_no_memory(&call->error);
	session_leave_out(entry->session, call->peer->pid);
	return 0;
}

static void subscribe_resume(struct call *call, struct registry_entry *entry)
{
	const struct session_info *info = session_info(entry->session);
	struct subscriber subscriber = { .backlog = info->backlog, .event_count = info->event_count };
	struct cursor cursor = { entry->id, 0 };
	struct json_object *result, *header;
	uint64_t first, end;

	backlog_range(info->backlog, &first, &end);
	if (strcmp(call->argument, "now") == 0) {
		/* Another thread may have published lines since the totals were taken. The stream starts
		 * right after the totals, so that every loss is either in them or in a line.
		 */
		cursor.seq = MIN(end - 1, info->totals_seq);
		subscriber_note_earlier(&subscriber, &info->totals, info->has_totals, !info->has_samples);
	} else if (strcmp(call->argument, "start") != 0) {
		cursor_parse(call->argument, &cursor);
	}
	if (cursor.id != entry->id) {
		cursor_refuse(call, entry, call->argument);
		return;
	}
	if (cursor.seq >= end)
		call->status =
			error_set(&call->error, ERROR_PARAMS,
				  "from: the cursor %s is ahead of the session, whose last line is %" PRIu64,
				  call->argument, end - 1);
	if (call->status < 0 || filter_compile(call, info, &subscriber.wanted) < 0 ||
	    ownership_take(call, entry) < 0) {
		free(subscriber.wanted);
		call_fail(call);
		return;
	}
	/* Every stream of a session that has ended closes with its `end` line. */
	if (session_phase(entry->session) == SESSION_ENDED && end > 1 && !call->methods->registry->closing)
		cursor.seq = MIN(cursor.seq, end - 2);
	subscriber.cursor = backlog_seek(info->backlog, cursor.seq + 1);
	/* `metric` lines show only the series that changed, so a new subscriber would miss the others. */
	if (strcmp(call->argument, "now") == 0)
		session_repeat_metrics(entry->session);

	result = json_object_new_object();
	member_set_string(result, "name", entry->name);
	member_set_string(result, "id", cursor_id_text(entry->id).text);
	member_set_unsigned(result, "seq", cursor.seq);
	header = session_header(entry->session);
	if (subscriber.wanted)
		json_object_object_add(header, "selected",
				       json_object_get(member(call->params.object, "events")));
	connection_reply_stream(call->connection, result, header, entry, subscriber);
	call_free(call);
}

static bool has_been_read(const struct registry_entry *entry, const struct cursor *cursor)
{
	uint64_t first, end;

	if (session_phase(entry->session) != SESSION_ENDED)
		return false;
	backlog_range(session_info(entry->session)->backlog, &first, &end);
	return cursor->seq + 1 == end;
}

/* A reader that lost its connection may finish a session that was stopped or replaced meanwhile. */
static struct registry_entry *session_of_cursor(struct call *call, const struct cursor *cursor)
{
	struct registry_entry *entry = registry_find_id(call->methods->registry, cursor->id);

	if (entry && strcmp(entry->name, member_string(call->params.object, "name")) == 0 &&
	    peer_may_read(call->peer, session_info(entry->session)) &&
	    !(has_been_read(entry, cursor) && registry_find(call->methods->registry, entry->name)))
		return entry;
	return call_find_session(call);
}

void method_subscribe(struct call *call)
{
	struct registry_entry *entry = NULL;
	struct cursor cursor;

	call->argument = "now";
	if (value_string(&call->params, "from", &call->argument) < 0)
		entry = NULL;
	else if (strcmp(call->argument, "now") == 0 || strcmp(call->argument, "start") == 0)
		entry = call_find_session(call);
	else if (cursor_parse(call->argument, &cursor) == 0)
		entry = session_of_cursor(call, &cursor);
	else
		value_fail(&call->params, "from", "\"%.100s\" is none of now, start and a cursor ID:SEQ",
			   call->argument);
	if (!entry)
		call_fail(call);
	else
		call_wait(call, entry,
			  strcmp(call->argument, "now") == 0 ? call_session_is_current
							     : call_session_has_started,
			  subscribe_resume);
}
