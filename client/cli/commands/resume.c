#include "client/cli/command.h"

static int resume_run(struct options *options)
{
	return command_change_session(options, "session.resume", "resumed");
}

const struct command command_resume = {
	.name = "resume",
	.synopsis = "NAME",
	.summary = "enable them again",
	.help = "Enables the events of a paused session.\n\n"
		"Example:\n"
		"  perfstream resume web\n",
	.option_groups = OPTIONS_OUTPUT,
	.min_arguments = 1,
	.max_arguments = 1,
	.run = resume_run,
};
