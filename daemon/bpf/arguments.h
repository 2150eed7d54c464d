/* Adds to a draft what the arguments of a call refer to, by their kinds in the table. */
#pragma once

#include "bpf/files.h"

#define SMALLEST_PAGE 4096

/* The kinds whose data lies in the task's memory while the call is blocked. */
#define KINDS_GIVEN                                                                                          \
	(BIT(SYSCALL_ARG_STRING) | BIT(SYSCALL_ARG_ADDRESS_IN) | BIT(SYSCALL_ARG_MESSAGE_IN) |               \
	 BIT(SYSCALL_ARG_BYTES_IN))
#define KINDS_WITH_BUFFER (BIT(SYSCALL_ARG_ADDRESS_OUT) | BIT(SYSCALL_ARG_MESSAGE_OUT))

/* A bit for each kind of argument that the call has. */
INLINE __u32 entry_kinds(const struct syscall_call *entry)
{
	__u32 kinds = 0;

	for (int i = 0; i < SYSCALL_ARGUMENTS; i++)
		kinds |= BIT(entry->arguments[i].kind & 31);
	return kinds;
}

INLINE __u64 call_pointer_size(const struct call *call)
{
	return call->flags & SYSCALL_RECORD_32_BIT ? sizeof(__u32) : sizeof(__u64);
}

INLINE bool user_read_pointer(const struct call *call, __u64 *pointer, __u64 address,
			      struct task_struct *other)
{
	*pointer = 0;
	return user_read(pointer, bounded(call_pointer_size(call), sizeof(__u64)), address, other);
}

/* `size` is what a string helper returned for a buffer of SYSCALL_PATH_MAX + 2 bytes at the draft's end. */
INLINE bool string_keep(struct draft *draft, long size)
{
	if (size <= 0)
		return false;
	if (size > SYSCALL_PATH_MAX + 1) {
		size = SYSCALL_PATH_MAX + 1;
		draft_end(draft)[SYSCALL_PATH_MAX] = '\0';
		draft->is_cut = true;
	}
	draft->size += size;
	return true;
}

INLINE bool kernel_string_add(struct draft *draft, const void *string)
{
	return string_keep(draft, bpf_probe_read_kernel_str(draft_end(draft), SYSCALL_PATH_MAX + 2, string));
}

/* No helper reads a string of another task. So its page is copied, and the next only if it goes on there. */
INLINE bool other_string_add(struct draft *draft, __u64 address, struct task_struct *other)
{
	__u64 first = bounded(SMALLEST_PAGE - address % SMALLEST_PAGE, SMALLEST_PAGE);
	__u8 *work = draft->bytes + WORK_START - SMALLEST_PAGE;

	if (!user_read(work, first, address, other))
		return false;
	work[first] = '\0';
	if (bpf_probe_read_kernel_str(draft_end(draft), first + 1, work) == (long)first + 1) {
		if (!user_read(work + first, SMALLEST_PAGE, address + first, other))
			return false;
		work[first + SMALLEST_PAGE] = '\0';
	}
	return kernel_string_add(draft, work);
}

INLINE bool bytes_add(struct draft *draft, __u64 address, __u64 size, struct task_struct *other)
{
	size = bounded(size, 255);
	if (!size || !user_read(draft_end(draft), size, address, other))
		return false;
	draft->size += size;
	return true;
}

INLINE bool address_add(struct draft *draft, __u64 address, __u32 size, struct task_struct *other)
{
	/* The kernel refuses a longer one unread, so it may be anything. */
	return size <= SYSCALL_ADDRESS_MAX && bytes_add(draft, address, size, other);
}

/* Adds an argument of KINDS_GIVEN. */
INLINE bool given_add(struct draft *draft, const struct syscall_argument *argument, struct task_struct *other)
{
	const struct call *call = &draft->call;
	__u64 pointer = call_register(call, argument->source), name;
	__u32 size;

	switch (argument->kind) {
	case SYSCALL_ARG_STRING:
		if (other)
			return other_string_add(draft, pointer, other);
		return pointer && string_keep(draft, user_read_string(draft_end(draft), SYSCALL_PATH_MAX + 2,
								      (void *)pointer));
	case SYSCALL_ARG_ADDRESS_IN:
		return pointer &&
		       address_add(draft, pointer, call_register(call, argument->source + 1), other);
	case SYSCALL_ARG_MESSAGE_IN:
		/* A struct msghdr begins with the address's pointer and its length. */
		return user_read_pointer(call, &name, pointer, other) && name &&
		       user_read(&size, sizeof(size), pointer + call_pointer_size(call), other) &&
		       address_add(draft, name, size, other);
	default:
		return pointer && bytes_add(draft, pointer, argument->size, other);
	}
}

