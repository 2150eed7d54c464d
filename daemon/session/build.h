/* Builds the parts of an engine, the same way for a new session and for one that another worker left. The
 * steps come in the order below, and `engine_free` undoes any number of them. */
#pragma once

#include "session/engine.h"

/* Returns NULL for lack of memory. */
struct engine *engine_new(const struct engine_host *host, uint32_t number);

int stages_load_spec(struct engine *engine, const char *text, struct error *error);

/* Everything that follows from the spec and the defs alone. */
int stages_load_events(struct engine *engine, const struct sampling *sampling, struct error *error);
int stages_load_target(struct engine *engine, const bool *was_wide, struct error *error);

/* For both, `state` need not be in durable memory yet. */
size_t stages_durable_size(const struct engine *engine, const struct engine_state *state);
uint64_t stages_memory(const struct engine *engine, const struct engine_state *state,
		       const struct cpu_set *cpus);

/* Takes the parts of durable memory that follow the defs. */
int stages_build(struct engine *engine, int backlog_fd, struct error *error);
