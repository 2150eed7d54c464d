/* The method `history.forget`. */
#include "server/methods/methods.h"

#include "proto/util/json_get.h"
#include "proto/util/suggest.h"
#include "server/audit.h"
#include "server/history_status.h"

#include <string.h>

static void forgotten(void *context, int result)
{
	struct call *call = context;

	if (result == 0) {
		call_reply(call, call->result);
		return;
	}
	error_set(&call->error, ERROR_SYSTEM, "cannot delete the history of \"%s\": %s",
		  member_string(call->result, "name"), strerror(-result));
	json_object_put(call->result);
	call_fail(call);
}

static struct history *history_to_forget(struct call *call)
{
	const struct histories *histories = call->methods->registry->histories;
	struct suggestion suggestion = { 0 };
	struct history *history;

	if (value_require(&call->params, "name") < 0 ||
	    value_string(&call->params, "name", &suggestion.typed) < 0)
		return NULL;
	history = histories_find(histories, suggestion.typed);
	if (history && !history_status(history).fed)
		return history;
	if (history) {
		error_set(&call->error, ERROR_STATE, "session \"%s\" still writes its history; stop it first",
			  suggestion.typed);
		return NULL;
	}
	while ((history = histories_next(histories, history)))
		suggestion_offer(&suggestion, history_name(history));
	if (suggestion.best[0])
		error_set(&call->error, ERROR_NO_SESSION, "no history \"%s\"; did you mean \"%s\"?",
			  suggestion.typed, suggestion.best);
	else
		error_set(&call->error, ERROR_NO_SESSION,
			  "no history \"%.200s\"; perfstream sessions lists them", suggestion.typed);
	return NULL;
}

void method_forget(struct call *call)
{
	struct history *history = history_to_forget(call);

	if (!history) {
		call_fail(call);
		return;
	}
	audit_change(history_name(history), "forgotten", call->peer);
	call->result = history_status_alone(history);
	history_forget(history, forgotten, call);
}
