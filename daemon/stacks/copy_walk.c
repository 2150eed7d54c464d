#include "stacks/copy_walk.h"

#include "stacks/probe_marks.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define PROBE_PAGE_PREFIX "[uprobes"
#define PYTHON_PREFIX "py::"

struct copy_walk {
	struct frame_cache *cache;
	struct maps_update *maps;
	struct probe_marks *marks;
	const struct copy_walk_input *input;
	struct walked_stack stack;
};

int copy_walk_new(struct frame_cache *cache, struct maps_update *maps, struct copy_walk **walk)
{
	struct copy_walk *self = calloc(1, sizeof(*self));

	if (!self || !(self->marks = probe_marks_new())) {
		free(self);
		return -ENOMEM;
	}
	self->cache = cache;
	self->maps = maps;
	*walk = self;
	return 0;
}

void copy_walk_free(struct copy_walk *walk)
{
	if (walk)
		free(walk->marks);
	free(walk);
}

/* NULL where the address is in no code of the program. */
static const struct cached_frame *code_at(struct copy_walk *walk, uint64_t ip, bool exact)
{
	struct process *process = walk->input->process;
	const struct cached_frame *cached;

	if (!address_could_be_code(ip))
		return NULL;
	cached = frame_cache_find_user(walk->cache, process, ip - !exact, true);
	if (!cached->mapped && maps_update_add_missing(walk->maps, process))
		cached = frame_cache_find_user(walk->cache, process, ip - !exact, true);
	if (!cached->mapped ||
	    (!cached->rule && cached->frame.dso &&
	     strncmp(cached->frame.dso, PROBE_PAGE_PREFIX, strlen(PROBE_PAGE_PREFIX)) == 0))
		return NULL;
	return cached;
}

static const struct cached_frame *code_of(struct copy_walk *walk, struct unwind *frame)
{
	const struct cached_frame *cached = code_at(walk, frame->ip, frame->exact);

	if (!cached && probe_marks_undo(walk->marks, walk->input->sample, frame))
		cached = code_at(walk, frame->ip, frame->exact);
	return cached;
}

static bool frame_add(struct copy_walk *walk, uint64_t ip, bool exact)
{
	struct walked_stack *stack = &walk->stack;

	if (stack->count == STACK_FRAMES_MAX)
		return false;
	stack->frames[stack->count++] = (struct walked_frame){ ip, exact };
	return true;
}

/* Adds the callers of the function whose frame pointer is `fp`. */
static void chain_follow(struct copy_walk *walk, uint64_t fp, bool is_main)
{
	const struct copy_walk_input *input = walk->input;
	bool probed = input->trapped || input->sample->event->frameless;
	uint64_t ip;

	for (size_t at = unwind_chain_place(&input->leaf, input->chain, fp, probed) * sizeof(ip);
	     at && at + sizeof(ip) <= input->chain.size; at += sizeof(ip)) {
		const struct cached_frame *cached;

		memcpy(&ip, input->chain.data + at, sizeof(ip));
		cached = code_at(walk, ip, false);
		if (!cached || !frame_add(walk, ip, unwind_rule_is_signal(cached->rule)))
			return;
		walk->stack.whole = is_main || cached->start >= FRAME_STARTS_CHAIN;
		if (walk->stack.whole || !unwind_rule_has_frame(cached->rule))
			return;
		is_main = cached->start == FRAME_IS_MAIN;
	}
}

/* `python -X perf` calls each function through a few generated instructions. They take one word of the stack,
 * and only in some builds is that a frame pointer. */
static bool is_frameless_python(const struct unwind *frame, const struct cached_frame *cached)
{
	return cached && !cached->rule && cached->frame.symbol &&
	       strncmp(cached->frame.symbol, PYTHON_PREFIX, strlen(PYTHON_PREFIX)) == 0 &&
	       unwind_frame_pointer(frame) != unwind_stack_pointer(frame);
}

/* Where there is no rule, the kind of sample may still say that the leaf has no frame. */
static enum unwind_step leaf_step(struct copy_walk *walk, struct unwind *frame,
				  const struct cached_frame *cached)
{
	const struct sample *sample = walk->input->sample;
	bool in_kernel = (sample->misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_KERNEL;

	if (cached && cached->rule)
		return unwind_step(frame, cached->rule);
	if (sample->event->frameless || (!cached && probe_marks_is_copy(frame->ip)))
		return unwind_step_frameless(frame, 0);
	/* A 32-bit program on x86 makes its system calls from the vDSO, which has pushed three registers. */
	if (cached && in_kernel && sample_is_narrow(sample) && cached->frame.dso &&
	    strcmp(cached->frame.dso, "[vdso]") == 0)
		return unwind_step_frameless(frame, 3);
	return unwind_step(frame, NULL);
}

static void walk_from(struct copy_walk *walk, struct unwind frame)
{
	const struct sample *sample = walk->input->sample;
	const struct cached_frame *cached = code_of(walk, &frame);
	struct walked_stack *stack = &walk->stack;

	stack->count = 0;
	stack->whole = false;
	if (!address_could_be_code(frame.ip))
		return;
	/* A signal handler returns to the start of a function, and not to behind a call. */
	while (frame_add(walk, frame.ip, frame.exact || (cached && unwind_rule_is_signal(cached->rule)))) {
		bool leaf = stack->count == 1, is_main = cached && cached->start == FRAME_IS_MAIN;
		bool has_frame = cached && unwind_rule_has_frame(cached->rule);
		uint64_t fp = unwind_frame_pointer(&frame);
		enum unwind_step step;

		if (cached && cached->start == FRAME_STARTS_THREAD)
			step = UNWIND_OUTERMOST;
		else if (is_frameless_python(&frame, cached))
			step = unwind_step_frameless(&frame, cached->frame.symbol_offset > 0);
		else
			step = leaf ? leaf_step(walk, &frame, cached) : unwind_step(&frame, cached->rule);
		stack->whole = step == UNWIND_OUTERMOST;
		cached = step == UNWIND_CALLER ? code_of(walk, &frame) : NULL;
		if (!cached) {
			if (!stack->whole && has_frame)
				chain_follow(walk, fp, is_main);
			return;
		}
		if (leaf && sample->event->frameless)
			probe_marks_note_call(walk->marks, sample, &frame);
	}
}

const struct walked_stack *copy_walk_run(struct copy_walk *walk, const struct copy_walk_input *input)
{
	const struct sample *sample = input->sample;
	struct unwind before = input->leaf;

	walk->input = input;
	if (sample->event->attr.type == PERF_TYPE_TRACEPOINT &&
	    (sample->misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_USER)
		probe_marks_note_hit(walk->marks, sample, &input->leaf);
	walk_from(walk, input->leaf);
	if (walk->stack.whole || !input->trapped)
		return &walk->stack;
	/* Until the kernel has found the probe, `ip` is behind the breakpoint's byte, as if the instruction
	 * in whose place it stands had run. */
	before.ip--;
	walk_from(walk, before);
	if (!walk->stack.whole)
		walk_from(walk, input->leaf);
	return &walk->stack;
}
