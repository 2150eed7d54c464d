#include "producer/perf/capture_internal.h"

#include "catalog/attrs.h"
#include "durable/durable.h"
#include "proto/spec.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <unistd.h>

_Static_assert(sizeof(struct held_tag) == sizeof(struct keeper_tag), "a held_tag is a keeper tag");

#define FOR_EACH_HELD(each, capture)                                                                         \
	for (struct held *each = (capture)->held; each && each < (capture)->held + (capture)->held_count;    \
	     each++)

size_t capture_durable_size(void)
{
	return sizeof(struct capture_state);
}

struct capture *capture_new(const struct capture_plan *plan, struct durable *durable)
{
	struct capture_state *state = durable_part(durable, sizeof(*state));
	struct capture *capture = state ? calloc(1, sizeof(*capture)) : NULL;

	if (!capture || bindings_reset(&capture->bindings, 0) < 0) {
		free(capture);
		return NULL;
	}
	capture->plan = *plan;
	capture->durable = durable;
	capture->state = state;
	return capture;
}

static void held_release(const struct capture *capture, const struct held *held)
{
	close(held->fd);
	keeper_release(capture->plan.session, held->handle);
}

void capture_free(struct capture *capture)
{
	if (!capture)
		return;
	for (size_t i = 0; i < capture->ring_count; i++) {
		ring_unmap(&capture->rings[i]->ring);
		free(capture->rings[i]);
	}
	FOR_EACH_HELD(held, capture)
		close(held->fd);
	bindings_release(&capture->bindings);
	free(capture->rings);
	free(capture->held);
	free(capture);
}

static int ring_hold(struct capture *capture, const struct held *held)
{
	struct capture_ring **rings = reallocarray(capture->rings, capture->ring_count + 1, sizeof(void *)),
			    *ring;
	enum ring_kind kind = held->tag.ring_kind;
	int result;

	capture->rings = rings ? rings : capture->rings;
	ring = rings ? calloc(1, sizeof(*ring)) : NULL;
	result = ring ? ring_map(held->fd, capture->plan.ring_bytes[kind], kind == RING_RECORDER, &ring->ring)
		      : -ENOMEM;
	if (result < 0) {
		free(ring);
		return result;
	}
	ring->book = &capture->state->books[held->tag.cpu][kind];
	ring->kind = kind;
	ring->fd = held->fd;
	ring->cpu = held->tag.cpu;
	rings[capture->ring_count++] = capture->by_cpu[ring->cpu][kind] = ring;
	return 0;
}

int capture_hold(struct capture *capture, const struct keeper_item *item)
{
	struct held held = { .handle = item->handle, .fd = item->fd };
	int result = 0;

	memcpy(&held.tag, &item->tag, sizeof(held.tag));
	if (capture->held_count == capture->held_room) {
		size_t room = MAX(2 * capture->held_room, 16);
		struct held *table = reallocarray(capture->held, room, sizeof(*table));

		if (table) {
			capture->held = table;
			capture->held_room = room;
		} else {
			result = -ENOMEM;
		}
	}
	if (result == 0 && ioctl(held.fd, PERF_EVENT_IOC_ID, &held.id) < 0)
		result = -errno;
	if (result == 0 && held.tag.role == HELD_RING)
		result = ring_hold(capture, &held);
	if (result < 0)
		held_release(capture, &held);
	else
		capture->held[capture->held_count++] = held;
	return result;
}

static bool held_counts(const struct capture *capture, const struct held_tag *tag)
{
	if (tag->role == HELD_BRIEFLY)
		return false;
	return tag->role == HELD_RING || tag->generation == capture->state->generations[tag->cpu + 1];
}

int capture_adopt(struct capture *capture, const struct keeper_item *item)
{
	struct held held = { .handle = item->handle, .fd = item->fd };

	memcpy(&held.tag, &item->tag, sizeof(held.tag));
	if (held_counts(capture, &held.tag))
		return capture_hold(capture, item);
	held_release(capture, &held);
	return 0;
}

static const struct traced_event *event_at(const struct capture *capture, uint32_t index)
{
	return index == SIDE_BAND_EVENT ? capture->plan.side_band : capture->plan.events[index];
}

/* NULL for an event that writes to no ring. */
static struct capture_ring *held_ring(const struct capture *capture, const struct held *held)
{
	if (held->tag.role != HELD_EVENT || held->tag.ring_kind == RING_KINDS)
		return NULL;
	return capture->by_cpu[held->tag.cpu][held->tag.ring_kind];
}

static bool held_is_user_event(const struct held *held)
{
	return held->tag.role == HELD_EVENT && held->tag.event != SIDE_BAND_EVENT;
}

static void held_retire(struct capture *capture, const struct held *held)
{
	struct capture_state *state = capture->state;
	struct retired *retired = &state->retired[state->retired_count % RETIRED_MAX];
	struct capture_ring *ring = held_ring(capture, held);
	uint64_t lost;

	if (!ring)
		return;
	/* The slots are not logged, which a CPU's worth of events could overflow; only the count is. */
	*retired = (struct retired){ held->id, held->tag.event };
	state->retired_count++;
	if (sampling_read_lost(held->fd, &event_at(capture, held->tag.event)->attr, &lost))
		ring->book->closed += lost;
}

