#include "capture/capture_internal.h"

#include "catalog/attrs.h"
#include "durable/durable.h"
#include "proto/spec.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <unistd.h>

DURABLE_LAYOUT(DURABLE_CAPTURE, struct capture_state);
DURABLE_LAYOUT(DURABLE_KEEPER_TAGS, enum ring_kind);

size_t capture_durable_size(void)
{
	return sizeof(struct capture_state);
}

struct capture *capture_new(const struct capture_setup *setup)
{
	struct capture_state *state = durable_part(setup->plan->durable, DURABLE_CAPTURE, sizeof(*state));
	struct capture *capture = state ? calloc(1, sizeof(*capture)) : NULL;

	if (!capture || id_table_reset(&capture->ids, 0) < 0) {
		free(capture);
		return NULL;
	}
	capture->setup = *setup;
	capture->plan = setup->plan;
	capture->events.session = setup->plan->session;
	capture->state = state;
	return capture;
}

void capture_free(struct capture *capture)
{
	if (!capture)
		return;
	for (size_t i = 0; i < capture->ring_count; i++) {
		ring_unmap(&capture->rings[i]->ring);
		free(capture->rings[i]);
	}
	event_table_free(&capture->events);
	id_table_release(&capture->ids);
	free(capture->rings);
	free(capture);
}

static bool event_is(const void *wanted, const struct open_event *event)
{
	return event == wanted;
}

int capture_map_ring(struct capture *capture)
{
	const struct open_event *event = event_table_last(&capture->events);
	struct capture_ring **rings = reallocarray(capture->rings, capture->ring_count + 1, sizeof(void *)),
			    *ring;
	enum ring_kind kind = event->tag.ring_kind;
	int result;

	capture->rings = rings ? rings : capture->rings;
	ring = rings ? calloc(1, sizeof(*ring)) : NULL;
	result = ring ? ring_map(event->fd, capture->setup.ring_bytes[kind], kind == RING_RECORDER,
				 &ring->ring)
		      : -ENOMEM;
	if (result < 0) {
		free(ring);
		event_table_close(&capture->events, event_is, event);
		return result;
	}
	ring->state = &capture->state->ring_states[event->tag.cpu][kind];
	ring->kind = kind;
	ring->fd = event->fd;
	ring->cpu = event->tag.cpu;
	rings[capture->ring_count++] = capture->by_cpu[ring->cpu][kind] = ring;
	return 0;
}

/* PROBED_ACTIVE for all but a user probe. */
static enum probed_state event_file_state(const struct capture *capture, const struct event_tag *tag)
{
	const struct event_def *defs = capture->plan->defs;

	if (tag->role != HELD_EVENT || tag->event == SIDE_BAND_EVENT || !defs[tag->event].has_files)
		return PROBED_ACTIVE;
	return defs[tag->event].files[tag->file].state;
}

static bool event_is_current(const struct capture *capture, const struct event_tag *tag)
{
	enum probed_state file = event_file_state(capture, tag);

	if (tag->role == HELD_BRIEFLY || (file != PROBED_ACTIVE && file != PROBED_CLOSING))
		return false;
	return tag->role == HELD_RING || tag->generation == capture->state->generations[tag->cpu + 1];
}

static bool event_is_replaced(const struct capture *capture, const struct event_tag *tag,
			      const struct cpu_set *cpus)
{
	return event_is_current(capture, tag) &&
	       (cpu_set_has(cpus, tag->cpu) || event_file_state(capture, tag) == PROBED_CLOSING);
}

int capture_adopt(struct capture *capture, const struct keeper_item *item)
{
	int result = event_table_adopt(&capture->events, item);

	return result == 0 && item->tag.words[0] == HELD_RING ? capture_map_ring(capture) : result;
}

static const struct traced_event *traced_event_at(const struct capture *capture, uint32_t index)
{
	return index == SIDE_BAND_EVENT ? capture->setup.side_band : capture->plan->events[index];
}

/* NULL for an event that writes to no ring. */
static struct capture_ring *event_ring(const struct capture *capture, const struct open_event *event)
{
	if (event->tag.role != HELD_EVENT || event->tag.ring_kind == RING_KINDS)
		return NULL;
	return capture->by_cpu[event->tag.cpu][event->tag.ring_kind];
}

