/* Enables or disables a session's events, on every task that has inherited them.
 *
 * The kernel switches an event and all its inherited copies under one lock. But a fork reads the state of the
 * parent's copy before it takes that lock, so the child can get the old state, and hand it on in turn. The
 * events are therefore switched again until a round is known to have overlapped no fork by a task that still
 * had the old state.
 *
 * The old state can also move sideways: in a context switch between two tasks with the same inherited events,
 * the kernel swaps their sets instead of switching them. A task that has an event of its own is exempt, and
 * so are the children that it has meanwhile. So each round but the first pins its tasks with a dummy event.
 */
#pragma once

#include "session/engine.h"

struct switching;

/* Notes which tasks have the events. Call it while no pass runs. Returns NULL for lack of memory. */
struct switching *switching_prepare(const struct engine *engine);

/* Switches, and frees `switching`, which may be NULL. It blocks, and may run beside a pass. Returns false
 * where some task may still have the old state. */
bool switching_run(struct switching *switching, const struct engine *engine, bool enabled);

/* Writes the `lost` line for a start or a resume that could not make sure of every task. */
void switching_report_unsure(struct engine *engine);
