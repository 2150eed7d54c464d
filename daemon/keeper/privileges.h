/* Who the worker is, and how it becomes that. */
#pragma once

#include "privsep/wire.h"

/* Fills in the setup's `owner`, `user`, `group` and `control_group`. */
void privileges_choose(struct wire_setup *setup);

/* The first thing a worker does: takes its setup from the control socket, gives up every privilege, ties its
 * life to the keeper's and attaches host/keeper_client.h. A missing socket becomes -1. Logs why it returns
 * -1. */
int privileges_enter_worker(struct wire_setup *setup, int *listen_fd, int *metrics_fd);
