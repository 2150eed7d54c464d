#include "client/command.h"
#include "client/report.h"
#include "proto/member.h"

static void sessions_print(FILE *out, struct json_object *result)
{
	static const struct column columns[] = {
		{ "NAME", "name" },
		{ "STATE", "state" },
		{ "SAMPLES", "samples", CELL_NUMBER },
		{ "LOST", "lost", CELL_NUMBER },
		{ "SUBSCRIBERS", "subscribers", CELL_NUMBER },
		{ "TARGET", "target" },
		{ "EVENTS", "events", CELL_BRIEF },
		{ NULL },
	};

	table_print(out, member(result, "sessions"), columns, "No sessions.");
}

static int sessions_run(struct options *options)
{
	return report_print(options, command_call(options, "session.list", NULL), "sessions", sessions_print);
}

const struct command command_sessions = {
	.name = "sessions",
	.synopsis = "",
	.summary = "list the sessions",
	.help = "Lists the sessions that you may read.\n\n"
		"Example:\n"
		"  perfstream sessions | jq -r 'select(.lost > 0) | .name'\n",
	.option_groups = OPTIONS_OUTPUT,
	.run = sessions_run,
};
