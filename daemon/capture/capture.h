/* A session's perf rings, and the events that write into them, whichever producer opened those.
 *
 * Each CPU has one ring for all of the session's samples, and a small one for side-band records: forks,
 * exits, names and mappings. So a flood of samples loses no task names, and a LOST record counts only
 * samples. A recorder has a third ring, which overwrites. A thinned session has one for its tracepoints,
 * probes and spans, whose floods the kernel cannot thin. Every ring belongs to a dummy event on the keeper's
 * own process, so it stays when a traced thread exits or a CPU goes offline.
 *
 * Events are replaced as a transaction. Those that are opened are at first only candidates:
 *
 *	capture_open_rings, capture_open_side_band, capture_open_event...
 *	capture_keep            the candidates become current, and the events that they replace stale
 *	drain_commit
 *	capture_close_stale     closes what is not current: without `capture_keep`, that is the candidates
 *
 * The events on a user probe's further file replace nothing. They are candidates until the file is
 * PROBED_ACTIVE, and `capture_keep` and `capture_visit` take those of a PROBED_CLOSING one on every CPU.
 *
 * Opening and closing block. One thread at a time uses it, but events may be switched during a pass. */
#pragma once

#include "capture/event_table.h"
#include "capture/inherited_duplicates.h"
#include "source/id_table.h"
#include "source/ring/ring.h"

enum ring_kind {
	RING_SAMPLES,
	RING_SIDE_BAND,
	RING_RECORDER,
	RING_TRACEPOINTS,
	RING_KINDS,
};

/* Whether it holds samples and is read all the time. */
static inline bool ring_kind_streams_samples(enum ring_kind kind)
{
	return kind == RING_SAMPLES || kind == RING_TRACEPOINTS;
}

/* What is known about one ring, in durable memory. */
struct ring_state {
	uint64_t tail;
	/* Counts of dropped records: */
	uint64_t announced;	   /* the sum of its LOST records */
	uint64_t reported;	   /* the sum of its `lost` lines */
	uint64_t repeats_reported; /* how much of `ring_losses.maybe_repeats` is in `lost` lines */
	uint64_t closed;	   /* dropped by events that have since been closed */
	struct duplicates copies;
};

struct capture_ring {
	struct ring ring;
	struct ring_state *state;
	enum ring_kind kind;
	int fd, cpu;
	size_t first_event; /* starts the list of its events: a table index + 1, or 0 for none */
	uint64_t peeked;    /* how far capture/sideband_peek.h has read */
};

/* Everything is borrowed. */
struct capture_setup {
	const struct producer_plan *plan;
	const struct traced_event *side_band;
	const uint64_t *ring_bytes; /* by ring kind; 0 for a kind that the session lacks */
	bool eager_side_band;	    /* wake for every side-band record */
	uint64_t locked_limit;
};

size_t capture_durable_size(void);

/* Takes one part of the durable memory. Returns NULL for lack of memory. */
struct capture *capture_new(const struct capture_setup *setup);

/* Closes this worker's copies of the descriptors. */
void capture_free(struct capture *capture);

/* Takes over a descriptor that the last worker left. Call `capture_close_stale` after the last. */
int capture_adopt(struct capture *capture, const struct keeper_item *item);

/* Opens the rings that these CPUs lack, and removes from `cpus` those that are offline. It fails with
 * ERROR_LIMIT if the rings exceed the limit on locked memory. */
int capture_open_rings(struct capture *capture, struct cpu_set *cpus, struct error *error);

/* Opens the events that write side-band records, enabled, and the pin of capture/probe_pins.h. Returns 1, 0
 * if the thread has exited, or -1. */
int capture_open_side_band(struct capture *capture, const struct producer_target *target,
			   const struct cpu_set *cpus, struct error *error);

/* Opens one of the session's events, as the table's last item. The caller sets `event`, `cpu` and `ring_kind`
 * in the tag; RING_KINDS is for an event without a ring. A `switched` event starts disabled. Returns 0 or a
 * negative errno. */
int capture_open_event(struct capture *capture, const struct producer_target *target,
		       struct keeper_event *request, struct event_tag tag, enum keeper_step *step);

/* Explains ENOENT from an open on a cgroup. */
int capture_explain_cgroup(struct error *error);

/* Closes the candidates on one thread, side-band aside. The kernel removes their inherited copies. */
void capture_close_thread(struct capture *capture, int32_t tid);

void capture_keep(struct capture *capture, const struct cpu_set *cpus);

/* It ends with `capture_index`. */
int capture_close_stale(struct capture *capture);

/* Rebuilds the table of ids from that of the events. `drain_follow` must come next. */
int capture_index(struct capture *capture);

const struct id_table *capture_ids(const struct capture *capture);
const struct event_table *capture_events(const struct capture *capture);

/* Whether `capture_keep` has never been called for this session. */
bool capture_is_starting(const struct capture *capture);

/* Whether the session has such a ring on this CPU. */
bool capture_has_ring(const struct capture *capture, int cpu, enum ring_kind kind);
/* The size of each ring of a kind, or 0. */
uint64_t capture_ring_bytes(const struct capture *capture, enum ring_kind kind);
/* RING_TRACEPOINTS if the session has it, and else RING_SAMPLES. */
enum ring_kind capture_tracepoint_ring(const struct capture *capture);

/* Rings are only ever added, and stay where they are. */
size_t capture_ring_count(const struct capture *capture);
struct capture_ring *capture_ring_at(const struct capture *capture, size_t index);

/* Whether a ring that is drained is over half full. */
bool capture_is_filling(const struct capture *capture);

void capture_stop_side_band(const struct capture *capture);

/* How many records the kernel has dropped for lack of room in a ring. */
struct ring_losses {
	uint64_t certain;
	/* Dropped by threads that may have two copies of an event. The other copy may have delivered the same
	 * sample, or counted it as lost too. */
	uint64_t maybe_repeats;
};

/* Returns false before Linux 6.0, where events do not count their losses. */
bool capture_read_lost(const struct capture *capture, const struct capture_ring *ring,
		       struct ring_losses *lost);

/* Calls `visit` for each current event, side-band aside, on these CPUs. NULL stands for all. */
void capture_visit(const struct capture *capture, const struct cpu_set *cpus,
		   void (*visit)(void *context, size_t event, int fd), void *context);

/* Leaves in `cpus` those whose events work: they were opened, and the CPU has not been offline since. */
void capture_working_cpus(const struct capture *capture, struct cpu_set *cpus);

/* Whether every traced thread has exited, with all that it started. It never blocks. */
bool capture_threads_exited(struct capture *capture);
