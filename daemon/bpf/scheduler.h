/* The programs behind TALLY_RUNQUEUE and TALLY_OFF_CPU: they time how long a task waits for a CPU, and how
 * long it is blocked.
 *
 * They run under a run queue's lock, where an allocation may deadlock by waking kswapd. So their state is in
 * a table of a fixed size, and not in task storage. */
#pragma once

#include "bpf/blocked_stack.h"
#include "bpf/tally.h"

#include <bpf/bpf_tracing.h>

/* Of a task's `__state`. */
#define TASK_UNINTERRUPTIBLE 0x2
#define TASK_DEAD 0x80
#define TASK_IDLE 0x402
#define TASK_RTLOCK_WAIT 0x1000
#define TASK_FROZEN 0x8000
#define TASK_REPORT 0x7f
/* Of the `prev_state` of sched:sched_switch. */
#define REPORTED_BLOCKED 0xf
#define REPORTED_IDLE 0x80

/* A time is 0 where that wait is not open. */
struct waits {
	__u64 queued_at, blocked_at;
	/* How long it was blocked, while that span waits for the task to run and show its stack. */
	__u64 unsent_ns;
	/* How often the task had left a CPU as its waits began. If that has changed, it has run unseen:
	 * during a pause, or outside the target's cgroup. */
	__u32 switches;
	__u16 state;
	bool is_off; /* it was seen to leave a CPU, so a wait for one must follow */
};

/* By the task's address, which an exec does not change. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1);
	__type(key, __u64);
	__type(value, struct waits);
} waits SEC(".maps");

/* For the iterator of open spans, which has one reader at a time. */
struct kernel_frames {
	__u64 addresses[TALLY_KERNEL_FRAMES];
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct kernel_frames);
} listing_frames SEC(".maps");

INLINE __u32 task_switches(struct task_struct *task)
{
	return task->nvcsw + task->nivcsw;
}

INLINE struct waits *waits_find(struct task_struct *task)
{
	return bpf_map_lookup_elem(&waits, &task);
}

INLINE void waits_forget(struct task_struct *task)
{
	if (bpf_map_delete_elem(&waits, &task) == 0)
		__sync_fetch_and_add(&session.tally.waiting_tasks, -1);
}

/* The first thing that each program does. `found` is left NULL for a task that has not waited yet. */
INLINE bool waiter_is_target(struct task_struct *task, struct waits **found)
{
	struct task_state *state;

	if (!target_marks_tasks()) {
		if (!task_is_covered(task) || !task->pid)
			return false;
		*found = waits_find(task);
		return true;
	}
	/* A mark is for life, and the table is quicker to ask. */
	if (!task->bpf_storage)
		return false;
	*found = waits_find(task);
	return *found || (task_is_target(task, &state) && state && state->role != ROLE_WAITING);
}

INLINE struct waits *waits_create(struct task_struct *task, enum tally_source_id id)
{
	struct waits none = { 0 };

	if (bpf_map_update_elem(&waits, &task, &none, BPF_NOEXIST) != 0) {
		__sync_fetch_and_add(&tally_source(id)->full, 1);
		return NULL;
	}
	__sync_fetch_and_add(&session.tally.waiting_tasks, 1);
	return waits_find(task);
}

/* The task has run, and no program saw it get the CPU. */
INLINE void waits_give_up(const struct waits *found)
{
	if ((found->queued_at || found->is_off) && !session.ended_at)
		__sync_fetch_and_add(&tally_source(TALLY_RUNQUEUE)->dropped_in_gap, 1);
	if (found->blocked_at && !session.ended_at)
		__sync_fetch_and_add(&tally_source(TALLY_OFF_CPU)->dropped_in_gap, 1);
}

/* A task may be woken as it prepares to block, and then it does not wait. */
INLINE bool task_has_cpu(struct task_struct *task)
{
	if (bpf_core_field_exists(task->on_cpu))
		return task->on_cpu;
	return task == bpf_get_current_task_btf();
}

INLINE int task_woken(struct task_struct *task)
{
	struct waits *found;

	if (!session.enabled || !waiter_is_target(task, &found) || task_has_cpu(task) ||
	    (!found && !(found = waits_create(task, TALLY_RUNQUEUE))))
		return 0;
	if (found->switches != task_switches(task)) {
		waits_give_up(found);
		*found = (struct waits){ .switches = task_switches(task) };
	}
	found->queued_at = bpf_ktime_get_ns();
	return 0;
}

SEC("tp_btf/sched_wakeup")
int BPF_PROG(sched_wake, struct task_struct *task)
{
	return task_woken(task);
}

SEC("tp_btf/sched_wakeup_new")
int BPF_PROG(sched_wake_new, struct task_struct *task)
{
	return task_woken(task);
}

