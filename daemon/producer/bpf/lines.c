/* The lines that no record in a ring stands for: losses outside the rings, and counts. */
#include "producer/bpf/syscalls_internal.h"

#include "base/clock.h"
#include "durable/durable.h"
#include "producer/bpf/unfinished.h"
#include "producer/perf/counters.h"
#include "proto/spec.h"
#include "proto/util/array.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

static struct syscalls_state *state_change(const struct syscalls *self)
{
	durable_touch(self->plan->durable, self->state, offsetof(struct syscalls_state, thinned));
	return self->state;
}

static uint64_t counter_read(const __u64 *counter)
{
	return __atomic_load_n(counter, __ATOMIC_RELAXED);
}

/* A full ring is not among these, because capture/ counts that. */
static void losses_write(struct syscalls *self, struct pipeline *pipeline)
{
	const struct syscall_counters *counters = &self->shared->counters;
	uint64_t dropped = counter_read(&counters->not_sent) + counter_read(&counters->missed);
	uint64_t unmarked = counter_read(&counters->unmarked), now = clock_now();

	if (dropped > self->state->dropped) {
		pipeline_lost(pipeline,
			      &(struct loss){ LOSS_KERNEL, dropped - self->state->dropped, -1,
					      self->losses_checked, now,
					      "the kernel did not let the BPF program record these calls" });
		state_change(self)->dropped = dropped;
	}
	if (unmarked > self->state->unmarked) {
		pipeline_lost_target(pipeline, self->losses_checked, 0,
				     "the kernel had no memory to follow a task, so its calls are missing");
		state_change(self)->unmarked = unmarked;
	}
	self->losses_checked = now;
}

/* How often the kernel has skipped a program, for any task. */
static uint64_t skips_read(int info_fd)
{
	static const char key[] = "\nrecursion_misses:";
	char text[1024] = "";
	const char *line = pread(info_fd, text, sizeof(text) - 1, 0) > 0 ? strstr(text, key) : NULL;

	return line ? strtoull(line + strlen(key), NULL, 10) : 0;
}

/* How many calls the programs can have missed without counting that. A record needs only one of its two
 * programs to run. A span's return that was skipped is counted at the next entry, if that runs. */
static uint64_t skips_bound(const struct syscalls *self)
{
	const struct tally_session *tally = &self->shared->tally;
	uint64_t skips[ARRAY_LENGTH(self->infos)];

	for (size_t i = 0; i < ARRAY_LENGTH(skips); i++)
		skips[i] = self->infos[i] < 0 ? 0 : skips_read(self->infos[i]);
	return MIN(skips[0], skips[1]) + MIN(skips[2], counter_read(&tally->unstarted) + skips[3]) +
	       (tally->sources[TALLY_CALL_EXIT].rules ? skips[3] : 0);
}

static void skips_write(struct syscalls *self, struct pipeline *pipeline, uint64_t now)
{
	uint64_t most = skips_bound(self);
	char reason[160];

	if (most > self->state->skipped) {
		snprintf(
			reason, sizeof(reason),
			"the kernel skipped the BPF programs while a task was preempted in them; up to %" PRIu64
			" calls may be missing",
			most - self->state->skipped);
		pipeline_lost(pipeline, &(struct loss){ LOSS_KERNEL, LOST_UNKNOWN, -1, self->skips_checked,
							now, reason });
		state_change(self)->skipped = most;
	}
	self->skips_checked = now;
}

/* `reported` lets the programs reuse a place, so it follows only once the count is committed. */
static void thinned_count(struct syscalls *self, struct pipeline *pipeline, uint64_t now)
{
	for (size_t i = 0; i < SYSCALL_ALLOWANCES; i++) {
		struct syscall_allowance *allowance = &self->shared->thinning.allowances[i];
		uint64_t *counted = &self->state->thinned[i], count = counter_read(&allowance->count);

		if (count == *counted) {
			__atomic_store_n(&allowance->reported, count, __ATOMIC_RELAXED);
			continue;
		}
		pipeline_count_thinned(pipeline, allowance->key, count - *counted, self->thinning_checked,
				       now);
		durable_touch(self->plan->durable, counted, sizeof(*counted));
		*counted = count;
	}
	self->thinning_checked = now;
}

bool syscalls_drain(struct producer *producer, struct pipeline *pipeline, uint64_t until)
{
	struct syscalls *self = (struct syscalls *)producer;

	if (!self->shared)
		return false;
	losses_write(self, pipeline);
	if (pipeline->thinning &&
	    (until == UINT64_MAX || self->losses_checked - self->thinning_checked >= NS_PER_SECOND))
		thinned_count(self, pipeline, self->losses_checked);
	if (until == UINT64_MAX || self->losses_checked - self->skips_checked >= NS_PER_SECOND)
		skips_write(self, pipeline, self->losses_checked);
	tallies_expire(self, self->losses_checked);
	return until == UINT64_MAX && ((self->unfinished && unfinished_write(self->unfinished, self->plan)) ||
				       kernel_fold_last(pipeline->analysis));
}

void syscalls_write_counts(struct syscalls *self)
{
	const struct producer_plan *plan = self->plan;
	struct syscalls_state *state = state_change(self);
	uint64_t now = clock_now();

	state->enabled_ns += self->enabled_ns + (self->enabled_since ? now - self->enabled_since : 0);
	state->counted_at = now;
	self->enabled_ns = 0;
	self->enabled_since = self->enabled_since ? now : 0;
	for (size_t i = 0; i < plan->count; i++) {
		uint64_t count = 0;

		if (!syscall_producer.claims(&plan->defs[i]))
			continue;
		for (size_t cpu = 0; cpu < self->count_cpus; cpu++)
			count += counter_read(&self->counts[cpu][i]);
		counters_add(self->counters, i, count, state->enabled_ns);
	}
	counters_write(self->counters, plan->events, plan->pipeline->output, plan->pipeline->encoder, now);
}
