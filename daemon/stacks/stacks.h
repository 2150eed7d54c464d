/* Turns the addresses in a sample into a call stack with symbols. To know what each process had mapped at
 * the sample's time, it must be given the side-band records (mmap, fork, exec, exit) in time order.
 *
 * Calls may block while a file loads, so a live session with stacks runs on a thread of its own. One
 * thread at a time uses a `struct stacks`. */
#pragma once

#include "decode/record.h"
#include "decode/sample.h"
#include "enrich/sample_context.h"
#include "stacks/frame.h"
#include "stacks/recording.h"

struct durable;
struct stacks;

/* Its durable memory, the part of that which keeps within `durable_allowance`, and the most that its caches
 * take with that share of their full size. */
size_t stacks_durable_size(void);
size_t stacks_shrinking_size(void);
size_t stacks_heap_size(double share);

/* A live session passes `durable`, and a recording passes `replay`; the other is NULL. Live, it blocks while
 * it reads the kernel's symbols, unless another session has them. A replay keeps its address spaces in memory
 * of its own, and never asks this host about a pid. */
int stacks_new(struct durable *durable, const struct stacks_replay *replay, struct stacks **stacks);
void stacks_free(struct stacks *stacks);

/* One entry of a recording's table of build ids, before the records that need it. Returns 0 or -ENOMEM. */
int stacks_add_build_id(struct stacks *stacks, const char *path, struct bytes build_id);

/* Give it every MMAP2 record of a recording before the replay starts. It learns which paths held several
 * files in turn: the recording's table of build ids describes only the last of them. */
void stacks_foresee(struct stacks *stacks, const struct record *record);

/* Reads from /proc the mappings of a process that was running before the session. They already reflect all
 * records older than `now`. */
void stacks_add_process(struct stacks *stacks, int32_t pid, int32_t tid, uint64_t now);

/* Takes every record that is no sample. */
void stacks_record(struct stacks *stacks, const struct record *record);

/* Opens the file of an MMAP record that is still waiting to be put in time order. By the time of
 * `stacks_record`, a short-lived process may be gone, and with it the way to its files. */
void stacks_peek(struct stacks *stacks, const struct record *record);

/* Side-band records were lost, so any address space may be out of date. */
void stacks_gap(struct stacks *stacks);

/* NULL where the sample has no stack. The result is valid until the next call. */
const struct stack *stacks_resolve(struct stacks *stacks, const struct sample *sample);

/* The two halves of `stacks_resolve`, for a stack that may never be shown. The first looks up no symbol, and
 * the second may come much later. A result is valid until the next call. */
struct bare_stack stacks_unwind(struct stacks *stacks, const struct sample *sample);
const struct stack *stacks_name(struct stacks *stacks, const struct bare_stack *bare);

/* A live session waits a little for a file's source lines, unless this function says that events could be
 * lost meanwhile. It may be NULL. */
void stacks_set_hurry(struct stacks *stacks, bool (*must_hurry)(const void *context), const void *context);

/* Closes the files that were kept open in case a sample needs them. A live session calls it each time it
 * has read its rings. */
void stacks_tick(struct stacks *stacks);

/* Names one address of the kernel or of `pid`, as it was at `time`. Valid until the next call. */
const struct frame *stacks_locate(struct stacks *stacks, int32_t pid, uint64_t time, uint64_t address,
				  bool kernel);

/* Finds the code at `address`, for decoding an instruction trace. False where it was in no mapping of
 * `pid`, or the file that was mapped cannot be opened. */
bool stacks_find_code(struct stacks *stacks, int32_t pid, uint64_t time, uint64_t address, struct code *code);
