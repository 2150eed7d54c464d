/* Finds the renames that leave no record.
 *
 * The kernel writes a COMM record to the events of the task that renames, not of the one that is renamed. So
 * a session misses a rename by a sibling that it does not trace, and any rename outside its cgroup. Targets
 * that cover whole processes for good miss none, and cost nothing here. */
#pragma once

#include <stdbool.h>

struct engine;

/* Whether nothing announces such a rename, so that names have to be read again and again. */
bool renames_are_polled(const struct engine *engine);
bool renames_are_due(const struct engine *engine);

/* Comes before each pass, and reads a bounded number of names. Returns whether there is more to do at once.
 */
bool renames_look(struct engine *engine);
