/* Puts a session's events on its targets, and keeps them there as CPUs and cgroups come and go. It blocks. */
#pragma once

#include "session/tracer.h"

/* Checks the targets before anything opens, and gives the CPUs that will have rings. */
int targets_check(const struct tracer *tracer, struct cpu_set *cpus, struct error *error);

/* Opens the events, disabled, and learns the names of the tasks that are running already. */
int targets_open(struct tracer *tracer, pid_t client_pid, struct error *error);

/* Reopens them where a CPU has come online or the cgroup was replaced, and marks the gap. It commits. */
int targets_reopen(struct tracer *tracer, struct error *error);

/* Opens the events of the files of user probes that are PROBED_OPENING, wherever the session's others are.
 * `cgroup_fd` is that of the target, or -1. Call `targets_settle` once those files are active or given up. */
int targets_add_files(struct tracer *tracer, int cgroup_fd, struct error *error);

/* Commits, and closes the events that are not needed any more. Returns 0 or -ENOMEM. */
int targets_settle(struct tracer *tracer);
