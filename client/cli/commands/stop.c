#include "client/cli/command.h"

static int stop_run(struct options *options)
{
	return command_change_session(options, "session.stop", "stopped");
}

const struct command command_stop = {
	.name = "stop",
	.synopsis = "NAME",
	.summary = "drain and remove a session",
	.help = "Drains the session's rings, ends every subscriber's stream and removes it.\n"
		"Its history stays until perfstream forget.\n\n"
		"Example:\n"
		"  perfstream stop web\n",
	.option_groups = OPTIONS_OUTPUT,
	.min_arguments = 1,
	.max_arguments = 1,
	.run = stop_run,
};
