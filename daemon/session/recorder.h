/* Reads out a flight recorder: its overwriting rings, as a whole stream in a file. Both calls block, and need
 * the engine to themselves. */
#pragma once

#include "session/engine.h"

/* Returns a descriptor of everything that the rings hold now. */
int recorder_snapshot(struct engine *engine, struct error *error);

/* Stores the snapshot of the oldest trigger that waits for one, announces it, and commits. */
void recorder_serve_trigger(struct engine *engine);
