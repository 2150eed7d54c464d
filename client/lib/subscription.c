#include "client/lib/subscription.h"

#include "proto/util/json_get.h"
#include "proto/util/moment.h"
#include "proto/util/quantity.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define RETRY_MIN_MS 10
#define RETRY_MAX_MS 1000
#define RETRY_MAX_REMOTE_MS 5000
/* Longer than the daemon keeps an ephemeral session for its owner. */
#define OWNER_PATIENCE_MS 15000
/* A daemon that has just been restarted answers before all its sessions are back. */
#define SESSION_PATIENCE_MS 3000

struct subscription {
	struct subscription_options options;
	struct connection *connection; /* NULL while waiting to reconnect */
	struct stream_totals totals;
	struct cursor cursor;
	bool has_cursor;
	bool session_seen;	  /* the caller has had the `session` line of the cursor's session */
	bool gap_due;		  /* the session was replaced, and its stream may not say so itself */
	bool has_begun;		  /* a sample has come, so the cursor lies after `since` */
	bool stopped;		  /* the daemon had only a history to read from */
	uint64_t last_id;	  /* of the newest session that the daemon had, or 0 */
	struct moment_text since; /* as the daemon understood it, or empty */
	bool fresh;		  /* nothing but a `session` line has come on this connection */

	const char *pending; /* read but not handed on yet */
	size_t pending_size;
	char *own_lines;

	uint64_t down_since_ms, missing_since_ms, retry_at_ms, retry_ms;
	char noticed[ERROR_MESSAGE_MAX]; /* the cause of this outage that was last told, or empty */
};

static struct json_object *params_make(const struct subscription *subscription, const char *from,
				       bool earlier)
{
	const struct subscription_options *options = &subscription->options;
	struct json_object *params = json_object_new_object();

	member_set_string(params, "name", options->name);
	member_set_string(params, "from", from);
	if (earlier)
		member_set_bool(params, "earlier", true);
	if (options->since && !subscription->has_begun)
		member_set_string(params, "since",
				  subscription->since.text[0] ? subscription->since.text : options->since);
	if (options->own)
		member_set_bool(params, "own", true);
	if (options->event_count)
		json_object_object_add(params, "events", json_object_new_array());
	for (size_t i = 0; i < options->event_count; i++)
		json_object_array_add(member(params, "events"), json_object_new_string(options->events[i]));
	return params;
}

static int subscribe(struct subscription *subscription, const char *from, struct error *error)
{
	bool earlier = !subscription->options.own && strcmp(from, "now") != 0;
	struct connection *connection = subscription->connection;
	struct json_object *result = NULL;
	struct cursor cursor, last = { 0 };
	int status = connection_call(connection, "session.subscribe",
				     params_make(subscription, from, earlier), &result, error);

	/* A daemon without histories, as another host may have, knows no earlier sessions. */
	if (status < 0 && earlier && connection_refused(connection) && error->code == ERROR_PARAMS &&
	    strstr(error->message, "\"earlier\""))
		status = connection_call(connection, "session.subscribe",
					 params_make(subscription, from, false), &result, error);
	if (status < 0)
		return -1;
	cursor_parse(member_string(result, "last"), &last);
	subscription->last_id = last.id;
	subscription->stopped = member_bool(result, "stopped");
	cursor.seq = member_unsigned(result, "seq");
	status = cursor_parse_id(member_string(result, "id"), &cursor.id);
	json_object_put(result);
	if (status < 0)
		return error_set(error, ERROR_PARSE, "the daemon's answer holds no session id");
	if (!subscription->has_cursor || cursor.id != subscription->cursor.id)
		subscription->cursor = cursor;
	subscription->has_cursor = subscription->fresh = true;
	return 0;
}

static int attach(struct subscription *subscription, struct error *error)
{
	const struct subscription_options *options = &subscription->options;
	struct cursor_text cursor = cursor_text(subscription->cursor);

	if (!subscription->connection) {
		if (connection_open(&options->endpoint, &subscription->connection, error) < 0)
			return -1;
		connection_set_wake_fd(subscription->connection, options->wake_fd);
	}
	if (!subscription->has_cursor)
		return subscribe(subscription,
				 options->from	  ? options->from
				 : options->since ? "start"
						  : "now",
				 error);
	if (subscribe(subscription, cursor.text, error) == 0)
		return 0;
	/* The session that the daemon names may be replaced in its turn before we ask for it. */
	do {
		struct cursor_text refused = cursor;

		if (!connection_refused(subscription->connection) || error->code != ERROR_CURSOR)
			return -1;
		snprintf(cursor.text, sizeof(cursor.text), "%s",
			 member_string(connection_error_data(subscription->connection), "next"));
		if (strcmp(cursor.text, refused.text) == 0)
			return -1;
	} while (subscribe(subscription, cursor.text[0] ? cursor.text : "start", error) < 0);
	subscription->session_seen = false;
	subscription->gap_due = true;
	return 0;
}

