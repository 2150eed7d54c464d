/* The command that a trace runs. It is forked at once, and executes only when its events are open. */
#pragma once

#include "proto/error.h"

#include <stdbool.h>
#include <sys/types.h>

/* All zero stands for no command. */
struct traced_command {
	pid_t pid; /* 0 once it has been collected */
	int gate;
	int status;	 /* as a shell reports it */
	bool terminated; /* by us */
};

struct command_setup {
	char **words;
	bool output_to_stderr;
	/* Puts a process between us and the command, which adopts the orphans among its descendants. That
	 * process stands for the command here: it passes signals on, and exits with the command's status once
	 * all descendants have ended. */
	bool adopts_orphans;
};

/* Call it before changing any signal's handling, which the command would inherit. */
int traced_command_fork(struct traced_command *child, const struct command_setup *setup, struct error *error);

/* Lets it execute, or with `run` false makes it exit. Returns false unless the command now runs; the child
 * says why itself, and exits with 126 or 127. */
bool traced_command_release(struct traced_command *child, bool run);

void traced_command_signal(struct traced_command *child, int number);
/* Sends SIGTERM. If that is what ends it, its status is 0. */
void traced_command_terminate(struct traced_command *child);

/* Collects it if it has exited. Returns whether it still runs. */
bool traced_command_runs(struct traced_command *child);
