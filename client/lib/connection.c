#include "client/lib/connection.h"

#include "proto/rpc.h"
#include "proto/util/array.h"
#include "proto/util/json_get.h"
#include "proto/util/quantity.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#define BUFFER_SIZE (256U << 10)
#define LINE_SIZE_MAX (256U << 20)
#define EXIT_NOT_FOUND 127 /* the shell's */
#define EXIT_NO_SSH 126

struct connection {
	int fd, wake_fd;
	const char *host;
	pid_t ssh;
	int last_id;
	struct json_object *refusal;
	bool in_call, fds_dropped;
	int fds[CONNECTION_FDS_MAX], fd_count;

	/* Bytes from `start` to `end` are unread, and those before `scanned` hold no newline. */
	char *buffer;
	size_t capacity, start, scanned, end;
};

static int dial_fail(const char *path, int cause, struct error *error)
{
	if (cause == EACCES)
		error_set(error, ERROR_DENIED, "cannot connect to %s: permission denied; %s", path,
			  geteuid()
				  ? "run as root or join the group perfstream"
				  : "check the modes of the socket and its folders, and any security module");
	else if (cause == ENOENT || cause == ECONNREFUSED)
		error_set(
			error, ERROR_SYSTEM,
			"no daemon listens on %s; start one with \"systemctl start perfstream.socket\" or by running perfstreamd",
			path);
	else
		error_set(error, ERROR_SYSTEM, "cannot connect to %s: %s", path, strerror(cause));
	return -cause;
}

int connection_dial(const char *socket_path, struct error *error)
{
	const char *path = socket_path ? socket_path : RPC_DEFAULT_SOCKET;
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	size_t size = strlen(path);
	int fd, cause;

	if (size >= sizeof(address.sun_path))
		return dial_fail(path, ENAMETOOLONG, error);
	memcpy(address.sun_path, path, size);
	if (*path == '@')
		address.sun_path[0] = '\0';
	fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (fd < 0)
		return dial_fail(path, errno, error);
	if (connect(fd, (struct sockaddr *)&address,
		    (socklen_t)(offsetof(struct sockaddr_un, sun_path) + size)) == 0)
		return fd;
	cause = errno;
	close(fd);
	return dial_fail(path, cause, error);
}

/* The far side hands the command to a shell. */
static void word_quote(FILE *out, const char *word)
{
	if (*word && !word[strspn(word, "abcdefghijklmnopqrstuvwxyz-")]) {
		fputs(word, out);
		return;
	}
	fputc('\'', out);
	for (const char *at = word; *at; at++)
		if (*at == '\'' || *at == '\\') /* fish reads a backslash even in single quotes */
			fprintf(out, "'\\%c'", *at);
		else
			fputc(*at, out);
	fputc('\'', out);
}

static char *remote_command(const char *socket_path, const char *zone, const char *const *words)
{
	char *command = NULL;
	size_t size;
	FILE *out = open_memstream(&command, &size);

	if (!out)
		return NULL;
	if (zone) {
		fputs("env TZ=", out);
		word_quote(out, zone);
		fputc(' ', out);
	}
	fputs("perfstream", out);
	if (socket_path) {
		fputs(" --socket ", out);
		word_quote(out, socket_path);
	}
	while (*words) {
		fputc(' ', out);
		word_quote(out, *words++);
	}
	fclose(out);
	return command;
}

static void ssh_become(const char *host, const char *command)
{
	execlp("ssh", "ssh", "-T", "-o", "ServerAliveInterval=10", "--", host, command, (char *)NULL);
}

static int ssh_missing(struct error *error)
{
	return error_set(error, ERROR_SYSTEM, "cannot run ssh, which -H needs; install an OpenSSH client");
}

int connection_become_remote(const struct endpoint *endpoint, const char *zone, const char *const *words,
			     struct error *error)
{
	char *command = remote_command(endpoint->socket, zone, words);

	if (!command)
		return error_no_memory(error);
	if (freopen("/dev/null", "r", stdin))
		ssh_become(endpoint->host, command);
	free(command);
	return ssh_missing(error);
}

/* ssh stays in our process group, so that it can ask for a passphrase. But it must survive a Ctrl-C, because
 * the stream is still to be drained; so SIGINT is ignored here, and ssh keeps an ignored signal ignored.
 * PR_SET_PDEATHSIG ends ssh with the thread that started it, even while it is still connecting. */
