#include "server/server_internal.h"

#include "base/clock.h"
#include "base/log.h"
#include "privsep/wire.h"
#include "proto/util/json_get.h"
#include "server/past/recall.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/event.h>
#include <linux/sockios.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <unistd.h>

#define READER_REQUEST_MAX (64U << 10)
#define READ_BYTES_MIN 2048
#define READ_BYTES 65536
#define FILE_BYTES (512U << 10)
#define SEND_BUFFER_BYTES (1 << 20) /* the kernel cuts it down to net.core.wmem_max */
#define PASSED_SHARE 8		    /* of the descriptors, for readers and again for those in control */
#define REQUEST_PATIENCE (30 * NS_PER_SECOND)

/* Schedules `connection_serve`. All work on a connection happens there, straight from the loop, so that it is
 * never freed or answered while a caller up the stack still uses it. */
static void connection_queue(struct connection *connection)
{
	struct connections *all = connection->all;

	if (connection->queued)
		return;
	if (TAILQ_EMPTY(&all->queue) && !all->in_turn)
		event_active(all->turn, 0, 0);
	connection->queued = true;
	TAILQ_INSERT_TAIL(&all->queue, connection, queue_link);
}

void connection_kill(struct connection *connection)
{
	connection->dead = true;
	connection_queue(connection);
}

static void ownership_end(const struct connection *connection, struct ownership *ownership)
{
	struct registry_entry *entry = ownership->watcher.entry;

	if (entry && --entry->owners == 0) {
		/* When a recorder's stream ends, its owner connects again to ask for the snapshot, so the
		 * session must outlast this connection for a while. */
		if (entry == connection->watcher.entry && session_phase(entry->session) == SESSION_ENDED &&
		    session_info(entry->session)->spec->recorder)
			entry->orphaned_until = clock_now() + REGISTRY_RETURN_PATIENCE;
		else
			session_stop(entry->session);
	}
	entry_unwatch(&ownership->watcher);
	free(ownership);
}

void connection_free(struct connection *connection)
{
	struct connections *all = connection->all;

	for (struct ownership *each = SLIST_FIRST(&connection->owned), *next; each; each = next) {
		next = SLIST_NEXT(each, link);
		ownership_end(connection, each);
	}
	entry_unwatch(&connection->watcher);
	if (connection->queued)
		TAILQ_REMOVE(&all->queue, connection, queue_link);
	TAILQ_REMOVE(&all->list, connection, link);
	all->count--;
	connection_memory_release(connection);
	if (connection->readable)
		event_free(connection->readable);
	if (connection->writable)
		event_free(connection->writable);
	if (connection->input)
		evbuffer_free(connection->input);
	if (connection->output)
		evbuffer_free(connection->output);
	if (connection->file_fd >= 0)
		close(connection->file_fd);
	if (connection->file_source.closed)
		connection->file_source.closed(connection->file_source.context);
	close(connection->fd);
	rpc_request_clear(&connection->request);
	peer_release(&connection->peer);
	all->passed[connection->peer.controls] -= connection->passed;
	recall_free(connection->recall);
	free(connection->subscriber.wanted);
	free(connection);
}

static void line_free(const void *line, size_t size, void *context)
{
	(void)size, (void)context;
	free((void *)line);
}

/* Takes over `line`, which is NULL where memory ran out. */
static void output_add(struct connection *connection, char *line)
{
	if (line && *line &&
	    evbuffer_add_reference(connection->output, line, strlen(line), line_free, NULL) == 0)
		return;
	connection->dead |= !line || *line;
	free(line);
}

static void request_answer(struct connection *connection, char *line, enum connection_state state)
{
	if (connection->request.notification)
		free(line);
	else
		output_add(connection, line);
	rpc_request_clear(&connection->request);
	connection_memory_end_request(connection);
	connection->state = state;
	connection->last_heard = clock_now();
	/* Eviction goes by how long memory has been held, and that time starts again with each reply. */
	connection->holding_since = 0;
	connection_memory_update(connection);
	connection_queue(connection);
}

void connection_reply(struct connection *connection, struct json_object *result)
{
	request_answer(connection, rpc_result_line(connection->request.id, result), CONNECTION_READING);
}

void connection_fail(struct connection *connection, const struct error *error, struct json_object *data)
{
	request_answer(connection, rpc_error_line(connection->request.id, error, data), CONNECTION_READING);
}

void connection_reply_file(struct connection *connection, struct json_object *result, int fd,
			   struct file_source source)
{
	connection->file_fd = fd;
	connection->file_source = source;
	request_answer(connection, rpc_result_line(connection->request.id, result), CONNECTION_CLOSING);
}

