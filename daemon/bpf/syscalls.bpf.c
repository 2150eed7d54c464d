/* The BPF programs behind `syscall:` events. privsep/syscall_abi.h tells how they are loaded and steered.
 * They are compiled as one file for the BPF target, so the headers of this folder hold their functions. */
#include "bpf/blocked_stack.h"
#include "bpf/call_spans.h"
#include "bpf/record.h"
#include "bpf/registers.h"
#include "bpf/scheduler.h"

#include <bpf/bpf_tracing.h>

/* The kernel offers its tracing helpers only to programs whose licence is compatible with the GPL. */
char licence[] SEC("license") = "Dual MIT/GPL";

INLINE void state_forget_call(struct task_state *state)
{
	state->in_call = false;
	state->is_recorded = false;
	state->found_at = 0;
	state->closing_size = 0;
	state->first_word_size = 0;
}

INLINE void exit_call_record(void *context, struct task_state *state, struct task_struct *task, __u32 owner)
{
	state->is_recorded = true;
	call_set_unfinished(&state->call);
	call_set_late_duration(&state->call, 0, 0);
	if (state_is_live(state))
		call_record_integers(context, &state->call, task, owner);
}

SEC("tp_btf/sys_enter")
int BPF_PROG(call_enter, struct pt_regs *regs, long id)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct task_state *state;
	__u32 number;

	if (!task_is_target(task, &state) || (number = wanted_number(task, id)) == NO_CALL)
		return 0;
	/* If this fails, the return still makes a record or counts the call. */
	if (!state && !(state = state_create(task)))
		return 0;
	if (state->in_call)
		count_missed();
	state_forget_call(state);
	if (!call_load(&state->call, number, task, regs, NULL))
		return 0;
	if (table_entry(number)->flags & SYSCALL_CALL_NO_RETURN) {
		exit_call_record(ctx, state, task, DRAFT_ENTER);
		return 0;
	}
	call_prepare(state, task);
	state->number = number;
	state->began_at = bpf_ktime_get_ns();
	barrier();
	state->in_call = true;
	return 0;
}

/* A fatal signal makes a blocked call return, but the task dies before it sees the result. */
INLINE bool call_was_killed(struct task_struct *task, long ret)
{
	return (ret == -EINTR || (ret <= -ERESTARTSYS && ret >= -ERESTART_RESTARTBLOCK)) &&
	       task->pending.signal.sig[0] & BIT(SIGKILL - 1);
}

/* If the kernel skipped the programs at a return and at the next entry, the state is that of an earlier call.
 */
INLINE bool call_is_same(const struct task_state *state, __u32 number, struct pt_regs *regs)
{
	__u64 now[SYSCALL_ARGUMENTS], difference = 0;

	registers_copy(now, regs, number >= SYSCALL_NUMBERS);
	for (int i = 0; i < SYSCALL_ARGUMENTS; i++)
		difference |= now[i] ^ state->call.registers[i];
	/* A socketcall's arguments are not its registers. */
	return number == state->number && (!difference || number != state->call.entry);
}

/* Makes up for an entry that was not seen. Returns false if the return needs no record. */
INLINE bool call_load_late(struct task_state *state, __u32 number, struct task_struct *task,
			   struct pt_regs *regs, long ret)
{
	__u8 flags = table_entry(number)->flags;

	if (number == NO_CALL || (ret == 0 && (state->is_recorded || flags & SYSCALL_CALL_FORK)))
		return false;
	if (state->in_call)
		count_missed();
	state->closing_size = 0;
	if (!call_load(&state->call, number, task, regs, NULL))
		return false;
	call_set_late_duration(&state->call, state->found_at, bpf_ktime_get_ns());
	return true;
}

