/* Finds the renames that leave no record.
 *
 * The kernel writes a COMM record to the events of the task that renames, not of the one that is renamed. So
 * a session misses a rename by a sibling that it does not trace, and any rename outside its cgroup. Targets
 * that cover whole processes for good miss none, and cost nothing here. */
#pragma once

#include <stdbool.h>

struct tracer;

/* Whether such a rename can happen at any time, so that names have to be polled from /proc. */
bool renames_are_polled(const struct tracer *tracer);
bool renames_are_due(const struct tracer *tracer);

/* Before each pass, reads a bounded number of names. Returns whether there is more to do at once. */
bool renames_look(struct tracer *tracer);
