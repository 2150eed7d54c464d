/* Checks a worker's request for a perf event or for shared memory, and makes it in the store. */
#pragma once

#include "privsep/wire.h"

struct held_fds;

/* `cgroup_fd` is -1 or stays the caller's. `item->fd` stays the store's. */
int events_open(struct held_fds *store, const struct wire_request *request, int cgroup_fd,
		struct keeper_item *item, enum keeper_step *step);

int events_create_memory(struct held_fds *store, const struct wire_request *request,
			 struct keeper_item *item);
