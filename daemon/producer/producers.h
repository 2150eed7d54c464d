/* The producers of one session. Most functions here make the call of the same name in pipeline/producer.h on
 * each of them, so that a session need not know which kinds exist. */
#pragma once

#include "capture/drain.h"

#define PRODUCERS_MAX 4

/* The owner fills in the first three members before `producers_create`. */
struct producers {
	struct producer_plan plan;
	struct drain *drain;
	pid_t keeper_pid;
	struct producer *items[PRODUCERS_MAX + 1]; /* ends in NULL */
	bool own_buffers, has_drain;		   /* of any of them */
};

#define PRODUCERS_FOR_EACH(each, producers)                                                                  \
	for (struct producer *const *at_ = (producers)->items, *each; (each = *at_); at_++)

/* What the producers of these events need together. It can be asked before they exist. */
struct producers_needs {
	struct producer_cost cost;
	bool stacks;
};

struct producers_needs producers_needs(const struct spec *spec, const struct event_def *defs, size_t count);

/* Whether the event's records go into the session's rings. */
bool producers_use_rings(const struct event_def *def);

/* Whether the event takes descriptors of its own on each thread or cgroup of the target. */
bool producers_open_on_target(const struct event_def *def);

/* Call `producers_free` after a failure too. It leaves an empty set, on which other calls do nothing. */
int producers_create(struct producers *producers, struct error *error);
void producers_free(struct producers *producers);

/* Opens the side-band first. Returns 1, 0 if the thread has exited, or -1. */
int producers_open(const struct producers *producers, const struct producer_target *target,
		   const struct cpu_set *cpus, bool enabled, struct error *error);
void producers_close(const struct producers *producers, const struct cpu_set *cpus);

/* Puts the events that were just opened on these CPUs in the place of the old ones; see `capture_keep`. */
void producers_keep(const struct producers *producers, const struct cpu_set *cpus);

/* Takes the descriptors that the last worker left, and sets each that it took to -1. With `disable`, the
 * producers that hold their own are disabled. Returns 0 or a negative errno. */
int producers_adopt(const struct producers *producers, struct keeper_item *items, size_t count, bool disable);

/* For events that tasks inherit, use producer/switching.h instead. */
void producers_enable(const struct producers *producers, bool enabled);
bool producers_take_restart(const struct producers *producers);
/* Stops the side-band too. */
void producers_stop(const struct producers *producers);

/* Whether every task of a command, process or thread target has exited. It never blocks. */
bool producers_target_exited(const struct producers *producers);

bool producers_drain(const struct producers *producers, uint64_t until);
void producers_report(const struct producers *producers);

/* Includes those of the capture. */
size_t producers_descriptors(const struct producers *producers);
