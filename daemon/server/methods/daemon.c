/* The method `daemon.status`. */
#include "server/methods/methods.h"

#include "proto/util/json_get.h"

static struct json_object *pair_new(const char *key, uint64_t value, const char *other_key,
				    uint64_t other_value)
{
	struct json_object *pair = json_object_new_object();

	member_set_unsigned(pair, key, value);
	member_set_unsigned(pair, other_key, other_value);
	return pair;
}

void method_daemon_status(struct call *call)
{
	const struct methods *methods = call->methods;
	struct budget *budget = methods->registry->host.budget;
	struct json_object *result = json_object_new_object(), *limits;
	struct charge used = budget_used(budget);
	struct registry_entry *entry;
	uint64_t sessions = 0;

	TAILQ_FOREACH(entry, &methods->registry->entries, link)
		sessions += call_may_list(call, entry);
	methods->describe_worker(methods->worker, result, call->peer->controls);
	member_set_unsigned(result, "sessions", sessions);
	member_set_unsigned(result, "connections", connections_count(methods->connections));
	json_object_object_add(result, "memory",
			       pair_new("used", used.memory, "budget", budget->limit.memory));
	json_object_object_add(result, "descriptors",
			       pair_new("used", used.descriptors, "limit", budget->limit.descriptors));
	limits = pair_new("sessions", REGISTRY_SESSIONS_MAX, "connections", methods->connection_limit);
	member_set_unsigned(limits, "request_bytes", RPC_REQUEST_MAX);
	member_set_unsigned(limits, "depth", JSON_PARSE_DEPTH_MAX);
	member_set_unsigned(limits, "backlog_bytes", SPEC_BACKLOG_MAX);
	json_object_object_add(result, "limits", limits);
	call_reply(call, result);
}
