#include "stacks/probe_marks.h"

#include "proto/util/hash.h"
#include "proto/util/quantity.h"

#include <stdlib.h>

#define HITS 256U
#define CALLS 2048U
#define PAGE_MIN 4096U
/* The page is cut into slots, of which the trampoline has the first. */
#ifdef __aarch64__
#define SLOT_BYTES 4U
#else
#define SLOT_BYTES 128U
#endif
/* From Linux 6.11, x86's trampoline pushes three registers. */
#define TRAMPOLINE_PUSHES_BYTES 24U
/* A thread steps over the instruction as soon as the probe's sample is written, unless it is preempted. */
#define STEP_NS (100 * NS_PER_MS)

struct mark {
	int32_t tid;
	uint64_t time;
	struct unwind frame; /* its `stack` is gone */
};

struct probe_marks {
	struct mark hits[HITS], calls[CALLS];
};

struct probe_marks *probe_marks_new(void)
{
	return calloc(1, sizeof(struct probe_marks));
}

static size_t call_index(int32_t tid, uint64_t sp)
{
	return hash_word((uint64_t)tid << 44, sp) % CALLS;
}

void probe_marks_note_hit(struct probe_marks *marks, const struct sample *sample, const struct unwind *hit)
{
	marks->hits[(uint32_t)sample->tid % HITS] = (struct mark){ sample->tid, sample->time, *hit };
}

void probe_marks_note_call(struct probe_marks *marks, const struct sample *sample,
			   const struct unwind *caller)
{
	marks->calls[call_index(sample->tid, unwind_stack_pointer(caller))] =
		(struct mark){ sample->tid, sample->time, *caller };
}

/* A mark may be left from an earlier call. The registers that a callee must preserve tell. */
static bool mark_restore(const struct mark *mark, const struct sample *sample, struct unwind *frame)
{
	struct unwind restored = mark->frame;

	if (mark->tid != sample->tid || mark->time > sample->time || !unwind_preserves(&mark->frame, frame))
		return false;
	restored.stack = frame->stack;
	restored.stack_address = frame->stack_address;
	*frame = restored;
	return true;
}

static bool undo_trampoline(const struct probe_marks *marks, const struct sample *sample,
			    struct unwind *frame)
{
	for (uint64_t pushed = 0; pushed <= (frame->exact ? TRAMPOLINE_PUSHES_BYTES : 0); pushed += 8) {
		uint64_t sp = unwind_stack_pointer(frame) + pushed;
		const struct mark *call = &marks->calls[call_index(sample->tid, sp)];

		if (call->frame.abi && unwind_stack_pointer(&call->frame) == sp &&
		    mark_restore(call, sample, frame))
			return true;
	}
	return false;
}

bool probe_marks_undo(const struct probe_marks *marks, const struct sample *sample, struct unwind *frame)
{
	const struct mark *hit = &marks->hits[(uint32_t)sample->tid % HITS];
	uint64_t sp = unwind_stack_pointer(frame);

	if (frame->ip % PAGE_MIN < (frame->exact ? SLOT_BYTES : 1))
		return undo_trampoline(marks, sample, frame);
	if (!frame->exact || !hit->frame.abi || sample->time - hit->time > STEP_NS)
		return false;
	/* Once it has run, the instruction may have made room on the stack. */
	return (probe_marks_is_copy(frame->ip) ? sp == unwind_stack_pointer(&hit->frame)
					       : sp <= unwind_stack_pointer(&hit->frame)) &&
	       mark_restore(hit, sample, frame);
}

bool probe_marks_is_copy(uint64_t ip)
{
	return ip % SLOT_BYTES == 0 && ip % PAGE_MIN != 0;
}
