/* A producer makes the records of some of a session's events: sampled and counted perf events, hardware
 * traces, or system calls. producer/producers.c lists them all, and a session calls them only through it.
 *
 * A producer delivers in one of two ways. It opens its events with `capture_open_event`, so that they write
 * into the session's rings; capture/ then reads them, counts what the kernel drops, and hands them to the
 * next worker. Or it has buffers of its own, and its `drain` feeds the pipeline and reports its losses.
 *
 * To add one: define its `struct producer_ops` in a new folder of producer/, declare it at the end of this
 * file, and put it in the table in producers.c. List its files in daemon/local.am, and give the folder a row
 * in tests/includes. Descriptors that it holds outside capture/ need a value in `enum held_role`.
 *
 * Calls may block. One thread at a time makes them, except that `enable` may run beside `drain`. */
#pragma once

#include "catalog/catalog.h"
#include "host/keeper_client.h"
#include "pipeline/pipeline.h"

struct capture;
struct producer_ops;
struct spec;

/* The first word of a keeper tag. It tells the next worker who takes the descriptor over. */
enum held_role {
	HELD_STATE = 1,
	HELD_BACKLOG,
	HELD_RING,
	HELD_EVENT,   /* an event that was opened with `capture_open_event` */
	HELD_WATCH,   /* counts time on one CPU, and stops for good if that CPU goes offline */
	HELD_BRIEFLY, /* needed only while events are switched; the next worker releases it */
	HELD_AUX,
	HELD_PROGRAMS, /* the map that steers a session's BPF programs */
	HELD_PIN,      /* see capture/probe_pins.h */
	HELD_INHERITED_PIN,
};

/* The session that a producer works for. All of it is borrowed, and outlives the producer. */
struct producer_plan {
	uint32_t session; /* the keeper's name for it */
	const struct spec *spec;
	struct event_def *defs; /* the first opening sets their `refusal`, and their `files` change */
	struct traced_event *const *events;
	size_t count;
	const bool *drained; /* per event: its samples are read as they come, and not only by a snapshot */
	struct durable *durable;
	struct pipeline *pipeline;
	struct capture *capture;
	bool adds_files;     /* `open` is only for the files of user probes that are PROBED_OPENING */
	pid_t client_pid;    /* of the client that starts an ephemeral session, or 0 */
	bool rehearsal;	     /* the session is only opened, and never runs */
	bool ended_in_pause; /* what was open as the pause began may have ended since */
	/* Is set if the session could be opened without counting in the kernel, but not with it. */
	struct error *kernel_refusal;
	/* Whether a producer of the session has `picks_tasks`, and whether one lacks it. */
	bool has_cpu_events, has_target_events;
};

/* What events are opened on: a thread, a cgroup, or with neither a whole CPU. */
struct producer_target {
	int32_t tid;	      /* or -1 */
	int cgroup_fd;	      /* or -1 */
	bool inherit;	      /* the threads and processes that it starts get copies of the events */
	bool may_have_copies; /* the thread may have inherited some of the events from its parent already */
};

/* What a producer takes from the memory budget, in bytes. */
struct producer_cost {
	uint64_t durable;
	uint64_t shrinking;	  /* the part of `durable` that keeps within `durable_allowance` */
	uint64_t kernel;	  /* whatever the number of CPUs, while its events are open */
	uint64_t locked_per_cpu;  /* its own buffers */
	uint64_t reading_per_cpu; /* to read those: all the time, or under a recorder for each snapshot */
};

/* The first member of each producer's own struct. */
struct producer {
	const struct producer_ops *ops;
};

/* A copy of what a producer's own buffers held, for a recorder. It outlives the producer. */
struct producer_snapshot {
	uint64_t complete_from; /* nothing is known to be missing after this time; may be 0 */
	/* Like `drain`. It is called before each sample with that sample's time, and last with UINT64_MAX. */
	bool (*write)(struct producer_snapshot *snapshot, struct pipeline *pipeline, uint64_t until);
	/* Starts again, and leaves out what is before `from`. After a failure it can only be freed. */
	int (*rewind)(struct producer_snapshot *snapshot, uint64_t from);
	void (*free)(struct producer_snapshot *snapshot);
};

