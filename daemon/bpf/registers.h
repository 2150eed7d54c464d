/* Where each architecture keeps a call's number and arguments. */
#pragma once

#include "bpf/state.h"

#define NO_CALL 0xffffffffU

#ifdef __TARGET_ARCH_x86

#define TS_COMPAT 0x2

/* This goes by the call, so it also holds for `int 0x80` in a 64-bit program. */
INLINE bool call_is_32_bit(struct task_struct *task)
{
	return task->thread_info.status & TS_COMPAT;
}

INLINE __u32 registers_number(struct pt_regs *regs)
{
	return regs->orig_ax;
}

/* For a task that is in the kernel. The kernel's own threads in a process have no user stack. */
INLINE bool registers_show_call(struct pt_regs *regs)
{
	return regs->ax == (unsigned long)-ENOSYS && regs->sp;
}

INLINE void registers_copy(__u64 *to, struct pt_regs *regs, bool is_32_bit)
{
	if (is_32_bit) {
		to[0] = (__u32)regs->bx;
		to[1] = (__u32)regs->cx;
		to[2] = (__u32)regs->dx;
		to[3] = (__u32)regs->si;
		to[4] = (__u32)regs->di;
		to[5] = (__u32)regs->bp;
		/* Keeps the compiler from merging the branches' loads, which libbpf could not relocate. */
		barrier();
	} else {
		to[0] = regs->di;
		to[1] = regs->si;
		to[2] = regs->dx;
		to[3] = regs->r10;
		to[4] = regs->r8;
		to[5] = regs->r9;
	}
}

#elif defined(__TARGET_ARCH_arm64)

#define TIF_32BIT 22

INLINE bool call_is_32_bit(struct task_struct *task)
{
	return task->thread_info.flags & BIT(TIF_32BIT);
}

INLINE __u32 registers_number(struct pt_regs *regs)
{
	return regs->syscallno;
}

/* The kernel forgets the number before it stops a task for a signal. Its own threads have zeros here. */
INLINE bool registers_show_call(struct pt_regs *regs)
{
	return regs->pc;
}

INLINE void registers_copy(__u64 *to, struct pt_regs *regs, bool is_32_bit)
{
	__u64 mask = is_32_bit ? 0xffffffff : ~0ULL;

	to[0] = regs->orig_x0 & mask; /* x0 gets the result */
	to[1] = regs->regs[1] & mask;
	to[2] = regs->regs[2] & mask;
	to[3] = regs->regs[3] & mask;
	to[4] = regs->regs[4] & mask;
	to[5] = regs->regs[5] & mask;
}

#endif

/* The place of a call in `session.calls`, or NO_CALL if it is not wanted. */
INLINE __u32 wanted_number(struct task_struct *task, __u32 number)
{
	const struct syscall_call *entry;

	if (number >= SYSCALL_NUMBER_EXITED)
		return NO_CALL;
	if (call_is_32_bit(task))
		number += SYSCALL_NUMBERS;
	entry = table_entry(number);
	return entry->outputs || entry->flags & SYSCALL_CALL_SOCKETCALL ? number : NO_CALL;
}

INLINE bool socketcall_unpack(struct call *call, struct task_struct *other)
{
	__u64 which = call->registers[0], array = call->registers[1];

	if (which >= SYSCALL_NUMBERS - SYSCALL_SOCKETCALL_BASE)
		return false;
	call->entry = SYSCALL_NUMBERS + SYSCALL_SOCKETCALL_BASE + which;
	if (!table_entry(call->entry)->outputs)
		return false;
	/* One by one, because a shorter array may end with its page. */
	for (int i = 0; i < SYSCALL_ARGUMENTS; i++) {
		call->registers[i] = 0;
		user_read(&call->registers[i], sizeof(__u32), array + i * sizeof(__u32), other);
	}
	return true;
}

/* Starts `call` from the task's registers. Returns false for a socketcall that is not wanted. */
INLINE bool call_load(struct call *call, __u32 number, struct task_struct *task, struct pt_regs *regs,
		      struct task_struct *other)
{
	bool is_32_bit = number >= SYSCALL_NUMBERS;

	registers_copy(call->registers, regs, is_32_bit);
	call->task = (__u64)task;
	call->first_file = 0;
	call->buffer_size = 0;
	call->entry = number;
	call->absent = 0;
	call->cut = 0;
	call->flags = is_32_bit ? SYSCALL_RECORD_32_BIT : 0;
	return !(table_entry(number)->flags & SYSCALL_CALL_SOCKETCALL) || socketcall_unpack(call, other);
}
