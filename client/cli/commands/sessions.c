#include "client/cli/command.h"
#include "client/cli/print_reply.h"
#include "proto/util/json_get.h"

static void remark_print(FILE *out, struct json_object *info, struct json_object *remark, bool *first)
{
	if (*first)
		fputc('\n', out);
	*first = false;
	cell_print(out, member(info, "name"), CELL_TEXT, SIZE_MAX);
	fputs(": ", out);
	cell_print(out, remark, CELL_TEXT, SIZE_MAX);
	fputc('\n', out);
}

/* Why sessions failed, and their warnings. Both are too long for a column. */
static void remarks_print(FILE *out, struct json_object *sessions)
{
	bool first = true;

	for (size_t i = 0; i < array_length(sessions); i++) {
		struct json_object *info = json_object_array_get_idx(sessions, i),
				   *warnings = member(info, "warnings");

		if (member(info, "reason"))
			remark_print(out, info, member(info, "reason"), &first);
		for (size_t j = 0; j < array_length(warnings); j++)
			remark_print(out, info, json_object_array_get_idx(warnings, j), &first);
	}
}

static void sessions_print(FILE *out, struct json_object *result, size_t width)
{
	static const struct column columns[] = {
		{ "NAME", "name" },
		{ "STATE", "state" },
		{ "SAMPLES", "samples", CELL_NUMBER },
		{ "LOST", "lost", CELL_NUMBER },
		{ "THINNED", "thinned", CELL_NUMBER },
		{ "UNCOUNTED", "uncounted", CELL_NUMBER },
		{ "SUBSCRIBERS", "subscribers", CELL_NUMBER },
		{ "HISTORY", "history.bytes", CELL_SIZE },
		{ "SINCE", "history.since", CELL_TIME },
		{ "TARGET", "target" },
		{ "EVENTS", "events", CELL_BRIEF },
		{ NULL },
	};

	table_print_fitted(out, member(result, "sessions"), columns, "No sessions.", width);
	remarks_print(out, member(result, "sessions"));
}

static int sessions_run(struct options *options)
{
	struct json_object *result = command_call(options, "session.list", NULL);
	struct json_object *sessions = member(result, "sessions"), *stopped = member(result, "stopped");

	for (size_t i = 0; json_object_is_type(sessions, json_type_array) && i < array_length(stopped); i++)
		json_object_array_add(sessions, json_object_get(json_object_array_get_idx(stopped, i)));
	return print_reply_fitted(options, result, "sessions", sessions_print);
}

const struct command command_sessions = {
	.name = "sessions",
	.synopsis = "",
	.summary = "list the sessions",
	.help = "Lists the sessions that you may read, and the histories of stopped ones.\n\n"
		"Example:\n"
		"  perfstream sessions | jq -r 'select(.lost > 0) | .name'\n",
	.option_groups = OPTIONS_OUTPUT,
	.run = sessions_run,
};
