/* Finds the very file that was mapped, or none, wherever it can still be reached. */
#pragma once

#include "stacks/maps_update.h"
#include "stacks/stacks.h"

struct file_search;

/* `replay` is NULL for a live session. It borrows `processes`. */
int file_search_new(struct processes *processes, const struct stacks_replay *replay,
		    struct file_search **finder);
void file_search_free(struct file_search *finder);

/* A recording's table of build ids. A path that has several has none that can be trusted. */
int file_search_add_build_id(struct file_search *finder, const char *path, const struct build_id *id);
void file_search_foresee(struct file_search *finder, const struct map_file *file);

/* Whether the samples are from the running kernel, whose build id is `recorded` unless that is empty or NULL.
 */
bool file_search_is_this_kernel(struct file_search *finder, const struct build_id *recorded);

/* Stands for the places where the files of a process are looked for, and changes when more of them are known.
 */
uint64_t file_search_reach(struct file_search *finder, const struct process *process);

/* Each returns a descriptor, which is the caller's, or a negative errno. */
int file_search_open(struct file_search *finder, const struct process *process,
		     const struct mapping *mapping);
int file_search_open_debug(struct file_search *finder, const struct process *process, const char *path,
			   int fd, const char *link);
int file_search_open_jit(struct file_search *finder, const struct process *process);
