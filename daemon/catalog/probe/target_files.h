/* Finds the files that a probe's PATH stands for: those that the session's target runs, or would run.
 *
 * A path is opened in the root directory of each of the target's processes, and is also compared with what
 * they have mapped, which finds a file that an upgrade has deleted. A bare name is looked for among the
 * mappings, then among the loader's libraries and in the system's folders of programs. All of this blocks. */
#pragma once

#include "elf/debug_file.h"
#include "host/file_stamp.h"
#include "host/threads.h"

/* What the processes of a target have mapped at one moment. */
struct target_view;

/* `threads` may be empty, as for a target that is the whole host. Returns NULL for lack of memory. */
struct target_view *target_view_new(const struct threads *threads);
/* The same for the target of a session that is starting. */
struct target_view *target_view_of_spec(const struct spec *spec);
void target_view_free(struct target_view *view);

bool target_view_is_empty(const struct target_view *view);
/* Whether a process may have the file mapped, under whatever name. */
bool target_view_maps(const struct target_view *view, const struct file_stamp *stamp);

#define TARGET_FILES_MAX 64

struct target_file {
	struct program_file program;
	struct file_stamp stamp;
	uint64_t modified; /* on the wall clock */
	bool on_host;	   /* the daemon sees the same file at its path */
};

struct target_files {
	struct target_file items[TARGET_FILES_MAX]; /* each file once, and those that are mapped first */
	size_t count;
	int failure; /* where there is none: a negative errno */
};

/* The result belongs to the view, and lasts until the next call with another `path`. */
const struct target_files *target_files_find(struct target_view *view, const char *path);
