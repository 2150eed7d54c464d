#include "client/cli/command.h"
#include "client/cli/print_reply.h"
#include "client/cli/probe_paths.h"
#include "proto/util/json_get.h"
#include "proto/util/text.h"

#include <stdlib.h>

static void events_print(FILE *out, struct json_object *result)
{
	static const struct column columns[] = { { "KIND", "kind" }, { "EVENT", "name" }, { NULL } };

	table_print(out, member(result, "events"), columns, "No events.");
}

static int events_run(struct options *options)
{
	const char *glob = options->arguments[0];
	struct json_object *params = json_object_new_object(), *result;

	if (glob)
		json_object_object_add(params, "glob", probe_paths_resolve(glob, options, NULL));
	result = command_look_up(options, "event.list", params);
	if (result && glob && !array_length(member(result, "events"))) {
		text_complain("no event matches \"%s\"", glob);
		json_object_put(result);
		return EXIT_FAILURE;
	}
	return print_reply(options, result, "events", events_print);
}

const struct command command_events = {
	.name = "events",
	.synopsis = "[GLOB]",
	.summary = "list the events of this host",
	.help = "Lists the events that -e accepts by name: all, or those that match a glob or\n"
		"contain a word. With usdt:PATH: or uprobe:PATH: before the glob, it lists that\n"
		"file's static probes or functions.\n\n"
		"Examples:\n"
		"  perfstream events 'sched:*'\n"
		"  perfstream events open\n"
		"  perfstream events 'usdt:/usr/bin/python3:*'\n"
		"  perfstream events 'uprobe:/bin/bash:*readline*'\n",
	.option_groups = OPTIONS_OUTPUT,
	.max_arguments = 1,
	.run = events_run,
};
