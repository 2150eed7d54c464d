#include "client/cli/private_daemon.h"

#include "proto/util/program_path.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define LISTEN_FD 3

struct private_daemon {
	int lifeline; /* the other end is its standard input */
	int log;
	struct sockaddr_un address;
};

/* Binding without a name makes the kernel choose an abstract one, so there is no file to leave behind. */
static int listener_open(struct sockaddr_un *address)
{
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), cause;
	socklen_t size = sizeof(*address);

	address->sun_family = AF_UNIX;
	if (fd < 0)
		return -1;
	if (bind(fd, (struct sockaddr *)address, sizeof(sa_family_t)) == 0 && listen(fd, SOMAXCONN) == 0 &&
	    getsockname(fd, (struct sockaddr *)address, &size) == 0) {
		address->sun_path[0] = '@';
		return fd;
	}
	cause = errno;
	close(fd);
	errno = cause;
	return -1;
}

/* The daemon gets a process session of its own (setsid), so Ctrl-C does not reach it. It inherits none of our
 * descriptors, because it may spend seconds closing events after we exit, and must not hold a shell pipeline
 * open meanwhile. Returns an errno. */
static int daemon_spawn(char *path, int lifeline, int log, int listener)
{
	char *arguments[] = { path, "--private", NULL };
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	int result;

	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, lifeline, STDIN_FILENO);
	posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
	posix_spawn_file_actions_adddup2(&actions, log, STDERR_FILENO);
	posix_spawn_file_actions_adddup2(&actions, listener, LISTEN_FD);
	for (int fd = LISTEN_FD + 1; fd < FD_SETSIZE; fd++)
		if (fcntl(fd, F_GETFD) == 0)
			posix_spawn_file_actions_addclose(&actions, fd);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
	result = posix_spawn(NULL, path, &actions, &attributes, arguments, environ);
	posix_spawnattr_destroy(&attributes);
	posix_spawn_file_actions_destroy(&actions);
	return result;
}

static int daemon_start(struct private_daemon **daemon, struct error *error)
{
	struct private_daemon *result;
	int lifeline[2] = { -1, -1 }, listener = -1, cause;
	char path[PATH_MAX];

	if (program_find(SBINDIR, "perfstreamd", path, error) < 0)
		return -1;
	result = calloc(1, sizeof(*result));
	if (!result)
		return error_no_memory(error);
	result->log = memfd_create("perfstreamd-log", MFD_CLOEXEC);
	if (result->log >= 0 && pipe2(lifeline, O_CLOEXEC) == 0)
		listener = listener_open(&result->address);
	cause = listener < 0 ? errno : daemon_spawn(path, lifeline[0], result->log, listener);
	result->lifeline = lifeline[1];
	if (lifeline[0] >= 0)
		close(lifeline[0]);
	if (listener >= 0)
		close(listener);
	if (cause) {
		private_daemon_release(result);
		return error_set(error, ERROR_SYSTEM, "cannot start %s: %s", path, strerror(cause));
	}
	*daemon = result;
	return 0;
}

void private_daemon_release(struct private_daemon *daemon)
{
	if (!daemon)
		return;
	if (daemon->lifeline >= 0)
		close(daemon->lifeline);
	if (daemon->log >= 0)
		close(daemon->log);
	free(daemon);
}

int private_daemon_connect(struct endpoint *endpoint, struct private_daemon **daemon,
			   struct connection **connection, struct error *error)
{
	int result = connection_open(endpoint, connection, error);

	if (endpoint->socket || endpoint->host || (result != -ENOENT && result != -ECONNREFUSED))
		return result;
	if (daemon_start(daemon, error) != 0)
		return -1;
	endpoint->socket = (*daemon)->address.sun_path;
	result = connection_open(endpoint, connection, error);
	if (result < 0)
		private_daemon_explain(*daemon, error);
	return result;
}

/* A pipe without a reader polls as an error. */
bool private_daemon_runs(const struct private_daemon *daemon)
{
	return poll(&(struct pollfd){ daemon->lifeline }, 1, 0) <= 0;
}

void private_daemon_explain(const struct private_daemon *daemon, struct error *error)
{
	char tail[1024];
	const char *line;
	struct stat status;
	ssize_t size = 0;

	if (fstat(daemon->log, &status) == 0)
		size = pread(daemon->log, tail, sizeof(tail),
			     status.st_size > (off_t)sizeof(tail) ? status.st_size - (off_t)sizeof(tail) : 0);
	if (size <= 0) {
		error_set(error, ERROR_SYSTEM, "the private daemon ended unexpectedly");
		return;
	}
	tail[size - 1] = '\0';
	line = strrchr(tail, '\n');
	error_set(error, ERROR_SYSTEM, "the private daemon ended; its last message: %s",
		  line ? line + 1 : tail);
}
