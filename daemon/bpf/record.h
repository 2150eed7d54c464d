/* The life of a record: what is saved as a call begins, its fixed fields, and its way into the rings. */
#pragma once

#include "bpf/exec.h"
#include "bpf/filter.h"
#include "bpf/thinning.h"
#include "bpf/tally.h"

INLINE struct draft *draft_take(__u32 owner)
{
	return bpf_map_lookup_elem(&drafts, &owner);
}

INLINE bool state_is_live(const struct task_state *state)
{
	return session.enabled && state->role != ROLE_WAITING;
}

INLINE void count_missed(void)
{
	if (session.enabled)
		__sync_fetch_and_add(&session.counters.missed, 1);
}

/* Saves the small things that the arguments need. Returns the position of the descriptor that the call
 * closes, or SYSCALL_ARGUMENTS. */
GLOBAL __u64 arguments_prepare(struct task_state *state)
{
	__u64 closing = SYSCALL_ARGUMENTS;

	NO_UNROLL
	for (int i = 0; state && i < SYSCALL_ARGUMENTS; i++) {
		const struct syscall_argument *argument = call_argument(&state->call, i);

		if (BIT(argument->kind & 31) & KINDS_WITH_BUFFER)
			state->call.buffer_size = buffer_length(&state->call, argument);
		else if (argument->kind == SYSCALL_ARG_ARGV)
			first_word_save(state, argument);
		else if (argument_is_closing(table_entry(state->call.entry), argument))
			closing = i;
	}
	return closing;
}

INLINE void closing_save(struct task_state *state, struct task_struct *task, __u64 position)
{
	struct draft *draft = draft_take(DRAFT_ENTER);
	__u32 fd = call_register(&state->call, call_argument(&state->call, position)->source);
	struct long_value *long_file;

	if (!draft)
		return;
	draft->size = 0;
	draft->is_cut = false;
	draft_look_at_files(draft, task);
	if (!file_add(draft, file_of_descriptor(draft->files, draft->file_count, fd)))
		return;
	if (draft->size <= sizeof(state->closing)) {
		short_copy(state->closing, draft->bytes, draft->size);
	} else {
		long_file = bpf_task_storage_get(&long_files, task, NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);
		if (!long_file)
			return;
		bpf_probe_read_kernel(long_file->bytes, bounded(draft->size, FILE_MAX), draft->bytes);
	}
	state->closing_size = draft->size;
	state->closing_argument = position;
	state->closing_is_cut = draft->is_cut;
}

INLINE void closing_restore(struct draft *draft, const struct task_state *state, struct task_struct *task)
{
	__u64 size = bounded(state->closing_size, FILE_MAX), start = draft->size;
	bool ok = true;

	if (size <= sizeof(state->closing))
		short_copy(draft_end(draft), state->closing, state->closing_size);
	else
		ok = bpf_probe_read_kernel(draft_end(draft), size,
					   bpf_task_storage_get(&long_files, task, NULL, 0)) == 0;
	draft->size += state->closing_size;
	draft->is_cut = state->closing_is_cut;
	draft_close_argument(draft, state->closing_argument, start, ok);
}

/* Saves what will be gone or changed when the call returns. */
INLINE void call_prepare(struct task_state *state, struct task_struct *task)
{
	struct call *call = &state->call;
	const struct syscall_call *entry = table_entry(call->entry);
	__u64 closing;
	bool may_pass;

	/* Another thread can put a different file under the descriptor while the call is blocked. */
	if (entry->arguments[0].kind == SYSCALL_ARG_FD && task->files->count.counter > 1) {
		struct fdtable *table = task->files->fdt;

		call->first_file = file_of_descriptor((__u64)table->fd, table->max_fds,
						      call_register(call, entry->arguments[0].source));
	}
	if (!(entry_kinds(entry) &
	      (KINDS_WITH_BUFFER | BIT(SYSCALL_ARG_FD_CLOSING) | BIT(SYSCALL_ARG_ARGV))) ||
	    entry->outputs == SYSCALL_OUTPUT_COUNT)
		return;
	call->is_beginning = true;
	may_pass = call_passes(call);
	call->is_beginning = false;
	if (!may_pass)
		return;
	closing = arguments_prepare(state);
	if (closing < SYSCALL_ARGUMENTS)
		closing_save(state, task, closing);
}

