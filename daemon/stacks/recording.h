/* What a recording says about the machine that it was made on. It decides which of this host's files and
 * kernel symbols may name its frames. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct stacks_replay {
	const char *arch; /* as uname -m spells it, or NULL */
	/* It was made on a kernel with the running one's release. Where it has a build id for
	 * "[kernel.kallsyms]", that decides instead. */
	bool same_release;
	int64_t written; /* the file's modification time in nanoseconds since 1970, or 0 for a pipe */
	/* Called at most once, when a file is first used whose path matches but whose content cannot be
	 * checked against the recording. May be NULL. */
	void (*unverified)(void *context, const char *path);
	void *context;
};
