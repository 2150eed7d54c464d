/* Sets of CPUs, written as the kernel writes them: "0-3,8". */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define CPU_SET_MAX 8192

struct cpu_set {
	uint64_t words[CPU_SET_MAX / 64];
};

static inline bool cpu_set_has(const struct cpu_set *set, int cpu)
{
	return cpu >= 0 && cpu < CPU_SET_MAX && (set->words[cpu / 64] >> (cpu % 64) & 1);
}

static inline void cpu_set_add(struct cpu_set *set, int cpu)
{
	set->words[cpu / 64] |= 1ULL << (cpu % 64);
}

/* Returns -EINVAL for anything but a list. Space around it is allowed, and an empty text is the empty set. */
int cpu_set_parse(const char *text, struct cpu_set *set);

/* The lowest member above `after`, or -1. Start with -1. */
int cpu_set_next(const struct cpu_set *set, int after);
int cpu_set_count(const struct cpu_set *set);