/* Closes the connection after a failure. Returns 0 if another attempt is due, and -1 if none can help. */
static int retry_plan(struct subscription *subscription, struct error *error)
{
	const struct subscription_options *options = &subscription->options;
	bool refused = subscription->connection && connection_refused(subscription->connection);
	/* A history that was cut off ends without an `end` line, however often it is read. */
	bool missing =
		refused ? error->code == ERROR_NO_SESSION : subscription->connection && subscription->stopped;
	uint64_t now = monotonic_ms();

	connection_close(subscription->connection);
	subscription->connection = NULL;
	if (!subscription->down_since_ms)
		subscription->down_since_ms = now;
	if (!missing || !subscription->missing_since_ms)
		subscription->missing_since_ms = missing ? now : 0;

	if (error->code == ERROR_DENIED || (refused && !missing && error->code != ERROR_LIMIT))
		return -1;
	if (missing && subscription->stopped)
		error_set(
			error, ERROR_NO_SESSION,
			"the history of \"%s\" ends where its session was cut off, and no session of that name runs",
			options->name);
	if (missing && !options->patient && now - subscription->missing_since_ms >= SESSION_PATIENCE_MS)
		return subscription->stopped
			       ? -1
			       : error_set(
					 error, ERROR_NO_SESSION,
					 "the session \"%s\" went away while the connection was down; its lines after %s were not received",
					 options->name, cursor_text(subscription->cursor).text);
	if (options->own && now - subscription->down_since_ms >= OWNER_PATIENCE_MS)
		return -1;

	/* A worker that is being replaced is back too soon to be worth a message. */
	if (strcmp(subscription->noticed, error->message) != 0 && now - subscription->down_since_ms >= 500) {
		if (options->notice)
			options->notice("%s; trying again", error->message);
		snprintf(subscription->noticed, sizeof(subscription->noticed), "%s", error->message);
	}
	subscription->retry_at_ms = now + subscription->retry_ms;
	subscription->retry_ms = MIN(MAX(2 * subscription->retry_ms, RETRY_MIN_MS),
				     options->endpoint.host ? RETRY_MAX_REMOTE_MS : RETRY_MAX_MS);
	return 0;
}

int subscription_open(const struct subscription_options *options, struct connection *connection,
		      struct subscription **subscription, struct error *error)
{
	struct subscription *result = calloc(1, sizeof(*result));

	if (!result) {
		connection_close(connection);
		return error_no_memory(error);
	}
	result->options = *options;
	result->connection = connection;
	result->has_cursor =
		options->resumed && options->from && cursor_parse(options->from, &result->cursor) == 0;
	result->session_seen = result->has_cursor;
	if (attach(result, error) < 0 &&
	    (!(options->patient || options->own) || retry_plan(result, error) < 0)) {
		subscription_close(result);
		return -1;
	}
	/* On the caller's connection the wake descriptor is set only after subscribing. An interrupted call
	 * would close the connection, and that ends an ephemeral session. */
	if (result->connection)
		connection_set_wake_fd(result->connection, options->wake_fd);
	*subscription = result;
	return 0;
}

void subscription_close(struct subscription *subscription)
{
	if (!subscription)
		return;
	connection_close(subscription->connection);
	free(subscription->own_lines);
	free(subscription);
}

/* Returns 1 once it has a connection. */
static int reconnect(struct subscription *subscription, int timeout_ms, struct error *error)
{
	struct pollfd wake = { subscription->options.wake_fd, POLLIN };
	uint64_t now = monotonic_ms();
	int delay = subscription->retry_at_ms > now ? (int)(subscription->retry_at_ms - now) : 0;
	bool beyond = timeout_ms >= 0 && timeout_ms < delay;

	if (poll(&wake, 1, beyond ? timeout_ms : delay) != 0 || beyond)
		return 0;
	if (attach(subscription, error) < 0)
		return retry_plan(subscription, error);
	if (subscription->noticed[0] && subscription->options.notice)
		subscription->options.notice("%s", SUBSCRIPTION_CONNECTED);
	subscription->noticed[0] = '\0';
	subscription->down_since_ms = 0;
	if (!subscription->stopped)
		subscription->missing_since_ms = 0;
	return 1;
}

