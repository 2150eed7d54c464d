#include "producer/forks.h"

#include "proto/util/array.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <unistd.h>

#define TID_LIMIT (1U << 22) /* the kernel's PID_MAX_LIMIT */
#define TICK_NS 100000
#define TICKS_MAX 256
#define NAP_FIRST_US 50
#define NAP_MAX_US 5000

/* More CPU time than a fork takes. Most of it goes into copying page tables: this allows 400 ns for a page.
 */
#define FORK_CPU_BASE (50 * NS_PER_MS)
#define FORK_CPU_NS_PER_TABLE_BYTE 50

/* The start of a FORK record's body. */
struct birth {
	int32_t pid, parent_pid, tid, parent_tid;
	uint64_t time;
};

struct forks {
	const struct capture *capture;
	void (*make_room)(void *context);
	void *context;
	struct birth *births;
	size_t count, room;
	bool missed;
	uint64_t read_at; /* every birth before this time has been read */
	uint64_t positions[CPU_SET_MAX];
};

/* A timer on a running thread that writes one sample, the first time that it finds the thread in user mode.
 * That proves that the thread is no longer inside a fork. */
struct tick {
	struct keeper_item item;
	struct ring ring; /* zeroed while there is no timer */
	uint64_t fork_cpu_max;
};

struct forks *forks_new(const struct capture *capture, void (*make_room)(void *context), void *context)
{
	struct forks *forks = calloc(1, sizeof(*forks));

	if (!forks)
		return NULL;
	forks->capture = capture;
	forks->make_room = make_room;
	forks->context = context;
	for (size_t i = 0; i < capture_ring_count(capture); i++)
		if (capture_ring_at(capture, i)->kind == RING_SIDE_BAND)
			forks->positions[capture_ring_at(capture, i)->cpu] =
				capture_ring_at(capture, i)->state->tail;
	return forks;
}

void forks_free(struct forks *forks)
{
	if (forks)
		free(forks->births);
	free(forks);
}

static void birth_add(struct forks *forks, const struct birth *birth)
{
	if (ARRAY_RESERVE(forks->births, forks->room, forks->count + 1) < 0)
		forks->missed = true;
	else
		forks->births[forks->count++] = *birth;
}

static void births_read(struct forks *forks, const struct ring *ring, uint64_t *position)
{
	const uint64_t tail = ring_tail(ring), head = ring_head(ring), start = *position;
	const uint64_t nearly_full = ring->size - ring->size / 8;
	const size_t count = forks->count;

	while (*position < head && head - start <= ring->size) {
		struct perf_event_header header = *ring_header(ring, *position);
		struct birth birth;

		if (!ring_record_fits(header.size, head - *position))
			break;
		forks->missed |= header.type == PERF_RECORD_LOST;
		if (header.type == PERF_RECORD_FORK) {
			ring_copy_out(ring, *position + sizeof(header), &birth, sizeof(birth));
			birth_add(forks, &birth);
		}
		*position += header.size;
	}
	/* A pass may have given these bytes back to the kernel, which then wrote over them as we read. */
	__atomic_thread_fence(__ATOMIC_ACQUIRE);
	if (*position != head || (start < ring_tail(ring) && ring_head(ring) - start > nearly_full)) {
		forks->count = count;
		forks->missed = true;
	}
	/* A ring this full may have dropped records already; its LOST record waits until there is room. */
	forks->missed |= head - tail > nearly_full;
	*position = head;
}

static void rings_read(struct forks *forks)
{
	forks->read_at = clock_now();
	for (size_t i = 0; i < capture_ring_count(forks->capture); i++) {
		const struct capture_ring *ring = capture_ring_at(forks->capture, i);

		if (ring->kind == RING_SIDE_BAND)
			births_read(forks, &ring->ring, &forks->positions[ring->cpu]);
	}
}

void forks_read(struct forks *forks)
{
	rings_read(forks);
	if (forks->make_room && capture_is_filling(forks->capture)) {
		forks->make_room(forks->context);
		rings_read(forks);
	}
}

bool forks_missed(const struct forks *forks)
{
	return forks->missed;
}

void forks_forget(struct forks *forks)
{
	size_t kept = 0;

	/* Births during the last reading stay. The rings are read one after another, so the birth of such a
	 * task's parent may still be unread in another ring. */
	for (size_t i = 0; i < forks->count; i++)
		if (forks->births[i].time >= forks->read_at)
			forks->births[kept++] = forks->births[i];
	forks->count = kept;
	forks->missed = false;
}

int fork_span_compare(const void *left, const void *right)
{
	return ((const struct fork_span *)left)->tid - ((const struct fork_span *)right)->tid;
}

static struct fork_span *span_find(const struct fork_span *spans, size_t count, int32_t tid)
{
	return count ? bsearch(&(struct fork_span){ .tid = tid }, spans, count, sizeof(*spans),
			       fork_span_compare)
		     : NULL;
}

static int birth_compare(const void *left_birth, const void *right_birth)
{
	const struct birth *left = left_birth, *right = right_birth;

	return (left->time > right->time) - (left->time < right->time);
}

static bool span_holds(const struct fork_span *span, const struct birth *birth)
{
	return span && birth->parent_tid == span->tid && birth->time > span->from &&
	       birth->time <= span->until;
}

int forks_offspring(struct forks *forks, const struct fork_span *spans, size_t count,
		    struct threads *offspring)
{
	/* A bit for each tid. Only the pages that are used take memory. */
	unsigned char *included = forks->count ? calloc(TID_LIMIT / 8, 1) : NULL;
	int result = forks->count && !included ? -ENOMEM : 0;

