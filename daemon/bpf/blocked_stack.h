/* The registers and stack of a task that is blocked in a call. No perf sample can be taken of it, because it
 * does not run. */
#pragma once

#include "bpf/registers.h"

#define PAGE_MIN 4096

struct stack_copy {
	struct syscall_stack head;
	__u8 bytes[SYSCALL_ITEM_MAX];
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct stack_copy);
} listing_stack SEC(".maps");

#ifdef __TARGET_ARCH_x86

#define PLACE_OF_SP 7

INLINE void registers_sample(__u64 *to, struct pt_regs *regs)
{
	to[0] = regs->ax, to[1] = regs->bx, to[2] = regs->cx, to[3] = regs->dx;
	to[4] = regs->si, to[5] = regs->di, to[6] = regs->bp, to[7] = regs->sp, to[8] = regs->ip;
	to[16] = regs->r8, to[17] = regs->r9, to[18] = regs->r10, to[19] = regs->r11;
	to[20] = regs->r12, to[21] = regs->r13, to[22] = regs->r14, to[23] = regs->r15;
}

#else

#define PLACE_OF_SP 31

INLINE void registers_sample(__u64 *to, struct pt_regs *regs)
{
	bpf_probe_read_kernel(to, sizeof(regs->regs), regs->regs);
	to[31] = regs->sp;
	to[32] = regs->pc;
}

#endif

static long mapping_note_end(struct task_struct *task, struct vm_area_struct *mapping, __u64 *end)
{
	*end = mapping->vm_end;
	return 0;
}

/* Reading faults pages in, so it stays within the stack's mapping: the next may be of a file that hangs. */
INLINE __u64 stack_read(struct stack_copy *copy, struct task_struct *other, __u64 room)
{
	__u64 sp = copy->head.registers[PLACE_OF_SP], end = (sp | (PAGE_MIN - 1)) + 1;

	bpf_find_vma(other, sp, mapping_note_end, &end, 0);
	end -= sp;
	if (end > room)
		end = room;
	return user_read(copy->bytes, bounded(end, SYSCALL_ITEM_MAX), sp, other) ? end : 0;
}

/* Sets `size` to that of the head and the bytes, at most `room`, or to 0 where the task gets no stack.
 * `other` is the task again, or NULL if its memory cannot be read. */
INLINE struct stack_copy *blocked_stack_take(struct task_struct *task, struct task_struct *other, __u64 room,
					     __u32 *size)
{
	struct pt_regs *regs = (struct pt_regs *)bpf_task_pt_regs(task);
	__u64 wanted = session.unfinished_stack_bytes, copied = 0;
	__u32 only = 0;
	struct stack_copy *copy = bpf_map_lookup_elem(&listing_stack, &only);

	*size = 0;
	if (!copy || !wanted)
		return NULL;
	registers_sample(copy->head.registers, regs);
	/* A 64-bit program can make a 32-bit call. */
	copy->head.is_32_bit = call_is_32_bit(task) && !(copy->head.registers[PLACE_OF_SP] >> 32);
	room -= sizeof(copy->head);
	if (other)
		copied = stack_read(copy, other, wanted < room ? wanted : room);
	/* The call may have returned meanwhile. */
	if (!registers_show_call(regs) || regs->sp != copy->head.registers[PLACE_OF_SP])
		return NULL;
	*size = sizeof(copy->head) + copied;
	return copy;
}
