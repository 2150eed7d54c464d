#include "producer/bpf/unfinished.h"

#include "decode/sample.h"
#include "durable/durable.h"
#include "privsep/syscall_abi.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define LIST_BYTES (16U << 20)
#define READ_BYTES (64U << 10)
#define BYTES_PER_PASS (64U << 10)

/* How far the list has been turned into lines. */
struct progress {
	uint64_t next;
	bool failure_told;
};

/* Only `progress` is in the undo log. The rest counts once `time` is set, and never changes after that. */
struct unfinished {
	struct progress progress;
	uint64_t time, size;
	int32_t failure;		 /* a negative errno if calls are missing */
	unsigned char items[LIST_BYTES]; /* as SYSCALL_ITERATOR_UNFINISHED yields them; the last may be cut */
};

DURABLE_LAYOUT(DURABLE_UNFINISHED, struct unfinished, struct syscall_unfinished, struct syscall_stack);

struct unfinished_snapshot {
	struct producer_snapshot snapshot;
	const struct unfinished *list; /* NULL if it has nothing to write */
	struct progress progress;
};

size_t unfinished_durable_size(void)
{
	return sizeof(struct unfinished);
}

struct unfinished *unfinished_attach(struct durable *durable)
{
	return durable_part(durable, DURABLE_UNFINISHED, sizeof(struct unfinished));
}

/* Copies shrink as the list fills and then cease, so that thousands of threads still all have their calls. */
static uint64_t stack_bytes_allowed(const struct unfinished *list, size_t room)
{
	if (list->size < room / 4)
		return SYSCALL_ITEM_MAX;
	if (list->size < room / 2)
		return 4096;
	return list->size < room / 4 * 3 ? 512 : 0;
}

static int items_read(struct unfinished *list, size_t room, int fd, struct syscall_session *shared,
		      bool with_stacks)
{
	while (list->size < room) {
		ssize_t size;

		shared->unfinished_stack_bytes = with_stacks ? stack_bytes_allowed(list, room) : 0;
		size = read(fd, list->items + list->size, MIN(room - list->size, READ_BYTES));
		if (size == 0)
			return 0;
		/* EAGAIN says that the iterator has passed many tasks without yielding anything. */
		if (size < 0 && errno != EAGAIN && errno != EINTR)
			return -errno;
		list->size += (uint64_t)MAX(size, 0);
	}
	return -EFBIG;
}

void unfinished_make(struct unfinished *list, const struct producer_plan *plan,
		     struct syscall_session *shared, bool with_stacks)
{
	int fd;

	if (list->time)
		return;
	fd = keeper_open_part(plan->session, KEEPER_PART_UNFINISHED);
	list->size = 0;
	list->failure = fd < 0 ? fd
			       : items_read(list, durable_allowance(plan->durable, LIST_BYTES), fd, shared,
					    with_stacks);
	if (fd >= 0)
		close(fd);
	__atomic_store_n(&list->time, shared->ended_at, __ATOMIC_RELEASE);
}

/* The stack is unwound as that of an event with all registers and a copy, whatever the call's own event
 * samples: no chain of frame pointers is to be had for a task that does not run. */
void unfinished_add_stack(struct sample *sample, struct traced_event *event, struct bytes stack)
{
	const size_t registers = offsetof(struct syscall_stack, registers),
		     head = sizeof(struct syscall_stack);
	uint64_t is_32_bit;

	memcpy(&is_32_bit, stack.data + offsetof(struct syscall_stack, is_32_bit), sizeof(is_32_bit));
	event->attr.sample_type |= PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
	event->attr.sample_regs_user = (UINT64_C(1) << SYSCALL_STACK_REGISTERS) - 1;
	sample->event = event;
	sample->regs_user_abi = is_32_bit ? PERF_SAMPLE_REGS_ABI_32 : PERF_SAMPLE_REGS_ABI_64;
	sample->regs_user = (struct bytes){ stack.data + registers, head - registers };
	sample->stack_user = (struct bytes){ stack.data + head, stack.size - head };
}

