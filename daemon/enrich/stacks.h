/* Call stacks with symbols. It follows address spaces through the side-band records, in time order.
 *
 * Calls may block while a file loads, so a live session with stacks runs on a thread of its own. One thread
 * at a time uses a `struct stacks`. */
#pragma once

#include "decode/record.h"
#include "decode/sample.h"
#include "enrich/context.h"

struct durable;
struct stacks;

/* A live session keeps its address spaces in one part of its durable memory, of this size. */
size_t stacks_durable_size(void);
/* The most that its caches and address spaces hold together. */
size_t stacks_memory_size(void);

int stacks_new_live(struct durable *durable, struct stacks **stacks);
void stacks_free(struct stacks *stacks);

/* Reads the mappings of a process that was running before the session. Records older than `now` are in them.
 */
void stacks_add_process(struct stacks *stacks, int32_t pid, uint64_t now);

/* Takes every record that is no sample. */
void stacks_record(struct stacks *stacks, const struct record *record);

/* Side-band records were lost, so any address space may be out of date. */
void stacks_gap(struct stacks *stacks);

/* NULL where the sample has no stack. The result is valid until the next call. */
const struct stack *stacks_resolve(struct stacks *stacks, const struct sample *sample);
