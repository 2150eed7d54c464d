/* A session's perf events and rings, which the keeper holds and this worker has copies of.
 *
 * Each CPU has a ring that all of the session's samples share, and a small one for the side-band records, so
 * that a flood of samples costs no task names and a LOST record counts samples alone. A recorder has a third,
 * which overwrites. Every ring belongs to a dummy event on the keeper, which neither hangs up nor dies with a
 * CPU.
 *
 * Opening and closing block. One thread at a time uses it, except that `capture_switch` may run beside
 * reading. */
#pragma once

#include "pipeline/producer.h"
#include "producer/perf/inherited_duplicates.h"
#include "source/ring/bindings.h"
#include "source/ring/ring.h"

struct durable;
struct spec;

enum ring_kind {
	RING_SAMPLES,
	RING_SIDE_BAND,
	RING_RECORDER,
	RING_KINDS,
};

/* What is known about one ring, in durable memory. */
struct ring_book {
	uint64_t tail;
	uint64_t announced; /* the sum of its LOST records */
	uint64_t reported;  /* in `lost` lines */
	uint64_t doubted;   /* likewise, of `ring_losses.doubtful` */
	uint64_t closed;    /* what events that are closed by now had lost */
	struct duplicates copies;
};

struct capture_ring {
	struct ring ring;
	struct ring_book *book;
	enum ring_kind kind;
	int fd, cpu;
	size_t first_held; /* a list of its events, from 1 */
	uint64_t peeked;   /* how far producer/perf/sideband_peek.h has got */
};

/* Everything is borrowed. */
struct capture_plan {
	uint32_t session;
	const struct spec *spec;
	struct event_def *defs; /* the first opening sets their `refusal` */
	struct traced_event *const *events;
	size_t count;
	const bool *drained; /* per event: its samples go to the ring that is drained */
	const struct traced_event *side_band;
	uint64_t ring_bytes[RING_KINDS]; /* 0 for a kind that it lacks */
	bool eager_side_band;		 /* wake for every side-band record */
	uint64_t locked_limit;
};

/* What events are opened on: a thread, a cgroup, or with neither a whole CPU. */
struct capture_target {
	int32_t tid; /* or -1 */
	int cgroup_fd;
	bool inherit;
	int32_t root; /* for its bindings */
	bool newborn; /* it may have inherited some of the events as well */
};

struct capture;

size_t capture_durable_size(void);

/* Takes one part of the durable memory. Returns NULL for lack of memory. */
struct capture *capture_new(const struct capture_plan *plan, struct durable *durable);

/* Closes this worker's copies. */
void capture_free(struct capture *capture);

/* Takes over a descriptor that the last worker left, or releases it if that worker had not finished opening
 * it, or had replaced it. Call `capture_index` after the last. */
int capture_adopt(struct capture *capture, const struct keeper_item *item);

/* Opening goes: `capture_open_rings`, `capture_open_side_band` and `capture_open_events` for a set of CPUs,
 * then `capture_keep` or `capture_abandon`. The first takes from `cpus` those that the kernel refuses as
 * offline; it fails with ERROR_LIMIT where the rings exceed the limit on locked memory. */
int capture_open_rings(struct capture *capture, struct cpu_set *cpus, struct error *error);

/* The side-band comes first and is enabled at once, the other events with `enabled`. Both return 1, 0 if the
 * thread has exited, or -1. */
int capture_open_side_band(struct capture *capture, const struct capture_target *target,
			   const struct cpu_set *cpus, struct error *error);
int capture_open_events(struct capture *capture, const struct capture_target *target,
			const struct cpu_set *cpus, bool enabled, struct error *error);

/* Takes back `capture_open_events` on one thread, and with that every copy that was inherited from it. */
void capture_drop_events(struct capture *capture, int32_t root);

/* Makes the new events the ones that count on these CPUs. `retiring` is called for each counted or sampled
 * event that they replace. After the next commit, `capture_abandon` closes those. */
void capture_keep(struct capture *capture, const struct cpu_set *cpus,
		  void (*retiring)(void *context, size_t event, int fd), void *context);

/* Closes every event that does not count, and then indexes. */
int capture_abandon(struct capture *capture);

/* Rebuilds the bindings, which takes a `merge_rewind`. */
int capture_index(struct capture *capture);

const struct bindings *capture_bindings(const struct capture *capture);
size_t capture_descriptors(const struct capture *capture);

/* Rings are only ever added, and stay where they are. */
size_t capture_ring_count(const struct capture *capture);
struct capture_ring *capture_ring_at(const struct capture *capture, size_t index);

/* Whether a ring that is drained is over half full. */
bool capture_is_filling(const struct capture *capture);

/* Enables or disables the events, or their side-band. For inherited events see producer/perf/switching.h. */
void capture_switch(const struct capture *capture, bool enabled);
void capture_stop_side_band(const struct capture *capture);

/* How many records the kernel has dropped for want of room in a ring. */
struct ring_losses {
	uint64_t certain;
	uint64_t doubtful; /* samples of newborn threads, which an inherited event may have counted as well */
};

/* False where the kernel cannot say. */
bool capture_read_lost(const struct capture *capture, const struct capture_ring *ring,
		       struct ring_losses *lost);

/* Calls `visit` for each counted or sampled event. */
void capture_visit(const struct capture *capture, void (*visit)(void *context, size_t event, int fd),
		   void *context);

/* Leaves in `cpus` those whose events work: they were opened, and the CPU has not been offline since. */
void capture_working_cpus(const struct capture *capture, struct cpu_set *cpus);

/* Whether every traced thread has exited, with all that it started. It never blocks. */
bool capture_threads_exited(struct capture *capture);
