#include "server/prometheus/http.h"

#include "base/log.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <event2/http.h>
#include <event2/listener.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define REQUEST_BYTES_MAX 8192
#define REQUEST_SECONDS 5
#define REPLY_SECONDS 60
/* A reply is made a piece at a time. Pieces shrink as scrapers come, so that all hold about 1 MiB at most. */
#define PIECE_BYTES (128U << 10)
#define PIECES_BYTES (256U << 10)

/* One connection, which carries one request. libevent 2.1 neither limits connections nor says when an idle
 * one ends, so each holds a reference to its bufferevent, by which it can be watched and ended. */
struct scraper {
	struct metrics_server *server;
	struct bufferevent *channel; /* NULL where the slot is free */
	struct event *deadline;
	uint64_t arrival;
	struct evhttp_request *request; /* until the last piece of its reply is written */
	struct metrics_cursor cursor;
};

struct metrics_server {
	struct evhttp *http;
	struct evconnlistener *listener;
	void (*look)(void *context, struct metrics_view *view);
	void *context;
	uint64_t arrivals;
	struct scraper scrapers[METRICS_CONNECTIONS_MAX];
};

/* Freeing a bufferevent clears its callbacks, also while references remain. */
static bool scraper_is_connected(const struct scraper *scraper)
{
	bufferevent_event_cb on_event = NULL;

	if (scraper->channel)
		bufferevent_getcb(scraper->channel, NULL, NULL, &on_event, NULL);
	return on_event;
}

static void scraper_release(struct scraper *scraper)
{
	if (scraper->channel)
		bufferevent_decref(scraper->channel);
	scraper->channel = NULL;
	if (scraper->deadline)
		event_del(scraper->deadline);
}

static void scraper_end(struct scraper *scraper)
{
	if (scraper_is_connected(scraper))
		bufferevent_trigger_event(scraper->channel, BEV_EVENT_READING | BEV_EVENT_ERROR, 0);
	scraper_release(scraper);
}

static void on_deadline(evutil_socket_t fd, short what, void *context)
{
	(void)fd;
	(void)what;
	scraper_end(context);
}

/* With no free slot, it closes the oldest connection that has sent no request, or failing that the oldest of
 * all. So idle connections cannot shut out a scrape. */
static struct scraper *scraper_make_room(struct metrics_server *server)
{
	struct scraper *chosen = server->scrapers;

	for (size_t i = 0; i < METRICS_CONNECTIONS_MAX && scraper_is_connected(chosen); i++) {
		struct scraper *other = &server->scrapers[i];

		if (!scraper_is_connected(other) ||
		    (other->cursor.begun == chosen->cursor.begun ? other->arrival < chosen->arrival
								 : !other->cursor.begun))
			chosen = other;
	}
	scraper_end(chosen);
	return chosen;
}

static void on_accept_again(evutil_socket_t fd, short what, void *listener)
{
	(void)fd;
	(void)what;
	evconnlistener_enable(listener);
}

static void listener_rest(struct evconnlistener *listener, time_t seconds)
{
	if (event_base_once(evconnlistener_get_base(listener), -1, EV_TIMEOUT, on_accept_again, listener,
			    &(struct timeval){ .tv_sec = seconds }) == 0)
		evconnlistener_disable(listener);
}

/* Out of descriptors, the socket stays readable, and trying again at once would spin. */
static void on_accept_error(struct evconnlistener *listener, void *http)
{
	(void)http;
	log_warning("cannot accept a connection for /metrics: %m");
	listener_rest(listener, 1);
}

static struct bufferevent *on_connection(struct event_base *base, void *context)
{
	struct metrics_server *server = context;
	struct scraper *scraper = scraper_make_room(server);

	/* One connection for each turn of the loop, or a flood of them would keep it here. */
	listener_rest(server->listener, 0);
	/* Our reference keeps the bufferevent's events in the loop, so the descriptor must not be closed, and
	 * its number reused, before the bufferevent is freed.
	 */
	scraper->channel = bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE);
	if (!scraper->channel)
		return NULL;
	bufferevent_incref(scraper->channel);
	bufferevent_setwatermark(scraper->channel, EV_READ, 0, 2UL * REQUEST_BYTES_MAX);
	bufferevent_set_max_single_write(scraper->channel, 2UL * PIECE_BYTES);
	scraper->cursor = (struct metrics_cursor){ 0 };
	scraper->arrival = server->arrivals++;
	event_add(scraper->deadline, &(struct timeval){ .tv_sec = REQUEST_SECONDS });
	return scraper->channel;
}

/* A request that has lost its connection in the middle of the reply must be freed by us, and ending the reply
 * frees it. */
static void on_close(struct evhttp_connection *connection, void *context)
{
	struct scraper *scraper = context;

	(void)connection;
	if (scraper->request && !evhttp_request_get_connection(scraper->request))
		evhttp_send_reply_end(scraper->request);
	scraper->request = NULL;
	scraper_release(scraper);
}

