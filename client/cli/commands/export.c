#include "client/cli/command.h"
#include "client/cli/exec_helper.h"

#include <stdint.h>

static int export_run(struct options *options)
{
	return exec_helper(options, "perfstream-export", false, NULL);
}

const struct command command_export = {
	.name = "export",
	.summary = "turn a stream into a page, flame graph, pprof, timeline or SQLite",
	.option_groups = OPTIONS_FOREIGN,
	.max_arguments = SIZE_MAX,
	.run = export_run,
};
