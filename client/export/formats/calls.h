/* Matches one thread's calls with their returns, from its branches.
 *
 * The rules give the same calls as perf's database has. A trace begins in the middle of some function, and a
 * program may leave one without a return (longjmp, exit) or enter one without a call (a tail call). */
#pragma once

#include "client/lib/read/line.h"

/* At this depth every open call is ended, which bounds the memory that a loop of tail calls can take. */
#define CALLS_DEPTH_MAX 16384

/* The values are those of perf's `calls.flags`. */
enum call_flag {
	CALL_NO_CALL = 1,   /* it began before the trace */
	CALL_NO_RETURN = 2, /* it did not end by a return of its own */
	CALL_JUMP = 4,
};

struct call {
	uint64_t time, branch_id; /* of the branch that began it */
	uint64_t branches_before;
	uint64_t return_min, return_max; /* where its return may land */
	uint32_t symbol;
	unsigned flags;
	bool in_kernel;
	bool untraced;	   /* tracing ended inside it, and its return will be the next trace begin */
	uint64_t id, path; /* zero at first; for the sink */
};

/* One end of a branch. `symbol` is the caller's number for the function, or 0 where there is none. */
struct call_site {
	const struct frame *frame;
	uint32_t symbol;
};

struct call_stack;

/* `parent` is NULL at the bottom. `site` is NULL for a stretch that was not traced. `branch_id` is 0 where
 * the trace ended first. The time of either step is the stack's. */
struct call_sink {
	void (*enter)(struct call_stack *stack, struct call *call, struct call *parent,
		      const struct call_site *site);
	void (*leave)(struct call_stack *stack, struct call *call, struct call *parent, uint64_t branch_id);
};

/* Set the first two members, and zero the rest. */
struct call_stack {
	const struct call_sink *sink;
	void *owner;
	uint64_t time, branch_id, branches; /* of the latest branch, and how many there were */
	uint64_t last_address;
	struct call *calls;
	size_t depth, capacity;
};

void calls_add(struct call_stack *stack, const struct line *branch, uint64_t branch_id, uint32_t from_symbol,
	       uint32_t to_symbol);
/* Ends every open call: at the end of the stream, and where branches were lost. */
void calls_flush(struct call_stack *stack);
/* Whether a thread that has a new name at this branch got it from an exec, so that its calls are over. */
bool calls_began_anew(const struct call_stack *stack, const struct line *branch);
void calls_release(struct call_stack *stack);