struct producer_ops {
	enum held_role role; /* of the descriptors that `adopt` takes, or 0 */
	bool needs_stacks;   /* it uses the pipeline's `stacks`, whatever the spec asks for */
	bool own_buffers;    /* it bypasses the session's rings, so `drain` runs before each sample */
	/* It tells the target's tasks from others by itself. Its events are on whole CPUs whatever the
	 * target, so no task inherits them, and a set-id program does not lose them. */
	bool picks_tasks;

	/* Whether the event is this producer's; no two may claim the same. The members of a group go with its
	 * leader, which is `def`. */
	bool (*claims)(const struct event_def *def);
	struct producer_cost (*cost)(const struct spec *spec, size_t event_count);

	/* Is called for a session with an event that it claims, also by a new worker. It opens nothing. */
	int (*create)(const struct producer_plan *plan, struct producer **producer, struct error *error);
	/* Closes this worker's copies of its descriptors. The keeper's copies stay. */
	void (*free)(struct producer *producer);

	/* Opens its events on one target: once for each thread, or once for a cgroup or for whole CPUs. It is
	 * called again for CPUs that come online, and for a cgroup that is replaced. Returns 1, 0 if the
	 * thread has exited, or -1. */
	int (*open)(struct producer *producer, const struct producer_target *target,
		    const struct cpu_set *cpus, bool enabled, struct error *error);
	void (*enable)(struct producer *producer, bool enabled);

	/* All that follow may be NULL. */

	/* The session is ending, and its events are disabled for good. It may run beside `drain`, and is
	 * called again by a worker that follows a crash. */
	void (*stop)(struct producer *producer);
	/* With `picks_tasks`: whether a task of a command, process or thread target is left. Never blocks. */
	bool (*has_tasks)(const struct producer *producer);

	/* Closes the events on these CPUs, before they are opened there anew. */
	void (*close)(struct producer *producer, const struct cpu_set *cpus);
	/* Undoes `open` on one thread. Without it, a thread that forks meanwhile gets no second attempt. */
	void (*close_thread)(struct producer *producer, int32_t tid);
	/* The events on these CPUs have been opened anew, and capture/ is about to close the old ones. */
	void (*retire)(struct producer *producer, const struct cpu_set *cpus);

	/* Takes over a descriptor that the last worker left, also when it fails with a negative errno. */
	int (*adopt)(struct producer *producer, const struct keeper_item *item);
	/* How many descriptors it holds besides those in capture/. */
	size_t (*descriptors)(const struct producer *producer);

	/* Follows each round of capture/drain.h. It writes what it has up to `until`, with a `lost` line for
	 * what it has dropped. The pipeline has had the session's rings up to that time. UINT64_MAX says that
	 * the events are disabled for good. It writes a few thousand lines at most, and returns whether more
	 * are due. */
	bool (*drain)(struct producer *producer, struct pipeline *pipeline, uint64_t until);
	/* Writes summary lines: after each interval of a counting session, and as any session ends. */
	void (*report)(struct producer *producer);
	/* Whether it has disabled and enabled its events by itself since this was last asked. */
	bool (*take_restart)(struct producer *producer);
	/* Copies what its buffers hold between two times. Returns NULL for lack of memory. */
	struct producer_snapshot *(*snapshot)(struct producer *producer, uint64_t from, uint64_t until);
};

/* The event that leads the group of `def`, or `def` itself. */
static inline const struct event_def *producer_leader(const struct event_def *defs,
						      const struct event_def *def)
{
	return def->leader >= 0 ? &defs[def->leader] : def;
}

/* Whether a tracepoint or a probe makes its samples, or a program that stands in for one. In a group, the
 * leader decides. */
static inline bool producer_is_tracepoint(const struct event_def *defs, const struct event_def *def)
{
	return producer_leader(defs, def)->attr.type == PERF_TYPE_TRACEPOINT;
}

extern const struct producer_ops perf_producer, hwtrace_producer, syscall_producer;
