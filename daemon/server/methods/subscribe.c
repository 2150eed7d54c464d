/* The method `session.subscribe`. */
#include "server/methods/methods.h"

#include "decode/event.h"
#include "proto/stream/cursor.h"
#include "proto/util/json_get.h"
#include "proto/util/moment.h"
#include "proto/util/suggest.h"
#include "server/past/recall.h"
#include "server/past/start.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define FILTER_GLOBS_MAX 256
/* By how much the clock of a client on another host may be ahead. */
#define CLOCK_SKEW (60 * (int64_t)NS_PER_SECOND)

/* What the call asks for, and what was found out about it. */
struct subscribing {
	const char *name, *from;
	enum {
		FROM_NOW,
		FROM_START,
		FROM_CURSOR
	} kind;
	bool earlier; /* the stream may span several sessions of the name */
	struct playback playback;
	struct start_search search;
};

static void subscribing_free(void *context)
{
	struct subscribing *wish = context;

	selection_release(&wish->playback.selection);
	json_object_put(wish->search.header);
	json_object_put(wish->search.events);
	free(wish);
}

static int selection_read(struct call *call, struct selection *selection, bool has_cursor)
{
	struct spec_words globs = { 0 };
	int result = value_words(&call->params, "events", FILTER_GLOBS_MAX, &globs);
	int64_t now = moment_now();
	const char *since = NULL;
	struct error cause;

	for (size_t i = 0; result >= 0 && i < globs.count; i++)
		if (selection_add(selection, globs.words[i]) < 0)
			result = error_no_memory(&call->error);
	free(globs.words);
	if (result < 0 || value_string(&call->params, "since", &since) < 0)
		return -1;
	if (since && moment_parse_portable(since, now, &selection->since, &cause) < 0)
		return value_fail(&call->params, "since", "%.1000s", cause.message);
	if (!has_cursor && selection->since > now + CLOCK_SKEW)
		return value_fail(&call->params, "since", "%s is still to come; the daemon's clock shows %s",
				  moment_text(selection->since).text, moment_text(now).text);
	return 0;
}

static int subscribing_read(struct call *call, struct subscribing *wish)
{
	bool has_since = member(call->params.object, "since");

	wish->playback = (struct playback){ .selection.since = MOMENT_MIN, .introduced = true, .fd = -1 };
	wish->from = has_since ? "start" : "now";
	wish->earlier = has_since;
	if (value_require(&call->params, "name") < 0 ||
	    value_string(&call->params, "name", &wish->name) < 0 ||
	    value_string(&call->params, "from", &wish->from) < 0 ||
	    value_bool(&call->params, "earlier", &wish->earlier) < 0)
		return -1;
	if (strcmp(wish->from, "start") == 0)
		wish->kind = FROM_START;
	else if (cursor_parse(wish->from, &wish->playback.at) == 0)
		wish->kind = FROM_CURSOR;
	else if (strcmp(wish->from, "now") != 0)
		return value_fail(&call->params, "from",
				  "\"%.100s\" is none of now, start and a cursor ID:SEQ", wish->from);
	else if (has_since)
		return value_fail(&call->params, "since",
				  "it selects from the past, so leave out \"from\":\"now\"");
	return selection_read(call, &wish->playback.selection, wish->kind == FROM_CURSOR);
}

/* A glob that takes no event is a mistake that would give an empty stream. */
static int glob_check(struct call *call, const char *glob, struct json_object *events)
{
	const struct subscribing *wish = call->context;
	struct suggestion suggestion = { .typed = glob };
	const char *any = NULL;

	json_object_object_foreach(events, name, unused)
	{
		(void)unused;
		if (selection_glob_takes(glob, name))
			return 0;
		suggestion_offer(&suggestion, name);
		any = any ? any : name;
	}
	if (!any)
		return 0;
	return error_set(&call->error, ERROR_NO_EVENT, "session \"%s\" has no event \"%.200s\"; %s \"%s\"%s",
			 wish->name, glob, suggestion.best[0] ? "did you mean" : "one that it has is",
			 suggestion.best[0] ? suggestion.best : any, suggestion.best[0] ? "?" : "");
}

static int globs_check(struct call *call, const struct registry_entry *entry)
{
	const struct session_info *info = entry ? session_info(entry->session) : NULL;
	struct subscribing *wish = call->context;
	const struct selection *selection = &wish->playback.selection;

	if (!selection->glob_count)
		return 0;
	if (!wish->search.events && !(wish->search.events = json_object_new_object()))
		return error_no_memory(&call->error);
	for (size_t i = 0; info && i < info->event_count; i++)
		json_object_object_add(wish->search.events, info->events[i]->name, NULL);
	for (size_t i = 0; i < selection->glob_count; i++)
		if (glob_check(call, selection->globs[i], wish->search.events) < 0)
			return -1;
	return 0;
}

