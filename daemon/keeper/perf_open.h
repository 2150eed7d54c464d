/* Checks a worker's request for a perf event or for shared memory, and adds what it makes to `held`. */
#pragma once

#include "privsep/wire.h"

struct held_fds;

/* `cgroup_fd` is -1 or stays the caller's. `item->fd` belongs to `held`. */
int perf_open_event(struct held_fds *held, const struct wire_request *request, int cgroup_fd,
		    struct keeper_item *item, enum keeper_step *step);

int perf_open_memory(struct held_fds *held, const struct wire_request *request, struct keeper_item *item);
