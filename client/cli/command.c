#include "client/cli/command.h"

#include "client/cli/print_reply.h"
#include "client/cli/private_daemon.h"
#include "proto/util/json_get.h"

struct json_object *command_params(const char *key, const char *value)
{
	struct json_object *params = json_object_new_object();

	if (value)
		member_set_string(params, key, value);
	return params;
}

static struct json_object *call(const struct options *options, bool any_daemon, const char *method,
				struct json_object *params)
{
	struct endpoint endpoint = options->endpoint;
	struct private_daemon *daemon = NULL;
	struct connection *connection = NULL;
	struct json_object *result = NULL;
	struct error error;

	if ((any_daemon ? private_daemon_connect(&endpoint, &daemon, &connection, &error)
			: connection_open(&endpoint, &connection, &error)) < 0) {
		json_object_put(params);
		fail_with(&error);
	} else if (connection_call(connection, method, params, &result, &error) < 0) {
		if (daemon && !connection_refused(connection))
			private_daemon_explain(daemon, &error);
		fail_with(&error);
	}
	connection_close(connection);
	private_daemon_release(daemon);
	return result;
}

struct json_object *command_call(const struct options *options, const char *method,
				 struct json_object *params)
{
	return call(options, false, method, params);
}

struct json_object *command_look_up(const struct options *options, const char *method,
				    struct json_object *params)
{
	return call(options, true, method, params);
}

int command_change_session(const struct options *options, const char *method, const char *outcome)
{
	struct json_object *info =
		command_call(options, method, command_params("name", options->arguments[0]));

	print_reply_warnings(info);
	return print_reply_change(options, info, outcome);
}
