/* Hands each request to its method. */
#pragma once

#include "server/methods/call.h"

/* For `connections_options.dispatch`, with a `struct methods` as its context. */
void methods_dispatch(void *context, struct connection *connection, const struct peer *peer,
		      const struct rpc_request *request);