/* Fills in the fields that follow from `draft->call` alone. */
GLOBAL int record_begin(struct draft *draft)
{
	const struct syscall_call *entry;
	struct syscall_record *record;

	if (!draft)
		return 0;
	entry = table_entry(draft->call.entry);
	record = &draft->record;
	*record = (struct syscall_record){
		.event = entry->event,
		.flags = draft->call.flags,
		.absent = draft->call.absent,
		.cut = draft->call.cut,
		.ret = draft->call.ret,
		.duration = draft->call.duration,
		.number = draft->call.entry % SYSCALL_NUMBERS,
	};
	for (int i = 0; i < SYSCALL_ARGUMENTS; i++)
		if (entry->arguments[i].integer != SYSCALL_INTEGER_NONE)
			record->arguments[i] = call_integer(&draft->call, &entry->arguments[i]);
	draft->size = sizeof(*record);
	draft->is_cut = false;
	return 0;
}

GLOBAL int exec_context_add(struct draft *draft)
{
	struct task_struct *task;
	__u64 start;

	if (!draft)
		return 0;
	task = (struct task_struct *)draft->call.task;
	start = draft->size;
	draft->record.ppid = task_pid(KERNEL_POINTER(task_struct, task, real_parent));
	draft->record.uid = BPF_CORE_READ(task, real_cred, uid.val);
	draft->at.mount = (__u64)BPF_CORE_READ(task, fs, pwd.mnt);
	draft->at.dentry = (__u64)BPF_CORE_READ(task, fs, pwd.dentry);
	draft->mount_root = KERNEL_POINTER(vfsmount, draft->at.mount, mnt_root);
	draft->record.cwd = draft_close_field(draft, SYSCALL_FIELD_CWD, start, path_add(draft));
	return 0;
}

INLINE void record_start(struct draft *draft, struct task_struct *task)
{
	const __u64 *comm = (const __u64 *)task->comm;

	record_begin(draft);
	draft->record.global_tid = task->pid;
	((__u64 *)draft->record.comm)[0] = comm[0];
	((__u64 *)draft->record.comm)[1] = comm[1];
}

/* Adds the data that comes before that of the arguments. `state` may be NULL. */
INLINE void record_start_data(struct draft *draft, struct task_struct *task, const struct task_state *state)
{
	draft_look_at_files(draft, task);
	if (table_entry(draft->call.entry)->flags & SYSCALL_CALL_EXEC)
		exec_context_add(draft);
	if (state && state->closing_size)
		closing_restore(draft, state, task);
}

/* Applies the filter, and counts the call if that is asked for. Returns a draft if it is to have a record. */
INLINE struct draft *call_admit(const struct call *call, __u32 owner)
{
	const struct syscall_call *entry = table_entry(call->entry);
	__u32 cpu = bpf_get_smp_processor_id();
	struct event_counts *counted;
	struct draft *draft;

	if (!cpu_is_target(cpu) || !call_passes(call))
		return NULL;
	if (entry->outputs & SYSCALL_OUTPUT_COUNT) {
		counted = bpf_map_lookup_elem(&counts, &cpu);
		if (counted)
			__sync_fetch_and_add(&counted->of[bounded(entry->event, SYSCALL_EVENTS - 1)], 1);
		if (entry->outputs == SYSCALL_OUTPUT_COUNT)
			return NULL;
	}
	draft = draft_take(owner);
	if (!draft)
		return NULL;
	draft->call = *call;
	return draft_is_thinned(draft) ? NULL : draft;
}

INLINE enum syscall_copy copy_choose(__u32 cpu, bool needs_stack)
{
	__u64 *used_until = &session.pace.used_until[cpu % SYSCALL_PACED_CPUS];
	__u64 interval = session.pace.interval_ns, now;

	if (!interval)
		return SYSCALL_COPY_WHOLE;
	if (!needs_stack)
		return SYSCALL_COPY_NONE;
	now = bpf_ktime_get_ns();
	if (*used_until > now + interval * session.pace.burst)
		return SYSCALL_COPY_BRIEF;
	*used_until = (*used_until > now ? *used_until : now) + interval;
	return SYSCALL_COPY_WHOLE;
}

