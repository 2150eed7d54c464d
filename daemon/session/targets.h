/* Puts a session's events on its targets, and keeps them there as CPUs and cgroups come and go. It blocks. */
#pragma once

#include "session/tracer.h"

/* Checks the targets before anything opens, and gives the CPUs that will have rings. */
int targets_check(const struct tracer *tracer, struct cpu_set *cpus, struct error *error);

/* Opens the events, disabled, and learns the names of the tasks that are running already. */
int targets_open(struct tracer *tracer, pid_t client_pid, struct error *error);

/* Reopens them where a CPU has come online or the cgroup was replaced, and marks the gap. It commits. */
int targets_reopen(struct tracer *tracer, struct error *error);
