/* The perf-PID.map file of one JIT runtime: lines of "START SIZE name", to which most keep appending. A JVM
 * writes it anew each time. Where entries overlap, the later one counts. */
#pragma once

#include "elf/symbols.h"

#include <time.h>

/* Of a larger file only the end is read. That loses old names but gives no wrong ones, because a line can
 * only be overridden by a later line. */
#define JIT_MAP_BYTES_MAX (16U << 20)

/* All zero is an empty map. */
struct jit_map {
	struct jit_entry *entries;
	size_t count;
	char *text;
	size_t text_size;
	uint64_t read_to;
	uint64_t hash; /* of the `text_size` bytes before `read_to`, as they were in the file */
	uint64_t inode, seen_size;
	struct timespec seen_time;
};

/* Reads the whole lines that are new, or all if earlier ones have changed. Names that were found before are
 * no longer valid. */
void jit_map_update(struct jit_map *map, int fd);
void jit_map_clear(struct jit_map *map);

bool jit_map_find(const struct jit_map *map, uint64_t address, struct symbol *symbol);
size_t jit_map_memory(const struct jit_map *map);