/* One of the events that the spec names, and not a ring's owner, a watch or the side-band. */
static bool event_is_producers(const struct open_event *event)
{
	return event->tag.role == HELD_EVENT && event->tag.event != SIDE_BAND_EVENT;
}

static void event_retire(struct capture *capture, const struct open_event *event)
{
	struct capture_state *state = capture->state;
	struct retired *retired = &state->retired[state->retired_count % RETIRED_MAX];
	struct capture_ring *ring = event_ring(capture, event);
	uint64_t lost;

	if (!ring)
		return;
	/* Only `retired_count` is in the undo log. The slots of many events could overflow the log. */
	*retired = (struct retired){ event->id, event->tag.event };
	state->retired_count++;
	if (sampling_read_lost(event->fd, &traced_event_at(capture, event->tag.event)->attr, &lost))
		ring->state->closed += lost;
}

void capture_keep(struct capture *capture, const struct cpu_set *cpus)
{
	struct capture_state *state = capture->state;

	durable_touch(capture->plan->durable, &state->retired_count, sizeof(state->retired_count));
	durable_touch(capture->plan->durable, state->generations, sizeof(state->generations));
	for (size_t i = 0; i < capture->ring_count; i++)
		durable_touch(capture->plan->durable, capture->rings[i]->state, sizeof(struct ring_state));
	EVENT_TABLE_FOR_EACH(event, &capture->events)
		if (event_is_replaced(capture, &event->tag, cpus))
			event_retire(capture, event);
	/* Events that follow a thread to any CPU are never replaced. */
	state->generations[0] = 1;
	for (int cpu = -1; (cpu = cpu_set_next(cpus, cpu)) >= 0;)
		state->generations[cpu + 1]++;
}

struct thread_choice {
	const struct capture *capture;
	int32_t tid;
};

static bool event_is_threads_candidate(const void *context, const struct open_event *event)
{
	const struct thread_choice *choice = context;

	return event_is_producers(event) && event->tag.tid == choice->tid &&
	       !event_is_current(choice->capture, &event->tag);
}

void capture_close_thread(struct capture *capture, int32_t tid)
{
	event_table_close(&capture->events, event_is_threads_candidate,
			  &(struct thread_choice){ capture, tid });
}

static bool event_is_stale(const void *capture, const struct open_event *event)
{
	return !event_is_current(capture, &event->tag);
}

int capture_close_stale(struct capture *capture)
{
	event_table_close(&capture->events, event_is_stale, capture);
	return capture_index(capture);
}

int capture_index(struct capture *capture)
{
	size_t retired_count = MIN(capture->state->retired_count, RETIRED_MAX);
	int result = id_table_reset(&capture->ids, capture->events.count + retired_count);

	capture->first_running = 0;
	for (size_t i = 0; i < capture->ring_count; i++)
		capture->rings[i]->first_event = 0;
	for (size_t i = 0; i < retired_count && result == 0; i++) {
		const struct retired *retired = &capture->state->retired[i];

		id_table_put(&capture->ids,
			     (struct id_entry){ retired->id, traced_event_at(capture, retired->event), 0 });
	}
	EVENT_TABLE_FOR_EACH(event, &capture->events) {
		struct capture_ring *ring = event_ring(capture, event);

		if (!ring)
			continue;
		event->next_in_ring = ring->first_event;
		ring->first_event = (size_t)(event - capture->events.items) + 1;
		if (result == 0)
			id_table_put(&capture->ids,
				     (struct id_entry){ event->id, traced_event_at(capture, event->tag.event),
							event->tag.tid });
	}
	return result;
}

const struct id_table *capture_ids(const struct capture *capture)
{
	return &capture->ids;
}

const struct event_table *capture_events(const struct capture *capture)
{
	return &capture->events;
}

bool capture_is_starting(const struct capture *capture)
{
	return !capture->state->generations[0];
}

bool capture_has_ring(const struct capture *capture, int cpu, enum ring_kind kind)
{
	return capture->by_cpu[cpu][kind] != NULL;
}

