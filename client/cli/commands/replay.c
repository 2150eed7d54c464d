#include "client/cli/command.h"
#include "client/cli/exec_helper.h"
#include "client/cli/output.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define HELPER "perfstream-replay"

static bool output_is_input(const struct options *options, const struct output_sink *sink)
{
	const char *path = options->arguments[0];
	struct stat input, output;

	return (strcmp(path, "-") == 0 ? fstat(STDIN_FILENO, &input) : stat(path, &input)) == 0 &&
	       fstat(sink->fd, &output) == 0 && S_ISREG(input.st_mode) && input.st_dev == output.st_dev &&
	       input.st_ino == output.st_ino;
}

/* Takes over `fd`. The end of the helper's output is no failure here; its exit status tells. */
static int lines_copy(int fd, struct output_sink *sink, struct error *error)
{
	struct connection *connection;
	const char *lines;
	size_t size;
	int result = connection_adopt(fd, &connection, error);

	if (result < 0)
		return -1;
	while (result == 0 && !sink->closed && connection_read(connection, -1, &lines, &size, error) > 0)
		result = output_write_lines(sink, lines, size, error);
	connection_close(connection);
	return result;
}

static int helper_read(const struct options *options, struct output_sink *sink)
{
	const char *progress = isatty(sink->fd) ? "--no-progress" : NULL;
	struct error error;
	int fds[2], result, status = 0;
	pid_t pid = pipe2(fds, O_CLOEXEC) < 0 ? -1 : fork();

	if (pid < 0)
		return fail_saying("cannot run " HELPER ": %s", strerror(errno));
	if (pid == 0)
		_exit(dup2(fds[1], STDOUT_FILENO) < 0 ? EXIT_FAILURE
						      : exec_helper(options, HELPER, false, progress));
	/* Ctrl-C reaches the helper too, and what it still writes is wanted. */
	signal(SIGINT, SIG_IGN);
	fcntl(fds[1], F_SETPIPE_SZ, 1 << 20);
	close(fds[1]);
	result = lines_copy(fds[0], sink, &error);
	if (result < 0 || sink->closed)
		kill(pid, SIGKILL);
	waitpid(pid, &status, 0);
	if (result < 0 || output_finish(sink, &error) < 0)
		return fail_with(&error);
	if (sink->closed)
		return EXIT_SUCCESS;
	return WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_FAILURE;
}

static int replay_run(struct options *options)
{
	struct error error;
	struct output_sink sink;
	int status;

	if (options->endpoint.host)
		return options_misuse(options, "-H cannot be combined with replay, which needs no daemon");
	if (output_open(&sink, options, false, &error) < 0)
		status = fail_with(&error);
	else if (output_is_input(options, &sink))
		status = options_misuse(options, "the output would overwrite the recording");
	else if (sink.table || sink.path)
		status = helper_read(options, &sink);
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
