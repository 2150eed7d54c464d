#include "client/cli/command.h"
#include "client/cli/print_reply.h"
#include "client/cli/probe_paths.h"
#include "proto/util/json_get.h"

static void event_print(FILE *out, struct json_object *result, size_t width)
{
	static const struct column heading[] = { { "event", "name" }, { "kind", "kind" }, { NULL } };
	static const struct column columns[] = {
		{ "FIELD", "name" },
		{ "JSON TYPE", "json_type" },
		{ "C TYPE", "c_type" },
		{ "OFFSET", "offset", CELL_NUMBER },
		{ "SIZE", "size", CELL_NUMBER },
		{ "IN NAMES", "named" },
		{ NULL },
	};

	table_print_details(out, result, heading);
	fputc('\n', out);
	table_print_fitted(out, member(result, "fields"), columns, "It has no fields of its own.", width);
}

static int describe_run(struct options *options)
{
	struct json_object *params = json_object_new_object();

	json_object_object_add(params, "name", probe_paths_resolve(options->arguments[0], options, NULL));
	if (options_get(options, OPTION_ARGS))
		member_set_string(params, "args", options_get(options, OPTION_ARGS));
	return print_reply_fitted(options, command_look_up(options, "event.describe", params), NULL,
				  event_print);
}

const struct command command_describe = {
	.name = "describe",
	.synopsis = "EVENT",
	.summary = "show an event's fields",
	.help = "Shows the fields of an event's samples, which filters and metrics can use.\n\n"
		"Examples:\n"
		"  perfstream describe sched:sched_switch\n"
		"  perfstream describe kprobe:vfs_read --args auto\n",
	.option_groups = OPTIONS_OUTPUT | OPTIONS_ARGS,
	.min_arguments = 1,
	.max_arguments = 1,
	.run = describe_run,
};
