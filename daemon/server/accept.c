#include "server/server_internal.h"

#include "base/clock.h"
#include "base/log.h"

#include <errno.h>
#include <event2/event.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define ACCEPTS_PER_TURN 16
#define TURN_NS 200000U /* connections are served this long, and then the sessions get the loop */
#define NEXT_REQUEST_NS (200 * NS_PER_MS) /* a client that was just heard is probably about to ask */
#define SWEEP_MICROSECONDS 250000

static void on_turn(evutil_socket_t fd, short what, void *context)
{
	struct connections *all = context;
	uint64_t deadline = clock_now() + TURN_NS;
	struct connection *connection;

	(void)fd, (void)what;
	all->in_turn = true;
	while ((connection = TAILQ_FIRST(&all->queue)) && clock_now() < deadline) {
		TAILQ_REMOVE(&all->queue, connection, queue_link); /* NOLINT(clang-analyzer-unix.Malloc) */
		connection->queued = false;
		connection_serve(connection);
	}
	all->in_turn = false;
	if (!TAILQ_EMPTY(&all->queue))
		evtimer_add(all->turn, &(struct timeval){ 0 });
}

static void on_sweep(evutil_socket_t fd, short what, void *context)
{
	struct connections *all = context;
	struct connection *connection;
	uint64_t now = clock_now();
	bool again = false;

	(void)fd, (void)what;
	TAILQ_FOREACH(connection, &all->list, link)
		again |= connection_sweep(connection, now);
	connections_memory_trim(all);
	if (all->accepting)
		event_add(all->listener, NULL);
	if (!again)
		event_del(all->sweeper);
}

void connections_sweep_soon(struct connections *all)
{
	if (!evtimer_pending(all->sweeper, NULL))
		event_add(all->sweeper, &(struct timeval){ 0, SWEEP_MICROSECONDS });
}

/* Readers may have three quarters of the connections, and one user of them a quarter. So clients that control
 * the daemon can always connect, and no reader shuts out the others. */
static int admission_check(const struct connections *all, const struct peer *peer, struct error *error)
{
	size_t limit = all->options.limit, readers = 0, same_user = 0;
	struct connection *connection;

	if (!peer->controls && !registry_has_reader(all->options.registry, peer))
		return error_set(
			error, ERROR_DENIED,
			"permission denied: be root, or join the group \"perfstream\" to control sessions, or "
			"a group in a session's \"readers\" to read it, and log in again");
	if (all->count >= limit)
		return error_set(error, ERROR_LIMIT,
				 "the daemon has reached its limit of %zu connections; close one", limit);
	if (peer->controls)
		return 0;
	TAILQ_FOREACH(connection, &all->list, link) {
		readers += !connection->peer.controls;
		same_user += !connection->peer.controls && connection->peer.uid == peer->uid;
	}
	if (readers >= limit * 3 / 4 || same_user >= limit / 4)
		return error_set(error, ERROR_LIMIT,
				 "readers are limited to %zu connections, and to %zu for one user; close one",
				 limit * 3 / 4, limit / 4);
	return 0;
}

static void connection_admit(struct connections *all, int fd)
{
	struct connection *connection = NULL;
	struct peer peer = { 0 };
	struct error error;
	char *line;

	if (peer_identify(fd, all->options.owner, all->options.control_group, &peer) < 0)
		error_set(&error, ERROR_SYSTEM, "cannot tell who is connecting");
	else if (admission_check(all, &peer, &error) == 0 && !(connection = calloc(1, sizeof(*connection))))
		error_no_memory(&error);
	if (!connection) {
		log_info("refused a connection from uid %u: %s", peer.uid, error.message);
		line = rpc_error_line(NULL, &error, NULL);
		if (line)
			send(fd, line, strlen(line), MSG_DONTWAIT | MSG_NOSIGNAL);
		free(line);
		peer_release(&peer);
		close(fd);
		return;
	}
	connection_init(connection, all, fd, peer);
}

static void on_connect(evutil_socket_t listen_fd, short what, void *context)
{
	struct connections *all = context;

	(void)what;
	for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
		int fd = accept4(listen_fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

		if (fd >= 0) {
			connection_admit(all, fd);
			continue;
		}
		if (errno != EAGAIN && errno != ECONNABORTED) {
			/* The socket stays readable and the loop would spin, so it is not watched until the
			 * next sweep. */
			log_warning("cannot accept a connection: %m");
			event_del(all->listener);
			connections_sweep_soon(all);
		}
		break;
	}
}

struct connections *connections_new(const struct connections_options *options)
{
	struct connections *all = calloc(1, sizeof(*all));

	if (!all)
		return NULL;
	all->options = *options;
	TAILQ_INIT(&all->list);
	TAILQ_INIT(&all->queue);
	all->listener = event_new(options->base, options->listen_fd, EV_READ | EV_PERSIST, on_connect, all);
	all->turn = evtimer_new(options->base, on_turn, all);
	all->sweeper = event_new(options->base, -1, EV_PERSIST, on_sweep, all);
	if (all->listener && all->turn && all->sweeper)
		return all;
	connections_free(all);
	return NULL;
}

void connections_free(struct connections *all)
{
	if (!all)
		return;
	for (struct connection *each = TAILQ_FIRST(&all->list), *next; each; each = next) {
		next = TAILQ_NEXT(each, link);
		connection_free(each);
	}
	if (all->listener)
		event_free(all->listener);
	if (all->turn)
		event_free(all->turn);
	if (all->sweeper)
		event_free(all->sweeper);
	free(all);
}

void connections_accept(struct connections *all, bool accept)
{
	all->accepting = accept;
	if (accept)
		event_add(all->listener, NULL);
	else
		event_del(all->listener);
}

size_t connections_count(const struct connections *all)
{
	return all->count;
}

bool connections_are_busy(const struct connections *all, bool or_unsent)
{
	struct connection *connection;

	TAILQ_FOREACH(connection, &all->list, link)
		if (connection->state == CONNECTION_ANSWERING ||
		    (connection->state == CONNECTION_READING &&
		     clock_now() - connection->last_heard < NEXT_REQUEST_NS) ||
		    ((or_unsent || connection->state != CONNECTION_STREAMING) && connection->queued) ||
		    (connection->blocked && or_unsent))
			return true;
	return false;
}