static void ssh_exec(const char *host, const char *command, int fd)
{
	sigset_t none;

	signal(SIGINT, SIG_IGN);
	signal(SIGHUP, SIG_IGN);
	prctl(PR_SET_PDEATHSIG, SIGTERM);
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	if (dup2(fd, STDIN_FILENO) >= 0 && dup2(fd, STDOUT_FILENO) >= 0)
		ssh_become(host, command);
	_exit(EXIT_NO_SSH);
}

static int ssh_start(const struct endpoint *endpoint, pid_t *pid, struct error *error)
{
	char *command = remote_command(endpoint->socket, NULL, (const char *[]){ "bridge", NULL });
	int fds[2] = { -1, -1 }, cause;

	*pid = -1;
	if (command && socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds) == 0)
		*pid = fork();
	if (*pid == 0)
		ssh_exec(endpoint->host, command, fds[1]);
	cause = errno;
	free(command);
	if (fds[1] >= 0)
		close(fds[1]);
	if (*pid > 0)
		return fds[0];
	if (fds[0] >= 0)
		close(fds[0]);
	error_set(error, ERROR_SYSTEM, "cannot run ssh: %s", strerror(cause));
	return -cause;
}

int connection_adopt(int fd, struct connection **connection, struct error *error)
{
	struct connection *result = calloc(1, sizeof(*result));

	if (!result) {
		close(fd);
		error_no_memory(error);
		return -ENOMEM;
	}
	result->fd = fd;
	result->wake_fd = -1;
	*connection = result;
	return 0;
}

int connection_open(const struct endpoint *endpoint, struct connection **connection, struct error *error)
{
	pid_t ssh = 0;
	int fd = endpoint->host ? ssh_start(endpoint, &ssh, error) : connection_dial(endpoint->socket, error);
	int result = fd < 0 ? fd : connection_adopt(fd, connection, error);

	if (result == 0) {
		(*connection)->host = endpoint->host;
		(*connection)->ssh = ssh;
	}
	return result;
}

/* Gives ssh a moment to end by itself and in good order. Returns its exit status, or -1. */
static int ssh_finish(struct connection *connection)
{
	pid_t pid = connection->ssh;
	int status = 0;

	if (pid <= 0)
		return -1;
	connection->ssh = 0;
	shutdown(connection->fd, SHUT_RDWR);
	for (int attempt = 0; attempt < 200; attempt++) {
		pid_t ended = waitpid(pid, &status, WNOHANG);

		if (ended != 0)
			return ended == pid && WIFEXITED(status) ? WEXITSTATUS(status) : -1;
		poll(NULL, 0, 5);
	}
	kill(pid, SIGKILL);
	waitpid(pid, NULL, 0);
	return -1;
}

void connection_close(struct connection *connection)
{
	if (!connection)
		return;
	ssh_finish(connection);
	close(connection->fd);
	while (connection->fd_count)
		close(connection->fds[--connection->fd_count]);
	json_object_put(connection->refusal);
	free(connection->buffer);
	free(connection);
}

void connection_set_wake_fd(struct connection *connection, int fd)
{
	connection->wake_fd = fd;
}

static int closed_fail(struct connection *connection, struct error *error)
{
	int status = ssh_finish(connection);

	if (status == EXIT_NO_SSH)
		return ssh_missing(error);
	if (status == EXIT_NOT_FOUND)
		return error_set(error, ERROR_SYSTEM,
				 "perfstream is not installed on %s, or not in the PATH there",
				 connection->host);
	if (connection->host)
		return error_set(error, ERROR_SYSTEM, "the ssh connection to %s %s", connection->host,
				 status > 0 ? "failed" : "was closed");
	return error_set(error, ERROR_SYSTEM, "the daemon closed the connection");
}

static int buffer_make_room(struct connection *connection, struct error *error)
{
	size_t capacity = connection->capacity ? 2 * connection->capacity : BUFFER_SIZE;

	if (connection->start) {
		memmove(connection->buffer, connection->buffer + connection->start,
			connection->end - connection->start);
		connection->end -= connection->start;
		connection->scanned -= connection->start;
		connection->start = 0;
	}
	if (connection->end < connection->capacity)
		return 0;
	if (capacity > LINE_SIZE_MAX)
		return error_set(error, ERROR_LIMIT, "the daemon sent a line of more than %s",
				 size_text(LINE_SIZE_MAX).text);
	return ARRAY_RESERVE(connection->buffer, connection->capacity, capacity) < 0 ? error_no_memory(error)
										     : 0;
}

