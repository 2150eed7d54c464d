/* The programs that stand in for raw_syscalls:sys_enter and sys_exit: the sources TALLY_CALL_SPAN and
 * TALLY_CALL_EXIT. They run for every call of the target, so they do as little as they can. */
#pragma once

#include "bpf/blocked_stack.h"
#include "bpf/record.h"

#include <bpf/bpf_tracing.h>

GLOBAL int span_start_passes(__u64 task, __s64 id)
{
	struct tally_facts facts = { 0 };

	facts.words[TALLY_WORD_ENTRY_ID] = id;
	facts.words[TALLY_WORD_PID] = task_pid(task);
	facts.words[TALLY_WORD_TID] = task_tid(task);
	return tally_tests_run(&tally_source(TALLY_CALL_SPAN)->start, &facts);
}

SEC("tp_btf/sys_enter")
int BPF_PROG(span_enter, struct pt_regs *regs, long id)
{
	struct tally_source *source = tally_source(TALLY_CALL_SPAN);
	struct task_struct *task = bpf_get_current_task_btf();
	struct task_state *state;

	if (!session.enabled || !task_is_target(task, &state))
		return 0;
	if (!state && !(state = state_create(task))) {
		count_missed();
		return 0;
	}
	if (state->span_began_at) {
		if (state->span_began_at < session.tally.enabled_at)
			__sync_fetch_and_add(&source->dropped_in_gap, 1);
		else
			count_missed();
		state->span_began_at = 0;
	}
	state->span_is_ignored = state->role == ROLE_WAITING ||
				 (source->start.count && !span_start_passes(task_address(task), id));
	if (state->span_is_ignored)
		return 0;
	state->span_id = id;
	state->span_is_narrow = call_is_32_bit(task);
	state->span_has_exec = false;
	barrier();
	state->span_began_at = bpf_ktime_get_ns();
	return 0;
}

INLINE void span_end(void *context, struct tally_span *span, struct task_state *state,
		     struct task_struct *task)
{
	span->began_at = state->span_began_at;
	state->span_began_at = 0;
	span->facts.narrow = state->span_is_narrow;
	span->facts.words[TALLY_WORD_DURATION] = bpf_ktime_get_ns() - span->began_at;
	span->facts.words[TALLY_WORD_ENTRY_ID] = state->span_id;
	if (!tally_span(TALLY_CALL_SPAN, span))
		return;
	tally_describe_task(&span->facts, task, ~0U);
	if (state->span_has_exec)
		span->flags |= TALLY_SPAN_NO_STACK;
	tally_span_send(context, TALLY_CALL_SPAN, span);
}

SEC("tp_btf/sys_exit")
int BPF_PROG(span_return, struct pt_regs *regs, long ret)
{
	const struct tally_source *exits = tally_source(TALLY_CALL_EXIT),
				  *spans = tally_source(TALLY_CALL_SPAN);
	struct task_struct *task = bpf_get_current_task_btf();
	struct task_state *state;
	struct tally_span span;

	if (!session.enabled)
		return 0;
	if (!task_is_target(task, &state)) {
		/* It may have left the cgroup during the call, and may come back. */
		if (session.target.kind == SYSCALL_TARGET_CGROUP && spans->has_pair &&
		    (state = state_find(task)))
			state->span_began_at = 0;
		return 0;
	}
	if (state && state->role == ROLE_WAITING)
		return 0;
	span = (struct tally_span){ 0 };
	span.facts.words[TALLY_WORD_RET] = ret;
	span.facts.words[TALLY_WORD_EXIT_ID] = (__s32)registers_number(regs);
	tally_describe_task(&span.facts, task, exits->wanted | spans->wanted);
	if (exits->rules && cpu_is_target(bpf_get_smp_processor_id())) {
		span.facts.narrow = call_is_32_bit(task);
		tally_event(&span.facts, exits->rules);
	}
	if (!spans->has_pair)
		return 0;
	state = state ?: state_find(task);
	if (state && state->span_began_at)
		span_end(ctx, &span, state, task);
	else if (state && state->span_is_ignored)
		state->span_is_ignored = false;
	else
		__sync_fetch_and_add(&session.tally.unstarted, 1);
	return 0;
}

/* `other` is the task again, or NULL if its memory cannot be read. The task runs on meanwhile. */
INLINE void open_span_list(struct seq_file *seq, struct task_struct *task, struct task_struct *other)
{
	struct tally_source *source = tally_source(TALLY_CALL_SPAN);
	__u64 now = session.tally.listed_at, began_at;
	struct tally_open_span item = { .span = { .source = TALLY_CALL_SPAN, .flags = TALLY_SPAN_OPEN } };
	const struct stack_copy *stack;
	struct task_state *state;

	if (!task_is_target(task, &state) || task->flags & (PF_KTHREAD | PF_EXITING) ||
	    !(state = state ?: state_find(task)))
		return;
	began_at = SHARED(state->span_began_at);
	if (!tally_open_span_is_due(source, began_at, now))
		return;
	item.span.began_at = began_at;
	item.span.facts.narrow = state->span_is_narrow;
	item.span.facts.words[TALLY_WORD_DURATION] = now - began_at;
	item.span.facts.words[TALLY_WORD_ENTRY_ID] = state->span_id;
	if (now - began_at >= source->threshold_ns) {
		tally_describe_task(&item.span.facts, task, ~0U);
		stack = blocked_stack_take(task, other, SYSCALL_ITEM_MAX - sizeof(item), &item.stack_size);
		/* If the item does not fit into the reader's buffer, the kernel comes back to this task. */
		if (bpf_seq_write(seq, &item, sizeof(item)) ||
		    (stack && bpf_seq_write(seq, stack, bounded(item.stack_size, SYSCALL_ITEM_MAX))))
			return;
	}
	if (session.tally.expires && SHARED(state->span_began_at) == began_at) {
		state->span_is_ignored = true;
		state->span_began_at = 0;
		__sync_fetch_and_add(&source->expired, 1);
	}
}
