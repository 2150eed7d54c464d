/* What a session's `syscall:` events ask of the BPF programs, as the data that steers them. */
#pragma once

#include "pipeline/producer.h"
#include "privsep/syscall_abi.h"

/* Fills in the `calls` and `tests` of a zeroed session. `outputs` has a byte for each of the plan's events.
 * Returns 0 or -ENOMEM. */
int syscall_table_fill(const struct producer_plan *plan, const uint8_t *outputs,
		       struct syscall_session *session);

/* Whether the programs alone decide the event's filter. If not, they let some calls through that the pipeline
 * then drops. */
bool syscall_table_filter_is_exact(const struct producer_plan *plan, uint32_t event);