/* This is all that is taken from a task outside the target. */
INLINE void neighbour_describe(struct tally_span *span, struct task_struct *task, bool is_target,
			       __u32 wanted)
{
	const __u64 *comm = (const __u64 *)task->comm;

	if (wanted & BIT(TALLY_WORD_PREVIOUS_CGROUP))
		span->facts.words[TALLY_WORD_PREVIOUS_CGROUP] = task_cgroup(task)->cgroup->kn->id;
	if (wanted & BIT(TALLY_WORD_PREVIOUS_COMM) && (is_target || !session.tally.hides_others)) {
		span->facts.words[TALLY_WORD_PREVIOUS_COMM] = comm[0];
		span->facts.words[TALLY_WORD_PREVIOUS_COMM + 1] = comm[1];
	}
}

INLINE void span_begin(struct tally_span *span, __u64 began_at, __u64 duration)
{
	*span = (struct tally_span){ .began_at = began_at };
	span->facts.words[TALLY_WORD_DURATION] = duration;
}

INLINE void off_cpu_send(void *context, struct tally_span *span, struct task_struct *task,
			 struct waits *found, __u8 flags)
{
	span_begin(span, found->blocked_at, found->unsent_ns);
	/* Before the sending, in which an older kernel may preempt the task. */
	found->blocked_at = found->unsent_ns = 0;
	span->flags = flags;
	if (span->facts.words[TALLY_WORD_DURATION] > tally_source(TALLY_OFF_CPU)->timeout_ns)
		span->flags |= TALLY_SPAN_EXPIRED;
	span->facts.words[TALLY_WORD_STATE] = found->state;
	tally_describe_task(&span->facts, task, ~0U);
	tally_span_send(context, TALLY_OFF_CPU, span);
}

INLINE void off_cpu_end(void *context, struct tally_span *span, struct task_struct *task, struct waits *found,
			__u64 now)
{
	span_begin(span, found->blocked_at, now - found->blocked_at);
	span->facts.words[TALLY_WORD_STATE] = found->state;
	tally_describe_task(&span->facts, task, tally_source(TALLY_OFF_CPU)->wanted);
	if (!tally_span(TALLY_OFF_CPU, span)) {
		found->blocked_at = 0;
		return;
	}
	found->unsent_ns = now - found->blocked_at;
	/* A sample here would get the stack of the task that leaves the CPU. */
	if (!tally_source(TALLY_OFF_CPU)->has_stack)
		off_cpu_send(context, span, task, found, TALLY_SPAN_NO_STACK);
}

INLINE void runqueue_end(void *context, struct tally_span *span, struct task_struct *task,
			 struct task_struct *previous, bool previous_is_target)
{
	__u32 wanted = tally_source(TALLY_RUNQUEUE)->wanted;

	tally_describe_task(&span->facts, task, wanted);
	neighbour_describe(span, previous, previous_is_target, wanted);
	if (!tally_span(TALLY_RUNQUEUE, span) || span->flags & TALLY_SPAN_EXPIRED)
		return;
	tally_describe_task(&span->facts, task, ~0U);
	neighbour_describe(span, previous, previous_is_target, ~0U);
	span->flags |= TALLY_SPAN_NO_STACK;
	tally_span_send(context, TALLY_RUNQUEUE, span);
}

/* The `prev_state` that the tracepoint gives a task which is not preempted: one bit, or 0 if it is runnable.
 */
INLINE __u32 state_reported(struct task_struct *task, __u32 state)
{
	__u32 bits = (state | task->exit_state) & TASK_REPORT;

	if (state & (TASK_RTLOCK_WAIT | TASK_FROZEN))
		return TASK_UNINTERRUPTIBLE;
	if ((state & TASK_IDLE) == TASK_IDLE)
		return REPORTED_IDLE;
	bits |= bits >> 1;
	bits |= bits >> 2;
	bits |= bits >> 4;
	return bits - (bits >> 1);
}

/* `state` is 0 for a task that stays runnable. */
INLINE void task_leaves(struct task_struct *task, struct waits *found, __u32 state, __u64 now)
{
	enum tally_source_id id = state ? TALLY_OFF_CPU : TALLY_RUNQUEUE;
	bool opens = session.enabled && tally_source(id)->has_pair && (!state || state & REPORTED_BLOCKED);

	/* It is quicker to keep a task's place, so long as that leaves room for others. */
	if (found && !opens && session.tally.waiting_tasks > session.tally.waiting_max >> 1) {
		waits_forget(task);
		return;
	}
	if (!found && (!opens || !(found = waits_create(task, id))))
		return;
	*found = (struct waits){ .switches = task_switches(task), .state = state, .is_off = session.enabled };
	if (opens && state)
		found->blocked_at = now;
	else if (opens)
		found->queued_at = now;
}

/* The tracepoint has had the state as an argument since Linux 5.18, which also brought this helper. */
INLINE __u32 switch_state(unsigned long long *arguments, struct task_struct *task)
{
	if (bpf_core_enum_value_exists(enum bpf_func_id, BPF_FUNC_copy_from_user_task))
		return *(volatile unsigned long long *)&arguments[3];
	return task->__state;
}