static void pending_take(struct subscription *subscription, size_t size, struct stream_chunk *chunk)
{
	*chunk = (struct stream_chunk){ .lines = subscription->pending, .size = size };
	subscription->pending += size;
	subscription->pending_size -= size;
}

/* "10 min ago" must be the same moment after a reconnection, and a restarted session marks its own gap. */
static void header_note(struct subscription *subscription, const struct stream_chunk *header)
{
	struct json_object *line = json_parse_trusted(header->lines, header->size);

	snprintf(subscription->since.text, sizeof(subscription->since.text), "%s",
		 member_string(line, "since"));
	subscription->gap_due &= !member_bool(line, "restarted");
	json_object_put(line);
}

/* A connection begins with the `session` line, and repeats `end` to a cursor that is already past it. Returns
 * false for what the caller has seen before. */
static bool chunk_cut(struct subscription *subscription, struct stream_chunk *chunk)
{
	size_t first = stream_line_size(subscription->pending, subscription->pending_size);
	struct cursor cursor = subscription->cursor;
	bool seen = subscription->session_seen;

	if (subscription->fresh && stream_line_is(subscription->pending, first, "session")) {
		pending_take(subscription, first, chunk);
		cursor_advance(&cursor, chunk->lines, first);
		subscription->session_seen = true;
		header_note(subscription, chunk);
		return !seen || cursor.id != subscription->cursor.id;
	}
	pending_take(subscription, subscription->pending_size, chunk);
	if (subscription->fresh && stream_line_is(chunk->lines, first, "end") &&
	    subscription->options.resumed && cursor_advance(&cursor, chunk->lines, first) &&
	    cursor.seq <= subscription->cursor.seq) {
		chunk->size = 0;
		subscription->totals.ended = true;
	}
	subscription->fresh = false;
	subscription->retry_ms = subscription->missing_since_ms = 0;
	return true;
}

/* Adds the `lost` line that tells of a replaced session. It goes in the same chunk as the `session` line, so
 * a caller that dies has stored both or neither. */
static int gap_append(struct subscription *subscription, struct stream_chunk *chunk, struct error *error)
{
	char *lines;
	int size = asprintf(&lines, "%.*s{\"type\":\"lost\",\"where\":\"restart\",\"count\":null}\n",
			    (int)chunk->size, chunk->lines);

	if (size < 0)
		return error_no_memory(error);
	free(subscription->own_lines);
	chunk->lines = subscription->own_lines = lines;
	chunk->size = (size_t)size;
	subscription->gap_due = false;
	return 0;
}

static int chunk_finish(struct subscription *subscription, struct stream_chunk *chunk)
{
	uint64_t sessions = subscription->totals.sessions;
	bool spans_sessions;

	stream_totals_add(&subscription->totals, chunk->lines, chunk->size);
	spans_sessions = subscription->totals.sessions != sessions;
	for (size_t at = 0, size; spans_sessions && at < chunk->size; at += size) {
		size = stream_line_size(chunk->lines + at, chunk->size - at);
		cursor_advance(&subscription->cursor, chunk->lines + at, size);
	}
	for (size_t end = spans_sessions ? 0 : chunk->size; end;) {
		const char *newline = memrchr(chunk->lines, '\n', end - 1);
		size_t start = newline ? (size_t)(newline + 1 - chunk->lines) : 0;

		if (cursor_advance(&subscription->cursor, chunk->lines + start, end - start))
			break;
		end = start;
	}
	subscription->has_begun |= subscription->totals.samples > 0;
	chunk->cursor = subscription->cursor;
	chunk->ended = subscription->totals.ended;
	return 1;
}

int subscription_read(struct subscription *subscription, int timeout_ms, struct stream_chunk *chunk,
		      struct error *error)
{
	if (subscription->totals.ended) {
		*chunk = (struct stream_chunk){ .lines = "" };
		return chunk_finish(subscription, chunk);
	}
	for (;;) {
		int result = subscription->connection ? 1 : reconnect(subscription, timeout_ms, error);

		if (result <= 0)
			return result;
		if (!subscription->pending_size)
			result = connection_read(subscription->connection, timeout_ms, &subscription->pending,
						 &subscription->pending_size, error);
		if (result <= 0)
			return result < 0 ? retry_plan(subscription, error) : 0;
		if (!chunk_cut(subscription, chunk))
			continue;
		if (subscription->gap_due && gap_append(subscription, chunk, error) < 0)
			return -1;
		return chunk_finish(subscription, chunk);
	}
}

bool subscription_goes_beyond(const struct subscription *subscription, uint64_t id)
{
	return subscription->last_id && subscription->last_id != id;
}

const struct stream_totals *subscription_totals(const struct subscription *subscription)
{
	return &subscription->totals;
}
