#include "client/cli/command.h"
#include "client/cli/print_reply.h"
#include "proto/util/json_get.h"

static void forgotten_print(FILE *out, struct json_object *info)
{
	fputs("forgot ", out);
	cell_print(out, member(info, "name"), CELL_TEXT, SIZE_MAX);
	fputs(": deleted ", out);
	cell_print(out, member(member(info, "history"), "bytes"), CELL_SIZE, SIZE_MAX);
	fputs(" of history\n", out);
}

static int forget_run(struct options *options)
{
	return print_reply(
		options,
		command_call(options, "history.forget", command_params("name", options->arguments[0])), NULL,
		forgotten_print);
}

const struct command command_forget = {
	.name = "forget",
	.synopsis = "NAME",
	.summary = "delete a stopped session's history",
	.help = "Deletes the history that a session has left on disk. Stop the session first.\n\n"
		"Example:\n"
		"  perfstream stop web && perfstream forget web\n",
	.option_groups = OPTIONS_OUTPUT,
	.min_arguments = 1,
	.max_arguments = 1,
	.run = forget_run,
};
