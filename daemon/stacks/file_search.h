/* Opens the file behind a mapping. The same path may hold another file by now, or lie in a container, so
 * each candidate is checked against the mapping's build id or inode. No file is better than a wrong one. */
#pragma once

#include "stacks/maps_update.h"
#include "stacks/recording.h"

struct file_search;

/* `replay` is NULL for a live session. It borrows `update`. */
int file_search_new(struct maps_update *update, const struct stacks_replay *replay,
		    struct file_search **search);
void file_search_free(struct file_search *search);

/* Adds an entry of a recording's table of build ids. If a path gets two different ids, neither is used.
 * `file_search_note_mapped` is for `stacks_foresee`. */
int file_search_add_build_id(struct file_search *search, const char *path, const struct build_id *id);
void file_search_note_mapped(struct file_search *search, const struct map_file *file);

/* Whether samples are from the running kernel, whose build id is `recorded` unless that is empty or NULL. */
bool file_search_is_this_kernel(struct file_search *search, const struct build_id *recorded);

/* A hash of the pids whose root directories are searched for the files of `process`. It keys the cache of
 * failed opens, so that a file is tried again once another ancestor is known. */
uint64_t file_search_roots_hash(struct file_search *search, const struct process *process);

/* Each returns a descriptor, which is the caller's, or a negative errno. */
int file_search_open(struct file_search *search, const struct process *process,
		     const struct mapping *mapping);
int file_search_open_debug(struct file_search *search, const struct process *process, const char *path,
			   int fd);
int file_search_open_shared_debug(struct file_search *search, const struct process *process, int fd);
int file_search_open_jit(struct file_search *search, const struct process *process);
