#include "client/cli/command.h"
#include "client/cli/exec_helper.h"

#include <stdint.h>

static int forward_run(struct options *options)
{
	return exec_helper(options, "perfstream-forward", true, NULL);
}

const struct command command_forward = {
	.name = "forward",
	.summary = "ship a session to NATS JetStream",
	.option_groups = OPTIONS_FOREIGN,
	.max_arguments = SIZE_MAX,
	.run = forward_run,
};