SEC("tp_btf/sys_exit")
int BPF_PROG(call_return, struct pt_regs *regs, long ret)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct task_state *state;
	bool has_record = true;
	__u32 id, number;

	if (!task_is_target(task, &state)) {
		/* It may have left the cgroup during the call, and may come back. */
		if (session.target.kind == SYSCALL_TARGET_CGROUP && (state = state_find(task)))
			state_forget_call(state);
		return 0;
	}
	id = registers_number(regs);
	number = wanted_number(task, id);
	/* sigreturn replaces the registers, and leaves no number. */
	if (number == NO_CALL && id != NO_CALL)
		return 0;
	if (!state && !(state = number == NO_CALL ? state_find(task) : state_create(task))) {
		if (number != NO_CALL)
			count_missed();
		return 0;
	}
	if (state->in_call && (number == NO_CALL || call_is_same(state, number, regs)))
		state->call.duration = bpf_ktime_get_ns() - state->began_at;
	else
		has_record = call_load_late(state, number, task, regs, ret);
	state->in_call = false;
	if (has_record && state_is_live(state)) {
		state->call.ret = ret;
		if (call_was_killed(task, ret))
			call_set_unfinished(&state->call);
		if (!call_tally(&state->call))
			call_record(ctx, state, task);
	}
	state_forget_call(state);
	return 0;
}

/* The kernel has read argv by now, so its pages are there, and the old memory is not gone yet. */
SEC("tp_btf/sched_prepare_exec")
int BPF_PROG(task_before_exec, struct task_struct *task)
{
	struct task_state *state;

	if (task_is_target(task, &state) && (state || (state = state_find(task))) && state->in_call &&
	    !state->first_word_size)
		arguments_prepare(state);
	return 0;
}

/* An exec cannot fail any more, and the kernel still has the name that it was given. */
SEC("tp_btf/sched_process_exec")
int BPF_PROG(task_exec, struct task_struct *task, int old_tid, struct linux_binprm *program)
{
	struct task_state *state;
	struct new_image image;
	struct draft *draft;

	if (!task_is_target(task, &state) || (!state && !(state = state_find(task))))
		return 0;
	if (state->role == ROLE_WAITING) {
		state->role = ROLE_TRACED;
		state->command_began_at = state->in_call ? state->began_at : bpf_ktime_get_ns();
	}
	state->span_has_exec = true;
	if (!state->in_call || !(table_entry(state->call.entry)->flags & SYSCALL_CALL_EXEC))
		return 0;
	state->in_call = false;
	state->is_recorded = true;
	state->call.ret = 0;
	state->call.duration = bpf_ktime_get_ns() - state->began_at;
	if (!session.enabled || !(draft = call_admit(&state->call, DRAFT_EXEC)))
		return 0;
	record_start(draft, task);
	record_start_data(draft, task, state);
	new_image_read(&image, task, program);
	for (int i = 0; i < SYSCALL_ARGUMENTS; i++)
		exec_argument_add(draft, &image, i);
	record_send(ctx, draft);
	return 0;
}

/* The child has not run yet. */
INLINE int child_mark(struct task_struct *child)
{
	struct task_state *state, *marked;

	if (!target_marks_tasks())
		return 0;
	state = state_find(bpf_get_current_task_btf());
	if (state && (state->role == ROLE_TRACED || state->role == ROLE_WAITING) &&
	    (marked = task_mark(child, state->role)))
		marked->command_began_at = state->command_began_at;
	return 0;
}

/* A preemptible kernel skips a program on a CPU where another task was preempted in it. A task that is never
 * marked, or never uncounted, would do lasting harm, so each of these has two hooks. This one also sees the
 * threads that the kernel adds to a process, as for io_uring. */
SEC("tp_btf/task_newtask")
int BPF_PROG(task_new, struct task_struct *child)
{
	return child_mark(child);
}

SEC("tp_btf/sched_process_fork")
int BPF_PROG(task_fork, struct task_struct *parent, struct task_struct *child)
{
	return child_mark(child);
}

SEC("tp_btf/sched_process_free")
int BPF_PROG(task_free, struct task_struct *task)
{
	struct task_state *state = target_marks_tasks() ? state_find(task) : NULL;

	if (state)
		task_uncount(state);
	return 0;
}

/* Threads that exit together may all find that none is left. Only one of them can add the key. */
INLINE bool process_claim_end(struct task_struct *task)
{
	struct process_key key = { task->tgid, task->group_leader->start_time };
	__u8 nothing = 0;

	/* Older kernels leave the upper half of the result undefined. */
	return task->signal->live.counter == 0 &&
	       (int)bpf_map_update_elem(&ended, &key, &nothing, BPF_NOEXIST) != -EEXIST;
}

/* A command is forked before its session opens. That wait is no part of its age. */
INLINE __u64 process_age(struct task_struct *task, const struct task_state *state)
{
	__u64 start = task->group_leader->start_time;

	if (state && state->command_began_at > start)
		start = state->command_began_at;
	return bpf_ktime_get_ns() - start;
}

