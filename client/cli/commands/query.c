#include "client/cli/command.h"
#include "client/cli/exec_helper.h"
#include "client/cli/helper_output.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define HELPER "perfstream-query"

static int arguments_check(const struct options *options)
{
	if (options_get(options, OPTION_FILE)) {
		for (char **path = options->arguments; *path; path++)
			if (options->endpoint.host && strcmp(*path, "-") == 0)
				return options_misuse(
					options,
					"with -H the files are those of %s, so none can be standard input",
					options->endpoint.host);
		if (!options->argument_count && (options->endpoint.host || isatty(STDIN_FILENO)))
			return options_misuse(options, "--file needs a stream: name a file, or pipe one in");
		return EXIT_SUCCESS;
	}
	if (options->argument_count != 1 || strchr(options->arguments[0], '/'))
		return options_misuse(options, "query takes the name of one session, or --file and files");
	return EXIT_SUCCESS;
}

/* Lines that go to a pipe may end up on the terminal too, and must not meet the progress line there. */
static const char *progress_option(const struct output_sink *sink)
{
	if (!isatty(STDERR_FILENO))
		return NULL;
	return lseek(sink->fd, 0, SEEK_CUR) >= 0 && !isatty(sink->fd) ? "--progress=always"
								      : "--progress=idle";
}

static int query_run(struct options *options)
{
	struct error error;
	struct output_sink sink;
	int status = arguments_check(options);

	if (status != EXIT_SUCCESS)
		return status;
	if (output_open(&sink, options, false, &error) < 0) {
		status = output_fail(&error);
	} else if (options_get(options, OPTION_FILE) && !options->endpoint.host &&
		   output_is_an_argument(options, &sink)) {
		status = options_misuse(options, "the output would overwrite the input");
	} else if (sink.table || sink.path || progress_option(&sink)) {
		status = helper_output_copy(options, &sink, HELPER, true, progress_option(&sink));
		if (status > 128 && progress_option(&sink))
			fputs("\r\033[K", stderr); /* an interrupt has left the progress line behind */
	} else {
		status = exec_helper(options, HELPER, true, NULL);
	}
	output_close(&sink);
	return status;
}

const struct command command_query = {
	.name = "query",
	.synopsis = "NAME|--file FILE... [OPTIONS]",
	.summary = "ask what happened: a session's past, or saved streams",
	.help = "Prints the lines that are on record, or answers a question about them. It reads\n"
		"a session's history and backlog, or its recorder. With --file it reads saved\n"
		"streams or a history's files or folder (plain, zstd or gzip), without a daemon.\n\n"
		"Examples:\n"
		"  perfstream query web --since 02:00 --until 02:10 --where 'ret < 0' --by comm\n"
		"  perfstream query web --since -1h -e syscall:connect | jq .fields\n"
		"  perfstream query --file monday.json.zst --hist duration --by event\n",
	.option_groups = OPTIONS_QUERY | OPTIONS_QUESTION | OPTIONS_OUTPUT,
	.max_arguments = SIZE_MAX,
	.run = query_run,
};
