/* The far end of -H: ssh runs this, and it joins its standard input and output to the daemon's socket. */
#include "client/cli/command.h"
#include "client/lib/write_all.h"
#include "proto/rpc.h"
#include "proto/util/json_get.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define BUFFER_SIZE (128 << 10)

/* Returns -1 when `from` has ended, and 0 when `to` takes no more. */
static int bytes_move(int from, int to)
{
	char buffer[BUFFER_SIZE];
	ssize_t size = read(from, buffer, sizeof(buffer));

	return size <= 0 ? -1 : write_all(to, buffer, (size_t)size) == (size_t)size;
}

/* Reports an unreachable daemon as a JSON-RPC error, so that the client at the other end of ssh shows it like
 * any other. */
static int unreachable_report(const struct error *error)
{
	struct json_object *data = json_object_new_object();
	char *line;

	member_set_bool(data, "unreachable", true);
	line = rpc_error_line(NULL, error, data);
	fputs(line ? line : "", stdout);
	free(line);
	return EXIT_FAILURE;
}

/* The client never half-closes its connection, so the end of our input means that it is gone. When the daemon
 * stops accepting input we keep reading from it, since it may have sent an error. */
static int bridge_run(struct options *options)
{
	struct error error;
	int fd = connection_dial(options->endpoint.socket, &error), status = EXIT_SUCCESS;
	struct pollfd fds[] = { { STDIN_FILENO, POLLIN }, { fd, POLLIN } };

	if (fd < 0)
		return unreachable_report(&error);
	signal(SIGPIPE, SIG_IGN);
	while (TEMP_FAILURE_RETRY(poll(fds, 2, -1)) > 0) {
		int moved = fds[1].revents ? bytes_move(fd, STDOUT_FILENO) : 1;

		if (moved == 0 && errno != EPIPE && errno != ECONNRESET)
			status = fail_saying("cannot write standard output: %s", strerror(errno));
		if (moved <= 0 || (fds[0].revents && bytes_move(STDIN_FILENO, fd) < 0))
			break;
	}
	close(fd);
	return status;
}

const struct command command_bridge = { .name = "bridge", .run = bridge_run };
