/* The daemon's one reader of /proc/PID/stat. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct proc_stat {
	char state; /* as ps shows it: R, S, D, Z and so on */
	int32_t parent;
	uint64_t flags; /* the kernel's PF_ flags */
	uint64_t threads;
	uint64_t start_ticks; /* since boot, in units of _SC_CLK_TCK */
};

/* Reads an open stat file and closes it. Fails if `fd` is negative or the task is gone. */
bool proc_stat_read(int fd, struct proc_stat *stat);
