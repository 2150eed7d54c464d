/* What is at an address: its file, its symbol and how to unwind from it. Answers are cached, so that a frame
 * that was seen before costs one look-up. */
#pragma once

#include "stacks/file_search.h"

struct frame_cache;
struct unwind_rule;

struct place {
	struct frame frame;
	const struct unwind_rule *rule; /* or NULL */
	bool mapped;			/* it is in executable memory that is known */
	bool entry;			/* it is in the code that a program starts with */
};

size_t frame_cache_durable_size(void);
size_t frame_cache_memory_size(void);

/* Takes one part of the durable memory, and borrows `finder`. */
int frame_cache_new(struct durable *durable, struct file_search *finder, bool live,
		    struct frame_cache **places);
void frame_cache_free(struct frame_cache *places);

void frame_cache_record(struct frame_cache *places, const struct record *record);
void frame_cache_hold(struct frame_cache *places, const struct process *process,
		      const struct mapping *mapping);
void frame_cache_tick(struct frame_cache *places);

/* Begins a stack, of one process at one time, that may `unwind`. Texts last until the next stack, and the
 * rest of a place until the next look-up. */
void frame_cache_begin(struct frame_cache *places, bool unwind);
const struct place *frame_cache_find_kernel(struct frame_cache *places, uint64_t time, uint64_t address);
const struct place *frame_cache_find_user(struct frame_cache *places, const struct process *process,
					  uint64_t address, bool unwind);

bool frame_cache_find_code(struct frame_cache *places, const struct process *process, uint64_t address,
			   struct code *code);
