#include "client/cli/command.h"
#include "client/cli/run_trace.h"
#include "proto/util/json_get.h"

static int count_events(struct spec_draft *draft)
{
	member_set_bool(draft->json, "count", true);
	if (!spec_draft_has_events(draft))
		member_set_string(draft->json, "events",
				  "task-clock,context-switches,cpu-migrations,page-faults");
	return run_trace(draft);
}

static int stat_run(struct options *options)
{
	return spec_draft_run(options, count_events);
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
	.option_groups = OPTIONS_TARGET | OPTIONS_OUTPUT | OPTIONS_PROGRAM | OPTIONS_WAITING,
	.max_arguments = SIZE_MAX,
	.run = stat_run,
};
