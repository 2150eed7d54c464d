/* Serves one worker's requests, with a thread for each channel. The worker is not trusted. */
#pragma once

#include "privsep/wire.h"

struct channels;
struct store;

/* Adds the worker's ends to `worker_fds`, even if it fails. Until `channels_free`, the store is theirs alone.
 * `state_fd` is the state directory or -1, and stays the caller's. */
int channels_new(struct store *store, int state_fd, struct wire_fds *worker_fds, struct channels **result);

/* For when the worker is gone. Returns once all that it asked of the store is done, so that the next worker
 * sees nothing change behind its back. A thread that hangs in some file system is left to end by itself. */
void channels_free(struct channels *channels);
