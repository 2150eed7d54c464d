/* The privileged process, from start to exit. */
#pragma once

struct options;

/* Workers are this program, run again with `worker_argument`. Returns the exit status. */
int keeper_run(const struct options *options, const char *worker_argument);

/* `perfstreamd --check`: runs one worker, which does the checking without privileges. Returns the exit
 * status. */
int keeper_check(const struct options *options, const char *worker_argument);
