/* What an analysis is connected to: the memory that holds its state, the stream that takes its lines, and the
 * function to call when a trigger fires. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct cgroup;

/* A trigger that fired: a snapshot should cover `ts - before_ns` to `ts + after_ns`. */
struct trigger_hit {
	const char *name;
	uint64_t ts, before_ns, after_ns;
};

struct analysis_wiring {
	struct durable *durable;
	struct output *output;
	struct encoder *encoder;
	void (*triggered)(void *context, const struct trigger_hit *hit);
	void *context;
	/* These name the task of a span that has no end to name it. Either may be NULL. */
	struct tasks *tasks;
	struct cgroups *cgroups;
	/* Whether a thread that ran in `cgroup` has since moved out of the target, so that the end of its
	 * pair went unseen. NULL where the target is no cgroup. */
	bool (*has_left)(void *context, int32_t pid, int32_t tid, const struct cgroup *cgroup);
	struct stacks *stacks;	   /* NULL in a session without any */
	struct thinning *thinning; /* or NULL */
};
