#include "keeper/listener.h"

#include "base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#define SOCKET_FLAGS (SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK)
#define LOOPBACK "127.0.0.1"

static int take_given(struct listener *listener)
{
	int fd = SD_LISTEN_FDS_START;

	if (sd_is_socket(fd, AF_UNIX, SOCK_STREAM, true) <= 0)
		return log_failure("descriptor %d is not a listening Unix stream socket", fd);
	fcntl(fd, F_SETFD, FD_CLOEXEC);
	fcntl(fd, F_SETFL, O_NONBLOCK);
	*listener = (struct listener){ .fd = fd };
	return 0;
}

/* Anybody may connect; the worker decides by the peer's credentials, and can tell a stranger why not. */
static int bind_for_all(int fd, const struct sockaddr_un *address)
{
	struct sockaddr_un folder = *address;
	mode_t mask = umask(0);
	int result;

	mkdir(dirname(folder.sun_path), 0755);
	umask(0111);
	result = bind(fd, (const struct sockaddr *)address, sizeof(*address));
	umask(mask);
	return result;
}

int listener_connect(const char *path, int flags)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	int fd, code;

	if (!memccpy(address.sun_path, path, '\0', sizeof(address.sun_path)))
		return -ENAMETOOLONG;
	fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | flags, 0);
	if (fd < 0)
		return -errno;
	if (connect(fd, (const struct sockaddr *)&address, sizeof(address)) == 0)
		return fd;
	code = errno;
	close(fd);
	return -code;
}

static int remove_stale(const struct sockaddr_un *address)
{
	const char *path = address->sun_path;
	struct stat status;
	int fd, code;

	if (lstat(path, &status) == 0 && !S_ISSOCK(status.st_mode))
		return log_failure(
			"cannot listen at %s: it exists and is not a socket; remove it or pass --socket",
			path);
	fd = listener_connect(path, SOCK_NONBLOCK);
	code = fd < 0 ? -fd : 0;
	if (fd >= 0)
		close(fd);
	if (code == 0 || code == EAGAIN)
		return log_failure("another daemon is already listening at %s; stop it or pass --socket",
				   path);
	errno = code;
	if (code != ENOENT && (code != ECONNREFUSED || unlink(path) < 0))
		return log_failure("cannot replace the socket %s: %m", path);
	return 0;
}

static int bind_path(const char *path, struct listener *listener)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	int fd, result;

	if (!memccpy(address.sun_path, path, '\0', sizeof(address.sun_path)))
		return log_failure("cannot listen at %s: a socket's path is at most %zu bytes", path,
				   sizeof(address.sun_path) - 1);
	fd = socket(AF_UNIX, SOCKET_FLAGS, 0);
	if (fd < 0)
		return log_failure("cannot make a socket: %m");
	result = bind_for_all(fd, &address);
	if (result < 0 && errno == EADDRINUSE) {
		if (remove_stale(&address) < 0) {
			close(fd);
			return -1;
		}
		result = bind_for_all(fd, &address);
	}
	if (result < 0 || listen(fd, SOMAXCONN) < 0 || lstat(path, &listener->made) < 0) {
		log_error("cannot listen at %s: %m; %s", path,
			  geteuid() ? "run as root or pass another --socket" : "pass another --socket");
		close(fd);
		return -1;
	}
	listener->fd = fd;
	listener->path = path;
	return 0;
}

int listener_open(const struct keeper_options *options, struct listener *listener)
{
	/* LISTEN_FDS stays set, so that the keeper finds the socket again after a full restart. */
	int given = options->private ? 1 : sd_listen_fds(false);

	if (given > 1)
		return log_failure("systemd passed %d sockets; the socket unit must have one ListenStream=",
				   given);
	return given == 1 ? take_given(listener) : bind_path(options->socket, listener);
}

void listener_close(struct listener *listener)
{
	struct stat status;

	if (listener->fd < 0)
		return;
	if (listener->path && lstat(listener->path, &status) == 0 && status.st_dev == listener->made.st_dev &&
	    status.st_ino == listener->made.st_ino)
		unlink(listener->path);
	close(listener->fd);
	listener->fd = -1;
}

static int listen_at(const struct addrinfo *place)
{
	int fd = socket(place->ai_family, SOCKET_FLAGS, 0), code;

	if (fd < 0)
		return -errno;
	if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) == 0 &&
	    bind(fd, place->ai_addr, place->ai_addrlen) == 0 && listen(fd, SOMAXCONN) == 0)
		return fd;
	code = errno;
	close(fd);
	return -code;
}

int listener_open_metrics(const char *address)
{
	const struct addrinfo hints = { .ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV };
	const char *colon = strrchr(address, ':'), *port = colon ? colon + 1 : address;
	int length = colon ? (int)(colon - address) : 0, fd = -EADDRNOTAVAIL, code;
	bool bracketed = length >= 2 && address[0] == '[' && address[length - 1] == ']';
	unsigned long number = strtoul(port, NULL, 10);
	char host[NI_MAXHOST] = LOOPBACK;
	struct addrinfo *addresses;

	if (port[strspn(port, "0123456789")] || number < 1 || number > UINT16_MAX)
		return log_failure(
			"--metrics-listen needs PORT or HOST:PORT with a port from 1 to 65535, not \"%s\"",
			address);
	if (length)
		snprintf(host, sizeof(host), "%.*s", length - 2 * bracketed, address + bracketed);
	code = getaddrinfo(host, port, &hints, &addresses);
	if (code)
		return log_failure("cannot serve metrics at %s: %s", address, gai_strerror(code));
	for (const struct addrinfo *place = addresses; place && fd < 0; place = place->ai_next)
		fd = listen_at(place);
	freeaddrinfo(addresses);
	if (fd < 0)
		return log_failure("cannot serve metrics at %s: %s", address, strerror(-fd));
	return fd;
}
