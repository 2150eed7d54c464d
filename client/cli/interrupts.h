/* Turns signals, key presses and a closed output into one readable descriptor. A subscription takes it as its
 * `wake_fd`, so any of them ends a wait for the stream. */
#pragma once

#include "proto/error.h"

#include <stdbool.h>

enum interrupt_cause {
	INTERRUPT_QUIT =
		1 << 0, /* SIGINT, SIGTERM, or SIGHUP unless it means INTERRUPT_REOPEN or is ignored */
	INTERRUPT_REOPEN = 1 << 1, /* SIGHUP */
	INTERRUPT_CHILD = 1 << 2,
	INTERRUPT_RESIZE = 1 << 3, /* also on SIGCONT, since the screen must be redrawn */
	INTERRUPT_SUSPEND = 1 << 4,
	INTERRUPT_INPUT = 1 << 5,
	INTERRUPT_OUTPUT_CLOSED = 1 << 6,
};

struct interrupts {
	unsigned causes;
	/* With INTERRUPT_QUIT, the signal to pass on to the traced command. It is 0 after Ctrl-C, which the
	 * terminal has sent to the command too. */
	int relay;
};

/* Starts watching for `causes`, and returns the descriptor. The first `patience` requests to quit are
 * reported. The next one kills the process, wherever it is stuck. */
int interrupts_start(unsigned causes, int patience, struct error *error);

/* Adds INTERRUPT_INPUT for standard input. Call it after connecting, because ssh may ask for a passphrase. */
void interrupts_watch_input(void);
/* Adds INTERRUPT_OUTPUT_CLOSED for a pipe, whose reader may leave while there is nothing to write. */
void interrupts_watch_output(int fd);

/* What has happened since the last call; waits for something up to the timeout (for ever if negative). */
struct interrupts interrupts_take(int timeout_ms);
