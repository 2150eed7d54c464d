/* Runs a call's filter, which is a chain of `struct syscall_test`. */
#pragma once

#include "bpf/target.h"

GLOBAL __u64 task_operand(__u64 task, __u32 operand)
{
	__u64 word = 0;

	switch (operand) {
	case SYSCALL_OPERAND_PID:
		return task_pid(task);
	case SYSCALL_OPERAND_TID:
		return task_tid(task);
	case SYSCALL_OPERAND_GLOBAL_TID:
		return KERNEL_READ(task_struct, task, pid);
	case SYSCALL_OPERAND_CPU:
		return task_cpu((struct task_struct *)task);
	default:
		task += KERNEL_OFFSET(task_struct, comm) +
			(operand == SYSCALL_OPERAND_COMM_HIGH) * sizeof(word);
		bpf_probe_read_kernel(&word, sizeof(word), (void *)task);
		return word;
	}
}

/* Returns the next test, or the verdict. */
GLOBAL __u64 test_run(const struct call *call, __u64 index)
{
	const struct syscall_test *test = &session.tests[bounded(index, SYSCALL_TESTS - 1)];
	__u64 operand = test->operand, value;

	if (!call)
		return SYSCALL_FILTER_REJECT;
	if (operand < SYSCALL_ARGUMENTS) {
		value = call_integer(call, call_argument(call, operand));
	} else if (operand <= SYSCALL_FIELD_DURATION) {
		if (call->is_beginning)
			return SYSCALL_FILTER_ACCEPT;
		if (call->absent & BIT(operand))
			return test->if_absent;
		value = operand == SYSCALL_FIELD_RET ? (__u64)call->ret : call->duration;
	} else if (operand != SYSCALL_OPERAND_CPU || !call->is_beginning) {
		value = task_operand(call->task, operand);
	} else {
		return SYSCALL_FILTER_ACCEPT;
	}
	return (value & test->mask) - test->low <= test->high - test->low ? test->if_true : test->if_false;
}

/* Runs the tests after the first. */
GLOBAL int filter_passes(const struct call *call, __u64 next)
{
	NO_UNROLL
	for (int i = 1; i < SYSCALL_FILTER_STEPS && next > SYSCALL_FILTER_REJECT; i++)
		next = test_run(call, next);
	return next != SYSCALL_FILTER_REJECT;
}

INLINE bool tests_pass(const struct call *call, __u64 next)
{
	/* Most filters are one test, and need no loop. */
	if (next > SYSCALL_FILTER_REJECT)
		next = test_run(call, next);
	return next > SYSCALL_FILTER_REJECT ? filter_passes(call, next) : next == SYSCALL_FILTER_ACCEPT;
}

/* Of a call that is beginning, it tells whether it may still pass. */
INLINE bool call_passes(const struct call *call)
{
	return tests_pass(call, table_entry(call->entry)->filter);
}
