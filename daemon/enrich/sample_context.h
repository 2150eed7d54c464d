/* What enrichment adds to a sample: who ran, where, and through which calls. Each pointer may be NULL. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define TASK_COMM_BYTES 16

/* One task while it had one name. `serial` is never used twice in a session, so it can key a cache. */
struct task {
	uint64_t serial;
	int32_t pid, tid;
	char comm[TASK_COMM_BYTES]; /* ends in NUL; may not be UTF-8 */
};

/* The `serial` of a task that is not in the task table, from a hash of what is known of it. The table counts
 * its own from 1, and never gets as far as these. */
static inline uint64_t task_serial_from_hash(uint64_t hash)
{
	return hash >> 2 | UINT64_C(1) << 62;
}

/* A cgroup other than the root. `serial` can key a cache, as a task's can. */
struct cgroup {
	uint64_t serial;
	const char *path, *unit, *container; /* the last two may be NULL */
};

struct stack;

struct sample_context {
	const struct task *task;
	const struct cgroup *cgroup;
	const struct stack *stack;
	bool late; /* a later event was sent already */
	/* The running task is the daemon or the session's own client. Such a sample is never streamed, but it
	 * may still end a pair: a switch from the daemon is some other task's switch-in. */
	bool own;
	bool stackless; /* the event's "stack_filter" leaves its stack out */
};
