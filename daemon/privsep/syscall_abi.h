/* The contract between the BPF programs behind `syscall:` events (daemon/bpf/) and the daemon. The programs
 * are fixed. All that differs between calls and between sessions is data in `struct syscall_session`.
 *
 * Each session loads its own copy of the object:
 *
 *  1. Size SYSCALL_MAP_OUTPUTS, and SYSCALL_MAP_COUNTS if calls are counted.
 *  2. Load and attach the programs that suit the kernel; see bpf/object.h. They do nothing without a target.
 *  3. Map SYSCALL_MAP_SESSION and fill it in, `target.kind` last. Put the bpf-output events into their map.
 *  4. Read SYSCALL_ITERATOR_FIND to its end, again and again until it yields nothing.
 *  5. Set `enabled`. Clear it for a pause.
 *  6. At the end clear `enabled`, set `ended_at`, and read SYSCALL_ITERATOR_UNFINISHED.
 *
 * The reader of an iterator must be in the daemon's pid namespace, and all pids here are of that namespace.
 * The programs bound whatever they take from the session, so wrong data gives wrong records and nothing
 * worse. */
#pragma once

#include "privsep/tally_abi.h"

#include <linux/types.h>

/* Holds one `struct syscall_session` and can be mapped. */
#define SYSCALL_MAP_SESSION ".bss"
/* A perf event array with SYSCALL_OUTPUTS entries for each possible CPU, at `cpu * SYSCALL_OUTPUTS + output`.
 * A call can go to two rings: ring 0, which is drained, and ring 2, a recorder's. Each has an output for each
 * `enum syscall_copy`. After those, each source of tally_abi.h has one for its spans. */
#define SYSCALL_MAP_OUTPUTS "outputs"
#define SYSCALL_RINGS_END 4
#define SYSCALL_CALL_OUTPUT(ring, copy) ((ring) / 2 * SYSCALL_COPIES + (copy))
#define SYSCALL_CALL_OUTPUTS SYSCALL_CALL_OUTPUT(SYSCALL_RINGS_END, 0)
#define SYSCALL_OUTPUTS (SYSCALL_CALL_OUTPUTS + TALLY_SOURCES)
/* How much of the stack an output's samples have. Only the first is used without a `struct syscall_pace`. */
enum syscall_copy {
	SYSCALL_COPY_WHOLE,
	SYSCALL_COPY_BRIEF, /* while calls come too fast for the pace */
	SYSCALL_COPY_NONE,  /* for a call that fails its test in `stack_filters` */
	SYSCALL_COPIES,
};
/* An array that can be mapped, with an entry for each possible CPU: SYSCALL_EVENTS of __u64, by event. It
 * counts the calls that pass their filter and have SYSCALL_OUTPUT_COUNT among their `outputs`. */
#define SYSCALL_MAP_COUNTS "counts"
#define SYSCALL_OUTPUT_COUNT 0x80
#define SYSCALL_EVENTS 4096

/* The kernel skips a program on a CPU where another task was preempted in it. If it skips one of these two,
 * the other still records or counts the call. Their `recursion_misses` bound the calls that both miss. */
#define SYSCALL_PROGRAM_ENTRY "call_enter"
#define SYSCALL_PROGRAM_RETURN "call_return"

/* Marks the tasks that a command, process or thread target has already, and yields a __u32 tid for each new
 * one. Later tasks are marked as they are born. For any target it notes the calls that are blocked now. */
#define SYSCALL_ITERATOR_FIND "find_tasks"
/* Yields a `struct syscall_unfinished` for each call that has not returned. It reads the memory of the tasks,
 * so it can block. That needs Linux 5.18. The second program is for older kernels, and leaves out the
 * arguments that lie in a task's memory. */
#define SYSCALL_ITERATOR_UNFINISHED "list_calls"
#define SYSCALL_ITERATOR_UNFINISHED_OLD "list_calls_old"

#define SYSCALL_ARGUMENTS 6
#define SYSCALL_PATH_MAX 4096  /* without the NUL */
#define SYSCALL_ARGV_MAX 16384 /* with the NULs */
#define SYSCALL_ADDRESS_MAX 128
#define SYSCALL_RECORD_MAX 29696

/* The record: the raw data of a sample. */

/* The bits of `absent` and `cut`, and the first operands of a filter. Arguments are 0 to 5. */
enum syscall_field {
	SYSCALL_FIELD_RET = SYSCALL_ARGUMENTS,
	SYSCALL_FIELD_DURATION,
	SYSCALL_FIELD_CWD,
};

