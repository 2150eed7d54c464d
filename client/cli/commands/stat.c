#include "client/cli/command.h"
#include "client/cli/run_trace.h"
#include "proto/json_get.h"

#include <stdlib.h>

static int stat_run(struct options *options)
{
	struct draft draft;
	int status = draft_read(&draft, options);

	if (status == EXIT_SUCCESS) {
		member_set_bool(draft.json, "count", true);
		if (!draft_has_events(&draft))
			member_set_string(draft.json, "events",
					  "task-clock,context-switches,cpu-migrations,page-faults");
		status = tracing_run(&draft);
	}
	draft_clear(&draft);
	return status;
}

const struct command command_stat = {
	.name = "stat",
	.synopsis = "[OPTIONS] [-- COMMAND...]",
	.summary = "count events per interval",
	.help = "Counts events without sampling them, on the same targets as trace. Without -e it\n"
		"counts task-clock, context-switches, cpu-migrations and page-faults.\n\n"
		"Examples:\n"
		"  perfstream stat -- make\n"
		"  perfstream stat -e cycles,instructions --interval 500ms --unit nginx.service\n",
	.option_groups = OPTIONS_TARGET | OPTIONS_OUTPUT | OPTIONS_PROGRAM,
	.max_arguments = SIZE_MAX,
	.run = stat_run,
};
