/* One worker as the keeper sees it: a process, its control socket and its channels. */
#pragma once

#include "privsep/wire.h"

struct requests;
struct held_fds;

/* What every worker is started with. */
struct worker_process_plan {
	char program[PATH_MAX];
	struct wire_setup setup;
	struct held_fds *held;
	int listen_fd, metrics_fd, state_fd; /* each may be -1, the first only for a check */
};

struct worker_process {
	pid_t pid; /* 0 while there is none */
	int control_fd;
	struct requests *requests;
};

#define WORKER_PROCESS_NONE ((struct worker_process){ .control_fd = -1 })

/* From the main thread only, because the worker dies with the thread that started it. */
int worker_process_start(const struct worker_process_plan *plan, struct worker_process *worker);

/* Takes the next report, if there is one. Never blocks. */
bool worker_process_read_report(struct worker_process *worker, struct wire_report *report);

bool worker_process_is_stopped(const struct worker_process *worker);

/* If it has ended, gives its wait status and leaves WORKER_PROCESS_NONE. Another may then start. */
bool worker_process_reap(struct worker_process *worker, int *status);