static void cursor_refuse(struct call *call, uint64_t id, bool restarted)
{
	const struct subscribing *wish = call->context;
	struct json_object *data = json_object_new_object();

	error_set(&call->error, ERROR_CURSOR,
		  "the cursor %s is another session's: \"%s\" now has the id %s; follow it from the start",
		  wish->from, wish->name, cursor_id_text(id).text);
	member_set_string(data, "id", cursor_id_text(id).text);
	member_set_bool(data, "restarted", restarted);
	/* From the start, the client would get sessions that precede its cursor. */
	if (wish->search.next_file)
		member_set_string(data, "next",
				  cursor_text((struct cursor){ wish->search.next_id ?: id, 0 }).text);
	connection_fail(call->connection, &call->error, data);
	call_free(call);
}

static int ownership_take(struct call *call, struct registry_entry *entry)
{
	bool own = false;

	if (value_bool(&call->params, "own", &own) < 0)
		return -1;
	if (!own || !entry || session_info(entry->session)->origin != ORIGIN_EPHEMERAL)
		return 0;
	if (!call->peer->controls)
		return error_set(&call->error, ERROR_DENIED,
				 "permission denied: a reader cannot own a session");
	if (connection_own(call->connection, entry) < 0)
		return error_no_memory(&call->error);
	session_leave_out(entry->session, call->peer->pid);
	return 0;
}

/* Begins the stream after `playback.at`. `entry` is the session of `playback.last`, if the daemon still has
 * it. It takes over `header`. */
static void stream_begin(struct call *call, struct registry_entry *entry, struct json_object *header,
			 struct subscriber subscriber)
{
	struct subscribing *wish = call->context;
	struct playback *playback = &wish->playback;
	struct json_object *result;
	struct recall *recall = NULL;

	if (!header)
		call->status = error_no_memory(&call->error);
	else if (globs_check(call, entry) < 0 || ownership_take(call, entry) < 0)
		call->status = -1;
	else
		playback_mark_header(playback, header);
	playback->reach = wish->search.reach;
	playback->reach.first = MAX(playback->reach.first, wish->search.number);
	if (call->status == 0 && !(recall = recall_new(call->methods->registry, playback)))
		call->status = error_no_memory(&call->error);
	if (call->status < 0) {
		json_object_put(header);
		call_fail(call);
		return;
	}
	result = json_object_new_object();
	member_set_string(result, "name", wish->name);
	member_set_string(result, "id", cursor_id_text(playback->at.id).text);
	member_set_unsigned(result, "seq", playback->at.seq);
	if (wish->earlier)
		member_set_string(result, "last", cursor_text(playback->last).text);
	if (!entry)
		member_set_bool(result, "stopped", true);
	connection_reply_stream(call->connection, result, header, entry, subscriber, recall);
	call_free(call);
}

static struct cursor entry_last_line(const struct registry_entry *entry)
{
	uint64_t first, end;

	backlog_range(session_info(entry->session)->backlog, &first, &end);
	return (struct cursor){ entry->id, end - 1 };
}

static void live_begin(struct call *call, struct registry_entry *entry)
{
	const struct session_info *info = session_info(entry->session);
	struct subscribing *wish = call->context;
	struct playback *playback = &wish->playback;
	struct subscriber subscriber = { 0 };

	playback->last = entry_last_line(entry);
	if (wish->kind != FROM_CURSOR)
		playback->at = (struct cursor){ entry->id, 0 };
	if (playback->at.id != entry->id) {
		cursor_refuse(call, entry->id, info->restarted);
		return;
	}
	if (playback->at.seq > playback->last.seq) {
		error_set(&call->error, ERROR_PARAMS,
			  "from: the cursor %s is ahead of the session, whose last line is %" PRIu64,
			  wish->from, playback->last.seq);
		call_fail(call);
		return;
	}
	if (wish->kind == FROM_NOW) {
		/* Another thread may have published lines since the totals were taken. The stream starts
		 * right after the totals, so that every loss is either in them or in a line. */
		playback->at.seq = MIN(playback->last.seq, info->totals_seq);
		subscriber_note_earlier(&subscriber, &info->totals, info->has_totals, !info->has_samples);
		/* `metric` lines show only the series that changed, so a new subscriber would miss the
		 * others. */
		session_repeat_metrics(entry->session);
	}
	/* Every stream of a session that has ended closes with its `end` line. */
	if (session_phase(entry->session) == SESSION_ENDED && playback->last.seq &&
	    !call->methods->registry->closing)
		playback->at.seq = MIN(playback->at.seq, playback->last.seq - 1);
	playback->accounted = backlog_seek(info->backlog, playback->at.seq + 1).accounted;
	stream_begin(call, entry, session_header(entry->session), subscriber);
}

