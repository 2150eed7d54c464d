/* The programs' maps, and what they keep for each task and each CPU.
 *
 * Two habits in this folder are for the verifier. It checks a GLOBAL function once, but any other at each
 * call, so the body of every long loop is one. Such a function takes integers and pointers to our own
 * structs, which it must test for NULL. And an offset goes through `bounded`, which the compiler cannot
 * optimise away. */
#pragma once

#include "bpf/kernel_read.h"
#include "privsep/syscall_abi.h"

#define GLOBAL __attribute__((noinline))
#define INLINE static __always_inline
#define NO_UNROLL _Pragma("clang loop unroll(disable)")

#define SHORT_COPY_MAX 192
#define BIT(n) (1U << (n))
#define FILE_MAX (sizeof(struct syscall_file) + SYSCALL_PATH_MAX + 1)

/* One call of one task: all that its filter needs. */
struct call {
	__u64 registers[SYSCALL_ARGUMENTS];
	__s64 ret;
	__u64 duration;
	__u64 task;
	__u64 first_file;  /* what the first argument referred to at the entry, or 0 if that cannot change */
	__u32 buffer_size; /* the room that the task had for an address that the call gives back */
	__u16 entry;	   /* its place in `session.calls` */
	__u16 absent, cut;
	__u8 flags;
	bool is_beginning; /* `ret` and `duration` are yet to come */
};

enum role {
	ROLE_NONE,
	ROLE_WAITING, /* a command before its exec */
	ROLE_TRACED,
	ROLE_ALONE, /* a thread that is traced without the tasks that it starts */
};

struct task_state {
	__u8 role;	 /* for the targets that mark their tasks */
	bool is_counted; /* in `session.live_tasks` */
	bool in_call;
	bool is_recorded; /* its exec or exit has a record already */
	__u32 number;	  /* of the call, with its ABI; unlike `call.entry` it stays socketcall */
	__u64 began_at;
	__u64 found_at; /* when the session found the task blocked in a call whose entry it has not seen, or 0
			 */
	__u64 command_began_at; /* of the exec that ended ROLE_WAITING, in this task or an ancestor; or 0 */
	/* The open span of TALLY_CALL_SPAN, if the first is not 0. */
	__u64 span_began_at;
	__s32 span_id;
	bool span_is_narrow, span_has_exec;
	bool span_is_ignored; /* the call has no span on purpose */
	struct call call;
	/* What the call destroys, saved at its entry. */
	__u16 closing_size, first_word_size;
	__u8 closing_argument;
	bool closing_is_cut;
	__u8 closing[SHORT_COPY_MAX] __attribute__((aligned(8))); /* a longer one is in `long_files` */
	char first_word[64];					  /* a longer one is in `long_words` */
};

struct long_value {
	__u8 bytes[FILE_MAX];
};

/* As in the kernel's struct path. */
struct location {
	__u64 mount, dentry;
};

/* Data other than argv begins before DATA_LIMIT. A path is put together backwards from WORK_END, in room that
 * only argv can reach, which comes last. */
#define DATA_LIMIT 20480
#define WORK_START 26624
#define WORK_END (WORK_START + SYSCALL_PATH_MAX)

/* Where a record is built. */
struct draft {
	struct call call;
	__u64 size;
	bool is_cut; /* of the data that was last added */
	bool needs_stack;

	/* From the task. */
	__u64 files, file_count;
	struct location root;

	/* The walk from a file up to the root. */
	struct location at;
	__u64 mount_root, path_start;

	/* The walk through argv. */
	__u64 next_pointer, word, argv_end;

	struct syscall_unfinished item;
	union {
		struct syscall_record record;
		__u8 bytes[WORK_END + 2 * (NAME_MAX + 1)];
	};
};

/* A program can be preempted by another, but the kernel never runs one twice at once on a CPU. */
enum draft_owner {
	DRAFT_ENTER,
	DRAFT_RETURN,
	DRAFT_EXEC,
	DRAFT_EXIT,
	DRAFT_OWNERS
};

struct syscall_session session;

struct {
	__uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(__u32));
} outputs SEC(".maps");

struct event_counts {
	__u64 of[SYSCALL_EVENTS];
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct event_counts);
} counts SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct task_state);
} task_states SEC(".maps");

