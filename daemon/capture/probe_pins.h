/* Keeps user probes working in the tasks that inherit them.
 *
 * The kernel puts a probe's breakpoint into a process only while an event exists that was made for one of its
 * tasks. But in a context switch between two tasks that inherited the same events, it swaps their sets of
 * events. When one of the two exits, the other's events go with it, and the other loses its breakpoints.
 *
 * A pin is a dummy event that prevents the swap. From Linux 6.12 on, one that is inherited and has
 * PERF_SAMPLE_READ does that for all descendants. Older kernels refuse it. There the pin is not inherited,
 * and protects its thread and the tasks that this thread starts itself. */
#pragma once

#include "capture/capture.h"

struct record;

/* Pins a thread, if the session is starting and has user probes that the thread's children will inherit.
 * Returns 0 or a negative errno. */
int probe_pin_open(struct capture *capture, const struct producer_target *target);

/* Whether the task that a FORK record announces may lose its breakpoints, or make its parent lose them. */
bool probe_pins_miss(const struct capture *capture, const struct record *fork);
