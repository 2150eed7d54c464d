#include "client/cli/command.h"
#include "client/cli/run_trace.h"

#include <stdint.h>

static int trace_run(struct options *options)
{
	return spec_draft_run(options, run_trace);
}

const struct command command_trace = {
	.name = "trace",
	.synopsis = "OPTIONS [-- COMMAND...]",
	.summary = "stream events until Ctrl-C, or while a command runs",
	.help = "Streams events for as long as it runs. The target is the command and its\n"
		"children, or else the whole system. With -a, -p, -t, -C, --cgroup or --unit, a\n"
		"command only sets how long. Where no service runs, it starts a private daemon.\n\n"
		"Examples:\n"
		"  perfstream trace -e 'syscall:*' -- ls\n"
		"  perfstream trace -e syscall:openat --where 'ret < 0' --by filename -p 1234\n"
		"  perfstream trace -e syscall:read --hist duration -- make\n"
		"  perfstream trace -e cpu-clock -F 99 -g --duration 30s -o cpu.svg\n"
		"  perfstream trace --recipe syscall-latency --unit nginx.service\n",
	.option_groups = OPTIONS_TARGET | OPTIONS_SAMPLING | OPTIONS_QUESTION | OPTIONS_OUTPUT |
			 OPTIONS_PROGRAM | OPTIONS_WAITING,
	.max_arguments = SIZE_MAX,
	.run = trace_run,
};