INLINE void process_record_end(void *context, struct task_struct *task, const struct task_state *state)
{
	struct signal_struct *signal = task->signal;
	__u32 status = task->group_leader->exit_code;
	struct call call = {
		.duration = process_age(task, state),
		.task = (__u64)task,
		.entry = SYSCALL_NUMBER_EXITED,
		.absent = BIT(SYSCALL_FIELD_RET),
	};

	/* As wait() reports it. */
	barrier_var(status);
	if (signal->flags & SIGNAL_GROUP_EXIT)
		status = signal->group_exit_code;
	call.registers[0] = status >> 8 & 0xff;
	call.registers[1] = status & 0x7f;
	call.registers[2] = status >> 7 & 1;
	call_record_integers(context, &call, task, DRAFT_EXIT);
}

/* For an exit whose entry was not seen. */
INLINE void exit_call_record_late(void *context, struct task_state *state, struct task_struct *task)
{
	struct pt_regs *regs = (struct pt_regs *)bpf_task_pt_regs(task);
	__u32 number = registers_show_call(regs) ? wanted_number(task, registers_number(regs)) : NO_CALL;

	if (number != NO_CALL && table_entry(number)->flags == SYSCALL_CALL_NO_RETURN &&
	    (state || (state = state_create(task))) && !state->is_recorded &&
	    call_load(&state->call, number, task, regs, NULL))
		exit_call_record(context, state, task, DRAFT_EXIT);
}

SEC("tp_btf/sched_process_exit")
int BPF_PROG(task_exit, struct task_struct *task)
{
	struct task_state *state;

	if (!task_is_target(task, &state) || task->flags & PF_KTHREAD)
		return 0;
	state = state ?: state_find(task);
	exit_call_record_late(ctx, state, task);
	if (session.enabled && table_entry(SYSCALL_NUMBER_EXITED)->outputs &&
	    (!state || state->role != ROLE_WAITING) && process_claim_end(task))
		process_record_end(ctx, task, state);
	if (!state)
		return 0;
	if (state->in_call)
		count_missed();
	state->in_call = false;
	task_uncount(state);
	return 0;
}

/* The wanted call in which another task is blocked, or NO_CALL. */
INLINE __u32 blocked_number(struct task_struct *task)
{
	struct pt_regs *regs = (struct pt_regs *)bpf_task_pt_regs(task);

	if (task->__state == TASK_RUNNING || !registers_show_call(regs))
		return NO_CALL;
	return wanted_number(task, registers_number(regs));
}

/* Returns whether another pass is needed: the task may have had a child just before it was marked. */
INLINE bool task_mark_if_named(struct task_struct *task)
{
	struct task_state *state = state_find(task);

	if ((state && state->role != ROLE_NONE) || !task_is_named(task_address(task)))
		return false;
	/* `task_fork` may be about to mark it. */
	if (task->__state & TASK_NEW)
		return true;
	state = task_mark(task, target_role());
	/* `task_exit` may have run just before. */
	if (state && KERNEL_READ(task_struct, task, flags) & PF_EXITING)
		task_uncount(state);
	return state;
}

SEC("iter/task")
int find_tasks(struct bpf_iter__task *context)
{
	struct task_struct *task = context->task;
	struct task_state *state;
	__u32 tid;

	if (!session.namespace_inode)
		namespace_learn();
	if (!task || task->flags & (PF_KTHREAD | PF_EXITING))
		return 0;
	if (target_marks_tasks() && task_mark_if_named(task)) {
		tid = task_tid(task_address(task));
		bpf_seq_write(context->meta->seq, &tid, sizeof(tid));
	}
	if (!task_is_target(task, &state) || blocked_number(task) == NO_CALL)
		return 0;
	if ((state || (state = state_create(task))) && !state->in_call && !state->found_at)
		state->found_at = bpf_ktime_get_ns();
	return 0;
}

/* Fills in `call` for a task that is in one. The task runs on meanwhile. */
INLINE bool unfinished_load(struct call *call, struct task_struct *task, const struct task_state *state,
			    struct task_struct *other)
{
	__u64 end = session.ended_at ?: bpf_ktime_get_ns(), began_at;
	__u32 number;

