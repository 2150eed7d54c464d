#include "client/cli/command.h"

#include "client/cli/print_reply.h"
#include "client/cli/private_daemon.h"
#include "proto/json_get.h"
#include "proto/text.h"

#include <stdarg.h>
#include <stdlib.h>

int command_fail(const struct error *error)
{
	text_complain("%s", error->message);
	return EXIT_FAILURE;
}

int command_misuse(const struct options *options, const char *format, ...)
{
	char message[ERROR_MESSAGE_MAX];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(message, sizeof(message), format, arguments);
	va_end(arguments);
	text_complain("%s", message);
	fprintf(stderr, "Try \"perfstream %s%s--help\".\n", options->command ? options->command->name : "",
		options->command ? " " : "");
	return EXIT_USAGE;
}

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
	struct private_daemon_daemon *daemon = NULL;
	struct connection *connection = NULL;
	struct json_object *result = NULL;
	struct error error;

	if ((any_daemon ? private_daemon_daemon_connect(&endpoint, &daemon, &connection, &error)
			: connection_open(&endpoint, &connection, &error)) < 0) {
		json_object_put(params);
		command_fail(&error);
	} else if (connection_call(connection, method, params, &result, &error) < 0) {
		if (daemon && !connection_refused(connection))
			private_daemon_daemon_explain(daemon, &error);
		command_fail(&error);
	}
	connection_close(connection);
	private_daemon_daemon_release(daemon);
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

	report_warnings(info);
	return report_change(options, info, outcome);
}
