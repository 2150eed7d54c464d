/* Names kernel addresses: from kallsyms, and from the records of code that comes and goes. */
#pragma once

#include "stacks/file_search.h"

struct kernel_frames;

size_t kernel_frames_durable_size(void);

/* Takes one part of the durable memory, and borrows `finder`. A `live` one reads kallsyms at once. */
int kernel_frames_new(struct durable *durable, struct file_search *finder, bool live,
		      struct kernel_frames **names);
void kernel_frames_free(struct kernel_frames *names);

void kernel_frames_record(struct kernel_frames *names, const struct record *record);

/* Begins a stack: the texts that were given so far are no longer valid. */
void kernel_frames_begin(struct kernel_frames *names);

/* Fills in `frame` from its `ip`. Returns true where the answer holds for as long as the texts' generation.
 */
bool kernel_frames_find(struct kernel_frames *names, uint64_t time, struct frame *frame);

/* Changes when texts that `kernel_frames_find` called lasting go away. */
uint64_t kernel_frames_generation(const struct kernel_frames *names);