	if (state && state->in_call) {
		began_at = state->began_at;
		barrier();
		*call = state->call;
		barrier();
		call->duration = end - began_at;
		call->is_beginning = false;
		return began_at <= end && state->in_call && state->began_at == began_at;
	}
	number = blocked_number(task);
	/* The arguments of a socketcall are in the task's memory. */
	if (number == NO_CALL || (!other && table_entry(number)->flags & SYSCALL_CALL_SOCKETCALL) ||
	    !call_load(call, number, task, (struct pt_regs *)bpf_task_pt_regs(task), other))
		return false;
	call_set_late_duration(call, state ? state->found_at : 0, end);
	return true;
}

/* Adds a descriptor of another task, or marks the argument as absent. */
GLOBAL int blocked_argument_add(struct draft *draft, __u64 position)
{
	const struct syscall_argument *argument;
	__u64 start;

	if (!draft)
		return 0;
	argument = call_argument(&draft->call, position);
	start = draft->size;
	draft_close_argument(draft, position, start,
			     argument->kind == SYSCALL_ARG_FD && descriptor_add(draft, argument, position));
	return 0;
}

/* `other` is the task again, or NULL if its memory cannot be read. */
INLINE void unfinished_list(struct seq_file *seq, struct task_struct *task, struct task_struct *other)
{
	__u32 only = 0;
	struct draft *draft = bpf_map_lookup_elem(&listing_draft, &only);
	const struct stack_copy *stack;
	struct task_state *state;

	if (!draft || !task_is_target(task, &state) || task->flags & (PF_KTHREAD | PF_EXITING))
		return;
	state = state ?: state_find(task);
	if ((state && state->role == ROLE_WAITING) || !unfinished_load(&draft->call, task, state, other))
		return;
	call_set_unfinished(&draft->call);
	draft->item.cpu = task_cpu(task);
	if (table_entry(draft->call.entry)->outputs == SYSCALL_OUTPUT_COUNT ||
	    !cpu_is_target(draft->item.cpu) || !call_passes(&draft->call))
		return;
	record_start(draft, task);
	record_start_data(draft, task, state);
	NO_UNROLL
	for (int i = 0; i < SYSCALL_ARGUMENTS; i++) {
		const struct syscall_argument *argument = call_argument(&draft->call, i);
		__u64 start = draft->size;

		if (!argument_is_due(draft, i))
			continue;
		if (other && BIT(argument->kind & 31) & KINDS_GIVEN)
			draft_close_argument(draft, i, start, given_add(draft, argument, other));
		else
			blocked_argument_add(draft, i);
	}
	draft->item.size = draft->size;
	draft->item.pid = task_pid((__u64)task);
	draft->item.tid = task_tid(task_address(task));
	draft->item.cgroup = task_cgroup(task)->cgroup->kn->id;
	stack = blocked_stack_take(task, other, SYSCALL_ITEM_MAX - sizeof(draft->item) - draft->size,
				   &draft->item.stack_size);
	bpf_seq_write(seq, &draft->item, sizeof(draft->item) + bounded(draft->size, SYSCALL_RECORD_MAX));
	if (stack)
		bpf_seq_write(seq, stack, bounded(draft->item.stack_size, SYSCALL_ITEM_MAX));
}

SEC("iter.s/task")
int list_calls(struct bpf_iter__task *context)
{
	struct task_struct *task = context->task;

	if (task)
		unfinished_list(context->meta->seq, task, task);
	return 0;
}

SEC("iter/task")
int list_calls_old(struct bpf_iter__task *context)
{
	struct task_struct *task = context->task;

	if (task)
		unfinished_list(context->meta->seq, task, NULL);
	return 0;
}

INLINE void open_spans_list(struct seq_file *seq, struct task_struct *task, struct task_struct *other)
{
	if (tally_source(TALLY_CALL_SPAN)->has_pair)
		open_span_list(seq, task, other);
	if (tally_source(TALLY_OFF_CPU)->has_pair)
		off_cpu_list(seq, task, other);
}

SEC("iter.s/task")
int list_spans(struct bpf_iter__task *context)
{
	struct task_struct *task = context->task;

	if (task)
		open_spans_list(context->meta->seq, task, task);
	return 0;
}

SEC("iter/task")
int list_spans_old(struct bpf_iter__task *context)
{
	struct task_struct *task = context->task;

	if (task)
		open_spans_list(context->meta->seq, task, NULL);
	return 0;
}
