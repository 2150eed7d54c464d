/* Gathers signals, a closed output and key presses behind one descriptor, for the waits of a subscription. */
#pragma once

#include "proto/error.h"

#include <stdbool.h>

enum wake_cause {
	WAKE_QUIT = 1 << 0,   /* SIGINT, SIGTERM, or SIGHUP unless it means WAKE_REOPEN or is ignored */
	WAKE_REOPEN = 1 << 1, /* SIGHUP */
	WAKE_CHILD = 1 << 2,
	WAKE_RESIZE = 1 << 3, /* also after a suspension */
	WAKE_SUSPEND = 1 << 4,
	WAKE_INPUT = 1 << 5,
	WAKE_OUTPUT_CLOSED = 1 << 6,
};

struct wake_news {
	unsigned causes;
	/* With WAKE_QUIT, the signal to pass on to a command: 0 if the terminal has sent it there too. */
	int relay;
};

/* Starts watching for `causes`, and returns the descriptor. After `patience` requests to quit, the next one
 * ends the process at once, wherever it is stuck. */
int wake_start(unsigned causes, int patience, struct error *error);

/* Adds WAKE_INPUT for standard input. Not before connecting, when ssh may ask for a passphrase. */
void wake_watch_input(void);
/* Adds WAKE_OUTPUT_CLOSED for a pipe, whose reader may leave while there is nothing to write. */
void wake_watch_output(int fd);

/* What has happened since the last call; waits for something up to the timeout (for ever if negative). */
struct wake_news wake_take(int timeout_ms);