SEC("tp_btf/sched_switch")
int BPF_PROG(sched_switch, bool preempted, struct task_struct *previous, struct task_struct *next)
{
	struct waits *leaving = NULL, *coming = NULL;
	bool previous_is_target = waiter_is_target(previous, &leaving);
	__u32 state = preempted ? 0 : switch_state(ctx, previous);
	struct tally_span span;
	__u64 now;

	waiter_is_target(next, &coming);
	/* Also for a task that has left the target's cgroup. */
	if (state & TASK_DEAD && !previous_is_target)
		waits_forget(previous);
	if (!previous_is_target && !coming)
		return 0;
	now = bpf_ktime_get_ns();
	if (coming && coming->switches == task_switches(next)) {
		if (coming->queued_at && coming->queued_at <= now) {
			span_begin(&span, coming->queued_at, now - coming->queued_at);
			coming->queued_at = 0;
			coming->is_off = false;
			runqueue_end(ctx, &span, next, previous, previous_is_target);
		}
		if (coming->blocked_at && coming->blocked_at <= now)
			off_cpu_end(ctx, &span, next, coming, now);
	}
	if (leaving && leaving->unsent_ns)
		off_cpu_send(ctx, &span, previous, leaving, TALLY_SPAN_NO_STACK);
	if (leaving)
		waits_give_up(leaving);
	if (state & TASK_DEAD)
		waits_forget(previous);
	else if (previous_is_target)
		task_leaves(previous, leaving, preempted ? 0 : state_reported(previous, state), now);
	return 0;
}

/* The task runs again and has not left the scheduler, so its stack is still the one with which it blocked. */
INLINE int task_resumes(void *context)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct waits *found = NULL;
	struct tally_span span;

	if (!waiter_is_target(task, &found) || !found)
		return 0;
	/* A kernel may leave a switch untraced. The wait that it ended is only a moment longer here. */
	if (found->blocked_at && !found->unsent_ns && found->switches == task_switches(task))
		off_cpu_end(context, &span, task, found, bpf_ktime_get_ns());
	if (found->unsent_ns)
		off_cpu_send(context, &span, task, found, 0);
	return 0;
}

SEC("tp_btf/sched_exit_tp")
int sched_resume(void *context)
{
	return task_resumes(context);
}

/* For kernels without that tracepoint. */
SEC("fexit/schedule")
int sched_resume_old(void *context)
{
	return task_resumes(context);
}

/* Returns false if the item does not fit into the reader's buffer. The kernel then comes back to this task.
 */
INLINE bool off_cpu_write(struct seq_file *seq, struct tally_open_span *item, struct task_struct *task,
			  struct task_struct *other)
{
	__u32 only = 0;
	struct kernel_frames *frames = bpf_map_lookup_elem(&listing_frames, &only);
	const struct stack_copy *stack = NULL;
	long size;

	if (!frames)
		return false;
	if (tally_source(TALLY_OFF_CPU)->has_stack) {
		size = bpf_get_task_stack(task, frames, sizeof(*frames), 0);
		item->kernel_size = size > 0 ? size : 0;
		if (!(task->flags & PF_KTHREAD))
			stack = blocked_stack_take(task, other,
						   SYSCALL_ITEM_MAX - sizeof(*item) - sizeof(*frames),
						   &item->stack_size);
	}
	return !bpf_seq_write(seq, item, sizeof(*item)) &&
	       !bpf_seq_write(seq, frames, bounded(item->kernel_size, sizeof(*frames))) &&
	       !(stack && bpf_seq_write(seq, stack, bounded(item->stack_size, SYSCALL_ITEM_MAX)));
}

/* For TALLY_ITERATOR_OPEN. `other` is the task again, or NULL if its memory cannot be read. */
INLINE void off_cpu_list(struct seq_file *seq, struct task_struct *task, struct task_struct *other)
{
	struct tally_source *source = tally_source(TALLY_OFF_CPU);
	struct tally_open_span item = { .span = { .source = TALLY_OFF_CPU, .flags = TALLY_SPAN_OPEN } };
	__u64 now = session.tally.listed_at, began_at;
	struct waits *found = NULL;

	if (!waiter_is_target(task, &found) || !found || found->switches != task_switches(task))
		return;
	began_at = SHARED(found->blocked_at);
	if (found->unsent_ns || !tally_open_span_is_due(source, began_at, now))
		return;
	item.span.began_at = began_at;
	item.span.facts.words[TALLY_WORD_DURATION] = now - began_at;
	item.span.facts.words[TALLY_WORD_STATE] = found->state;
	tally_describe_task(&item.span.facts, task, ~0U);
	if (now - began_at >= source->threshold_ns && !off_cpu_write(seq, &item, task, other))
		return;
	if (session.tally.expires && SHARED(found->blocked_at) == began_at) {
		found->blocked_at = 0;
		__sync_fetch_and_add(&source->expired, 1);
	}
}
