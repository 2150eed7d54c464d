/* The privileged process, from start to exit. */
#pragma once

struct keeper_options;

/* Serves until it is stopped. Returns the exit status. */
int keeper_run(const struct keeper_options *options);

/* `perfstreamd --check`: runs one worker, which does the checking without privileges. Returns the exit
 * status. */
int keeper_check(const struct keeper_options *options);
