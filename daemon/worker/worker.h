/* The unprivileged process that runs the loop. */
#pragma once

#include "durable/layout.h"

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct keeper_program;

struct worker_options {
	int listen_fd;
	int metrics_fd; /* a listening TCP socket, or -1 */
	pid_t keeper_pid;
	const struct keeper_program *keeper_program;
	uid_t owner;		/* who started the daemon */
	gid_t control_group;	/* the group `perfstream`, or -1 */
	const char *config_dir; /* for messages; NULL in a private daemon */
	uint64_t memory_budget; /* for all rings, backlogs and tables */
	uint64_t descriptor_limit;
	uint64_t locked_limit; /* the keeper's RLIMIT_MEMLOCK, for messages */
	unsigned int restarts; /* how many workers this keeper had before */
	bool after_crash;      /* the last one died of its own fault: not of SIGKILL or SIGTERM */
	bool reloaded;	       /* a reload was asked for since a worker was last ready */
};

/* Serves until a signal, and returns the exit status. SIGTERM ends the daemon: rings are drained and streams
 * flushed. SIGUSR1 makes way for another worker at once, leaving the sessions to it. */
int worker_run(const struct worker_options *options);

/* Checks the session files for `perfstreamd --check`, and returns the exit status. `listen_fd` is then a
 * connection to the daemon whose verdict counts, or -1. `has_state_dir` says whether a daemon with the same
 * options would have one. */
int worker_check(const struct worker_options *options, bool has_state_dir);
