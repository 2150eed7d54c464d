#include "client/cli/command.h"
#include "client/cli/print_reply.h"
#include "proto/util/json_get.h"

/* Prints nothing for an empty list. */
static void list_print(FILE *out, const char *title, struct json_object *list)
{
	if (array_length(list))
		fprintf(out, "\n%s:\n", title);
	for (size_t i = 0; i < array_length(list); i++) {
		fputs("  ", out);
		cell_print(out, json_object_array_get_idx(list, i), CELL_TEXT, SIZE_MAX);
		fputc('\n', out);
	}
}

static void reasons_print(FILE *out, struct json_object *reasons)
{
	struct json_object_iter entry;

	if (!json_object_is_type(reasons, json_type_object))
		return;
	fputs("\nNot counted in the kernel:\n", out);
	json_object_object_foreachC(reasons, entry)
	{
		struct json_object *name = json_object_new_string(entry.key);

		fputs("  ", out);
		cell_print(out, name, CELL_TEXT, SIZE_MAX);
		fputs(": ", out);
		cell_print(out, entry.val, CELL_TEXT, SIZE_MAX);
		fputc('\n', out);
		json_object_put(name);
	}
}

static void session_print(FILE *out, struct json_object *info)
{
	static const struct column columns[] = {
		{ "name", "name" },
		{ "description", "spec.description" },
		{ "id", "id" },
		{ "state", "state" },
		{ "reason", "reason" },
		{ "started", "started", CELL_TIME },
		{ "origin", "origin" },
		{ "recipe", "spec.recipe" },
		{ "target", "target" },
		{ "events", "events", CELL_SOME },
		{ "flight recorder", "spec.recorder" },
		{ "in kernel", "in_kernel" },
		{ "readers", "spec.readers" },
		{ "samples", "samples" },
		{ "lost", "lost" },
		{ "of these, thinned", "thinned" },
		{ "uncounted losses", "uncounted" },
		{ "late", "late" },
		{ "unknown records", "unknown_records" },
		{ "subscribers", "subscribers" },
		{ "ring per CPU", "ring", CELL_SIZE },
		{ "backlog", "backlog", CELL_SIZE },
		{ "oldest line", "first_seq" },
		{ "newest line", "last_seq" },
		{ "history", "history.bytes", CELL_SIZE },
		{ "history limit", "history.limit", CELL_SIZE },
		{ "history age", "history.age", CELL_SECONDS },
		{ "history since", "history.since", CELL_TIME },
		{ "history until", "history.until", CELL_TIME },
		{ "history lost", "history.lost" },
		{ NULL },
	};

	table_print_details(out, info, columns);
	reasons_print(out, member(info, "not_in_kernel"));
	list_print(out, "Warnings", member(info, "warnings"));
}

static void daemon_print(FILE *out, struct json_object *status)
{
	static const struct column columns[] = {
		{ "version", "version" },
		{ "pid", "pid" },
		{ "worker", "worker_pid" },
		{ "worker restarts", "worker_restarts" },
		{ "uptime", "uptime", CELL_SECONDS },
		{ "sessions", "sessions" },
		{ "connections", "connections" },
		{ "memory used", "memory.used", CELL_SIZE },
		{ "memory budget", "memory.budget", CELL_SIZE },
		{ "descriptors used", "descriptors.used" },
		{ "descriptor limit", "descriptors.limit" },
		{ NULL },
	};

	table_print_details(out, status, columns);
	if (member_bool(status, "restart_needed"))
		fputs("\nperfstreamd was upgraded, and its keeper is still the old one; restart the daemon:\n"
		      "  systemctl restart perfstream\n",
		      out);
	list_print(out, "Could not start", member(status, "config_errors"));
}

static int status_run(struct options *options)
{
	const char *name = options->arguments[0];

	return print_reply(options,
			   command_call(options, name ? "session.status" : "daemon.status",
					command_params("name", name)),
			   NULL, name ? session_print : daemon_print);
}

const struct command command_status = {
	.name = "status",
	.synopsis = "[NAME]",
	.summary = "show the daemon or one session",
	.help = "Shows the daemon's health and budget, or a session's counts and settings.\n\n"
		"Examples:\n"
		"  perfstream status\n"
		"  perfstream status web | jq .spec\n",
	.option_groups = OPTIONS_OUTPUT,
	.max_arguments = 1,
	.run = status_run,
};
