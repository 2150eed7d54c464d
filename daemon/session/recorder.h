/* Reads out a flight recorder: a copy of its overwriting rings, as a whole stream.
 *
 * The lines of a snapshot can be a hundred times the size of the rings, so they are made a piece at a time,
 * as fast as the reader takes them. A `struct reading` is one snapshot in progress. Calls that get the tracer
 * block, and need it to themselves. */
#pragma once

#include "session/tracer.h"

/* What a reading needs besides its copies of the rings: a piece, the buffer that fills it, and the losses. */
#define RECORDER_READING_BYTES (UINT64_C(4) << 20)

struct reading;

/* Needs no tracer, and accepts NULL. */
void recorder_close(struct reading *reading);

/* Stores the snapshot of the oldest trigger that waits for one, announces it, and commits. */
void recorder_serve_trigger(struct tracer *tracer);

/* Stores all that the rings of a recorder that has ended hold, as a snapshot of the trigger "shutdown". An
 * ephemeral session stores none. */
void recorder_keep(struct tracer *tracer);

/* Puts the next piece of whole lines in place of the last one, in the file `*fd`, which stays the
 * reading's. The first call copies what the rings hold now into `*reading`, which outlives the session's
 * events, but not its tracer. `*last` says whether the snapshot is complete. */
int recorder_next(struct tracer *tracer, struct reading **reading, int *fd, bool *last, struct error *error);