static void call_feed_with_stack(struct pipeline *pipeline, const struct sample *call, struct bytes stack)
{
	struct traced_event event = *call->event;
	struct sample copied = *call;

	unfinished_add_stack(&copied, &event, stack);
	pipeline_feed_with_stack(pipeline, call, &copied);
}

/* `wanted` is by event, or NULL for all. */
static void item_feed(struct pipeline *pipeline, const struct syscall_unfinished *item,
		      const unsigned char *record, uint64_t time, const bool *wanted)
{
	struct sample sample = {
		.misc = PERF_RECORD_MISC_KERNEL,
		.pid = (int32_t)item->pid,
		.tid = (int32_t)item->tid,
		.cpu = (int32_t)item->cpu,
		/* A call that was returning as the session ended may have a record with a later time. */
		.time = MAX(time, output_totals(pipeline->output)->latest),
		.period = 1,
		.cgroup = item->cgroup,
		.raw = { record, item->size },
	};
	uint16_t event = UINT16_MAX;

	if (item->size >= sizeof(struct syscall_record))
		memcpy(&event, record + offsetof(struct syscall_record, event), sizeof(event));
	if (event >= pipeline->event_count || (wanted && !wanted[event]))
		return;
	sample.event = pipeline->events[event];
	if (item->stack_size >= sizeof(struct syscall_stack))
		call_feed_with_stack(pipeline, &sample,
				     (struct bytes){ record + item->size, item->stack_size });
	else
		pipeline_feed_sample(pipeline, &sample);
}

/* Returns whether more are left. */
static bool items_feed(const struct unfinished *list, struct progress *progress, struct pipeline *pipeline,
		       const bool *wanted)
{
	uint64_t pass_end = progress->next + BYTES_PER_PASS;
	struct syscall_unfinished item;

	while (progress->next + sizeof(item) <= list->size) {
		const unsigned char *at = list->items + progress->next;

		if (progress->next >= pass_end)
			return true;
		memcpy(&item, at, sizeof(item));
		progress->next += sizeof(item) + item.size + item.stack_size;
		if (progress->next <= list->size)
			item_feed(pipeline, &item, at + sizeof(item), list->time, wanted);
	}
	return false;
}

bool unfinished_write(struct unfinished *list, const struct producer_plan *plan)
{
	char reason[128];

	if (!list->time)
		return false;
	durable_touch(plan->durable, &list->progress, sizeof(list->progress));
	/* A recorder repeats this line in its snapshots, as it does any loss. */
	if (list->failure && !list->progress.failure_told) {
		snprintf(reason, sizeof(reason), "not all unfinished calls could be listed: %s",
			 list->failure == -EFBIG ? "there are too many" : strerror(-list->failure));
		pipeline_lost(plan->pipeline,
			      &(struct loss){ LOSS_KERNEL, LOST_UNKNOWN, -1, list->time, .reason = reason });
		list->progress.failure_told = true;
	}
	return items_feed(list, &list->progress, plan->pipeline, plan->drained);
}

static bool snapshot_write(struct producer_snapshot *snapshot, struct pipeline *pipeline, uint64_t until)
{
	struct unfinished_snapshot *self = (struct unfinished_snapshot *)snapshot;

	return self->list && until == UINT64_MAX && items_feed(self->list, &self->progress, pipeline, NULL);
}

static int snapshot_rewind(struct producer_snapshot *snapshot, uint64_t from)
{
	struct unfinished_snapshot *self = (struct unfinished_snapshot *)snapshot;

	self->progress = (struct progress){ 0 };
	if (self->list && self->list->time < from)
		self->list = NULL;
	return 0;
}

static void snapshot_free(struct producer_snapshot *snapshot)
{
	free(snapshot);
}

struct producer_snapshot *unfinished_snapshot(const struct unfinished *list, uint64_t from, uint64_t until)
{
	struct unfinished_snapshot *self = malloc(sizeof(*self));
	uint64_t time = __atomic_load_n(&list->time, __ATOMIC_ACQUIRE);

	if (!self)
		return NULL;
	*self = (struct unfinished_snapshot){ { 0, snapshot_write, snapshot_rewind, snapshot_free },
					      time && time >= from && time <= until ? list : NULL };
	return &self->snapshot;
}