	if (forks->count)
		qsort(forks->births, forks->count, sizeof(*forks->births), birth_compare);
	for (size_t i = 0; i < forks->count && result == 0; i++) {
		const struct birth *birth = &forks->births[i];
		const struct fork_span *span = span_find(spans, count, birth->parent_tid);

		if ((uint32_t)birth->tid >= TID_LIMIT || (uint32_t)birth->parent_tid >= TID_LIMIT)
			continue;
		if (!spans || isset(included, birth->parent_tid) || span_holds(span, birth)) {
			setbit(included, birth->tid);
			result = threads_add(offspring, birth->pid, birth->tid);
		}
	}
	free(included);
	threads_sort(offspring);
	return result;
}

bool forks_has_child(const struct forks *forks, const struct fork_span *span)
{
	for (size_t i = 0; i < forks->count; i++)
		if (span_holds(span, &forks->births[i]))
			return true;
	return false;
}

static void tick_close(struct tick *tick)
{
	ring_unmap(&tick->ring);
	close(tick->item.fd);
	keeper_release(tick->item.session, tick->item.handle);
	*tick = (struct tick){ 0 };
}

static bool tick_open(struct tick *tick, uint32_t session, int32_t tid)
{
	struct keeper_event request = event_request_dummy(tid);
	enum keeper_step step;

	request.session = session;
	request.tag.words[0] = HELD_BRIEFLY;
	request.cpu = -1;
	request.attr.config = PERF_COUNT_SW_TASK_CLOCK;
	request.attr.sample_period = TICK_NS;
	request.attr.disabled = 1;
	if (keeper_open_event(&request, &tick->item, &step) < 0)
		return false;
	if (ring_map(tick->item.fd, (uint64_t)getpagesize(), false, &tick->ring) < 0 ||
	    ioctl(tick->item.fd, PERF_EVENT_IOC_REFRESH, 1) < 0) {
		tick_close(tick);
		return false;
	}
	return true;
}

/* Some threads, such as a virtual machine's, never leave the kernel. Such a thread is outside the fork
 * once it has used more CPU time than any fork could take. */
static bool tick_rules_out_fork(struct tick *tick, int32_t tid)
{
	uint64_t used;

	if (ring_head(&tick->ring))
		return true;
	if (read(tick->item.fd, &used, sizeof(used)) != sizeof(used) || used < FORK_CPU_BASE)
		return false;
	if (!tick->fork_cpu_max)
		tick->fork_cpu_max =
			FORK_CPU_BASE + FORK_CPU_NS_PER_TABLE_BYTE * thread_page_table_bytes(tid);
	return used > tick->fork_cpu_max;
}

static void span_settle(struct fork_span *span, uint64_t time)
{
	span->until = time;
	span->settled = true;
}

void fork_span_glance(struct fork_span *span)
{
	if (thread_activity(span->tid) == THREAD_NOT_FORKING)
		span_settle(span, clock_now());
}

/* Of a thread's forks that end after the change, only the first can have begun before it. */
static void spans_end_at_next_birth(struct forks *forks, struct fork_span *spans, size_t count,
				    const uint64_t *changed, size_t first_birth)
{
	for (size_t i = first_birth; i < forks->count; i++) {
		const struct birth *birth = &forks->births[i];
		struct fork_span *span = span_find(spans, count, birth->parent_tid);

		if (span && birth->time > changed[span - spans] &&
		    (!span->settled || birth->time < span->until))
			span_settle(span, birth->time);
	}
}

static void span_examine(const struct forks *forks, struct fork_span *span, struct tick *tick,
			 size_t *tick_count)
{
	enum thread_activity activity = THREAD_NOT_FORKING;

	if (!tick->ring.page || !tick_rules_out_fork(tick, span->tid))
		activity = thread_activity(span->tid);
	if (activity == THREAD_NOT_FORKING)
		span_settle(span, clock_now());
	else if (activity == THREAD_ON_CPU && !tick->ring.page && *tick_count < TICKS_MAX)
		*tick_count += tick_open(tick, capture_events(forks->capture)->session, span->tid);
}

bool forks_settle(struct forks *forks, struct fork_span *spans, size_t count)
{
	struct tick *ticks = calloc(count + 1, sizeof(*ticks));
	uint64_t *changed = calloc(count + 1, sizeof(*changed)), progressed = clock_now();
	size_t waiting = count, tick_count = 0, births_seen = 0;
	unsigned int nap = NAP_FIRST_US;

	for (size_t i = 0; changed && i < count; i++)
		changed[i] = spans[i].until;
	while (ticks && changed && waiting && clock_now() < progressed + FORKS_PATIENCE) {
		size_t left = 0;

		for (size_t i = 0; i < count; i++)
			if (!spans[i].settled)
				span_examine(forks, &spans[i], &ticks[i], &tick_count);
		forks_read(forks);
		spans_end_at_next_birth(forks, spans, count, changed, births_seen);
		births_seen = forks->count;
		for (size_t i = 0; i < count; i++) {
			left += !spans[i].settled;
			if (spans[i].settled && ticks[i].ring.page) {
				tick_close(&ticks[i]);
				tick_count--;
			}
		}
		if (left < waiting)
			progressed = clock_now();
		waiting = left;
		if (waiting)
			usleep(nap);
		nap = MIN(nap + nap / 2, NAP_MAX_US);
	}
	for (size_t i = 0; ticks && i < count; i++)
		if (ticks[i].ring.page)
			tick_close(&ticks[i]);
	free(ticks);
	free(changed);
	return !waiting;
}