/* For KINDS_WITH_BUFFER: before the call the room for an address, and after it the address's full length. */
INLINE __u32 buffer_length(const struct call *call, const struct syscall_argument *argument)
{
	__u64 pointer = call_register(call, argument->source);
	__u32 length = 0;

	if (pointer)
		user_read(&length, sizeof(length),
			  argument->kind == SYSCALL_ARG_MESSAGE_OUT
				  ? pointer + call_pointer_size(call)
				  : call_register(call, argument->source + 1),
			  NULL);
	return length;
}

INLINE bool returned_address_add(struct draft *draft, const struct syscall_argument *argument)
{
	const struct call *call = &draft->call;
	__u64 pointer = call_register(call, argument->source);
	__u32 size = buffer_length(call, argument);

	if (argument->kind == SYSCALL_ARG_MESSAGE_OUT && !user_read_pointer(call, &pointer, pointer, NULL))
		return false;
	/* What lies past the buffer is the task's data. Where the entry was not seen, its size is unknown. */
	if (size > call->buffer_size && !((call->absent | call->cut) & BIT(SYSCALL_FIELD_DURATION))) {
		size = call->buffer_size;
		draft->is_cut = true;
	}
	return pointer && address_add(draft, pointer, size, NULL);
}

INLINE bool accepted_add(struct draft *draft)
{
	__u64 file = file_of_descriptor(draft->files, draft->file_count, draft->call.ret), sock;

	/* Another thread may have closed it already, and opened something else. */
	if ((KERNEL_READ(inode, KERNEL_POINTER(file, file, f_inode), i_mode) & S_IFMT) != S_IFSOCK)
		return false;
	sock = file_sock(file);
	return socket_address_add(draft, sock, KERNEL_READ(sock_common, sock, skc_family), true);
}

INLINE bool returned_string_add(struct draft *draft, __u64 address)
{
	__u64 size = bounded(draft->call.ret, SYSCALL_PATH_MAX);
	__u8 *string = draft_end(draft);

	if (!size || !user_read(string, size, address, NULL))
		return false;
	draft->is_cut = draft->call.ret > SYSCALL_PATH_MAX;
	string[size] = '\0';
	draft->size += string[size - 1] ? size + 1 : size;
	return true;
}

/* Adds what a call that succeeded has given back. */
INLINE bool result_add(struct draft *draft, const struct syscall_argument *argument)
{
	const struct call *call = &draft->call;
	__u64 pointer = call_register(call, argument->source);

	switch (argument->kind) {
	case SYSCALL_ARG_ADDRESS_OUT:
	case SYSCALL_ARG_MESSAGE_OUT:
		return returned_address_add(draft, argument);
	case SYSCALL_ARG_ACCEPTED:
		return accepted_add(draft);
	case SYSCALL_ARG_BYTES_OUT:
		return pointer && bytes_add(draft, pointer, argument->size, NULL);
	case SYSCALL_ARG_STRING_OUT:
		return returned_string_add(draft, pointer);
	case SYSCALL_ARG_SOCKET_ERROR:
		return (__u32)call->registers[1] == SOL_SOCKET && (__u32)call->registers[2] == SO_ERROR &&
		       bytes_add(draft, pointer, sizeof(int), NULL);
	default:
		return false;
	}
}

INLINE bool descriptor_add(struct draft *draft, const struct syscall_argument *argument, __u64 position)
{
	const struct call *call = &draft->call;
	__u64 file =
		file_of_descriptor(draft->files, draft->file_count, call_register(call, argument->source));

	if (position == 0 && call->first_file && file != call->first_file)
		return false;
	return file && file_add(draft, file);
}

/* argv is read in pieces, so that the verifier can see that each fits. */
#define ARGV_PIECE 1024
#define ARGV_STEPS 129 /* squared, it exceeds the words and pieces of SYSCALL_ARGV_MAX bytes */