uint64_t capture_ring_bytes(const struct capture *capture, enum ring_kind kind)
{
	return capture->setup.ring_bytes[kind];
}

enum ring_kind capture_tracepoint_ring(const struct capture *capture)
{
	return capture->setup.ring_bytes[RING_TRACEPOINTS] ? RING_TRACEPOINTS : RING_SAMPLES;
}

size_t capture_ring_count(const struct capture *capture)
{
	return capture->ring_count;
}

struct capture_ring *capture_ring_at(const struct capture *capture, size_t index)
{
	return capture->rings[index];
}

bool capture_is_filling(const struct capture *capture)
{
	for (size_t i = 0; i < capture->ring_count; i++) {
		const struct ring *ring = &capture->rings[i]->ring;

		if (capture->rings[i]->kind != RING_RECORDER &&
		    ring_head(ring) - ring_tail(ring) > ring->size / 2)
			return true;
	}
	return false;
}

void capture_stop_side_band(const struct capture *capture)
{
	EVENT_TABLE_FOR_EACH(event, &capture->events)
		if (event->tag.role == HELD_EVENT && !event_is_producers(event))
			ioctl(event->fd, PERF_EVENT_IOC_DISABLE, 0);
}

bool capture_read_lost(const struct capture *capture, const struct capture_ring *ring,
		       struct ring_losses *lost)
{
	struct ring_losses sum = { ring->state->closed };
	uint64_t one;

	for (size_t at = ring->first_event; at; at = capture->events.items[at - 1].next_in_ring) {
		const struct open_event *event = &capture->events.items[at - 1];

		if (!sampling_read_lost(event->fd, &traced_event_at(capture, event->tag.event)->attr, &one))
			return false;
		if (event->tag.may_have_copies && ring_kind_streams_samples(ring->kind))
			sum.maybe_repeats += one;
		else
			sum.certain += one;
	}
	*lost = sum;
	return true;
}

void capture_visit(const struct capture *capture, const struct cpu_set *cpus,
		   void (*visit)(void *context, size_t event, int fd), void *context)
{
	EVENT_TABLE_FOR_EACH(event, &capture->events)
		if (event_is_producers(event) && (cpus ? event_is_replaced(capture, &event->tag, cpus)
						       : event_is_current(capture, &event->tag)))
			visit(context, event->tag.event, event->fd);
}

/* When a CPU goes offline, the kernel stops its events for good and gives no sign of it. A watch event counts
 * the time that it is enabled, so one whose time stands still has been stopped. */
static bool watch_is_alive(int fd)
{
	uint64_t first[2], later[2];

	if (read(fd, first, sizeof(first)) != sizeof(first))
		return false;
	for (int attempt = 0; attempt < 12; attempt++) {
		if (read(fd, later, sizeof(later)) == sizeof(later) && later[1] != first[1])
			return true;
		/* The scheduler's clock may tick as seldom as the timer does. */
		usleep(1000);
	}
	return false;
}

void capture_working_cpus(const struct capture *capture, struct cpu_set *cpus)
{
	struct cpu_set candidates = *cpus, dead = { 0 };

	EVENT_TABLE_FOR_EACH(event, &capture->events)
		if (event->tag.role == HELD_WATCH && cpu_set_has(&candidates, event->tag.cpu) &&
		    !watch_is_alive(event->fd))
			cpu_set_add(&dead, event->tag.cpu);
	*cpus = (struct cpu_set){ 0 };
	for (int cpu = -1; (cpu = cpu_set_next(&candidates, cpu)) >= 0;)
		if (capture->state->generations[cpu + 1] && !cpu_set_has(&dead, cpu))
			cpu_set_add(cpus, cpu);
}

bool capture_threads_exited(struct capture *capture)
{
	for (; capture->first_running < capture->events.count; capture->first_running++) {
		const struct open_event *event = &capture->events.items[capture->first_running];
		struct pollfd state = { .fd = event->fd };

		/* An event hangs up once its thread and all that inherited it are gone. */
		if (event->tag.role == HELD_EVENT && !event_is_producers(event) &&
		    (poll(&state, 1, 0) <= 0 || !(state.revents & POLLHUP)))
			return false;
	}
	return true;
}
