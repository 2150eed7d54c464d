/* The privileged process, from start to exit. */
#pragma once

struct options;

/* Workers are this program, run again with `worker_argument`. Returns the exit status. */
int keeper_run(const struct options *options, const char *worker_argument);
