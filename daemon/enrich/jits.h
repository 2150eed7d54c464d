/* A bounded cache of the map files of JIT runtimes, each kept up to date with its process. */
#pragma once

#include "enrich/finder.h"
#include "enrich/jit_map.h"

#define JITS_BYTES_MAX (32U << 20)

struct jits;

/* Borrows `finder`. */
int jits_new(struct finder *finder, bool live, struct jits **jits);
void jits_free(struct jits *jits);

/* The map as of the process's time or later, which may be empty. It is valid until the next call. */
const struct jit_map *jits_find(struct jits *jits, const struct process *process);

/* Closes the files that are no longer asked about. */
void jits_tick(struct jits *jits);