enum syscall_record_flag {
	SYSCALL_RECORD_32_BIT = 1,
	/* There is no `ret`: the call is still blocked, its task was killed in it, or it never returns. */
	SYSCALL_RECORD_UNFINISHED = 2,
};

struct syscall_record {
	__u16 event; /* from `struct syscall_call` */
	__u8 flags;
	__u8 reserved;
	__s32 global_tid; /* a tracepoint's `common_pid` */
	/* Bits of `enum syscall_field`. An argument's bit is about its `data`; its integer is always there.
	 * `duration` is cut for a call that began before the session, and counts from the session's start. It
	 * is absent if the entry was not seen: seccomp refused the call, or the task joined the cgroup in it.
	 */
	__u16 absent, cut;
	__u32 cwd; /* a __data_loc of a string; only with SYSCALL_CALL_EXEC, as are `ppid` and `uid` */
	__s64 ret; /* as the kernel has it, so an interrupted call may have -ERESTARTSYS */
	__u64 duration;
	__u64 arguments[SYSCALL_ARGUMENTS]; /* extended to 64 bits as their `struct syscall_argument` says */
	__u32 data[SYSCALL_ARGUMENTS];	    /* a __data_loc of what each refers to, or 0 */
	__u32 ppid, uid;
	__u64 number; /* its place in the table of its ABI */
	/* Only for a task that is exiting, whose sample can lack PERF_SAMPLE_CGROUP's value: on Linux 6.1 it
	 * does if it has a copy of the stack. */
	__u64 cgroup;
	char comm[16]; /* side-band records stop at a set-uid program, and these records do not */
		       /* The bytes that `data` and `cwd` point to follow, unaligned. */
};

enum syscall_file_kind {
	/* A path from the task's root follows, with a NUL. If it is cut, it is the beginning that is missing.
	 */
	SYSCALL_FILE_PATH = 1,
	SYSCALL_FILE_DELETED, /* the same, for a file that no longer has this name */
	SYSCALL_FILE_PIPE,
	SYSCALL_FILE_SOCKET, /* a struct sockaddr of `peer_size` bytes follows, then one of `local_size` */
	SYSCALL_FILE_OTHER,  /* the kernel's name for it follows, with a NUL: "[eventfd]", "memfd:x" */
};

/* What a descriptor refers to. */
struct syscall_file {
	__u8 kind;
	__u8 peer_size, local_size; /* 0 for a socket that has no such address */
	__u8 type;		    /* SOCK_STREAM and so on */
	__u16 family, protocol;
	__u64 inode; /* of a pipe or socket */
};

/* An item of SYSCALL_ITERATOR_UNFINISHED. A record of `size` bytes follows, then a stack of `stack_size`,
 * and then the next item, all unaligned. */
#define SYSCALL_ITEM_MAX 32767 /* with what follows it; an iterator's buffer has eight pages */
struct syscall_unfinished {
	__u32 size, stack_size;
	__u32 pid, tid;
	__u32 cpu;    /* where it ran last */
	__u64 cgroup; /* as PERF_SAMPLE_CGROUP gives it */
};

/* The user registers of a blocked task. A copy of its stack follows, from the stack pointer up. */
#define SYSCALL_STACK_REGISTERS 33
struct syscall_stack {
	__u64 is_32_bit;
	__u64 registers[SYSCALL_STACK_REGISTERS]; /* numbered as in perf_regs.h */
};

/* The table of calls. */

/* What goes into an argument's `data`. "Next" is the register after the argument's own. A null or unreadable
 * pointer, and a descriptor that is not open, make it absent. */
enum syscall_argument_kind {
	SYSCALL_ARG_INTEGER,	  /* nothing */
	SYSCALL_ARG_STRING,	  /* the string with its NUL */
	SYSCALL_ARG_ARGV,	  /* strings with their NULs, end to end; no later argument may have data */
	SYSCALL_ARG_FD,		  /* a `struct syscall_file`; absent for AT_FDCWD */
	SYSCALL_ARG_FD_CLOSING,	  /* the same, taken before the call; one for each call at most */
	SYSCALL_ARG_ADDRESS_IN,	  /* a struct sockaddr, whose length is next: connect, bind, sendto */
	SYSCALL_ARG_ADDRESS_OUT,  /* the same after a success, with a pointer to the length next: recvfrom */
	SYSCALL_ARG_ACCEPTED,	  /* the peer of the socket that the call returns, even for a null pointer */
	SYSCALL_ARG_MESSAGE_IN,	  /* the struct sockaddr in a struct msghdr: sendmsg */
	SYSCALL_ARG_MESSAGE_OUT,  /* the same after a success: recvmsg */
	SYSCALL_ARG_BYTES_IN,	  /* `size` bytes of a struct: the flags of openat2 or clone3 */
	SYSCALL_ARG_BYTES_OUT,	  /* the same after a success: the descriptors of pipe */
	SYSCALL_ARG_SOCKET_ERROR, /* the int that getsockopt gives, for SOL_SOCKET and SO_ERROR only */
	SYSCALL_ARG_STRING_OUT, /* `ret` bytes after a success, and a NUL if they have none: readlink, getcwd
				 */
};

