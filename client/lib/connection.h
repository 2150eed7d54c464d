/* A client's blocking connection to a daemon: through its socket, or through the user's ssh. */
#pragma once

#include "proto/error.h"

#include <stdbool.h>
#include <stddef.h>

struct connection;
struct json_object;

/* The strings outlive every connection and subscription made from it. */
struct endpoint {
	const char *socket; /* a path, "@NAME" for an abstract socket, or NULL for the default */
	const char *host;   /* [USER@]HOST, or NULL for this one */
};

/* Returns a connected descriptor, or a negative errno along with the error. */
int connection_dial(const char *socket_path, struct error *error);

/* Fails as `connection_dial` does. */
int connection_open(const struct endpoint *endpoint, struct connection **connection, struct error *error);
/* Becomes the ssh that runs `perfstream WORDS...` on the endpoint's host, with no standard input. The words
 * end with NULL. `zone` is its TZ, or NULL. Returns only after a failure. */
int connection_become_remote(const struct endpoint *endpoint, const char *zone, const char *const *words,
			     struct error *error);
/* Takes over a descriptor from which stream lines can be read, also when it fails. */
int connection_adopt(int fd, struct connection **connection, struct error *error);
void connection_close(struct connection *connection);

/* From now on every wait is given up while `fd` (a signalfd, say) is readable. -1 turns that off. */
void connection_set_wake_fd(struct connection *connection, int fd);

/* Takes over `params`, which may be NULL. The caller owns `*result`; `result` may be NULL. */
int connection_call(struct connection *connection, const char *method, struct json_object *params,
		    struct json_object **result, struct error *error);

/* Hands over the descriptors that have come with replies, in their order. Returns how many, or -1 if some did
 * not fit this process's limit or CONNECTION_FDS_MAX. */
#define CONNECTION_FDS_MAX 64
int connection_take_fds(struct connection *connection, int fds[CONNECTION_FDS_MAX]);

/* About the call that just failed: whether the daemon refused it, as opposed to not being reached, and the
 * `data` of that refusal (borrowed) or NULL. */
bool connection_refused(const struct connection *connection);
struct json_object *connection_error_data(const struct connection *connection);

/* Waits for whole lines and lends all that have arrived, until the next call. A negative timeout is none.
 * Returns 1 with lines, 0 on a timeout or a wake-up, and -1 once the connection is gone. */
int connection_read(struct connection *connection, int timeout_ms, const char **lines, size_t *size,
		    struct error *error);