/* Descriptors in a socket count against the worker's limit until they are received, even once it has closed
 * its end. So a connection stays, and counts them, for as long as its socket has unread bytes. */
static bool descriptors_are_unread(struct connection *connection)
{
	int unread = 0;

	if (connection->passed && (ioctl(connection->fd, SIOCOUTQ, &unread) < 0 || !unread)) {
		connection->all->passed[connection->peer.controls] -= connection->passed;
		connection->passed = 0;
	}
	return connection->passed;
}

static int descriptors_send(struct connection *connection, const char *byte, const struct wire_fds *fds,
			    struct error *error)
{
	size_t *passed = &connection->all->passed[connection->peer.controls];
	int result;

	if (descriptors_are_unread(connection))
		return error_set(error, ERROR_LIMIT,
				 "read the last reply that carried files before asking for more");
	if (*passed > connection->all->options.registry->host.budget->limit.descriptors / PASSED_SHARE)
		return error_set(error, ERROR_LIMIT,
				 "too many files that the daemon has sent are still unread; try again");
	result = wire_send(connection->fd, byte, 1, fds);
	if (result < 0)
		return error_set(error, ERROR_SYSTEM, "cannot send the files: %s", strerror(-result));
	connection->passed = fds->count;
	*passed += fds->count;
	connections_sweep_soon(connection->all);
	return 0;
}

void connection_reply_descriptors(struct connection *connection, struct json_object *result, const int *fds,
				  size_t count)
{
	char *line = rpc_result_line(connection->request.id, result);
	struct wire_fds passed = { .count = count };
	struct error error;

	if (line && count && !connection->request.notification) {
		memcpy(passed.fds, fds, count * sizeof(*fds));
		if (descriptors_send(connection, line, &passed, &error) < 0) {
			free(line);
			connection_fail(connection, &error, NULL);
			return;
		}
		memmove(line, line + 1, strlen(line));
	}
	request_answer(connection, line, CONNECTION_READING);
}

void connection_refilled(struct connection *connection)
{
	connection->state = CONNECTION_CLOSING;
	connection->file_offset = 0;
	connection_queue(connection);
}

static void stream_changed(struct watcher *watcher, struct registry_entry *entry)
{
	struct connection *connection = watcher->context;

	if (entry->evicted && !recall_let_go(connection->recall, &connection->subscriber, watcher)) {
		subscriber_cut_short(&connection->subscriber, connection->output);
		entry_unwatch(watcher);
		connection->state = CONNECTION_CLOSING;
		connection_memory_update(connection);
		connection_queue(connection);
	} else if (!connection->blocked && (connection->subscriber.cursor.seq < entry->published ||
					    session_phase(entry->session) == SESSION_ENDED))
		connection_queue(connection);
}

void connection_reply_stream(struct connection *connection, struct json_object *result,
			     struct json_object *header, struct registry_entry *entry,
			     struct subscriber subscriber, struct recall *recall)
{
	setsockopt(connection->fd, SOL_SOCKET, SO_SNDBUF, &(int){ SEND_BUFFER_BYTES }, sizeof(int));
	request_answer(connection, rpc_result_line(connection->request.id, result), CONNECTION_STREAMING);
	output_add(connection, rpc_line(header));
	connection_memory_update(connection);
	json_object_put(header);
	connection->subscriber = subscriber;
	connection->watcher = (struct watcher){ stream_changed, connection, &connection->subscriber.cursor };
	connection->recall = recall;
	if (entry)
		entry_watch(entry, &connection->watcher);
}

static void owned_changed(struct watcher *watcher, struct registry_entry *entry)
{
	if (session_is_stopped(entry->session) || session_phase(entry->session) == SESSION_FAILED)
		entry_unwatch(watcher);
}

int connection_own(struct connection *connection, struct registry_entry *entry)
{
	struct ownership *ownership;

	/* A record whose session is gone is reused, so that the list does not grow with each session. */
	SLIST_FOREACH(ownership, &connection->owned, link)
		if (!ownership->watcher.entry)
			break;
	if (!ownership) {
		ownership = calloc(1, sizeof(*ownership));
		if (!ownership)
			return -ENOMEM;
		SLIST_INSERT_HEAD(&connection->owned, ownership, link);
	}
	ownership->watcher.changed = owned_changed;
	entry->owners++;
	entry->awaited = 0;
	entry_watch(entry, &ownership->watcher);
	return 0;
}

static void request_refuse(struct connection *connection, const struct error *error)
{
	evbuffer_drain(connection->input, evbuffer_get_length(connection->input));
	output_add(connection, rpc_error_line(NULL, error, NULL));
	connection->state = CONNECTION_CLOSING;
	connection_queue(connection);
}