/* Only a reply carries descriptors, and only then is the connection sure to be a socket. */
static ssize_t bytes_receive(struct connection *connection)
{
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(sizeof(connection->fds))];
	} control;
	struct iovec data = { connection->buffer + connection->end, connection->capacity - connection->end };
	struct msghdr message = {
		.msg_iov = &data,
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = CMSG_LEN((size_t)(CONNECTION_FDS_MAX - connection->fd_count) * sizeof(int))
	};
	const struct cmsghdr *rights;
	ssize_t size;

	if (!connection->in_call)
		return read(connection->fd, data.iov_base, data.iov_len);
	size = recvmsg(connection->fd, &message, MSG_CMSG_CLOEXEC);
	if (size < 0)
		return size;
	connection->fds_dropped |= (message.msg_flags & MSG_CTRUNC) != 0;
	rights = CMSG_FIRSTHDR(&message);
	if (rights && rights->cmsg_level == SOL_SOCKET && rights->cmsg_type == SCM_RIGHTS) {
		size_t bytes = rights->cmsg_len - CMSG_LEN(0);

		memcpy(connection->fds + connection->fd_count, CMSG_DATA(rights), bytes);
		connection->fd_count += (int)(bytes / sizeof(int));
	}
	return size;
}

int connection_take_fds(struct connection *connection, int fds[CONNECTION_FDS_MAX])
{
	int count = connection->fd_count;

	if (connection->fds_dropped)
		return -1;
	memcpy(fds, connection->fds, (size_t)count * sizeof(int));
	connection->fd_count = 0;
	return count;
}

/* Returns as `connection_read` does, but 1 for any bytes, not only whole lines. The wake descriptor is tested
 * first, or a busy stream would hide it. */
static int buffer_fill(struct connection *connection, int timeout_ms, struct error *error)
{
	struct pollfd fds[] = { { connection->fd, POLLIN }, { connection->wake_fd, POLLIN } };
	ssize_t size;
	int ready;

	if (buffer_make_room(connection, error) < 0)
		return -1;
	ready = (int)TEMP_FAILURE_RETRY(poll(fds, 2, timeout_ms));
	if (ready < 0)
		return error_set(error, ERROR_SYSTEM, "cannot wait for the daemon: %s", strerror(errno));
	if (ready == 0 || fds[1].revents)
		return 0;
	size = TEMP_FAILURE_RETRY(bytes_receive(connection));
	if (size <= 0)
		return closed_fail(connection, error);
	connection->end += (size_t)size;
	return 1;
}

static int lines_take(struct connection *connection, bool all, int timeout_ms, const char **lines,
		      size_t *size, struct error *error)
{
	for (;;) {
		size_t unscanned = connection->end - connection->scanned;
		const char *from = unscanned ? connection->buffer + connection->scanned : "";
		const char *newline = all ? memrchr(from, '\n', unscanned) : memchr(from, '\n', unscanned);
		int result;

		if (newline) {
			*lines = connection->buffer + connection->start;
			*size = (size_t)(newline + 1 - *lines);
			connection->scanned = connection->start += *size;
			return 1;
		}
		connection->scanned = connection->end;
		result = buffer_fill(connection, timeout_ms, error);
		if (result <= 0)
			return result;
	}
}

int connection_read(struct connection *connection, int timeout_ms, const char **lines, size_t *size,
		    struct error *error)
{
	return lines_take(connection, true, timeout_ms, lines, size, error);
}

int connection_call(struct connection *connection, const char *method, struct json_object *params,
		    struct json_object **result, struct error *error)
{
	const char *line;
	size_t size;
	int status;

	json_object_put(connection->refusal);
	connection->refusal = NULL;
	if (rpc_request_send(connection->fd, ++connection->last_id, method, params, error) < 0)
		return -1;
	connection->in_call = true;
	status = lines_take(connection, false, -1, &line, &size, error);
	connection->in_call = false;
	if (status == 0)
		return error_set(error, ERROR_SYSTEM, "interrupted while waiting for the daemon");
	if (status < 0)
		return -1;
	return rpc_reply_parse(line, size, connection->last_id, connection->host, result,
			       &connection->refusal, error);
}

/* The bridge answers for a daemon that it cannot reach, and says so in `data`. */
bool connection_refused(const struct connection *connection)
{
	return connection->refusal && !member_bool(connection_error_data(connection), "unreachable");
}

struct json_object *connection_error_data(const struct connection *connection)
{
	return member(connection->refusal, "data");
}