/* How to make 64 bits of a register. A long or a pointer of a 32-bit program is S32 or U32. */
enum syscall_integer {
	SYSCALL_INTEGER_NONE, /* the call has no such argument, and the record has 0 */
	SYSCALL_INTEGER_64,
	SYSCALL_INTEGER_S32,
	SYSCALL_INTEGER_U32,
	SYSCALL_INTEGER_U16,
	SYSCALL_INTEGER_PAIR, /* 32 bits from this register, and the upper 32 from the next */
};

struct syscall_argument {
	__u8 kind;
	__u8 integer;
	__u8 source; /* its register, from 0 to 5. That is its own position, except in a few 32-bit calls. */
	__u8 size;   /* for SYSCALL_ARG_BYTES_* */
};

enum syscall_call_flag {
	SYSCALL_CALL_EXEC = 1,	    /* its SYSCALL_ARG_STRING is the program */
	SYSCALL_CALL_FORK = 2,	    /* it also returns in the child, which gets no record */
	SYSCALL_CALL_NO_RETURN = 4, /* it is recorded as it begins: exit and exit_group */
	/* socketcall of i386: see SYSCALL_SOCKETCALL_BASE. Nothing else of such an entry is used. */
	SYSCALL_CALL_SOCKETCALL = 8,
};

/* Among a call's `outputs`: `struct syscall_thinning` applies to it. */
#define SYSCALL_OUTPUT_THINNED 0x40

struct syscall_call {
	__u8 outputs; /* a bit for each ring that gets its records; 0 if the call is not wanted */
	__u8 flags;
	__u16 event;
	__u16 filter; /* the index of its first test, or SYSCALL_FILTER_ACCEPT */
	__u16 rules;  /* a bit for each of tally_abi.h that counts it, in place of a record */
	struct syscall_argument arguments[SYSCALL_ARGUMENTS];
};

enum syscall_abi {
	SYSCALL_ABI_64,
	SYSCALL_ABI_32,
	SYSCALL_ABIS
};

#define SYSCALL_NUMBERS 1024
/* socketcall(N, arguments) is treated as the 32-bit call with this number plus N. N is below 32. Its array is
 * read as the registers, as far as that call has arguments. */
#define SYSCALL_SOCKETCALL_BASE 992
/* No call, but the end of a process, in the 64-bit table. Its registers are the exit status, the fatal signal
 * or 0, and whether it dumped core. `duration` is the age of the process, and `ret` is absent. */
#define SYSCALL_NUMBER_EXITED 991

/* Filters. One is a chain of tests, each of which names what follows it, so &&, || and ! need no code. */

#define SYSCALL_FILTER_ACCEPT 0 /* so tests[0] and tests[1] are not used */
#define SYSCALL_FILTER_REJECT 1
#define SYSCALL_TESTS 4096
#define SYSCALL_FILTER_STEPS 64 /* a call that has been through so many tests is accepted */

/* The operands after the arguments, SYSCALL_FIELD_RET and SYSCALL_FIELD_DURATION. */
enum syscall_operand {
	SYSCALL_OPERAND_PID = SYSCALL_FIELD_DURATION + 1,
	SYSCALL_OPERAND_TID,
	SYSCALL_OPERAND_GLOBAL_TID,
	SYSCALL_OPERAND_CPU,
	SYSCALL_OPERAND_COMM_LOW, /* bytes 0 to 7 of the name as an integer; mask out those after its NUL */
	SYSCALL_OPERAND_COMM_HIGH,
};

/* True if `(operand & mask) - low <= high - low` in unsigned arithmetic: that is, from `low` to `high`,
 * whether those are signed or not. `ret < 0` is { ~0, INT64_MIN, -1 }, and `flags & 64` is { 64, 1,
 * UINT64_MAX }. */
struct syscall_test {
	__u64 mask, low, high;
	__u16 operand;
	__u16 if_true, if_false,
		if_absent; /* the next test, or the verdict; `ret` and `duration` can be absent */
};

/* The session. */