void connection_evict(struct connection *connection, size_t limit)
{
	size_t unsent = evbuffer_get_length(connection->output);
	struct error error;

	error_set(
		&error, ERROR_LIMIT,
		"unfinished requests and unread replies have filled the %s that connections may hold, and this "
		"one's were the oldest; connect again",
		size_text(limit).text);
	log_info("closed a connection of uid %u: %s", connection->peer.uid, error.message);
	/* After a line that was sent only in part, an error line would be unreadable, so none is sent. */
	if (unsent || connection->state != CONNECTION_READING) {
		evbuffer_drain(connection->input, evbuffer_get_length(connection->input));
		evbuffer_drain(connection->output, unsent);
		connection_kill(connection);
	} else {
		request_refuse(connection, &error);
	}
}

static void request_handle(struct connection *connection, size_t size)
{
	const struct connections_options *options = &connection->all->options;
	const char *line = (const char *)evbuffer_pullup(connection->input, (ev_ssize_t)size);
	struct error error;
	int result = line ? connection_memory_begin_request(connection, line, size, &error)
			  : error_no_memory(&error);

	if (result == 0)
		result = rpc_request_parse(line, size, &connection->request, &error);
	evbuffer_drain(connection->input, size);
	connection->searched = connection->request_began = 0;
	connection->state = CONNECTION_ANSWERING;
	connection_memory_update(connection);
	if (result > 0)
		options->dispatch(options->context, connection, &connection->peer, &connection->request);
	else if (result < 0)
		connection_fail(connection, &error, NULL);
	else
		request_answer(connection, strdup(""), CONNECTION_READING);
}

static void request_take(struct connection *connection)
{
	size_t limit = connection->peer.controls ? RPC_REQUEST_MAX : READER_REQUEST_MAX;
	size_t size = evbuffer_get_length(connection->input);
	struct evbuffer_ptr at = { .pos = -1 };
	struct error error;

	if (connection->searched < size &&
	    evbuffer_ptr_set(connection->input, &at, connection->searched, EVBUFFER_PTR_SET) == 0)
		at = evbuffer_search(connection->input, "\n", 1, &at);
	connection->searched = size;
	if ((at.pos >= 0 ? (size_t)at.pos : size) > limit) {
		error_set(&error, ERROR_LIMIT, "a request may be at most %s long", size_text(limit).text);
		request_refuse(connection, &error);
	} else if (at.pos >= 0 || (connection->input_ended && size)) {
		request_handle(connection, at.pos >= 0 ? (size_t)at.pos + 1 : size);
	} else if (connection->input_ended) {
		connection_kill(connection);
	} else {
		if (size && !connection->request_began)
			connection->request_began = clock_now();
		if (size)
			connections_sweep_soon(connection->all);
		event_add(connection->readable, NULL);
	}
}

/* A client that has only shut down its writing side still reads. */
static bool connection_has_hung_up(const struct connection *connection)
{
	struct pollfd state = { .fd = connection->fd };

	return poll(&state, 1, 0) > 0;
}

static void on_readable(evutil_socket_t fd, short what, void *context)
{
	struct connection *connection = context;
	char bytes[READ_BYTES];
	/* Reads grow with the request. Further requests behind a short one thus stay in the socket, where the
	 * kernel charges them to the client and not to the daemon. */
	size_t wanted = connection->state == CONNECTION_READING
				? MAX(evbuffer_get_length(connection->input), READ_BYTES_MIN)
				: sizeof(bytes);
	ssize_t size = read(fd, bytes, MIN(wanted, sizeof(bytes)));

	(void)what;
	if (size > 0 && connection->state == CONNECTION_READING &&
	    evbuffer_add(connection->input, bytes, (size_t)size) < 0)
		connection->dead = true;
	if (size == 0 || (size < 0 && errno != EAGAIN))
		connection->input_ended = true;
	if (connection->input_ended)
		connections_sweep_soon(connection->all);
	if (connection->input_ended && connection->state != CONNECTION_READING &&
	    connection_has_hung_up(connection))
		connection->dead = true;
	connection_memory_update(connection);
	connection_queue(connection);
}

static void on_writable(evutil_socket_t fd, short what, void *context)
{
	struct connection *connection = context;

	(void)fd, (void)what;
	connection->blocked = false;
	connection_queue(connection);
}

static void connection_block(struct connection *connection)
{
	connection->blocked = true;
	event_add(connection->writable, NULL);
}

static void send_failed(struct connection *connection)
{
	if (errno == EAGAIN)
		connection_block(connection);
	else
		connection_kill(connection);
}

