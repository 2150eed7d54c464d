/* What the two halves of the signature reader share. */
#pragma once

#include "elf/arguments/signature.h"

#include <elfutils/libdw.h>

/* How deeply types, and the scopes around a function, may be nested. */
#define NESTING_MAX 48

struct die_walk {
	uint64_t deadline; /* in the thread's CPU time */
	int status;	   /* the first failure, which ends the walk */
	unsigned int steps;
	bool is_go;
};

/* These visit the children of an entry. They return false after the last, and once the walk has failed. */
bool die_first(struct die_walk *walk, Dwarf_Die *parent, Dwarf_Die *child);
bool die_next(struct die_walk *walk, Dwarf_Die *child);

/* Both also look in the declaration that `die` completes. An attribute that is missing counts as 0. */
bool die_follow(Dwarf_Die *die, unsigned int attribute, Dwarf_Die *target);
uint64_t die_number(Dwarf_Die *die, unsigned int attribute);

/* The shape of the type that `owner`, a parameter or a function, has. */
void shape_read(struct die_walk *walk, Dwarf_Die *owner, struct shape *shape);