/* Two maps, because a recent kernel gives a program no more than two pages at once. */
struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct long_value);
} long_files SEC(".maps"), long_words SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, DRAFT_OWNERS);
	__type(key, __u32);
	__type(value, struct draft);
} drafts SEC(".maps");

/* The iterator of unfinished calls has one reader at a time, and may sleep. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct draft);
} listing_draft SEC(".maps");

/* Processes whose end has been recorded. */
struct process_key {
	__u64 pid, start_time;
};

struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, SYSCALL_CPUS);
	__type(key, struct process_key);
	__type(value, __u8);
} ended SEC(".maps");

/* The smaller of the two, in a way that the verifier can follow. `most` is a constant. */
#define bounded(value, most)                                                                                 \
	({                                                                                                   \
		__u64 bounded_value = (value);                                                               \
		asm volatile("if %0 <= %1 goto +1; %0 = %1" : "+r"(bounded_value) : "i"(most));              \
		bounded_value;                                                                               \
	})

INLINE const struct syscall_call *table_entry(__u64 entry)
{
	return &session.calls[0][0] + bounded(entry, SYSCALL_ABIS * SYSCALL_NUMBERS - 1);
}

INLINE const struct syscall_argument *call_argument(const struct call *call, __u64 position)
{
	return &table_entry(call->entry)->arguments[bounded(position, SYSCALL_ARGUMENTS - 1)];
}

INLINE __u64 call_register(const struct call *call, __u64 index)
{
	return call->registers[bounded(index, SYSCALL_ARGUMENTS - 1)];
}

INLINE bool call_succeeded(const struct call *call)
{
	return !(call->absent & BIT(SYSCALL_FIELD_RET)) && call->ret >= 0;
}

INLINE __u64 call_integer(const struct call *call, const struct syscall_argument *argument)
{
	__u64 value = call_register(call, argument->source);

	switch (argument->integer) {
	case SYSCALL_INTEGER_64:
		return value;
	case SYSCALL_INTEGER_S32:
		return (__s32)value;
	case SYSCALL_INTEGER_U32:
		return (__u32)value;
	case SYSCALL_INTEGER_U16:
		return (__u16)value;
	case SYSCALL_INTEGER_PAIR:
		return (__u32)value | call_register(call, argument->source + 1) << 32;
	default:
		return 0;
	}
}

/* Copies between our own buffers, each of which has SHORT_COPY_MAX bytes at least. It may copy up to 7 too
 * many. */
INLINE void short_copy(void *to, const void *from, __u64 size)
{
	NO_UNROLL
	for (__u64 at = 0; at < SHORT_COPY_MAX; at += sizeof(__u64)) {
		*(__u64 *)(to + at) = *(const __u64 *)(from + at);
		size -= sizeof(__u64);
		if ((__s64)size <= 0)
			break;
	}
}

/* Where the next data goes. */
INLINE __u8 *draft_end(struct draft *draft)
{
	return draft->bytes + bounded(draft->size, DATA_LIMIT);
}

/* Makes a field of what was added since `start`, and returns its __data_loc. Without `ok` it is taken back.
 */
INLINE __u32 draft_close_field(struct draft *draft, __u32 field, __u64 start, bool ok)
{
	bool is_cut = draft->is_cut;

	draft->is_cut = false;
	if (!ok || start >= DATA_LIMIT) {
		draft->size = start;
		draft->record.absent |= BIT(field);
		return 0;
	}
	draft->record.cut |= is_cut << field;
	return (draft->size - start) << 16 | start;
}

INLINE void draft_close_argument(struct draft *draft, __u64 position, __u64 start, bool ok)
{
	__u32 place = draft_close_field(draft, position, start, ok);

	draft->record.data[bounded(position, SYSCALL_ARGUMENTS - 1)] = place;
}

/* `other` is NULL for the running task. Only a program that may sleep can read another. */
INLINE bool user_read(void *to, __u64 size, __u64 address, struct task_struct *other)
{
	if (!other)
		return bpf_probe_read_user(to, size, (void *)address) == 0;
	return bpf_copy_from_user_task(to, size, (void *)address, other, 0) == 0;
}

/* Returns the size with the NUL, or a negative errno. Older kernels give 0 for an empty string. */
INLINE long user_read_string(void *to, __u64 room, const void *string)
{
	long size = bpf_probe_read_user_str(to, room, string);

	return size ?: 1;
}
