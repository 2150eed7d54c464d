/* Serves one worker's requests, with a thread for each channel. The worker is not trusted. */
#pragma once

#include "privsep/wire.h"

struct requests;
struct held_fds;

/* Adds the worker's ends to `worker_fds`, even if it fails. Until `requests_free`, only its threads may use
 * `held`. `state_fd` is the state directory or -1, and stays the caller's. */
int requests_new(struct held_fds *held, int state_fd, struct wire_fds *worker_fds, struct requests **result);

/* For when the worker is gone. Returns once all its opens and releases are done, so that the next worker
 * sees nothing change behind its back. A thread that hangs in some file system is left to end by itself. */
void requests_free(struct requests *requests);
