#include "client/cli/command.h"
#include "client/cli/exec_helper.h"
#include "client/cli/helper_output.h"

#include <unistd.h>

#define HELPER "perfstream-replay"

static int replay_run(struct options *options)
{
	struct error error;
	struct output_sink sink;
	int status;

	if (options->endpoint.host)
		return options_misuse(options, "-H cannot be combined with replay, which needs no daemon");
	if (output_open(&sink, options, false, &error) < 0)
		status = fail_with(&error);
	else if (output_is_an_argument(options, &sink))
		status = options_misuse(options, "the output would overwrite the recording");
	else if (sink.table || sink.path)
		status = helper_output_copy(options, &sink, HELPER, false,
					    isatty(sink.fd) ? "--no-progress" : NULL);
	else
		status = exec_helper(options, HELPER, false, NULL);
	output_close(&sink);
	return status;
}

const struct command command_replay = {
	.name = "replay",
	.synopsis = "FILE [OPTIONS]",
	.summary = "decode a perf.data file",
	.help = "Decodes a recording of perf, or standard input if FILE is -. It needs no daemon\n"
		"and no privileges, and waits for a slow reader.\n\n"
		"Examples:\n"
		"  perfstream replay perf.data | jq .event\n"
		"  perf record -o - -g -- make | perfstream replay -\n",
	.option_groups = OPTIONS_REPLAY | OPTIONS_OUTPUT,
	.min_arguments = 1,
	.max_arguments = 1,
	.run = replay_run,
};