void capture_keep(struct capture *capture, const struct cpu_set *cpus,
		  void (*retiring)(void *context, size_t event, int fd), void *context)
{
	struct capture_state *state = capture->state;

	durable_touch(capture->durable, &state->retired_count, sizeof(state->retired_count));
	durable_touch(capture->durable, state->generations, sizeof(state->generations));
	for (size_t i = 0; i < capture->ring_count; i++)
		durable_touch(capture->durable, capture->rings[i]->book, sizeof(struct ring_book));
	FOR_EACH_HELD(held, capture) {
		if (held->tag.role == HELD_RING || !cpu_set_has(cpus, held->tag.cpu) ||
		    !held_counts(capture, &held->tag))
			continue;
		held_retire(capture, held);
		if (retiring && held_is_user_event(held))
			retiring(context, held->tag.event, held->fd);
	}
	/* Events that follow a thread to any CPU are never replaced. */
	state->generations[0] = 1;
	for (int cpu = -1; (cpu = cpu_set_next(cpus, cpu)) >= 0;)
		state->generations[cpu + 1]++;
}

void capture_drop_events(struct capture *capture, int32_t root)
{
	size_t kept = 0;

	FOR_EACH_HELD(held, capture) {
		if (held_is_user_event(held) && held->tag.root == root && !held_counts(capture, &held->tag))
			held_release(capture, held);
		else
			capture->held[kept++] = *held;
	}
	capture->held_count = kept;
}

int capture_abandon(struct capture *capture)
{
	size_t kept = 0;

	FOR_EACH_HELD(held, capture) {
		if (held_counts(capture, &held->tag))
			capture->held[kept++] = *held;
		else
			held_release(capture, held);
	}
	capture->held_count = kept;
	return capture_index(capture);
}

int capture_index(struct capture *capture)
{
	size_t retired_count = MIN(capture->state->retired_count, RETIRED_MAX);
	int result = bindings_reset(&capture->bindings, capture->held_count + retired_count);

	capture->first_running = 0;
	for (size_t i = 0; i < capture->ring_count; i++)
		capture->rings[i]->first_held = 0;
	for (size_t i = 0; i < retired_count && result == 0; i++) {
		const struct retired *retired = &capture->state->retired[i];

		*bindings_slot(&capture->bindings, retired->id) =
			(struct binding){ retired->id, event_at(capture, retired->event), 0 };
	}
	FOR_EACH_HELD(held, capture) {
		struct capture_ring *ring = held_ring(capture, held);

		if (!ring)
			continue;
		held->next_in_ring = ring->first_held;
		ring->first_held = (size_t)(held - capture->held) + 1;
		if (result == 0)
			*bindings_slot(&capture->bindings, held->id) =
				(struct binding){ held->id, event_at(capture, held->tag.event),
						  held->tag.root };
	}
	return result;
}

const struct bindings *capture_bindings(const struct capture *capture)
{
	return &capture->bindings;
}

size_t capture_descriptors(const struct capture *capture)
{
	return capture->held_count;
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

void capture_switch(const struct capture *capture, bool enabled)
{
	FOR_EACH_HELD(held, capture)
		if (held_is_user_event(held) && !held->tag.member)
			ioctl(held->fd, enabled ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0);
}

void capture_stop_side_band(const struct capture *capture)
{
	FOR_EACH_HELD(held, capture)
		if (held->tag.role == HELD_EVENT && !held_is_user_event(held))
			ioctl(held->fd, PERF_EVENT_IOC_DISABLE, 0);
}

bool capture_read_lost(const struct capture *capture, const struct capture_ring *ring,
		       struct ring_losses *lost)
{
	struct ring_losses sum = { ring->book->closed };
	uint64_t one;

	for (size_t at = ring->first_held; at; at = capture->held[at - 1].next_in_ring) {
		const struct held *held = &capture->held[at - 1];

		if (!sampling_read_lost(held->fd, &event_at(capture, held->tag.event)->attr, &one))
			return false;
		if (held->tag.newborn && ring->kind == RING_SAMPLES)
			sum.doubtful += one;
		else
			sum.certain += one;
	}
	*lost = sum;
	return true;
}

void capture_visit(const struct capture *capture, void (*visit)(void *context, size_t event, int fd),
		   void *context)
{
	FOR_EACH_HELD(held, capture)
		if (held_is_user_event(held))
			visit(context, held->tag.event, held->fd);
}

/* A clock that stands still between two readings belongs to an event that its CPU took down. */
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

	FOR_EACH_HELD(held, capture)
		if (held->tag.role == HELD_WATCH && cpu_set_has(&candidates, held->tag.cpu) &&
		    !watch_is_alive(held->fd))
			cpu_set_add(&dead, held->tag.cpu);
	*cpus = (struct cpu_set){ 0 };
	for (int cpu = -1; (cpu = cpu_set_next(&candidates, cpu)) >= 0;)
		if (capture->state->generations[cpu + 1] && !cpu_set_has(&dead, cpu))
			cpu_set_add(cpus, cpu);
}

bool capture_threads_exited(struct capture *capture)
{
	for (; capture->first_running < capture->held_count; capture->first_running++) {
		const struct held *held = &capture->held[capture->first_running];
		struct pollfd state = { .fd = held->fd };

		/* An event hangs up once its thread and all that inherited it are gone. */
		if (held->tag.role == HELD_EVENT && !held_is_user_event(held) &&
		    (poll(&state, 1, 0) <= 0 || !(state.revents & POLLHUP)))
			return false;
	}
	return true;
}
