/* What the daemon knows of each fixed BPF program that counts for metrics: which pairs or events it can stand
 * in for, and what its words mean. See privsep/tally_abi.h.
 *
 * To add one: give it an id there, write its program with bpf/tally.h, name the program in bpf/object.c, and
 * put its description in `tally_sources`. */
#pragma once

#include "analyze/pair.h"
#include "privsep/tally_abi.h"

enum word_side {
	OF_START = 1,
	OF_END = 2, /* an event that is no span has only this */
	OF_BOTH = 3,
	OF_TASK = 4, /* only a cgroup: that of the task which the pair spells out */
};

/* One value of an event that a word holds. A word may hold several. */
struct word_meaning {
	uint8_t word;
	enum word_side sides; /* 0 ends a list */
	/* OPERAND_FIELD, _PID, _TID, _CPU, _COMM or _CGROUP, which also gives the unit and the container. A
	 * comm, and a field that holds one, take the next word too. */
	enum operand_source what;
	const char *field;
};

struct tally_description {
	/* A source of spans has the first: whether the program finds the same spans as the pair's sides do.
	 * A source of events has the second. */
	bool (*fits_pair)(const struct pair *pair);
	bool (*fits_event)(const struct traced_event *event);
	/* `fits_pair` has checked each side's `where`, and the events may have no filter. Otherwise the pair
	 * has one start and one end, whose conditions and filters become the source's `start` and `end`
	 * tests. */
	bool checks_sides;
	const char *filter;    /* with `checks_sides`: the one filter that the events may have all the same */
	bool lists_open;       /* TALLY_ITERATOR_OPEN yields its unfinished spans */
	bool has_kernel_stack; /* the kernel's frames where it sends a span are worth showing */
	const struct word_meaning *words; /* besides TALLY_WORD_DURATION */
};

/* NULL for a source without a program. */
extern const struct tally_description *const tally_sources[TALLY_SOURCES];

/* scheduler.c */
extern const struct tally_description runqueue_description, off_cpu_description;
/* Whether the pair has the sides of the recipe runqueue-latency. */
bool pair_waits_for_cpu(const struct pair *pair);