/* For a stream that begins in a session of which only the history is left. */
static void stored_begin(struct call *call, struct registry_entry *entry)
{
	struct subscribing *wish = call->context;
	struct start_search *search = &wish->search;
	struct playback *playback = &wish->playback;
	const struct file_survey *last = wish->earlier ? &search->newest : &search->tail;
	struct json_object *header;

	playback->at.id = search->id;
	playback->last = wish->earlier && entry ? entry_last_line(entry)
						: (struct cursor){ last->id, last->end_seq - 1 };
	if (playback->at.id == playback->last.id && playback->at.seq &&
	    playback->at.seq >= playback->last.seq) {
		if (entry || last->id != search->newest.id) {
			cursor_refuse(call, entry ? entry->id : search->newest.id,
				      entry && session_info(entry->session)->restarted);
			return;
		}
		/* A session whose history has no `end` line may be about to be restarted. So the client gets
		 * the error of a missing session. */
		if (!last->ended) {
			call_fail(call);
			return;
		}
		playback->at.seq = playback->last.seq - 1;
	}
	playback->accounted = playback->at.seq ? HISTORY_UNKNOWN : 0;
	header = search->header;
	search->header = NULL;
	stream_begin(call, wish->earlier ? entry : NULL, header, (struct subscriber){ 0 });
}

static void search_work(void *context)
{
	struct call *call = context;
	struct subscribing *wish = call->context;
	struct start_search *search = &wish->search;

	call->status = start_search_run(search);
	/* A stopped session with nothing recent enough still gives its first line and its last. */
	if (call->status == 0 && !search->id && search->newest.id && !call->watcher.entry) {
		json_object_put(search->events);
		search->id = search->newest.id;
		search->newest.id = 0;
		call->status = start_search_run(search);
	}
}

static void search_done(void *context)
{
	struct call *call = context;
	struct registry_entry *entry = call->watcher.entry;
	struct subscribing *wish = call->context;
	const struct start_search *search = &wish->search;

	if (call->status < 0) {
		error_set(&call->error, ERROR_SYSTEM, "cannot read the history of \"%s\": %s", wish->name,
			  strerror(-call->status));
		call_fail(call);
	} else if ((entry && entry->evicted) || !call_reach_holds(call, &search->reach)) {
		entry_unwatch(&call->watcher);
		method_subscribe(call);
	} else if (search->number && !(entry && entry->id == search->id)) {
		stored_begin(call, entry);
	} else if (entry) {
		live_begin(call, entry);
	} else if (wish->kind == FROM_CURSOR && search->newest.ended &&
		   (!search->next_file || search->next_id)) {
		cursor_refuse(call, search->newest.id, false);
	} else {
		call_fail(call);
	}
}

/* `entry` is the session of that name, or NULL with the error that says why there is none. */
static void subscribe_resume(struct call *call, struct registry_entry *entry)
{
	struct subscribing *wish = call->context;
	struct start_search *search = &wish->search;
	bool is_live =
		entry && (wish->kind == FROM_CURSOR ? wish->playback.at.id == entry->id : !wish->earlier);

	search->reach = call_history_reach(call, wish->name);
	if (is_live || wish->kind == FROM_NOW || !search->reach.first) {
		if (entry)
			live_begin(call, entry);
		else
			call_fail(call);
		return;
	}
	search->selection = &wish->playback.selection;
	search->id = wish->playback.at.id;
	if (wish->kind == FROM_CURSOR)
		search->next_file = history_file_after(
			histories_find(call->methods->registry->histories, wish->name), search->id);
	if (wish->kind == FROM_CURSOR && !search->id)
		search->id = UINT64_MAX;
	/* Without `earlier`, the start is that of the newest session. */
	search->newest_only = !wish->earlier && wish->kind == FROM_START;
	call_run(call, search_work, search_done);
}

static bool has_been_read(const struct registry_entry *entry, const struct cursor *cursor)
{
	return session_phase(entry->session) == SESSION_ENDED && cursor->seq == entry_last_line(entry).seq;
}

/* A reader that lost its connection may finish a session that was stopped or replaced meanwhile. One that
 * wants the later sessions too gets that from the history, if there is one. */
static struct registry_entry *session_of_cursor(struct call *call, const struct subscribing *wish)
{
	struct registry_entry *entry = registry_find_id(call->methods->registry, wish->playback.at.id);

	if (!entry || strcmp(entry->name, wish->name) != 0 ||
	    !peer_may_read(call->peer, session_info(entry->session)))
		return call_find_session(call);
	if (session_is_stopped(entry->session) && registry_find(call->methods->registry, entry->name) &&
	    (has_been_read(entry, &wish->playback.at) ||
	     (wish->earlier && session_info(entry->session)->spec->history_bytes && entry_is_settled(entry))))
		return call_find_session(call);
	return entry;
}

void method_subscribe(struct call *call)
{
	struct subscribing *wish = calloc(1, sizeof(*wish));
	struct registry_entry *entry;

	call_keep(call, wish, subscribing_free);
	if ((wish ? subscribing_read(call, wish) : error_no_memory(&call->error)) < 0) {
		call_fail(call);
		return;
	}
	entry = wish->kind == FROM_CURSOR ? session_of_cursor(call, wish) : call_find_session(call);
	if (entry)
		call_wait(call, entry,
			  wish->kind == FROM_NOW ? call_session_is_current
			  : wish->earlier	 ? call_session_has_history
						 : call_session_has_started,
			  subscribe_resume);
	else
		subscribe_resume(call, NULL);
}
