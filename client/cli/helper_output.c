#include "client/cli/helper_output.h"

#include "client/cli/exec_helper.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

bool output_is_an_argument(const struct options *options, const struct output_sink *sink)
{
	struct stat input, output;

	if (fstat(sink->fd, &output) < 0 || !S_ISREG(output.st_mode))
		return false;
	for (char **path = options->arguments; *path; path++)
		if ((strcmp(*path, "-") == 0 ? fstat(STDIN_FILENO, &input) : stat(*path, &input)) == 0 &&
		    input.st_dev == output.st_dev && input.st_ino == output.st_ino)
			return true;
	return false;
}

/* Takes over `fd`. The end of the helper's output is no failure here; its exit status tells. */
static int lines_copy(int fd, struct output_sink *sink, struct error *error)
{
	struct connection *connection;
	struct stat status;
	const char *lines;
	size_t size;
	int result = connection_adopt(fd, &connection, error), ready = 1;

	if (result < 0)
		return -1;
	/* A pipe's writing end wakes a poll only when its reader has gone. */
	if (fstat(sink->fd, &status) == 0 && S_ISFIFO(status.st_mode) &&
	    (fcntl(sink->fd, F_GETFL) & O_ACCMODE) == O_WRONLY)
		connection_set_wake_fd(connection, sink->fd);
	while (result == 0 && !sink->closed &&
	       (ready = connection_read(connection, -1, &lines, &size, error)) > 0)
		result = output_write_lines(sink, lines, size, error);
	sink->closed |= ready == 0;
	connection_close(connection);
	return result;
}

int helper_output_copy(const struct options *options, struct output_sink *sink, const char *name,
		       bool with_endpoint, const char *extra)
{
	struct error error;
	int fds[2], result, status = 0;
	pid_t pid = pipe2(fds, O_CLOEXEC) < 0 ? -1 : fork();

	if (pid < 0)
		return fail_saying("cannot run %s: %s", name, strerror(errno));
	if (pid == 0) {
		prctl(PR_SET_PDEATHSIG, SIGTERM);
		_exit(dup2(fds[1], STDOUT_FILENO) < 0 ? EXIT_FAILURE
						      : exec_helper(options, name, with_endpoint, extra));
	}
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
	return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