static size_t piece_size(const struct metrics_server *server)
{
	size_t scrapers = 0;

	for (size_t i = 0; i < METRICS_CONNECTIONS_MAX; i++)
		scrapers += server->scrapers[i].request != NULL;
	return MIN(PIECES_BYTES / MAX(scrapers, 1), PIECE_BYTES);
}

static void reply_continue(struct evhttp_connection *connection, void *context)
{
	struct scraper *scraper = context;
	struct evhttp_request *request = scraper->request;
	struct evbuffer *piece = evbuffer_new();
	struct metrics_view view = { 0 };
	size_t size = piece_size(scraper->server);
	int more = -1;

	(void)connection;
	scraper->server->look(scraper->server->context, &view);
	if (piece && evbuffer_expand(piece, size + size / 8) == 0)
		more = metrics_text_write(&view, &scraper->cursor, size, piece);
	if (more < 0) {
		/* Closing without the last chunk tells the scraper that the reply is incomplete. */
		event_active(scraper->deadline, EV_TIMEOUT, 0);
	} else {
		evhttp_send_reply_chunk_with_cb(request, piece, more ? reply_continue : NULL, scraper);
	}
	if (more == 0) {
		scraper->request = NULL;
		evhttp_send_reply_end(request);
	}
	if (piece)
		evbuffer_free(piece);
}

static struct scraper *scraper_find(struct metrics_server *server, const struct bufferevent *channel)
{
	for (size_t i = 0; i < METRICS_CONNECTIONS_MAX; i++)
		if (server->scrapers[i].channel == channel)
			return &server->scrapers[i];
	return NULL;
}

static void on_request(struct evhttp_request *request, void *context)
{
	struct evhttp_connection *connection = evhttp_request_get_connection(request);
	struct scraper *scraper = scraper_find(context, evhttp_connection_get_bufferevent(connection));
	struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
	const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request));

	/* libevent would answer HTTP/1.0's keep-alive with a Content-Length of 0. */
	evhttp_clear_headers(evhttp_request_get_input_headers(request));
	if (!scraper) {
		evhttp_send_error(request, HTTP_SERVUNAVAIL, NULL);
		return;
	}
	evhttp_connection_set_closecb(connection, on_close, scraper);
	if (!path || strcmp(path, "/metrics") != 0) {
		evhttp_send_error(request, HTTP_NOTFOUND, NULL);
		return;
	}
	evhttp_add_header(headers, "Content-Type", "text/plain; version=0.0.4; charset=utf-8");
	evhttp_add_header(headers, "Connection", "close");
	if (evhttp_request_get_command(request) == EVHTTP_REQ_HEAD) {
		evhttp_send_reply(request, HTTP_OK, "OK", NULL);
		return;
	}
	/* A client that has shut down its writing side still wants the reply. */
	bufferevent_disable(scraper->channel, EV_READ);
	scraper->request = request;
	event_add(scraper->deadline, &(struct timeval){ .tv_sec = REPLY_SECONDS });
	evhttp_send_reply_start(request, HTTP_OK, "OK");
	reply_continue(connection, scraper);
}

struct metrics_server *metrics_server_new(struct event_base *base, int fd,
					  void (*look)(void *context, struct metrics_view *view),
					  void *context)
{
	struct metrics_server *server = calloc(1, sizeof(*server));
	bool whole;

	if (!server)
		return NULL;
	server->look = look;
	server->context = context;
	server->http = evhttp_new(base);
	whole = server->http && evutil_make_socket_nonblocking(fd) == 0;
	for (size_t i = 0; i < METRICS_CONNECTIONS_MAX; i++) {
		server->scrapers[i].server = server;
		server->scrapers[i].deadline = evtimer_new(base, on_deadline, &server->scrapers[i]);
		whole = whole && server->scrapers[i].deadline;
	}
	if (whole)
		server->listener = evconnlistener_new(base, NULL, NULL, LEV_OPT_CLOSE_ON_EXEC, 0, fd);
	if (!server->listener || !evhttp_bind_listener(server->http, server->listener)) {
		metrics_server_free(server);
		return NULL;
	}
	evconnlistener_set_error_cb(server->listener, on_accept_error);
	evhttp_set_allowed_methods(server->http, EVHTTP_REQ_GET | EVHTTP_REQ_HEAD);
	evhttp_set_max_headers_size(server->http, REQUEST_BYTES_MAX);
	evhttp_set_max_body_size(server->http, 0);
	evhttp_set_bevcb(server->http, on_connection, server);
	evhttp_set_gencb(server->http, on_request, server);
	return server;
}

void metrics_server_free(struct metrics_server *server)
{
	if (!server)
		return;
	for (size_t i = 0; i < METRICS_CONNECTIONS_MAX; i++) {
		scraper_end(&server->scrapers[i]);
		if (server->scrapers[i].deadline)
			event_free(server->scrapers[i].deadline);
	}
	if (server->http)
		evhttp_free(server->http);
	free(server);
}
