/* The command that a trace runs. It is forked at once, and executes only when its events are open. */
#pragma once

#include "proto/error.h"

#include <stdbool.h>
#include <sys/types.h>

/* All zero stands for no command. */
struct child {
	pid_t pid; /* 0 once it has been collected */
	int gate;
	int status;	 /* as a shell reports it */
	bool terminated; /* by us */
};

/* Call it before changing any signal's handling, which the command would inherit. */
int child_fork(struct child *child, char **words, bool output_to_stderr, struct error *error);

/* Lets it execute, or with `run` false makes it exit. Returns false unless the command now runs; the child
 * says why itself, and exits with 126 or 127. */
bool child_release(struct child *child, bool run);

void child_signal(struct child *child, int number);
/* Sends SIGTERM. If that is what ends it, its status is 0. */
void child_terminate(struct child *child);

/* Collects it if it has exited. Returns whether it still runs. */
bool child_runs(struct child *child);
