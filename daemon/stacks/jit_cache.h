/* A bounded cache of the map files of JIT runtimes, each kept up to date with its process. */
#pragma once

#include "stacks/file_search.h"
#include "stacks/jit_map.h"

struct jit_cache;

/* Borrows `search`. `budget` is in bytes. */
int jit_cache_new(struct file_search *search, bool live, size_t budget, struct jit_cache **cache);
void jit_cache_free(struct jit_cache *cache);

/* The map as of the process's time or later, which may be empty. It is valid until the next call. */
const struct jit_map *jit_cache_find(struct jit_cache *cache, const struct process *process);

/* Closes the files that are no longer asked about. */
void jit_cache_tick(struct jit_cache *cache);
