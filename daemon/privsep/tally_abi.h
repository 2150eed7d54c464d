/* Counting in the kernel: the part of the contract in syscall_abi.h by which the programs count for metrics.
 *
 * A "source" is a fixed program that sees one kind of event or span, and describes each as a few 64-bit
 * words. A "rule" stands for one entry of a spec's `metrics`. It says which words must pass which tests,
 * which ones make the key, and which is the value. Its "tally" has a row for each key and bucket. The worker
 * turns the keys back into events, so labels get their names as they do for samples.
 *
 * Each rule has a tally for each CPU. Only its source's program writes to it, and the kernel never runs a
 * program twice at once on a CPU, so counting needs neither locks nor atomics. A tally has two halves: while
 * the programs fill one, the worker adds the other to the metrics and empties it. */
#pragma once

#include <linux/types.h>

/* An array of `struct tally` that can be mapped, at `cpu * rule_count + rule`. */
#define TALLY_MAP "tallies"
/* Yields a `struct tally_open_span` for each open span of TALLY_CALL_SPAN and TALLY_OFF_CPU. As with
 * SYSCALL_ITERATOR_UNFINISHED, the second is for kernels before 5.18, and copies no stacks. */
#define TALLY_ITERATOR_OPEN "list_spans"
#define TALLY_ITERATOR_OPEN_OLD "list_spans_old"
/* A hash table of the scheduler's sources, with `tally_session.waiting_max` entries. */
#define TALLY_MAP_WAITS "waits"
#define TALLY_WAITING_MAX (1U << 20)
#define TALLY_WAIT_BYTES 120 /* an entry, with the kernel's own part and up to two buckets */
#define TALLY_SCHEDULER_SOURCES (1U << TALLY_RUNQUEUE | 1U << TALLY_OFF_CPU)
/* Takes the stacks of TALLY_OFF_CPU, and ends a wait whose switch the kernel did not trace. The second is for
 * kernels without the tracepoint sched_exit_tp, and is attached only for stacks. */
#define TALLY_PROGRAM_RESUME "sched_resume"
#define TALLY_PROGRAM_RESUME_OLD "sched_resume_old"
#define TALLY_PROGRAM_ENTRY "span_enter"
#define TALLY_PROGRAM_RETURN "span_return"

enum tally_source_id {
	TALLY_CALL,	 /* `syscall:` events */
	TALLY_CALL_EXIT, /* raw_syscalls:sys_exit */
	TALLY_CALL_SPAN, /* from raw_syscalls:sys_enter to sys_exit */
	TALLY_RUNQUEUE,
	TALLY_OFF_CPU,
	TALLY_SOURCES,
};

#define TALLY_RULES 16
#define TALLY_WORDS 16
#define TALLY_KEY_WORDS 8
#define TALLY_TESTS 6
#define TALLY_BUCKETS 65

/* The words that mean the same in every source. The task is the one that a span or event is about. */
enum tally_common_word {
	TALLY_WORD_DURATION,
	TALLY_WORD_PID,
	TALLY_WORD_TID,
	TALLY_WORD_CPU,
	TALLY_WORD_CGROUP, /* as PERF_SAMPLE_CGROUP gives it */
	TALLY_WORD_COMM,   /* and the next */
	TALLY_WORD_OWN = TALLY_WORD_COMM + 2,
};

/* The further words of the three sources for system calls. */
enum tally_call_word {
	TALLY_WORD_RET = TALLY_WORD_OWN,
	TALLY_WORD_ENTRY_ID,
	TALLY_WORD_EXIT_ID,
	TALLY_WORD_ARGUMENTS, /* six, and only of TALLY_CALL */
};

/* The further words of the scheduler's sources. */
enum tally_scheduler_word {
	TALLY_WORD_STATE = TALLY_WORD_OWN, /* of TALLY_OFF_CPU: `prev_state` as the task blocked */
	/* Of TALLY_RUNQUEUE: the task that had the CPU last. */
	TALLY_WORD_PREVIOUS_CGROUP,
	TALLY_WORD_PREVIOUS_COMM, /* and the next */
};

/* One event or span. Signed fields are extended to 64 bits. */
struct tally_facts {
	__u16 event;  /* of TALLY_CALL: its index in the session */
	__u16 narrow; /* the task runs a 32-bit program */
	__u32 reserved;
	__u64 words[TALLY_WORDS];
};

