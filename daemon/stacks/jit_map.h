/* The perf-PID.map file of one JIT runtime: lines of "START SIZE name", to which it keeps appending. Where
 * entries overlap, the later one counts. */
#pragma once

#include "elf/symbols.h"

/* Of a larger file only the end is read. That loses old names but gives no wrong ones, because a line can
 * only be overridden by a later line. */
#define JIT_MAP_BYTES_MAX (16U << 20)

/* All zero is an empty map. */
struct jit_map {
	struct jit_entry *entries;
	size_t count;
	char *text;
	size_t text_size;
	uint64_t inode, read_to, seen_size;
};

/* Reads the whole lines that are new. Names that were found before are no longer valid. */
void jit_map_update(struct jit_map *map, int fd);
void jit_map_clear(struct jit_map *map);

bool jit_map_find(const struct jit_map *map, uint64_t address, struct symbol *symbol);
size_t jit_map_memory(const struct jit_map *map);
