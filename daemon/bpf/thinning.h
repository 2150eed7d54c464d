/* Keeps a flood of one kind of call, or from one cgroup, out of the rings. See `struct syscall_thinning`. */
#pragma once

#include "bpf/filter.h"

#define ALLOWANCE_WAYS 4

/* Returns whether the call is left out, and then counts it. CPUs that race for an allowance may let a few
 * more calls through, but the count is atomic. */
GLOBAL int allowance_is_spent(__u64 key)
{
	__u64 now = bpf_ktime_get_ns(), first = key * 0x9e3779b97f4a7c15ULL >> 32;
	struct syscall_allowance *unused = NULL;

	NO_UNROLL
	for (int i = 0; i < ALLOWANCE_WAYS; i++) {
		struct syscall_allowance *allowance = &session.thinning.allowances[bounded(
			(first + i) % SYSCALL_ALLOWANCES, SYSCALL_ALLOWANCES - 1)];
		__u64 used_until = allowance->used_until;

		if (allowance->key != key) {
			if (!unused && used_until < now && allowance->count == allowance->reported)
				unused = allowance;
			continue;
		}
		if (used_until >= now + session.thinning.burst_ns) {
			__sync_fetch_and_add(&allowance->count, 1);
			return true;
		}
		allowance->used_until = (used_until > now ? used_until : now) + session.thinning.call_ns;
		return false;
	}
	/* Without a free place, the daemon thins the call instead. */
	if (unused) {
		unused->used_until = now + session.thinning.call_ns;
		unused->key = key;
	}
	return false;
}

/* For a call of the running task that has passed its filter. It also finds out whether it needs its stack. */
GLOBAL int draft_is_thinned(struct draft *draft)
{
	const struct syscall_call *entry;
	const struct call *call;

	if (!draft)
		return false;
	call = &draft->call;
	entry = table_entry(call->entry);
	draft->needs_stack =
		tests_pass(call, session.stack_filters[bounded(entry->event, SYSCALL_EVENTS - 1)]);
	return entry->outputs & SYSCALL_OUTPUT_THINNED &&
	       allowance_is_spent(SYSCALL_ALLOWANCE_KEY(
		       task_cgroup(bpf_get_current_task_btf())->cgroup->kn->id, entry->event,
		       syscall_variant(call->entry, call->ret, call->registers[0], call->registers[1],
				       draft->needs_stack)));
}
