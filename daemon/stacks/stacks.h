/* Call stacks with symbols. It follows address spaces through the side-band records, in time order.
 *
 * Calls may block while a file loads, so a live session with stacks runs on a thread of its own. One thread
 * at a time uses a `struct stacks`. */
#pragma once

#include "decode/record.h"
#include "decode/sample.h"
#include "enrich/sample_context.h"
#include "stacks/frame.h"

struct durable;
struct stacks;

/* A live session keeps its address spaces in two parts of its durable memory, of this size together. */
size_t stacks_durable_size(void);
/* The most that its caches and address spaces hold together. */
size_t stacks_memory_size(void);

/* Blocks while it reads the kernel's symbols, unless another session has them. */
int stacks_new_live(struct durable *durable, struct stacks **stacks);
void stacks_free(struct stacks *stacks);

/* What a recording says about where it was made. */
struct stacks_replay {
	const char *arch; /* as uname -m spells it, or NULL */
	/* It was made on a kernel with the running one's release. Where it has a build id for
	 * "[kernel.kallsyms]", that decides instead. */
	bool same_release;
	int64_t written; /* the file's modification time in nanoseconds since 1970, or 0 for a pipe */
	/* Called at most once, when a file is first used for no better reason than its path. May be NULL. */
	void (*unverified)(void *context, const char *path);
	void *context;
};

/* Keeps its address spaces in memory of its own, and never asks this host about a pid. */
int stacks_new_replay(const struct stacks_replay *replay, struct stacks **stacks);

/* One entry of a recording's table of build ids, before the records that need it. Returns 0 or -ENOMEM. */
int stacks_add_build_id(struct stacks *stacks, const char *path, struct bytes build_id);

/* Takes a recording's MMAP2 records ahead of all else, to learn which files its table does not describe. */
void stacks_foresee(struct stacks *stacks, const struct record *record);

/* Reads the mappings of a process that was running before the session. Records older than `now` are in them.
 */
void stacks_add_process(struct stacks *stacks, int32_t pid, int32_t tid, uint64_t now);

/* Takes every record that is no sample. */
void stacks_record(struct stacks *stacks, const struct record *record);

/* May be given an MMAP record ahead of its turn, to open its file while the process is still there. */
void stacks_peek(struct stacks *stacks, const struct record *record);

/* Side-band records were lost, so any address space may be out of date. */
void stacks_gap(struct stacks *stacks);

/* NULL where the sample has no stack. The result is valid until the next call. */
const struct stack *stacks_resolve(struct stacks *stacks, const struct sample *sample);

/* Closes the files that were held in case a sample needs them. A live session calls it after every pass. */
void stacks_tick(struct stacks *stacks);

/* Names one address of the kernel or of `pid`, as it was at `time`. Valid until the next call. */
const struct frame *stacks_locate(struct stacks *stacks, int32_t pid, uint64_t time, uint64_t address,
				  bool kernel);

/* The bytes from `offset` on in the verified file `fd` were mapped from `start` to `end`. */
struct code {
	uint64_t start, end, offset;
	uint64_t file; /* the same number means the same content */
	int fd;	       /* borrowed until the next call; use pread, since the file may shrink */
};

/* False where `address` was in no mapping of `pid`, or the right file cannot be had. */
bool stacks_find_code(struct stacks *stacks, int32_t pid, uint64_t time, uint64_t address, struct code *code);
