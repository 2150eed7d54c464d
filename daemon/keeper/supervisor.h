/* The keeper's loop: keeps one worker alive, replaces it on SIGHUP, and keeps systemd informed. */
#pragma once

struct worker_process_plan;

enum supervisor_outcome {
	SUPERVISOR_STOPPED,
	SUPERVISOR_FAILED,  /* the reason has been logged */
	SUPERVISOR_RESTART, /* after an upgrade, the new worker cannot take over the running sessions */
};

/* Before any thread starts. */
void supervisor_block_signals(void);

/* Returns with no worker left. A private daemon also stops at the end of input on `lifeline_fd`, a pipe
 * from the client that started it. Other daemons pass -1. */
enum supervisor_outcome supervisor_run(struct worker_process_plan *plan, int lifeline_fd);

/* Runs one worker to its end, and kills it on a signal. Returns EXIT_SUCCESS only if the worker did. */
int supervisor_run_once(const struct worker_process_plan *plan);