enum syscall_target_kind {
	SYSCALL_TARGET_NONE,
	SYSCALL_TARGET_COMMAND, /* like a process, from its next successful exec, which is the first record */
	SYSCALL_TARGET_PROCESS, /* with its threads and descendants */
	SYSCALL_TARGET_THREAD,
	SYSCALL_TARGET_CGROUP, /* with the cgroups below it */
	SYSCALL_TARGET_SYSTEM,
};

#define SYSCALL_PIDS 4096
#define SYSCALL_CPUS 8192

struct syscall_target {
	__u32 kind;
	/* Never traced: the keeper, its children and theirs, and one more process or 0. A process target also
	 * leaves out the descendants that those have when it starts. */
	__u32 keeper_pid, client_pid;
	__u32 has_cpus; /* only calls that return on one of `cpus` are recorded; this goes with any kind */
	/* The inode of its directory, in the hierarchy that has the perf_event controller. 0 matches no task.
	 * It may be changed at any time. */
	__u64 cgroup;
	__u8 cpus[SYSCALL_CPUS / 8]; /* CPU n is bit n % 8 of byte n / 8 */
	__u32 pid_count;
	__u32 pids[SYSCALL_PIDS]; /* of processes or threads, in rising order; only SYSCALL_ITERATOR_FIND
				     reads them */
};

/* They only grow. The first three count calls that have no record in some output. */
struct syscall_counters {
	__u64 ring_full; /* the ring counts these too, in its LOST records and in PERF_FORMAT_LOST */
	__u64 not_sent; /* any other failure of an output, such as a CPU whose event is missing or disabled */
	__u64 missed;	/* the kernel skipped the program at the call's return, or had no buffer for it */
	__u64 unmarked; /* tasks that are not traced at all, because the kernel had no memory to mark them */
};

/* How often each CPU may use SYSCALL_COPY_WHOLE, whose samples have a large copy of the stack: once in
 * `interval_ns`, and `burst` times at once after a pause. With an interval of 0 it always may. */
#define SYSCALL_PACED_CPUS 512 /* further ones share a place */
struct syscall_pace {
	__u32 burst, interval_ns;
	__u64 used_until[SYSCALL_PACED_CPUS];
};

/* Each cgroup has an allowance for each event and variant of it. A call that passes its filter takes
 * `call_ns` of that, or is only counted if `burst_ns` are taken already. What is taken comes back as time
 * passes. */
#define SYSCALL_ALLOWANCES 1024
struct syscall_allowance {
	__u64 key; /* see SYSCALL_ALLOWANCE_KEY */
	__u64 used_until;
	__u64 count;	/* it only grows, also when the place gets another key */
	__u64 reported; /* the daemon's; `key` stays until this has caught up with `count` */
};

struct syscall_thinning {
	__u64 call_ns, burst_ns;
	struct syscall_allowance allowances[SYSCALL_ALLOWANCES];
};

#define SYSCALL_VARIANTS 512
#define SYSCALL_ALLOWANCE_KEY(cgroup, event, variant)                                                        \
	(((cgroup)*SYSCALL_EVENTS + (event)) * SYSCALL_VARIANTS + (variant))

/* Tells apart the calls that must not crowd each other out: each error, and those with a stack. For the end
 * of a process, `exit_status` and `signal` take the place of `ret`. */
static inline __attribute__((always_inline)) __u32 syscall_variant(__u64 number, __s64 ret, __u64 exit_status,
								   __u64 signal, int has_stack)
{
	__u32 outcome = ret < 0 ? (__u8)-ret : 0;

	if (number == SYSCALL_NUMBER_EXITED)
		outcome = signal ? (__u8)(signal + 1) : exit_status != 0;
	return outcome * 2 + !!has_stack;
}

struct syscall_session {
	__u32 enabled; /* without it nothing is recorded or counted, but tasks and calls are still followed */
	__s32 live_tasks; /* of a command, process or thread target, also those behind sudo */
	__u64 ended_at; /* CLOCK_MONOTONIC. A call that began later is not listed as unfinished. 0 means now.
			 */
	__u64 unfinished_stack_bytes; /* the most to copy for an unfinished call; with 0 it has no stack */
	/* The daemon's pid namespace. SYSCALL_ITERATOR_FIND fills these in. */
	__u32 namespace_level, namespace_inode;
	struct syscall_target target;
	struct syscall_counters counters;
	struct syscall_pace pace;
	struct syscall_thinning thinning;
	struct syscall_call calls[SYSCALL_ABIS]
				 [SYSCALL_NUMBERS]; /* not to be changed once there is a target */
	__u16 stack_filters[SYSCALL_EVENTS]; /* by event: the first test of whether a call needs its stack */
	struct syscall_test tests[SYSCALL_TESTS];
	struct tally_session tally;
};
