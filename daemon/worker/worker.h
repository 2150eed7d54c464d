/* The worker's event loop, from start to exit. */
#pragma once

struct wire_setup;

/* Serves until a signal, and returns the exit status. SIGTERM ends the daemon: rings are drained and streams
 * flushed. SIGUSR1 makes way for another worker at once, leaving the sessions to it. `metrics_fd` is a
 * listening TCP socket, or -1.
 *
 * With `setup->check` it only checks the session files, for `perfstreamd --check`. `listen_fd` is then a
 * connection to the daemon whose verdict counts, or -1. */
int worker_run(const struct wire_setup *setup, int listen_fd, int metrics_fd);