INLINE void record_send(void *context, struct draft *draft)
{
	__u32 cpu = bpf_get_smp_processor_id();
	__u64 first = cpu * SYSCALL_OUTPUTS + copy_choose(cpu, draft->needs_stack);
	__u8 wanted = table_entry(draft->call.entry)->outputs;

	for (int ring = 0; ring < SYSCALL_RINGS_END; ring += 2)
		if (wanted & BIT(ring))
			output_note_result(bpf_perf_event_output(
				context, &outputs, (__u32)SYSCALL_CALL_OUTPUT(ring, first), draft->bytes,
				bounded(draft->size, SYSCALL_RECORD_MAX)));
}

/* Records the integers of a call of the running task, if it passes. */
INLINE void call_record_integers(void *context, const struct call *call, struct task_struct *task,
				 __u32 owner)
{
	struct draft *draft = call_admit(call, owner);

	if (!draft)
		return;
	record_start(draft, task);
	draft->record.cgroup = task_cgroup(task)->cgroup->kn->id;
	record_send(context, draft);
}

GLOBAL int call_describe(struct tally_facts *facts, const struct call *call)
{
	if (!facts || !call)
		return 0;
	facts->event = table_entry(call->entry)->event;
	facts->narrow = call->flags & SYSCALL_RECORD_32_BIT;
	facts->words[TALLY_WORD_RET] = call->ret;
	facts->words[TALLY_WORD_DURATION] = call->duration;
	for (int i = 0; i < SYSCALL_ARGUMENTS && tally_source(TALLY_CALL)->wanted >> TALLY_WORD_ARGUMENTS;
	     i++)
		facts->words[TALLY_WORD_ARGUMENTS + i] = call_integer(call, call_argument(call, i));
	return 0;
}

/* A function of its own, so that its stack is not in use while a record is built. */
GLOBAL int call_count(const struct call *call, __u64 rules)
{
	struct tally_facts facts = { 0 };

	call_describe(&facts, call);
	tally_describe_task(&facts, bpf_get_current_task_btf(), tally_source(TALLY_CALL)->wanted);
	return tally_event(&facts, rules);
}

/* Counts the call from which the running task returns, for the metrics that watch it. Returns false if it
 * needs a record instead, as does one that lacks its result or duration. */
INLINE bool call_tally(const struct call *call)
{
	__u64 rules = table_entry(call->entry)->rules;

	if (!rules || call->absent & (BIT(SYSCALL_FIELD_RET) | BIT(SYSCALL_FIELD_DURATION)))
		return false;
	if (cpu_is_target(bpf_get_smp_processor_id()) && call_passes(call))
		call_count(call, rules);
	return true;
}

/* Records the call from which the running task returns, if it passes. */
INLINE void call_record(void *context, const struct task_state *state, struct task_struct *task)
{
	struct draft *draft = call_admit(&state->call, DRAFT_RETURN);

	if (!draft)
		return;
	record_start(draft, task);
	if (entry_kinds(table_entry(draft->call.entry)) != BIT(SYSCALL_ARG_INTEGER)) {
		record_start_data(draft, task, state);
		arguments_add(draft);
	}
	record_send(context, draft);
}

INLINE void call_set_unfinished(struct call *call)
{
	call->flags |= SYSCALL_RECORD_UNFINISHED;
	call->absent |= BIT(SYSCALL_FIELD_RET);
	call->ret = 0;
}

/* For a call whose entry was not seen. `found_at` may be 0. */
INLINE void call_set_late_duration(struct call *call, __u64 found_at, __u64 now)
{
	call->duration = found_at && found_at < now ? now - found_at : 0;
	if (found_at)
		call->cut |= BIT(SYSCALL_FIELD_DURATION);
	else
		call->absent |= BIT(SYSCALL_FIELD_DURATION);
}
