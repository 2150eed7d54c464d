/* Finds the cgroup that `--cgroup` or `--unit` names, and notices when it comes, goes or is replaced. */
#pragma once

#include "proto/error.h"

#include <stdbool.h>
#include <stdint.h>

struct cgroup_target;
struct spec;

/* For a new session, `was_wide` is NULL: a cgroup must exist, while a unit need not run yet. For one that is
 * running, it is what `cgroup_target_is_wide` said at the start, and the cgroup may be gone. May block. */
int cgroup_target_new(const struct spec *spec, const bool *was_wide, struct cgroup_target **target,
		      struct error *error);
void cgroup_target_free(struct cgroup_target *target);

/* Becomes readable when it is worth calling `cgroup_target_find` again, which also clears that. */
int cgroup_target_watch_fd(const struct cgroup_target *target);

/* Opens the cgroup as it is now, for perf_event_open, and gives a number that no other cgroup had. Returns
 * the descriptor, which is the caller's, or -ENOENT while there is none. */
int cgroup_target_find(struct cgroup_target *target, uint64_t *id);

/* Only brings `cgroup_target_check_present` up to date, which finding does too. */
void cgroup_target_look(struct cgroup_target *target);

/* Fails, with a sentence that says why the session waits, if the cgroup was missing at the last look. Any
 * thread may call it. */
int cgroup_target_check_present(const struct cgroup_target *target, struct error *error);

/* When `cgroup_target_find` last saw that a task may have been moved into the cgroup, or 0. */
uint64_t cgroup_target_last_joined(const struct cgroup_target *target);

/* Whether a task in the cgroup can be renamed from outside it, or join it unseen. Any thread may ask. */
bool cgroup_target_hides_renames(const struct cgroup_target *target);

/* The path of the cgroup that was last found. */
const char *cgroup_target_path(const struct cgroup_target *target);

/* Where the perf_event controller is on cgroup v1, the kernel cannot confine events to a cgroup that systemd
 * made. Such a target is wide: no event is opened on it. The session traces the whole system instead, and
 * keeps the samples whose cgroup's path it covers. */
bool cgroup_target_is_wide(const struct cgroup_target *target);
bool cgroup_target_covers(const struct cgroup_target *target, const char *path);