static void stream_sent(void *context, enum subscriber_state state)
{
	struct connection *connection = context;
	struct registry_entry *entry = connection->watcher.entry;

	if (entry)
		entry->subscriber_lost += connection->subscriber.missed;
	connection->subscriber.missed = 0;
	connection->waiting = state == SUBSCRIBER_WAITING;
	if (state == SUBSCRIBER_FINISHED) {
		entry_unwatch(&connection->watcher);
		connection->state = CONNECTION_CLOSING;
	}
	if (state == SUBSCRIBER_BEHIND || state == SUBSCRIBER_FINISHED ||
	    (connection->dead && state != SUBSCRIBER_RUNNING))
		connection_queue(connection);
	else if (state == SUBSCRIBER_BLOCKED)
		connection_block(connection);
	else if (state == SUBSCRIBER_WAITING)
		connections_sweep_soon(connection->all);
	else if (state == SUBSCRIBER_GONE ||
		 (state == SUBSCRIBER_CURRENT && entry && session_phase(entry->session) == SESSION_ENDED))
		connection_kill(connection);
}

static void stream_send(struct connection *connection)
{
	struct registry_entry *entry = connection->watcher.entry;
	bool is_metered = entry && session_info(entry->session)->spec->cpu_budget > 0;
	uint64_t began = is_metered ? clock_read(CLOCK_THREAD_CPUTIME_ID) : 0;
	enum subscriber_state state = recall_send(
		connection->recall,
		&(struct recall_client){ connection->fd, &connection->subscriber, &connection->watcher,
					 connection->output, stream_sent, connection });

	if (is_metered)
		session_spend(entry->session, clock_read(CLOCK_THREAD_CPUTIME_ID) - began);
	stream_sent(connection, state);
}

static void file_send(struct connection *connection)
{
	const struct file_source *source = &connection->file_source;
	ssize_t sent = 0;

	if (connection->file_fd >= 0)
		sent = sendfile(connection->fd, connection->file_fd, &connection->file_offset, FILE_BYTES);
	if (sent < 0)
		send_failed(connection);
	else if (sent > 0)
		connection_queue(connection);
	else if (source->refill && source->refill(source->context))
		connection->state = CONNECTION_ANSWERING;
	else
		connection_kill(connection);
}

void connection_serve(struct connection *connection)
{
	if (connection->state == CONNECTION_ANSWERING || recall_is_running(connection->recall))
		return;
	if (connection->dead && descriptors_are_unread(connection)) {
		entry_unwatch(&connection->watcher);
		shutdown(connection->fd, SHUT_RDWR);
		return;
	}
	if (connection->dead) {
		connection_free(connection);
		return;
	}
	/* What a subscriber sends is ignored, but reading it is how its going away is noticed. */
	if (connection->state == CONNECTION_STREAMING && !connection->input_ended)
		event_add(connection->readable, NULL);
	if (connection->blocked)
		return;
	if (evbuffer_get_length(connection->output) && evbuffer_write(connection->output, connection->fd) < 0)
		send_failed(connection);
	else if (evbuffer_get_length(connection->output))
		connection_block(connection);
	else if (connection->state == CONNECTION_READING)
		request_take(connection);
	else if (connection->state == CONNECTION_STREAMING)
		stream_send(connection);
	else
		file_send(connection);
	connection_memory_update(connection);
}

bool connection_sweep(struct connection *connection, uint64_t now)
{
	struct error error;

	if (connection->input_ended && connection->state == CONNECTION_STREAMING &&
	    connection_has_hung_up(connection))
		connection_kill(connection);
	if (connection->state == CONNECTION_READING && connection->request_began &&
	    now - connection->request_began > REQUEST_PATIENCE) {
		error_set(&error, ERROR_REQUEST, "a request must end in a newline within %s",
			  duration_text(REQUEST_PATIENCE).text);
		request_refuse(connection, &error);
	}
	if (connection->waiting || (connection->passed && !descriptors_are_unread(connection)))
		connection_queue(connection);
	return connection->input_ended || connection->request_began || connection->waiting ||
	       connection->passed;
}

void connection_init(struct connection *connection, struct connections *all, int fd, struct peer peer)
{
	*connection = (struct connection){ all, fd, peer, .file_fd = -1, .last_heard = clock_now() };
	connection->readable = event_new(all->options.base, fd, EV_READ, on_readable, connection);
	connection->writable = event_new(all->options.base, fd, EV_WRITE, on_writable, connection);
	connection->input = evbuffer_new();
	connection->output = evbuffer_new();
	connection->dead =
		!connection->readable || !connection->writable || !connection->input || !connection->output;
	TAILQ_INSERT_TAIL(&all->list, connection, link);
	all->count++;
	connection_queue(connection);
}
