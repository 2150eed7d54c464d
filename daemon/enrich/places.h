/* What is at an address: its file, its symbol and how to unwind from it. Answers are cached, so that a frame
 * that was seen before costs one look-up. */
#pragma once

#include "enrich/finder.h"

struct places;
struct unwind_rule;

struct place {
	struct frame frame;
	const struct unwind_rule *rule; /* or NULL */
	bool mapped;			/* it is in executable memory that is known */
	bool entry;			/* it is in the code that a program starts with */
};

size_t places_durable_size(void);
size_t places_memory_size(void);

/* Takes one part of the durable memory, and borrows `finder`. */
int places_new(struct durable *durable, struct finder *finder, bool live, struct places **places);
void places_free(struct places *places);

void places_record(struct places *places, const struct record *record);
void places_hold(struct places *places, const struct process *process, const struct mapping *mapping);
void places_tick(struct places *places);

/* Begins a stack, of one process at one time, that may `unwind`. Texts last until the next stack, and the
 * rest of a place until the next look-up. */
void places_begin(struct places *places, bool unwind);
const struct place *places_find_kernel(struct places *places, uint64_t time, uint64_t address);
const struct place *places_find_user(struct places *places, const struct process *process, uint64_t address,
				     bool unwind);

bool places_find_code(struct places *places, const struct process *process, uint64_t address,
		      struct code *code);
