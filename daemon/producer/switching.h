/* Enables or disables a session's events, on every task that has inherited them.
 *
 * The kernel switches an event and all its inherited copies under one lock. But a fork reads the state of the
 * parent's copy before it takes that lock, so the child can get the old state, and pass it on to its own
 * children. A task that may have the old state is a suspect. The events are switched again and again, until
 * no suspect has forked during an attempt.
 *
 * The old state can also reach a sibling: in a context switch between two tasks that inherited the same
 * events, the kernel saves time by swapping their sets of events. It does not do so for a task that also has
 * an event of its own, nor for that task's new children. So each attempt after the first opens a dummy event,
 * a pin, on every suspect. */
#pragma once

#include "producer/producers.h"

struct switching;

/* Notes which tasks have the events. Call it while no pass runs. Returns NULL for lack of memory. */
struct switching *switching_prepare(const struct producers *producers);

/* Switches, and frees `switching`, which may be NULL. It blocks, and may run beside a pass. Returns false
 * where some task may still have the old state. */
bool switching_run(struct switching *switching, const struct producers *producers, bool enabled);

/* Writes the `lost` line for a start or a resume that could not make sure of every task. */
void switching_report_unsure(const struct producers *producers);
