/* Finds the events that several snapshots of one recorder share.
 *
 * Each snapshot numbers its lines from 1, so an event is known by its time, CPU, thread and name. That takes
 * 16 bytes for each distinct one, and the recorder's rings bound their number. A zeroed set is empty. */
#pragma once

#include "client/lib/read/line.h"

struct overlap {
	struct overlap_slot *slots;
	size_t slot_count, count;
	struct table cpus;
};

/* Whether another snapshot of the recorder had this line. Both are numbered from 1. */
bool overlap_has(struct overlap *overlap, uint32_t recorder, uint32_t snapshot, const struct line *line);
void overlap_release(struct overlap *overlap);
