/* The listening sockets. The keeper holds them, so that clients queue up while the worker is replaced.
 * Failures are logged here. */
#pragma once

#include "keeper/options.h"

#include <sys/stat.h>

struct listener {
	int fd;
	const char *path; /* NULL where the socket was handed to us */
	struct stat made;
};

/* Takes the socket of a private daemon, or systemd's, or binds one. It is non-blocking. Returns 0 or -1. */
int listener_open(const struct keeper_options *options, struct listener *listener);

/* Connects to the daemon that listens at `path`. `flags` is 0 or SOCK_NONBLOCK. Returns the descriptor or a
 * negative errno, and logs nothing. */
int listener_connect(const char *path, int flags);

/* Removes the socket's file, if it is still the one that we made. */
void listener_close(struct listener *listener);

/* Returns a non-blocking TCP socket that listens at "PORT", "HOST:PORT" or "[HOST]:PORT", or -1. */
int listener_open_metrics(const char *address);
