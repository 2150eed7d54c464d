/* Opens a session whose recipes this host may be able to run only in part. */
#pragma once

#include "session/request.h"

struct tracer;

/* As `tracer_open`. If that fails for something that the kernel or the daemon lacks, each recipe is rehearsed
 * alone, and `request->spec` is replaced by one without those that fail. */
int trial_open(const struct session_host *host, uint32_t number, struct session_request *request,
	       struct tracer **tracer, uint64_t *lacking, struct error *error);
