/* Builds the parts of a tracer, the same way for a new session and for one that another worker left. The
 * steps come in the order below, and `tracer_free` undoes any number of them. */
#pragma once

#include "session/tracer.h"

/* Returns NULL for lack of memory. */
struct tracer *tracer_new(const struct session_host *host, uint32_t number);

int tracer_load_spec(struct tracer *tracer, const char *text, struct error *error);

/* Everything that follows from the spec and the defs alone. */
int tracer_load_events(struct tracer *tracer, const struct sampling *sampling, struct error *error);
int tracer_load_target(struct tracer *tracer, const bool *was_wide, struct error *error);

/* The size of the durable memory. It takes `state` because it is needed before the tracer has its own. */
size_t tracer_durable_size(const struct tracer *tracer, const struct tracer_state *state);

/* Makes the backlog, the pipeline, the capture, the producers and the drain. It opens no event. */
int tracer_build(struct tracer *tracer, int backlog_fd, struct error *error);
