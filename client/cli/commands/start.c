#include "client/cli/command.h"
#include "client/cli/print_reply.h"
#include "client/cli/spec_from_flags.h"
#include "proto/json_get.h"
#include "proto/spec.h"

#include <stdlib.h>

static int session_start(struct draft *draft)
{
	struct connection *connection = NULL;
	struct json_object *info;
	struct error error;
	int status;

	if (connection_open(&draft->options->endpoint, &connection, &error) < 0 ||
	    connection_call(connection, "session.start", json_object_get(draft->json), &info, &error) < 0) {
		status = draft_fail(draft, &error);
	} else {
		report_warnings(info);
		status = report_change(draft->options, info, "started");
	}
	connection_close(connection);
	return status;
}

static int start_run(struct options *options)
{
	struct draft draft;
	struct error error;
	int status;

	if (spec_check_name(options->arguments[0], &error) < 0)
		return options_misuse(options, "%s", error.message);
	status = draft_read(&draft, options);
	if (status == EXIT_SUCCESS) {
		member_set_string(draft.json, "name", options->arguments[0]);
		status = draft_check(&draft);
	}
	if (status == EXIT_SUCCESS)
		status = session_start(&draft);
	draft_clear(&draft);
	return status;
}

const struct command command_start = {
	.name = "start",
	.synopsis = "NAME OPTIONS",
	.summary = "start a named session in the daemon",
	.help = "Starts a session that runs until it is stopped, and returns once its events are\n"
		"enabled. With no target, it covers the whole system.\n\n"
		"Examples:\n"
		"  perfstream start web -e 'syscalls:sys_enter_*' --unit nginx.service\n"
		"  perfstream start cpu -e cpu-clock -F 99 -g --readers grafana\n"
		"  perfstream start sched -e 'sched:*' --recorder -m 16M\n",
	.option_groups = OPTIONS_TARGET | OPTIONS_SAMPLING | OPTIONS_START | OPTIONS_OUTPUT,
	.min_arguments = 1,
	.max_arguments = 1,
	.run = start_run,
};
