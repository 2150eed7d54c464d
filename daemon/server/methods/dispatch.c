#include "server/methods/dispatch.h"

#include "base/clock.h"
#include "proto/util/array.h"
#include "proto/util/suggest.h"
#include "server/methods/methods.h"

#include <stdlib.h>
#include <string.h>

#define KEYS(...) ((const char *const[]){ __VA_ARGS__, NULL })

/* Every method of the protocol. server/methods/methods.h says how to add one. */
static const struct method {
	const char *name;
	void (*run)(struct call *call);
	bool for_readers;	 /* a client without control of the daemon may call it too */
	const char *const *keys; /* the parameters that it accepts, or NULL if the method checks them */
} method_table[] = {
	{ "session.start", method_start, false, NULL },
	{ "session.check", method_check, false, KEYS("spec", "planned") },
	{ "session.stop", method_stop, false, KEYS("name") },
	{ "session.pause", method_pause, false, KEYS("name") },
	{ "session.resume", method_resume, false, KEYS("name") },
	{ "session.status", method_status, true, KEYS("name") },
	{ "session.list", method_list, true, KEYS(NULL) },
	{ "session.subscribe", method_subscribe, true,
	  KEYS("name", "from", "since", "earlier", "events", "own") },
	{ "history.open", method_history_open, true, KEYS("name", "next") },
	{ "session.snapshot", method_snapshot, true, KEYS("name") },
	{ "snapshot.list", method_snapshot_list, true, KEYS("name") },
	{ "snapshot.fetch", method_snapshot_fetch, true, KEYS("snapshot") },
	{ "history.forget", method_forget, false, KEYS("name") },
	{ "daemon.status", method_daemon_status, true, KEYS(NULL) },
	{ "event.list", method_event_list, false, KEYS("glob") },
	{ "event.describe", method_event_describe, false, KEYS("name", "args") },
	{ "recipe.list", method_recipe_list, true, KEYS(NULL) },
};

static const struct method *method_find(const char *name, struct call *call)
{
	struct suggestion suggestion = { .typed = name };
	const struct method *method, *end = method_table + ARRAY_LENGTH(method_table);

	for (method = method_table; method < end && strcmp(method->name, name) != 0; method++)
		suggestion_offer(&suggestion, method->name);
	if (method == end && suggestion.best[0])
		error_set(&call->error, ERROR_METHOD, "no method \"%s\"; did you mean \"%s\"?", name,
			  suggestion.best);
	else if (method == end)
		error_set(&call->error, ERROR_METHOD, "no method \"%.200s\"", name);
	else if (!method->for_readers && !call->peer->controls)
		error_set(&call->error, ERROR_DENIED,
			  "permission denied: %s takes root or the group \"perfstream\"; you may only read",
			  name);
	else if (!method->keys || value_check_keys(&call->params, method->keys) == 0)
		return method;
	return NULL;
}

void methods_dispatch(void *context, struct connection *connection, const struct peer *peer,
		      const struct rpc_request *request)
{
	struct call *call = calloc(1, sizeof(*call));
	const struct method *method;

	if (!call) {
		struct error error;

		error_no_memory(&error);
		connection_fail(connection, &error, NULL);
		return;
	}
	call->methods = context;
	call->connection = connection;
	call->peer = peer;
	call->params = (struct value_source){ request->params, "", &call->error };
	call->time = clock_now();
	method = method_find(request->method, call);
	if (!method) {
		call_fail(call);
		return;
	}
	call->again = method->run == method_start ? NULL : method->run;
	method->run(call);
}
