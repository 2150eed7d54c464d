#include "client/query/past.h"

#include "client/lib/read/times.h"
#include "client/lib/subscription.h"
#include "proto/util/array.h"
#include "proto/util/json_get.h"
#include "proto/util/quantity.h"

#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

/* For a daemon that has gone. It is longer than the daemon waits for the history's writer. */
#define PATIENCE_MS 15000

struct past {
	struct past_options options;
	struct past_file *files;
	size_t count, capacity;
	int64_t watched_until;

	/* The lines come from one of these two, or there are none. */
	struct connection *snapshot;
	struct subscription *subscription;
	struct cursor_text from;
	struct cursor last;
	bool done;
};

/* Every file stays open, so that the daemon may prune it meanwhile. */
static void descriptor_limit_raise(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ limit.rlim_max, limit.rlim_max });
}

static int files_add(struct past *past, struct connection *connection, struct json_object *files,
		     struct error *error)
{
	int fds[CONNECTION_FDS_MAX], count = connection_take_fds(connection, fds), result = 0;

	if (count < 0 || (size_t)count != array_length(files))
		result = error_set(
			error, ERROR_LIMIT,
			"the files of the history did not all arrive after the first %zu; raise the limit of open files, and use the daemon's own socket",
			past->count);
	else if (ARRAY_RESERVE(past->files, past->capacity, past->count + (size_t)count) < 0)
		result = error_no_memory(error);
	for (int i = 0; i < count; i++) {
		struct json_object *file = result < 0 ? NULL : json_object_array_get_idx(files, (size_t)i);
		char *name = file ? strdup(member_string(file, "name")) : NULL;

		if (name) {
			past->files[past->count++] =
				(struct past_file){ fds[i], member_unsigned(file, "bytes"), name };
			continue;
		}
		close(fds[i]);
		if (result == 0)
			result = error_no_memory(error);
	}
	return result;
}

static struct json_object *params_make(const struct past *past, uint64_t next)
{
	struct json_object *params = json_object_new_object();

	member_set_string(params, "name", past->options.name);
	if (next)
		member_set_unsigned(params, "next", next);
	return params;
}

/* Gives the last page, which says where the session goes on. */
static int files_fetch(struct past *past, struct connection *connection, struct json_object **page,
		       struct error *error)
{
	do {
		uint64_t next = member_unsigned(*page, "next");

		json_object_put(*page);
		*page = NULL;
		if (next)
			descriptor_limit_raise();
		if (connection_call(connection, "history.open", params_make(past, next), page, error) < 0 ||
		    files_add(past, connection, member(*page, "files"), error) < 0)
			return -1;
	} while (member_unsigned(*page, "next"));
	return 0;
}

/* Subscribing at once keeps the backlog, even if the session is stopped before its lines are read. It takes
 * over the connection. */
static int lines_open(struct past *past, struct connection *connection, struct json_object *page,
		      struct error *error)
{
	struct subscription_options wanted = {
		.endpoint.socket = past->options.socket,
		.name = past->options.name,
		.from = past->from.text,
		.wake_fd = -1,
	};
	struct cursor from;

	member_time(page, "time", &past->watched_until);
	if (member_bool(page, "recorder") && !past->count) {
		past->snapshot = connection;
		return connection_call(connection, "session.snapshot", params_make(past, 0), NULL, error);
	}
	past->done = cursor_parse(member_string(page, "from"), &from) < 0 ||
		     cursor_parse(member_string(page, "last"), &past->last) < 0 ||
		     (from.seq && from.seq >= past->last.seq);
	if (past->done) {
		connection_close(connection);
		return 0;
	}
	past->from = cursor_text(from);
	return subscription_open(&wanted, connection, &past->subscription, error);
}

int past_open(const struct past_options *options, struct past **past, struct error *error)
{
	struct past *result = calloc(1, sizeof(*result));
	struct connection *connection = NULL;
	struct json_object *page = NULL;
	int status = -1;

	if (!result)
		return error_no_memory(error);
	result->options = *options;
	if (connection_open(&(struct endpoint){ options->socket }, &connection, error) == 0 &&
	    files_fetch(result, connection, &page, error) == 0)
		status = lines_open(result, connection, page, error);
	else
		connection_close(connection);
	json_object_put(page);
	if (status < 0) {
		past_close(result);
		return -1;
	}
	*past = result;
	return 0;
}

void past_close(struct past *past)
{
	if (!past)
		return;
	for (size_t i = 0; i < past->count; i++) {
		close(past->files[i].fd);
		free((char *)past->files[i].name);
	}
	connection_close(past->snapshot);
	subscription_close(past->subscription);
	free(past->files);
	free(past);
}

size_t past_files(const struct past *past, const struct past_file **files)
{
	*files = past->files;
	return past->count;
}

int64_t past_watched_until(const struct past *past)
{
	return past->watched_until;
}

static int snapshot_read(struct past *past, const char **lines, size_t *size, struct error *error)
{
	const char *last;

	if (connection_read(past->snapshot, -1, lines, size, error) <= 0) {
		struct error cause = *error;

		return error_set(error, cause.code, "the recorder's snapshot is incomplete: %.1000s",
				 cause.message);
	}
	last = memrchr(*lines, '\n', *size - 1);
	last = last ? last + 1 : *lines;
	past->done = stream_line_is(last, (size_t)(*lines + *size - last), "end");
	return 1;
}

/* The size of a chunk up to and with the last line. */
static size_t chunk_cut(const struct past *past, const struct stream_chunk *chunk)
{
	struct cursor cursor = { past->last.id, 0 };
	size_t at = 0;

	while (at < chunk->size && (!at || cursor.seq < past->last.seq) && cursor.id == past->last.id) {
		size_t size = stream_line_size(chunk->lines + at, chunk->size - at);

		cursor_advance(&cursor, chunk->lines + at, size);
		at += size;
	}
	return at;
}

int past_read(struct past *past, const char **lines, size_t *size, struct error *error)
{
	uint64_t began = monotonic_ms();
	struct stream_chunk chunk;
	int result = 0;

	if (past->done)
		return 0;
	if (past->snapshot)
		return snapshot_read(past, lines, size, error);
	while (result == 0 && monotonic_ms() - began < PATIENCE_MS)
		result = subscription_read(past->subscription, PATIENCE_MS, &chunk, error);
	if (result == 0)
		return error_set(error, ERROR_SYSTEM, "the daemon stopped sending the latest lines of \"%s\"",
				 past->options.name);
	if (result < 0)
		return -1;
	past->done = chunk.ended || chunk.cursor.id != past->last.id || chunk.cursor.seq >= past->last.seq;
	*lines = chunk.lines;
	*size = past->done ? chunk_cut(past, &chunk) : chunk.size;
	return *size > 0;
}
