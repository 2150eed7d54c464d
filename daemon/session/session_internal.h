/* The inside of a `struct session`. session.c records what is asked of it, state_machine.c chooses the next
 * step, and lifecycle.c carries that out. */
#pragma once

#include "base/thread_pool.h"
#include "producer/switching.h"
#include "session/cpu_budget.h"
#include "session/session.h"
#include "session/state_machine.h"
#include "session/state_saver.h"
#include "session/tracer.h"
#include "session/wakeups.h"

struct session {
	const struct session_host *host;
	void *owner;
	enum life_state state;
	struct life_wishes wishes;
	bool settled; /* as of the latest step; a new wish clears it */
	struct tracer *tracer;
	struct session_info info;
	bool enabling; /* it is new, and its events may not be enabled yet */
	struct wakeups *wakeups;

	/* To open it. */
	uint32_t number;
	struct session_request request;
	uint64_t lacking; /* see `session_lacks_memory` */

	/* While `busy`, this job has the tracer to itself, and the loop must not touch that. */
	struct job job;
	bool busy;
	void (*finish)(struct session *session);
	struct error error;
	int result;

	/* The job of LIFE_SWITCHING, which runs beside passes. */
	struct job switch_job;
	struct switching *switch_plan;
	bool switch_to, switch_done;
	bool switch_unsure; /* some thread may not have been switched */
	uint64_t resumed;   /* when the resume began that passes are waiting for, or 0 */

	/* The latest pass: the time that it had to stop at, when it began, and its CPU time. */
	uint64_t pass_limit, passed, pass_cost;
	bool more;		  /* it left records unread */
	uint64_t published_until; /* every event up to this time is in the stream */
	uint64_t awaited_until;	  /* a client waits for `published_until` to get here, or 0 */
	uint64_t last_active;	  /* when its rings last held something, or a subscriber came */
	uint64_t counted;	  /* when `counter` lines were last due */
	uint64_t attach_retry;	  /* when to try again to open events, or 0 */
	pid_t leave_out;	  /* see `session_leave_out`; 0 once it is recorded */

	/* For session/probe_watch.h. */
	uint64_t probes_due;	  /* when to look next, or 0 */
	uint64_t probes_looked;	  /* when the latest look began */
	uint64_t probes_cost;	  /* its CPU time */
	bool probes_last;	  /* the session was ending then */
	uint64_t attached;	  /* when it started, or last got a new cgroup */
	uint64_t attached_cgroup; /* the id that its cgroup had before the latest STEP_ATTACH */

	struct snapshot_job *snapshot_jobs; /* a queue */
	bool snapshot_turn;
	struct cpu_budget cpu_budget;
	struct state_saver saving;
};

static inline const struct tracer_control *control_of(const struct session *session)
{
	return &session->tracer->state->control;
}

void session_info_fill(struct session *session);

/* Brings the totals and `published_until` up to date. No job may have the tracer. */
void session_note_progress(struct session *session);

/* Asks for its end. The first reason counts. */
void session_end(struct session *session, const char *reason);

/* Begins whatever is due next, unless a job has the tracer, and tells the owner. */
void session_step(struct session *session);

/* `work` gets the tracer to itself, on another thread, and `finish`, if any, follows on the loop. */
void session_begin_job(struct session *session, void (*work)(void *context),
		       void (*finish)(struct session *session));
