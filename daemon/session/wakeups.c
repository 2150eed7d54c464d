#include "session/wakeups.h"

#include "base/clock.h"
#include "host/cgroup_watch.h"
#include "session/probe_alarms.h"
#include "session/tracer.h"

#include <event2/event.h>
#include <stdlib.h>

struct wakeups {
	struct event_base *base;
	void (*wake)(void *context, enum wake_cause cause);
	void *context;
	struct event *timer, *cgroup, *probed_file;
	uint64_t due;	      /* of the timer, or 0 */
	struct event **rings; /* NULL for one that is not drained */
	size_t ring_count;
	bool resting; /* some of `rings` wait to be added again */
};

static void on_ring(evutil_socket_t fd, short what, void *context)
{
	(void)fd, (void)what;
	/* However many rings are ready, the session gets one pass in a turn of the loop. */
	wakeups_after(context, 0);
}

/* With stacks, the side-band ring wakes for every record, and one exec makes half a dozen. So after a wakeup
 * that ring is not watched until the next pass. */
static void on_eager_side_band(evutil_socket_t fd, short what, void *context)
{
	struct wakeups *wakeups = context;

	(void)fd, (void)what;
	wakeups->resting = true;
	wakeups_after(wakeups, 4 * NS_PER_MS);
}

static void on_timer(evutil_socket_t fd, short what, void *context)
{
	struct wakeups *wakeups = context;

	(void)fd, (void)what;
	wakeups->due = 0;
	for (size_t i = 0; wakeups->resting && i < wakeups->ring_count; i++)
		if (wakeups->rings[i])
			event_add(wakeups->rings[i], NULL);
	wakeups->resting = false;
	wakeups->wake(wakeups->context, WAKE_PASS);
}

static void on_cgroup(evutil_socket_t fd, short what, void *context)
{
	struct wakeups *wakeups = context;

	(void)fd, (void)what;
	wakeups->wake(wakeups->context, WAKE_CGROUP);
}

static void on_probed_file(evutil_socket_t fd, short what, void *context)
{
	struct wakeups *wakeups = context;

	(void)fd, (void)what;
	wakeups->wake(wakeups->context, WAKE_PROBED_FILE);
}

struct wakeups *wakeups_new(struct event_base *base, void (*wake)(void *context, enum wake_cause cause),
			    void *context)
{
	struct wakeups *wakeups = calloc(1, sizeof(*wakeups));

	if (!wakeups)
		return NULL;
	*wakeups = (struct wakeups){ base, wake, context, evtimer_new(base, on_timer, wakeups) };
	if (wakeups->timer)
		return wakeups;
	free(wakeups);
	return NULL;
}

void wakeups_unwatch(struct wakeups *wakeups)
{
	for (size_t i = 0; i < wakeups->ring_count; i++)
		if (wakeups->rings[i])
			event_free(wakeups->rings[i]);
	free(wakeups->rings);
	if (wakeups->cgroup)
		event_free(wakeups->cgroup);
	if (wakeups->probed_file)
		event_free(wakeups->probed_file);
	wakeups->rings = NULL;
	wakeups->ring_count = 0;
	wakeups->cgroup = wakeups->probed_file = NULL;
}

void wakeups_free(struct wakeups *wakeups)
{
	wakeups_unwatch(wakeups);
	event_free(wakeups->timer);
	free(wakeups);
}

/* A ring that cannot be watched is still drained at every tick. */
void wakeups_watch(struct wakeups *wakeups, const struct tracer *tracer)
{
	size_t count = capture_ring_count(tracer->capture);
	struct event **rings = reallocarray(wakeups->rings, count + 1, sizeof(struct event *));

	wakeups->rings = rings ? rings : wakeups->rings;
	for (; rings && wakeups->ring_count < count; wakeups->ring_count++) {
		const struct capture_ring *ring = capture_ring_at(tracer->capture, wakeups->ring_count);
		bool eager = ring->kind == RING_SIDE_BAND && tracer->pipeline.stacks;
		struct event *event = NULL;

		if (ring->kind != RING_RECORDER)
			event = event_new(wakeups->base, ring->fd, EV_READ | (eager ? 0 : EV_PERSIST),
					  eager ? on_eager_side_band : on_ring, wakeups);
		if (event)
			event_add(event, NULL);
		rings[wakeups->ring_count] = event;
	}
	if (!wakeups->cgroup && tracer->cgroup_target)
		wakeups->cgroup = event_new(wakeups->base, cgroup_watch_fd(tracer->cgroup_target), EV_READ,
					    on_cgroup, wakeups);
	if (wakeups->cgroup)
		event_add(wakeups->cgroup, NULL);
	if (!wakeups->probed_file && tracer->probe_alarms && probe_alarms_fd(tracer->probe_alarms) >= 0)
		wakeups->probed_file = event_new(wakeups->base, probe_alarms_fd(tracer->probe_alarms),
						 EV_READ, on_probed_file, wakeups);
	if (wakeups->probed_file)
		event_add(wakeups->probed_file, NULL);
}

void wakeups_after(struct wakeups *wakeups, uint64_t ns)
{
	uint64_t due = ns ? clock_now() + ns : 1;
	struct timeval delay = timeval_of(ns);

	if (wakeups->due && wakeups->due <= due)
		return;
	wakeups->due = due;
	evtimer_add(wakeups->timer, &delay);
}
