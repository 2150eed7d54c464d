/* Finds the very file that was mapped, or none, wherever it can still be reached. */
#pragma once

#include "enrich/processes.h"
#include "enrich/stacks.h"

struct finder;

/* `replay` is NULL for a live session. It borrows `processes`. */
int finder_new(struct processes *processes, const struct stacks_replay *replay, struct finder **finder);
void finder_free(struct finder *finder);

/* A recording's table of build ids. A path that has several has none that can be trusted. */
int finder_add_build_id(struct finder *finder, const char *path, const struct build_id *id);
void finder_foresee(struct finder *finder, const struct map_file *file);

/* Whether the samples are from the running kernel, whose build id is `recorded` unless that is empty or NULL.
 */
bool finder_is_this_kernel(struct finder *finder, const struct build_id *recorded);

/* Stands for the places where the files of a process are looked for, and changes when more of them are known.
 */
uint64_t finder_reach(struct finder *finder, const struct process *process);

/* Each returns a descriptor, which is the caller's, or a negative errno. */
int finder_open(struct finder *finder, const struct process *process, const struct mapping *mapping);
int finder_open_debug(struct finder *finder, const struct process *process, const char *path, int fd,
		      const char *link);
int finder_open_jit(struct finder *finder, const struct process *process);
