/* Finds the callers in the copy of a user stack that a sample holds: by unwind rules, and by frame pointer
 * where code has none. Where the copy ends, the kernel's chain of frame pointers goes on for as long as the
 * rules show that it skips no function. So the result never has a hole that could be known of. */
#pragma once

#include "elf/unwind.h"
#include "stacks/frame_cache.h"
#include "stacks/maps_update.h"

/* A program's code lies above the first page. Without asking for more, it gets addresses of 48 bits. */
static inline bool address_could_be_code(uint64_t ip)
{
	return ip >= 4096 && ip < 1ULL << 48;
}

struct copy_walk;

struct walked_stack {
	struct walked_frame {
		uint64_t ip;
		bool exact; /* `ip` is not the address behind a call */
	} frames[STACK_FRAMES_MAX];
	size_t count;
	bool whole; /* it reaches the start of the thread */
};

/* Borrows `cache` and `maps`. */
int copy_walk_new(struct frame_cache *cache, struct maps_update *maps, struct copy_walk **walk);
void copy_walk_free(struct copy_walk *walk);

struct copy_walk_input {
	const struct sample *sample;
	struct process *process; /* it is updated when more of its mappings are found */
	struct unwind leaf;
	struct bytes chain; /* the user part of the kernel's chain, if the sample has one */
	bool trapped;	    /* the task entered the kernel by x86's breakpoint instruction */
};

/* The result is valid until the next call. */
const struct walked_stack *copy_walk_run(struct copy_walk *walk, const struct copy_walk_input *input);
