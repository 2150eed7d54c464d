#include "client/cli/command.h"

static int pause_run(struct options *options)
{
	return command_change_session(options, "session.pause", "paused");
}

const struct command command_pause = {
	.name = "pause",
	.synopsis = "NAME",
	.summary = "disable a session's events for now",
	.help = "Disables the session's events in the kernel. Its stream marks the gap.\n\n"
		"Example:\n"
		"  perfstream pause web\n",
	.option_groups = OPTIONS_OUTPUT,
	.min_arguments = 1,
	.max_arguments = 1,
	.run = pause_run,
};
