/* One session's machinery: its events, stages, drain and backlog, wired together over durable memory.
 *
 * It knows nothing of the loop. Making and freeing one blocks, and one thread at a time uses it. */
#pragma once

#include "base/budget.h"
#include "catalog/attrs.h"
#include "producer/perf/drain.h"
#include "proto/spec.h"

#include <limits.h>
#include <sys/types.h>

struct aux_capture;
struct cgroup_watch;
struct counters;
struct json_object;

#define ENGINE_READERS_MAX 64
#define ENGINE_OWN_MAX 16
#define ENGINE_TRIGGERS_MAX 32

enum session_origin {
	ORIGIN_API,
	ORIGIN_FILE,
	ORIGIN_EPHEMERAL,
};

enum armed {
	ARMED_NO,
	ARMED_YES,
	ARMED_UNKNOWN, /* the events are being switched */
};

/* Where the session is in its life. */
struct engine_control {
	enum armed armed;
	bool paused, over_budget;
	char ending[12]; /* the `reason` of its end line, once there is one to write */
	uint64_t ending_at;
	bool ended, stopped;
	enum loss_kind gap_where; /* of the gap that is open, or LOSS_NONE */
	uint64_t gap_from;
	uint64_t deadline; /* or 0 */
	uint64_t cgroup_id;
	pid_t client_pid; /* of an ephemeral session's latest owner, or 0 */
	/* The processes that a trace of whole CPUs leaves out. A pid is someone else's after `until`. */
	struct own {
		int32_t pid;
		uint64_t until;
	} own[ENGINE_OWN_MAX];
	struct pending_trigger {
		char name[128];
		uint64_t ts, from, until;
		uint64_t noted; /* on the wall clock; it names the snapshot */
	} triggers[ENGINE_TRIGGERS_MAX];
	uint32_t trigger_count;
};

/* The start of a session's durable memory. Only `control` changes once `ready` is set. */
struct engine_state {
	bool ready, restarted;
	bool wide; /* see `cgroup_watch_is_wide` */
	enum session_origin origin;
	char file[NAME_MAX + 1]; /* in sessions.d, for a session from there */
	uint64_t id;
	uint64_t earlier_id; /* of the saved session that it was restored from, or 0 */
	uint64_t started, started_wall;
	uint64_t ring_bytes[RING_KINDS], backlog_bytes;
	uint32_t event_count, given_size, expanded_size;
	struct sampling sampling;
	uint32_t reader_count;
	gid_t readers[ENGINE_READERS_MAX];
	struct engine_control control;
};

/* What all sessions of a worker share. */
struct engine_host {
	struct budget *budget;
	uint64_t locked_limit;
	pid_t keeper_pid;
	int state_fd; /* or -1 */
	bool after_crash;
	bool rehearsal; /* its sessions are opened only to see whether they can be, and never run */
};

struct engine_request {
	const char *given, *expanded; /* the spec as the user gave it, and with its recipe filled in */
	enum session_origin origin;
	char file[NAME_MAX + 1];
	uint64_t id;
	pid_t client_pid; /* to leave out, or 0 */
	pid_t asker;	  /* whose ids the spec has: 0 for our own, -1 for one outside our pid namespace */
	bool restarted, paused;
	uint64_t duration_ns; /* what is left of it, or 0 for the spec's */
};

struct engine {
	const struct engine_host *host;
	uint32_t number; /* the keeper's name for it */
	struct charge charge;
	struct spec *spec;
	const char *given;
	bool threaded; /* its passes can block */
	bool rings_refused;

	struct durable *durable;
	struct engine_state *state;
	struct event_def *defs;
	struct traced_event **events, *side_band;
	bool *drained;
	size_t event_count;

	struct backlog *backlog;
	struct pipeline pipeline;
	struct counters *counters;
	struct capture *capture; /* NULL once the events are closed */
	struct aux_capture *aux; /* NULL without a hardware trace */
	struct drain *drain;
	size_t fed_rings;
	struct cgroup_watch *cgroup_target;
};

/* Opens a session with its events disabled, or waiting for an exec. On failure nothing is left open, and
 * `*lacking` is how much more memory the budget would have needed. */
int engine_open(const struct engine_host *host, uint32_t number, const struct engine_request *request,
		struct engine **engine, uint64_t *lacking, struct error *error);

/* Carries on with the keeper's items of one session, and owns their descriptors whatever happens. Returns 0
 * with no engine where the last worker had not finished opening the session. */
int engine_recover(const struct engine_host *host, struct keeper_item *items, size_t count,
		   struct engine **engine, struct error *error);

/* Closes the events and rings of a session that has ended. Its backlog and metrics stay. */
void engine_close_events(struct engine *engine);

/* With `release`, the keeper forgets the session too. */
void engine_free(struct engine *engine, bool release);

/* The control state, ready to be changed. */
struct engine_control *engine_change(struct engine *engine);

/* Leaves a process out of a trace of whole CPUs from now on. */
void engine_add_own(struct engine *engine, pid_t pid);

/* Enables or disables the events. It may run beside a pass. */
void engine_switch(const struct engine *engine, bool enabled);

/* One pass of every stage; see `drain_pass`. */
bool engine_pass(struct engine *engine, uint64_t limit);
bool engine_has_work(const struct engine *engine);

size_t engine_descriptors(const struct engine *engine);

/* Hands new rings to the drain, after the capture has changed. */
int engine_feed_rings(struct engine *engine);

/* The memory that the session may use with rings on this many CPUs. */
uint64_t engine_memory(const struct engine *engine, const struct cpu_set *cpus);

/* What reading out its recorder takes. Any thread may ask. */
uint64_t engine_snapshot_memory(const struct engine *engine);

static inline bool engine_follows_threads(const struct engine *engine)
{
	return engine->spec->pid_count || engine->spec->tid_count;
}
