/* What `trace` and `stat` share: copies an ephemeral session to the output, around a command if one is given.
 */
#pragma once

#include "client/cli/spec_from_flags.h"

/* Returns the exit status. */
int tracing_run(struct draft *draft);
