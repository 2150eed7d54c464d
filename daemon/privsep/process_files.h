/* Opens the files of traced processes, which are untrusted, for a worker that is not trusted either.
 *
 * It runs in the keeper, or in a replay with the user's own rights. It opens nothing but regular files, and
 * resolves every path inside the root directory of the process that it is asked about. In the keeper it needs
 * openat2, CAP_SYS_PTRACE, CAP_DAC_READ_SEARCH and, for MAPPED_MEMORY, CAP_SYS_ADMIN. */
#pragma once

#include "privsep/build_id.h"

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

/* What tells a file from any other: its build id or, where that has size 0, its inode. */
struct file_identity {
	struct build_id build_id;
	uint32_t major, minor;
	uint64_t inode;
	uint64_t generation; /* or 0 */
};

enum mapped_kind {
	MAPPED_MEMORY,	/* the program that `pid` has mapped from `start` to `end`, if it has `identity` */
	MAPPED_PATH,	/* the program at `path`, if it has `identity` */
	MAPPED_DEBUG,	/* the debug file at `path`, if it has the build id of `given_fd` */
	MAPPED_PROGRAM, /* whichever program is at `path`, for a probe */
	MAPPED_JIT,	/* /tmp/perf-PID.map, if the user of `pid` wrote it while that process ran */
	MAPPED_SHARED_DEBUG, /* the ELF file at `path`, if it has the build id of `identity`; dwz's is no
				program */
};

/* Plain data, to be sent as it is. */
struct mapped_request {
	uint32_t kind;
	int32_t pid; /* any thread of a process, or 0 for the caller's own root directory */
	uint64_t start, end;
	struct file_identity identity;
	char path[PATH_MAX];
};

/* Returns a read-only, close-on-exec descriptor or a negative errno: -EINVAL for a malformed request, and
 * -ESTALE where there is a file, but not the right one. `given_fd` may be -1, and stays the caller's. */
int mapped_open(const struct mapped_request *request, int given_fd);

/* For a recording that holds no identity: whichever program is at `path`, or the map file that is named after
 * `pid`. They have their caller's own rights. */
int mapped_open_unverified(const char *path);
int mapped_open_unverified_jit(int32_t pid);

/* Whether the open file has `identity`. */
bool mapped_has_identity(int fd, const struct file_identity *identity);

/* Trades an O_PATH handle, which opened nothing, for its file if that is a regular one, and closes the
 * handle. A negative one is returned as it is. */
int mapped_open_handle(int handle);
