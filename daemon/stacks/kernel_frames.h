/* Names kernel addresses: from kallsyms, and from the records of code that comes and goes. */
#pragma once

#include "stacks/file_search.h"
#include "stacks/frame.h"

struct kernel_frames;

size_t kernel_frames_durable_size(void);

/* Takes one part of the durable memory, and borrows `search`. A `live` one reads kallsyms at once. */
int kernel_frames_new(struct durable *durable, struct file_search *search, bool live,
		      struct kernel_frames **kernel);
void kernel_frames_free(struct kernel_frames *kernel);

void kernel_frames_record(struct kernel_frames *kernel, const struct record *record);

/* Begins a stack: the texts that were given so far are no longer valid. */
void kernel_frames_begin(struct kernel_frames *kernel);

/* Fills in `frame` from its `ip`. Returns true where the answer may be cached until the generation
 * changes. That excludes modules and BPF programs, which come and go. */
bool kernel_frames_find(struct kernel_frames *kernel, uint64_t time, struct frame *frame);

/* Changes when the symbol table is replaced, which frees the strings of cached answers. */
uint64_t kernel_frames_generation(const struct kernel_frames *kernel);
