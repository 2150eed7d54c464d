/* What `trace` and `stat` share: copies an ephemeral session to the output, around a command, if any. */
#pragma once

#include "client/cli/spec_draft.h"

/* Returns the exit status. */
int run_trace(struct spec_draft *draft);
