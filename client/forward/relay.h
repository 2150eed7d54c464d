/* Moves a session's lines to the server, one message at a time, until `end` is stored. */
#pragma once

#include "client/forward/jetstream.h"
#include "client/lib/connection.h"

/* `host` is NULL for the one that the session names. Status goes to standard error. */
int relay_run(struct jetstream *store, const struct endpoint *endpoint, const char *session, const char *host,
	      struct error *error);
