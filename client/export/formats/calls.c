#include "client/export/formats/calls.h"

#include <stdlib.h>

/* Of x86, the only architecture whose branches a stream has. */
#define INSTRUCTION_MAX 15
#define NEAR_CALL_SIZE 5

static struct call *calls_top(const struct call_stack *stack)
{
	return stack->depth ? &stack->calls[stack->depth - 1] : NULL;
}

static struct call *calls_push(struct call_stack *stack, const struct call_site *site, unsigned flags)
{
	struct call *call, *parent;

	memory_reserve(stack->calls, stack->capacity, stack->depth + 1);
	parent = calls_top(stack);
	call = &stack->calls[stack->depth++];
	*call = (struct call){
		.time = stack->time,
		.branch_id = stack->branch_id,
		.branches_before = stack->branches,
		.symbol = site ? site->symbol : 0,
		.flags = flags,
		.in_kernel = site && frame_in_kernel(site->frame),
	};
	stack->sink->enter(stack, call, parent, site);
	return call;
}

static void calls_pop(struct call_stack *stack, unsigned flags)
{
	struct call *call = &stack->calls[--stack->depth];

	call->flags |= flags;
	stack->sink->leave(stack, call, calls_top(stack), stack->branch_id);
}

static void calls_pop_kernel(struct call_stack *stack)
{
	while (stack->depth && calls_top(stack)->in_kernel)
		calls_pop(stack, CALL_NO_RETURN);
}

void calls_flush(struct call_stack *stack)
{
	stack->branch_id = 0;
	while (stack->depth)
		calls_pop(stack, CALL_NO_RETURN);
}

/* An interrupt returns to the instruction itself, and a call to the one behind it. */
static void call_expect_return(struct call *call, const struct line *branch)
{
	call->return_min = branch->from.ip + branch->size;
	call->return_max = branch->from.ip + (branch->size ?: INSTRUCTION_MAX);
}

static void calls_call(struct call_stack *stack, const struct line *branch, const struct call_site *to)
{
	struct call *call;

	/* A call of the next instruction only reads the instruction pointer. */
	if (!branch->from.ip || !branch->to.ip ||
	    (branch->to.ip == branch->from.ip + (branch->size ?: NEAR_CALL_SIZE) &&
	     (branch->size || !to->symbol || branch->to.offset)))
		return;
	call = calls_push(stack, to, 0);
	call->untraced = branch->flags & BRANCH_TRACE_END;
	call_expect_return(call, branch);
}

/* Ends the innermost call that returns to `address`, and with it those inside. */
static bool calls_unwind(struct call_stack *stack, uint64_t address)
{
	for (size_t depth = stack->depth; depth; depth--) {
		if (address < stack->calls[depth - 1].return_min ||
		    address > stack->calls[depth - 1].return_max)
			continue;
		while (stack->depth > depth)
			calls_pop(stack, CALL_NO_RETURN);
		calls_pop(stack, 0);
		return true;
	}
	return false;
}

static void calls_return_unmatched(struct call_stack *stack, const struct call_site *from,
				   const struct call_site *to)
{
	if (!frame_in_kernel(from->frame) || !frame_in_kernel(to->frame))
		calls_pop_kernel(stack);
	if (!stack->depth && frame_in_kernel(from->frame)) {
		calls_push(stack, to, CALL_NO_CALL);
	} else if (!stack->depth || calls_top(stack)->symbol != from->symbol) {
		/* The trace began inside this function, so we saw the call of neither it nor the one it
		 * returns to. */
		calls_push(stack, to, CALL_NO_CALL);
		calls_push(stack, from, CALL_NO_CALL);
		calls_pop(stack, 0);
	} else if (stack->depth == 1) {
		calls_pop(stack, 0);
		calls_push(stack, to, CALL_NO_CALL);
	} else {
		/* The return serves as a jump. */
		calls_push(stack, to, CALL_NO_CALL | CALL_JUMP);
	}
}

static void calls_return(struct call_stack *stack, const struct line *branch, const struct call_site *from,
			 const struct call_site *to)
{
	if (!branch->to.ip) {
		if (branch->flags & (BRANCH_SYSTEM | BRANCH_INTERRUPT))
			calls_pop_kernel(stack);
	} else if (branch->from.ip) {
		if (stack->depth == 1 && stack->calls->symbol == from->symbol)
			calls_pop(stack, 0);
		else if (!calls_unwind(stack, branch->to.ip))
			calls_return_unmatched(stack, from, to);
	}
}

static void calls_trace_end(struct call_stack *stack, const struct line *branch)
{
	struct call *call;

	if (stack->depth == 1 && stack->calls->branch_id == stack->branch_id)
		return;
	call = calls_push(stack, NULL, 0);
	call->untraced = true;
	call_expect_return(call, branch);
}

void calls_add(struct call_stack *stack, const struct line *branch, uint64_t branch_id, uint32_t from_symbol,
	       uint32_t to_symbol)
{
	struct call_site from = { &branch->from, from_symbol }, to = { &branch->to, to_symbol };

	if (!branch->from.ip && !branch->to.ip)
		return;
	if (stack->depth >= CALLS_DEPTH_MAX)
		calls_flush(stack);
	stack->time = branch->ts;
	stack->branch_id = branch_id;
	stack->last_address = branch->from.ip;
	if (!stack->depth)
		calls_push(stack, branch->from.ip ? &from : &to, CALL_NO_CALL);
	stack->branches++;

	if (branch->flags & BRANCH_CALL) {
		calls_call(stack, branch, &to);
	} else if (branch->flags & BRANCH_RETURN) {
		calls_return(stack, branch, &from, &to);
	} else if (branch->flags & BRANCH_TRACE_BEGIN) {
		if (calls_top(stack)->untraced)
			calls_pop(stack, 0);
	} else if (branch->flags & BRANCH_TRACE_END) {
		calls_trace_end(stack, branch);
	} else if (to_symbol && to_symbol != from_symbol && branch->to.offset == 0) {
		calls_push(stack, &to, CALL_JUMP);
	}
}

bool calls_began_anew(const struct call_stack *stack, const struct line *branch)
{
	/* After a system call that only renames it, a thread resumes where it was. After an exec it resumes
	 * elsewhere. */
	return (branch->flags & BRANCH_TRACE_BEGIN) && branch->to.ip - stack->last_address > INSTRUCTION_MAX;
}

void calls_release(struct call_stack *stack)
{
	free(stack->calls);
}
