/* Tells whether the keeper's program on disk is still the one that runs. A reload replaces only the worker,
 * so after an upgrade the keeper stays old until it is restarted. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

struct keeper_program {
	char path[PATH_MAX];
	/* Of the file that was at `path` at the last look. */
	uint64_t inode;
	int64_t modified_ns;
	bool differs;
};

/* In the keeper: compares the file at `path` with the running program. The same bytes, installed again, are
 * no upgrade. */
void upgrade_look(struct keeper_program *program);

/* In a worker: whether the file differed at the keeper's last look, or has been replaced since. */
bool upgrade_is_pending(const struct keeper_program *program);
