/* The producer of `syscall:` events. The keeper loads a copy of the built-in BPF programs for each session,
 * and this producer steers them through one shared map; see privsep/syscall_abi.h. The programs pick the
 * target's tasks themselves, and write into the session's rings through one bpf-output event for each ring.
 *
 * syscalls.c has the programs loaded and opens the outputs, target.c tells them whom to trace, and lines.c
 * writes the lines that do not come through the rings. The same programs count for pairs and metrics;
 * tallies.c has what only that needs. */
#pragma once

#include "analyze/kernel/kernel.h"
#include "pipeline/producer.h"
#include "privsep/syscall_abi.h"

/* What has been written into lines, in durable memory. */
struct syscalls_state {
	uint64_t dropped, unmarked; /* of `struct syscall_counters` */
	uint64_t skipped;	    /* the most calls that neither program can have seen */
	uint64_t enabled_ns;	    /* how long a counting session has counted, up to `counted_at` */
	uint64_t counted_at;
	uint64_t thinned[SYSCALL_ALLOWANCES]; /* of each allowance's `count` */
	struct kernel_progress tallies;
};

struct syscalls {
	struct producer producer;
	const struct producer_plan *plan;
	struct syscalls_state *state;
	uint32_t first; /* the index of the first `syscall:` event, whose attr the outputs have; or of any
			   that it claims */
	struct keeper_programs programs;

	struct syscall_session *shared; /* NULL while no programs are loaded */
	uint32_t handle;		/* the keeper's, for the programs */
	struct cpu_set opened;		/* the CPUs that have their outputs */
	uint64_t losses_checked, skips_checked, thinning_checked;
	int infos[KEEPER_PARTS -
		  KEEPER_PART_ENTRY_INFO]; /* open with `shared`; negative without the program */
	struct tally *tallies;

	struct counters *counters;	       /* NULL unless the session counts */
	const __u64 (*counts)[SYSCALL_EVENTS]; /* by CPU and event */
	size_t count_cpus;
	uint64_t enabled_since; /* or 0 */
	uint64_t enabled_ns;	/* not yet in `state` */

	struct unfinished *unfinished; /* NULL if the session counts, or has no `syscall:` events */
};

/* target.c. Call it for each target that events are opened on. Returns 0 or -1. */
int syscalls_aim(struct syscalls *self, const struct producer_target *target, struct error *error);

/* lines.c. The first is `drain` of `struct producer_ops`. */
bool syscalls_drain(struct producer *producer, struct pipeline *pipeline, uint64_t until);
void syscalls_write_counts(struct syscalls *self);

/* tallies.c */
struct keeper_programs tallies_programs(const struct producer_plan *plan);
/* Gives up the open spans that are past their timeout, if any can be. */
void tallies_expire(const struct syscalls *self, uint64_t now);
void tallies_write_unfinished(const struct syscalls *self);

/* refusal.c. Says why the programs cannot count for the session's metrics. Returns -1. */
int syscalls_explain_tallies(int code, enum keeper_obstacle obstacle, struct error *error);
/* Says why the programs could not be loaded, and what to trace instead. Returns -1. */
int syscalls_explain_load(const struct event_def *def, int code, enum keeper_obstacle obstacle,
			  struct error *error);
