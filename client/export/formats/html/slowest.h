/* The slowest waits of each group, unit and bin, with their stacks. The slowest of any selection are among
 * those of its places.
 *
 * Each place also has a floor, the longest wait that it has dropped. The page lists no wait that is shorter
 * than a floor of its selection. So where there is no room, a list is shorter, but never has a hole. */
#pragma once

#include "client/export/formats/html/cells.h"

#define SLOWEST_LISTED 10

/* Zeroed, it is empty. */
struct slowest {
	struct table lists;
	size_t bytes;
};

struct wait {
	uint32_t group, subject;
	int64_t time;
	uint64_t duration;
};

void slowest_add(struct slowest *slowest, const struct line *line, struct wait wait, struct place place);
void slowest_regroup(struct slowest *slowest, const struct regrouping *regrouping);
/* Drops half of the waits, beginning with those that have the most slower ones in their place. False if there
 * are none. */
bool slowest_prune(struct slowest *slowest);

/* A JSON object of `strings`, `floors` and `waits`. Each floor is a group, unit, column and duration. Each
 * wait has these too, and then its subject, its time since `origin`, its pid, and the strings of its task,
 * object, result and stack. */
void slowest_write(const struct slowest *slowest, FILE *file, int64_t first_bin, int64_t origin);
void slowest_release(struct slowest *slowest);
