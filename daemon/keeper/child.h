/* One worker as the keeper sees it: a process, its control socket and its channels. */
#pragma once

#include "privsep/wire.h"

struct channels;
struct store;

/* What every worker is started with. */
struct child_plan {
	char program[PATH_MAX];
	const char *argument; /* WIRE_WORKER_OPTION and the versions */
	struct wire_setup setup;
	struct store *store;
	int listen_fd, metrics_fd, state_fd; /* each may be -1, the first only for a check */
};

struct child {
	pid_t pid; /* 0 while there is none */
	int control_fd;
	struct channels *channels;
};

#define CHILD_NONE ((struct child){ .control_fd = -1 })

/* From the main thread only, because the worker dies with the thread that started it. */
int child_start(const struct child_plan *plan, struct child *child);

/* Takes the next report, if there is one. Never blocks. */
bool child_read_report(struct child *child, struct wire_report *report);

bool child_is_stopped(const struct child *child);

/* If it has ended, gives its wait status and leaves CHILD_NONE, with the store free for another. */
bool child_reap(struct child *child, int *status);
