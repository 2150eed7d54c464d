/* The clients of the socket: their requests, one at a time, and then perhaps a stream or a file.
 *
 * No client can hold up the loop: their buffers share one limit, nothing more is read from one while a reply
 * to it waits, and sending takes turns with the sessions' passes. */
#pragma once

#include "proto/rpc.h"
#include "server/peer.h"
#include "server/registry.h"
#include "server/subscriber.h"

#define CONNECTIONS_MAX 1024

struct connection;
struct connections;
struct recall;

struct connections_options {
	struct event_base *base;
	struct registry *registry;
	int listen_fd;
	uid_t owner;
	gid_t control_group;
	size_t limit;
	/* Must lead to one of the calls below that answer, now or later. The request lasts until then, and so
	 * does the connection. */
	void (*dispatch)(void *context, struct connection *connection, const struct peer *peer,
			 const struct rpc_request *request);
	void *context;
};

struct connections *connections_new(const struct connections_options *options);
/* No request may be unanswered. */
void connections_free(struct connections *all);

void connections_accept(struct connections *all, bool accept);
size_t connections_count(const struct connections *all);

/* Whether any client is in the middle of asking; or, with `or_unsent`, waits for anything. */
bool connections_are_busy(const struct connections *all, bool or_unsent);

/* Each of these answers the request, and takes over the JSON values, which may be NULL. */
void connection_reply(struct connection *connection, struct json_object *result);
void connection_fail(struct connection *connection, const struct error *error, struct json_object *data);
/* Where a file comes from, for one that is made while it is sent. Either function may be NULL. */
struct file_source {
	/* All of the file has been sent. True means that it is being filled anew, and the connection waits
	 * for `connection_refilled`, which must come later and not from within this call. */
	bool (*refill)(void *context);
	void (*closed)(void *context); /* the connection is gone */
	void *context;
};

/* The file follows the reply, and then the connection is closed. It takes over `fd`. */
void connection_reply_file(struct connection *connection, struct json_object *result, int fd,
			   struct file_source source);
/* The descriptors go with the reply's first byte, and stay the caller's. If the client cannot be given them
 * now, the request fails instead. */
void connection_reply_descriptors(struct connection *connection, struct json_object *result, const int *fds,
				  size_t count);
/* `header` and the stream follow the reply. It takes over `recall`. `entry` is the stream's last session, or
 * NULL where only its history is left. */
void connection_reply_stream(struct connection *connection, struct json_object *result,
			     struct json_object *header, struct registry_entry *entry,
			     struct subscriber subscriber, struct recall *recall);

/* Sends the file again, from its start. */
void connection_refilled(struct connection *connection);

/* Closes it without another word, in its next turn. */
void connection_kill(struct connection *connection);

/* Makes an ephemeral session last as long as the connection. Returns 0 or -ENOMEM. */
int connection_own(struct connection *connection, struct registry_entry *entry);
