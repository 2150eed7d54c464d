/* The part of a session that traces: its producers, rings, pipeline and backlog, over one durable memory. It
 * knows nothing of the event loop; the rest of session/ decides when to call it.
 *
 * tracer_open.c makes a new one, and tracer_recover.c takes over one that another worker left. Both put it
 * together with tracer_build.c. tracer_run.c runs and frees it. All of that blocks, and one thread at a time
 * uses a tracer. */
#pragma once

#include "base/clock.h"
#include "catalog/attrs.h"
#include "producer/producers.h"
#include "session/request.h"

struct cgroup_watch;

#define TRACER_READERS_MAX 64
#define TRACER_OWN_MAX 16
#define TRACER_TRIGGERS_MAX 32

/* Whether the events are enabled. */
enum armed {
	ARMED_NO,
	ARMED_YES,
	ARMED_UNKNOWN, /* the events are being switched */
};

/* Where the session is in its life. */
struct tracer_control {
	enum armed armed;
	bool paused, over_budget;
	char ending[12]; /* the `reason` of its end line, once there is one to write */
	uint64_t ending_at;
	bool ended, stopped;
	enum loss_kind gap_where; /* of the gap that is open, or LOSS_NONE */
	uint64_t gap_from;
	uint64_t deadline; /* or 0 */
	uint64_t cgroup_id;
	uint64_t probes_looked; /* until when the files of user probes are accounted for, or 0 */
	uint64_t probes_missed; /* when the target ran an unprobed file that no line has told of yet, or 0 */
	uint64_t probes_told;	/* when the last gap in the probes that a line told of ended, or 0 */
	pid_t client_pid;	/* of an ephemeral session's latest owner, or 0 */
	/* The processes that a trace of whole CPUs leaves out. After `until` the process is gone, and its pid
	 * may belong to another. */
	struct own {
		int32_t pid;
		uint64_t until;
	} own[TRACER_OWN_MAX];
	struct pending_trigger {
		char name[128];
		uint64_t ts, from, until;
		uint64_t noted; /* on the wall clock; it names the snapshot */
	} triggers[TRACER_TRIGGERS_MAX];
	uint32_t trigger_count;
};

/* The start of a session's durable memory. Once `ready` is set, only `control`, `file` and `in_history`
 * change. */
struct tracer_state {
	bool ready, restarted;
	bool in_history; /* its history needs nothing more of it */
	bool wide;	 /* see `cgroup_watch_is_wide` */
	enum session_origin origin;
	char file[NAME_MAX + 1]; /* in sessions.d, for a session from there */
	uint64_t id;
	uint64_t earlier_id; /* of the saved session that it was restored from, or 0 */
	uint64_t started, started_wall;
	uint64_t ring_bytes[RING_KINDS], backlog_bytes;
	uint32_t event_count, given_size, expanded_size;
	struct sampling sampling;
	char kernel_refusal[200]; /* why nothing is counted in the kernel, although it was tried; or empty */
	uint32_t reader_count;
	gid_t readers[TRACER_READERS_MAX];
	struct tracer_control control;
};

struct tracer {
	const struct session_host *host;
	uint32_t number; /* the keeper's name for it */
	struct charge charge;
	struct spec *spec;
	const char *given;
	bool threaded;	    /* its passes can block, so they run in the thread pool */
	bool rings_refused; /* the open failed on the limit on locked memory */

	struct error kernel_refusal; /* the same as in `state`, or why the open has just failed */

	struct durable *durable;
	struct tracer_state *state;
	struct event_def *defs, *kept_defs; /* the second is their copy in durable memory */
	struct traced_event **events, *side_band;
	bool *drained; /* see `struct producer_plan` */
	struct producers_needs needs;
	size_t event_count;

	struct backlog *backlog;
	struct pipeline pipeline;
	struct capture *capture; /* NULL once the events are closed */
	struct producers producers;
	struct drain *drain;
	struct cgroup_watch *cgroup_target;
	struct probe_alarms *probe_alarms; /* NULL without user probes */
	uint64_t files_missed; /* when a running target first lacked the file of a user probe, or 0 */
};

/* Opens a session with its events disabled, or waiting for an exec. On success it takes over `request->spec`.
 * On failure nothing is left open, and `*lacking` is how much more memory the budget would have needed. */
int tracer_open(const struct session_host *host, uint32_t number, const struct session_request *request,
		struct tracer **tracer, uint64_t *lacking, struct error *error);

/* Carries on with the keeper's items of one session, and owns their descriptors whatever happens. Returns 0
 * with no tracer where the last worker had not finished opening the session. */
int tracer_recover(const struct session_host *host, struct keeper_item *items, size_t count,
		   struct tracer **tracer, struct error *error);

/* Closes the events and rings of a session that has ended. Its backlog and metrics stay. */
void tracer_close_events(struct tracer *tracer);

/* With `release`, the keeper forgets the session too. */
void tracer_free(struct tracer *tracer, bool release);

/* Returns the control state for writing, after noting it in the undo log. */
struct tracer_control *tracer_change(struct tracer *tracer);

/* Leaves a process out of a trace of whole CPUs from now on. */
void tracer_add_own(struct tracer *tracer, pid_t pid);
/* Takes FORK and EXIT records, to leave out the worker's children too. They read debug information. */
void tracer_note_reader(void *context, const struct record *record);

/* One pass of every stage; see `drain_pass`. */
bool tracer_pass(struct tracer *tracer, uint64_t limit);
bool tracer_has_work(const struct tracer *tracer);
/* Whether the target is processes or threads, and they and all that they started are gone. */
bool tracer_target_has_exited(const struct tracer *tracer);

/* The memory that the session may use with rings on these CPUs. `state` may be one that is not stored yet. */
uint64_t tracer_memory(const struct tracer *tracer, const struct tracer_state *state,
		       const struct cpu_set *cpus);
/* The descriptors that its open events and its history take. */
uint64_t tracer_descriptors(const struct tracer *tracer);

/* What reading out its recorder takes. Any thread may ask. */
uint64_t tracer_snapshot_memory(const struct tracer *tracer);

/* How often a counting session writes its `counter` lines. */
static inline uint64_t tracer_count_interval(const struct tracer *tracer)
{
	return tracer->spec->interval_ns ? tracer->spec->interval_ns : NS_PER_SECOND;
}

static inline bool tracer_follows_threads(const struct tracer *tracer)
{
	return tracer->spec->pid_count || tracer->spec->tid_count;
}