/* Adds the next piece of a word. */
GLOBAL int argv_step(struct draft *draft)
{
	__u64 room;
	long size;

	if (!draft)
		return WALK_CUT;
	if (!draft->word) {
		if (!user_read_pointer(&draft->call, &draft->word, draft->next_pointer, NULL))
			return WALK_CUT;
		if (!draft->word)
			return WALK_DONE;
		draft->next_pointer += call_pointer_size(&draft->call);
	}
	if (draft->size >= draft->argv_end)
		return WALK_CUT;
	/* One byte more than fits tells a word that ends at the limit from one that goes on. */
	room = bounded(draft->argv_end - draft->size + 1, ARGV_PIECE);
	size = user_read_string(draft->bytes + bounded(draft->size, SYSCALL_RECORD_MAX), room,
				(void *)draft->word);
	if (size <= 0)
		return WALK_CUT;
	if (size == (long)room) {
		draft->size += size - 1;
		draft->word += size - 1;
	} else {
		draft->size += size;
		draft->word = 0;
	}
	return WALK_ON;
}

GLOBAL int argv_steps(struct draft *draft)
{
	int walk = WALK_ON;

	NO_UNROLL
	for (int i = 0; i < ARGV_STEPS && walk == WALK_ON; i++)
		walk = argv_step(draft);
	return walk;
}

/* Ends a word that was cut. */
INLINE void argv_terminate(struct draft *draft)
{
	__u8 *last = draft->bytes + bounded(draft->size - 1, SYSCALL_RECORD_MAX);

	if (draft->size >= draft->argv_end) {
		last[0] = '\0';
	} else if (last[0]) {
		last[1] = '\0';
		draft->size++;
	}
}

/* For an exec that failed, whose words are still where the task put them. */
GLOBAL int argv_add(struct draft *draft, __u64 array)
{
	int walk = WALK_ON;
	__u64 start;

	if (!draft || !array || draft->size > SYSCALL_RECORD_MAX - SYSCALL_ARGV_MAX)
		return false;
	start = draft->size;
	draft->next_pointer = array;
	draft->word = 0;
	draft->argv_end = start + SYSCALL_ARGV_MAX;
	NO_UNROLL
	for (int i = 0; i < ARGV_STEPS && walk == WALK_ON; i++)
		walk = argv_steps(draft);
	if (walk == WALK_DONE)
		return true;
	if (draft->size == start)
		return false;
	draft->is_cut = true;
	argv_terminate(draft);
	return true;
}

/* Whether the data of an argument is saved as the call begins. An exec closes descriptors too. */
INLINE bool argument_is_closing(const struct syscall_call *entry, const struct syscall_argument *argument)
{
	return argument->kind == SYSCALL_ARG_FD_CLOSING ||
	       (argument->kind == SYSCALL_ARG_FD && entry->flags & SYSCALL_CALL_EXEC);
}

/* Adds the data of one argument of the running task. */
GLOBAL int argument_add(struct draft *draft, __u64 position)
{
	const struct syscall_argument *argument;
	__u64 start;
	bool ok;

	if (!draft)
		return 0;
	argument = call_argument(&draft->call, position);
	start = draft->size;
	if (argument->kind == SYSCALL_ARG_FD)
		ok = descriptor_add(draft, argument, position);
	else if (BIT(argument->kind & 31) & KINDS_GIVEN)
		ok = given_add(draft, argument, NULL);
	else if (argument->kind == SYSCALL_ARG_ARGV)
		ok = argv_add(draft, call_register(&draft->call, argument->source));
	else
		ok = call_succeeded(&draft->call) && result_add(draft, argument);
	draft_close_argument(draft, position, start, ok);
	return 0;
}

/* Whether the argument has data that is not in the record yet. */
INLINE bool argument_is_due(const struct draft *draft, __u64 position)
{
	position = bounded(position, SYSCALL_ARGUMENTS - 1);
	return call_argument(&draft->call, position)->kind != SYSCALL_ARG_INTEGER &&
	       !draft->record.data[position];
}

INLINE void arguments_add(struct draft *draft)
{
	for (int i = 0; i < SYSCALL_ARGUMENTS; i++)
		if (argument_is_due(draft, i))
			argument_add(draft, i);
}
