/* What is at an address: its file, its symbol and how to unwind from it. Answers are cached, so that a frame
 * that was seen before costs one look-up. */
#pragma once

#include "stacks/file_search.h"
#include "stacks/frame.h"

struct frame_cache;
struct unwind_rule;

/* How close a function is to the start of its thread. */
enum frame_start {
	FRAME_HAS_CALLERS,
	FRAME_IS_MAIN,
	/* The C library's code that calls a thread's first function. It has no frame pointer on most systems,
	 * so a chain of them can get no further. */
	FRAME_STARTS_CHAIN,
	FRAME_STARTS_THREAD,
};

struct cached_frame {
	struct frame frame;
	const struct unwind_rule *rule; /* or NULL */
	bool mapped;			/* it is in executable memory that is known */
	enum frame_start start;		/* it is known together with `rule` */
};

size_t frame_cache_memory_size(double share);

/* Takes one part of the durable memory, of `kernel_frames_durable_size`, and borrows `search`. */
int frame_cache_new(struct durable *durable, struct file_search *search, bool live,
		    struct frame_cache **cache);
void frame_cache_free(struct frame_cache *cache);

void frame_cache_record(struct frame_cache *cache, const struct record *record);
void frame_cache_hold(struct frame_cache *cache, const struct process *process,
		      const struct mapping *mapping);
void frame_cache_tick(struct frame_cache *cache);

/* From now on frames get their source lines. Only stacks need them. */
void frame_cache_want_source(struct frame_cache *cache);
/* See `stacks_set_hurry`. */
void frame_cache_set_hurry(struct frame_cache *cache, bool (*must_hurry)(const void *), const void *context);

/* While this is set, a frame may come without its symbol, because only its address and its rule matter. */
void frame_cache_skip_names(struct frame_cache *cache, bool skip);

/* Call it before the look-ups for one stack, which are all for one process at one time. `unwind` says that
 * they may ask for unwind rules. A result is valid until the next look-up, and its strings until the next
 * stack. */
void frame_cache_begin(struct frame_cache *cache, bool unwind);
const struct cached_frame *frame_cache_find_kernel(struct frame_cache *cache, uint64_t time,
						   uint64_t address);
const struct cached_frame *frame_cache_find_user(struct frame_cache *cache, const struct process *process,
						 uint64_t address, bool unwind);

bool frame_cache_find_code(struct frame_cache *cache, const struct process *process, uint64_t address,
			   struct code *code);