/* All must hold. One holds if `((word & mask) - low <= high - low) == inside`, in unsigned arithmetic. */
struct tally_tests {
	__u64 count;
	struct tally_test {
		__u64 mask, low, high;
		__u32 word, inside;
	} of[TALLY_TESTS];
};

struct tally_rule {
	__u8 key_count, key[TALLY_KEY_WORDS];
	__u8 has_value, value; /* a counter has none */
	__u8 is_signed, skips_negative;
	__u8 bound_count;
	struct tally_tests tests;
	__s64 bounds[TALLY_BUCKETS - 1];
};

struct tally_source {
	__u32 rules;  /* a bit for each */
	__u32 wanted; /* a bit for each word that a rule or a test reads; the others need no filling in */
	/* The rest is for a source of spans. */
	__u32 has_pair;
	__u32 has_stack; /* its output copies the running task's stack */
	__u64 threshold_ns, timeout_ns;
	struct tally_tests start, end;
	/* Spans that were given up. They only grow. */
	__u64 dropped_in_gap, expired, full;
};

struct tally_session {
	__u64 turn;	  /* the programs fill the half `turn % 2` */
	__u64 enabled_at; /* a span that began earlier has lasted through a pause */
	__u32 rule_count;
	/* For TALLY_ITERATOR_OPEN: whether to yield only the spans that are past their timeout, and give
	 * those up; the time up to which to measure them; and the earliest start among those that stay open.
	 */
	__u32 expires;
	__u64 listed_at, oldest_open;
	__u64 unstarted;     /* returns of calls whose entry was not seen */
	__u32 hides_others;  /* a task outside the target is known only by its cgroup */
	__s32 waiting_tasks; /* entries of TALLY_MAP_WAITS */
	__s32 waiting_max;   /* the larger `max_open` of the scheduler's pairs, or 0 without one */
	struct tally_source sources[TALLY_SOURCES];
	struct tally_rule rules[TALLY_RULES];
};

struct tally_total {
	__u64 count, sum_low, sum_high;
};

/* In `tally_half.rows` each row takes only as many words of `key` as its rule has. */
struct tally_row {
	struct tally_total total;
	__u64 head; /* see TALLY_HEAD */
	__u64 key[TALLY_KEY_WORDS];
};

#define TALLY_ROW_WORDS(key_count) (4 + (key_count))
#define TALLY_HEAD(bucket, narrow, event) ((__u64)(bucket) | (__u64)(narrow) << 16 | (__u64)(event) << 32)
#define TALLY_SLOT_BITS 12
#define TALLY_HALF_WORDS 8192

struct tally_half {
	__u64 used;				    /* words of `rows` */
	__u64 has_overflow;			    /* some of `overflow` is not zero */
	struct tally_total overflow[TALLY_BUCKETS]; /* what found no room */
	__u16 slots[1 << TALLY_SLOT_BITS];	    /* open addressing: a row's place in `rows` + 1, or 0 */
	__u64 rows[TALLY_HALF_WORDS + TALLY_ROW_WORDS(TALLY_KEY_WORDS)];
};

struct tally {
	__u64 writing; /* a bit for each half that a program may be writing to */
	struct tally_half halves[2];
} __attribute__((aligned(64)));

enum tally_span_flag {
	TALLY_SPAN_NO_STACK = 1, /* the sample's stack is not that of the start */
	TALLY_SPAN_EXPIRED = 2,	 /* it was past its timeout, so it is not counted */
	TALLY_SPAN_OPEN = 4,	 /* it has not ended */
};

/* The raw data of a sample: a span of at least the threshold, with all its words. It is counted already. */
struct tally_span {
	__u16 source;
	__u8 common_flags; /* 0; the pipeline reads these two as it does in a tracepoint's record */
	__u8 flags;
	__s32 common_pid;
	__u64 began_at;
	struct tally_facts facts;
};

#define TALLY_KERNEL_FRAMES 127

/* An item of TALLY_ITERATOR_OPEN. `kernel_size` bytes of addresses in the kernel follow, leaf first. Then
 * comes a `struct syscall_stack` of `stack_size` bytes. */
struct tally_open_span {
	struct tally_span span;
	__u32 kernel_size, stack_size;
};
