#include "client/cli/command.h"
#include "client/cli/output.h"
#include "client/cli/print_reply.h"
#include "client/lib/stream_reader.h"
#include "proto/util/json_get.h"

#include <stdlib.h>

static void snapshots_print(FILE *out, struct json_object *result)
{
	static const struct column columns[] = {
		{ "SNAPSHOT", "snapshot" }, { "SESSION", "session" },	    { "TRIGGER", "trigger" },
		{ "TIME", "time" },	    { "SIZE", "bytes", CELL_SIZE }, { NULL },
	};

	table_print(out, member(result, "snapshots"), columns, "No snapshots.");
}

static int lines_copy(struct connection *connection, struct output_sink *sink, struct error *error)
{
	struct stream_totals totals = { 0 };

	while (!totals.ended && !sink->closed) {
		const char *lines;
		size_t size;

		if (connection_read(connection, -1, &lines, &size, error) <= 0) {
			struct error cause = *error;

			return error_set(error, cause.code, "the snapshot is incomplete: %s", cause.message);
		}
		stream_totals_add(&totals, lines, size);
		if (output_write_lines(sink, lines, size, error) < 0)
			return -1;
	}
	if (output_finish(sink, error) < 0)
		return -1;
	output_sum_up(sink, &totals, sink->table || sink->path);
	return 0;
}

static int snapshot_run(struct options *options)
{
	const char *name = options->arguments[0], *id = options_get(options, OPTION_FETCH);
	struct connection *connection = NULL;
	struct error error;
	struct output_sink sink;
	int status = EXIT_SUCCESS;

	if (options_get(options, OPTION_LIST) && id)
		return options_misuse(options, "give --list or --fetch, not both");
	if (options_get(options, OPTION_LIST))
		return print_reply(options,
				   command_call(options, "snapshot.list", command_params("name", name)),
				   "snapshots", snapshots_print);
	if (!name && !id)
		return options_misuse(options, "name the session to take a snapshot of");
	if (output_open(&sink, options, false, &error) < 0 ||
	    connection_open(&options->endpoint, &connection, &error) < 0 ||
	    connection_call(connection, id ? "snapshot.fetch" : "session.snapshot",
			    id ? command_params("snapshot", id) : command_params("name", name), NULL,
			    &error) < 0 ||
	    lines_copy(connection, &sink, &error) < 0)
		status = fail_with(&error);
	connection_close(connection);
	output_close(&sink);
	return status;
}

const struct command command_snapshot = {
	.name = "snapshot",
	.synopsis = "NAME | [NAME] --list | --fetch ID",
	.summary = "read out a flight recorder",
	.help = "Prints what the rings of a session started with --recorder hold now, or a\n"
		"snapshot that one of its triggers took.\n\n"
		"Examples:\n"
		"  perfstream snapshot sched -o now.json\n"
		"  perfstream snapshot sched --list\n",
	.option_groups = OPTIONS_SNAPSHOT | OPTIONS_OUTPUT,
	.max_arguments = 1,
	.run = snapshot_run,
};
