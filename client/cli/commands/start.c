#include "client/cli/command.h"
#include "client/cli/print_reply.h"
#include "client/cli/spec_draft.h"
#include "proto/spec.h"
#include "proto/util/json_get.h"

static int session_start(struct spec_draft *draft)
{
	struct connection *connection = NULL;
	struct json_object *info;
	struct error error;
	int status;

	member_set_string(draft->json, "name", draft->options->arguments[0]);
	status = spec_draft_check(draft);
	if (status != EXIT_SUCCESS)
		return status;
	if (connection_open(&draft->options->endpoint, &connection, &error) < 0 ||
	    connection_call(connection, "session.start", json_object_get(draft->json), &info, &error) < 0) {
		status = spec_draft_fail(draft, &error);
	} else {
		print_reply_warnings(info);
		status = print_reply_change(draft->options, info, "started");
	}
	connection_close(connection);
	return status;
}

static int start_run(struct options *options)
{
	struct error error;

	if (spec_check_name(options->arguments[0], &error) < 0)
		return options_misuse(options, "%s", error.message);
	return spec_draft_run(options, session_start);
}

const struct command command_start = {
	.name = "start",
	.synopsis = "NAME OPTIONS",
	.summary = "start a named session in the daemon",
	.help = "Starts a session that runs until it is stopped, and returns once its events are\n"
		"enabled. With no target, it covers the whole system.\n\n"
		"Examples:\n"
		"  perfstream start web -e 'syscall:%file' --unit nginx.service\n"
		"  perfstream start cpu -e cpu-clock -F 99 -g --readers grafana\n"
		"  perfstream start sched -e 'sched:*' --recorder -m 16M\n",
	.option_groups = OPTIONS_TARGET | OPTIONS_SAMPLING | OPTIONS_START | OPTIONS_OUTPUT,
	.min_arguments = 1,
	.max_arguments = 1,
	.run = start_run,
};
