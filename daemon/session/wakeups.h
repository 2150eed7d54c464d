/* What wakes a session on the event loop: a ring that is filling, a change of its cgroup, a write to a
 * probed file, and a timer. */
#pragma once

#include <stdint.h>

struct tracer;
struct event_base;
struct wakeups;

enum wake_cause {
	WAKE_PASS,
	WAKE_CGROUP,
	WAKE_PROBED_FILE,
};

/* Returns NULL for lack of memory. */
struct wakeups *wakeups_new(struct event_base *base, void (*wake)(void *context, enum wake_cause cause),
			    void *context);
void wakeups_free(struct wakeups *wakeups);

/* Watches what the tracer has that is not watched yet. A change of the cgroup or of a probed file wakes
 * once, until the next call. */
void wakeups_watch(struct wakeups *wakeups, const struct tracer *tracer);

/* Must come before the descriptors are closed. */
void wakeups_unwatch(struct wakeups *wakeups);

/* Wakes after `ns` at the latest. With 0, whatever else is ready has its turn first. */
void wakeups_after(struct wakeups *wakeups, uint64_t ns);
