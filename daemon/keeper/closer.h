/* Closes perf events and removes probes on a thread of its own.
 *
 * Closing the last event on a tracepoint takes tens of milliseconds, and any other close is quick. So one
 * event of each tracepoint is closed last, and when nobody is opening events; see privsep/tracefs.h. Safe
 * from any thread. */
#pragma once

#include "keeper/probes.h"

struct closer;

int closer_new(struct closer **result);
/* Waits until everything is closed. */
void closer_free(struct closer *closer);

/* Takes `fd`. `tracepoint` is the event's id in tracefs, or 0 for another kind of event. */
void closer_add_event(struct closer *closer, int fd, uint16_t tracepoint);

/* Removes it after the events that were added before. */
void closer_add_probe(struct closer *closer, struct tracefs_probe probe);

/* Stops giving way to openers until all that is left has been closed. It does not wait. */
void closer_rush(struct closer *closer);

/* Stops giving way to openers, and waits until at most `most` descriptors and probes are left. */
void closer_make_room(struct closer *closer, size_t most);

/* Waits up to a second for everything to be closed, and says whether it is. */
bool closer_wait(struct closer *closer);
