/* Undoes what user probes do to a thread's registers and stack, so that a walk can go on.
 *
 * The kernel runs a probed instruction from a copy in a page of its own. To see a return, it may also replace
 * the return address with that of a trampoline at the start of that page. Neither address says where the
 * program really is, but the probe's own sample did, a moment before. */
#pragma once

#include "elf/unwind.h"

struct probe_marks;

/* NULL for lack of memory. The caller frees it. */
struct probe_marks *probe_marks_new(void);

/* Notes where a probe's sample was taken, and for one at a function's entry, the frame of the caller. */
void probe_marks_note_hit(struct probe_marks *marks, const struct sample *sample, const struct unwind *hit);
void probe_marks_note_call(struct probe_marks *marks, const struct sample *sample,
			   const struct unwind *caller);

/* Takes a frame whose `ip` is in no code of the program. True if it is now the frame that this stands for. */
bool probe_marks_undo(const struct probe_marks *marks, const struct sample *sample, struct unwind *frame);

/* Whether an address outside the program's code may be a copied instruction that has not run yet. */
bool probe_marks_is_copy(uint64_t ip);
