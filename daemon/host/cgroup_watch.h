/* Finds the cgroup that `--cgroup` or `--unit` names, and notices when it comes, goes or is replaced. */
#pragma once

#include "proto/error.h"

#include <stdbool.h>
#include <stdint.h>

struct cgroup_watch;
struct spec;

/* For a new session, `was_wide` is NULL: a cgroup must exist, while a unit need not run yet. For one that is
 * running, it is what `cgroup_watch_is_wide` said at the start, and the cgroup may be gone. May block. */
int cgroup_watch_new(const struct spec *spec, const bool *was_wide, struct cgroup_watch **target,
		     struct error *error);
void cgroup_watch_free(struct cgroup_watch *target);

/* Becomes readable when it is worth calling `cgroup_watch_find` again, which also clears that. */
int cgroup_watch_fd(const struct cgroup_watch *target);

/* Opens the cgroup as it is now, for perf_event_open, and gives a number that no other cgroup had. Returns
 * the descriptor, which is the caller's, or -ENOENT while there is none. */
int cgroup_watch_find(struct cgroup_watch *target, uint64_t *id);

/* Only brings `cgroup_watch_check_present` up to date, which finding does too. */
void cgroup_watch_look(struct cgroup_watch *target);

/* Fails, with a sentence that says why the session waits, if the cgroup was missing when last looked for. Any
 * thread may call it. */
int cgroup_watch_check_present(const struct cgroup_watch *target, struct error *error);

/* When `cgroup_watch_find` last saw that a task may have been moved into the cgroup, or 0. */
uint64_t cgroup_watch_last_joined(const struct cgroup_watch *target);

/* Whether a task in the cgroup can be renamed from outside it, or join it unseen. Any thread may ask. */
bool cgroup_watch_hides_renames(const struct cgroup_watch *target);

/* The path of the cgroup that was last found. */
const char *cgroup_watch_path(const struct cgroup_watch *target);

/* Where the perf_event controller is on cgroup v1, the kernel cannot confine events to a cgroup that systemd
 * made. Such a target is wide: no event is opened on it. The session traces the whole system instead, and
 * keeps the samples whose cgroup's path it covers. */
bool cgroup_watch_is_wide(const struct cgroup_watch *target);
bool cgroup_watch_covers(const struct cgroup_watch *target, const char *path);
