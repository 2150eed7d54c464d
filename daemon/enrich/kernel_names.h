/* Names kernel addresses: from kallsyms, and from the records of code that comes and goes. */
#pragma once

#include "enrich/finder.h"

struct kernel_names;

size_t kernel_names_durable_size(void);

/* Takes one part of the durable memory, and borrows `finder`. A `live` one reads kallsyms at once. */
int kernel_names_new(struct durable *durable, struct finder *finder, bool live, struct kernel_names **names);
void kernel_names_free(struct kernel_names *names);

void kernel_names_record(struct kernel_names *names, const struct record *record);

/* Begins a stack: the texts that were given so far are no longer valid. */
void kernel_names_begin(struct kernel_names *names);

/* Fills in `frame` from its `ip`. Returns true where the answer holds for as long as the texts' generation.
 */
bool kernel_names_find(struct kernel_names *names, uint64_t time, struct frame *frame);

/* Changes when texts that `kernel_names_find` called lasting go away. */
uint64_t kernel_names_generation(const struct kernel_names *names);
