/* Finds tracefs, and keeps those who close tracepoints out of the way of those who open them.
 *
 * A tracepoint's last close holds a kernel lock for some 50 ms, and every open and every read of a format
 * needs that lock. So openers hold a shared flock on the root of tracefs, which is one inode for all mounts
 * and so for all daemons on the host, and closers wait while anybody holds it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The root, which stays open and is not the caller's, or a negative errno. Where tracefs is not mounted, this
 * is a mount that no other process sees. */
int tracefs_root(void);

/* A burst is a run of opens by one thread, during which it holds the shared flock. It starts zeroed. */
struct tracefs_burst {
	bool active;
	int fd;
	uint64_t ends_ms;
};

/* Begins a burst or prolongs it. */
void tracefs_burst_begin(struct tracefs_burst *burst);
/* Waits for input on `fd` while the burst lasts, and ends the burst when no open has come for a while. */
void tracefs_burst_linger(struct tracefs_burst *burst, int fd);
void tracefs_burst_end(struct tracefs_burst *burst);

/* Whether any thread of any daemon is in a burst. For one thread only. */
bool tracefs_has_openers(void);
