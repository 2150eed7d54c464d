/* The inside of a `struct session`: what is wanted of it, what is done, and the step from one to the other.
 */
#pragma once

#include "base/thread_pool.h"
#include "producer/switching.h"
#include "session/cpu_budget.h"
#include "session/session.h"
#include "session/state_saver.h"
#include "session/wakeups.h"

struct session {
	const struct session_host *host;
	struct tracer_host tracer_host;
	void *owner;
	enum session_phase phase;
	struct tracer *tracer;
	struct session_info info;
	bool enabling; /* it is new, and its events may not be enabled yet */
	struct wakeups *wakeups;
	struct output_totals totals;
	uint64_t totals_seq; /* of the last line that they cover */

	/* While `busy`, a job has the tracer. One that switches the events may run beside the passes. */
	struct job job, switch_job;
	bool busy, switching, switched;
	void (*finish)(struct session *session);
	struct error error;
	int result;
	uint64_t lacking;

	struct switching *switch_plan; /* the switch job's */
	bool switch_unsure;
	uint64_t resumed; /* when the resume began that passes are waiting for, or 0 */

	uint32_t number;
	struct session_request request;

	/* What is wanted. The tracer's control state follows whenever the loop has the tracer. */
	bool paused, stopped, attach_due, pass_due;
	const char *ending;
	pid_t leave_out;
	uint64_t reach, attach_retry;
	uint64_t probes_due;		    /* when to look whether a probed file was replaced, or 0 */
	struct snapshot_job *snapshot_jobs; /* a queue */

	/* What is done. */
	bool settled, switch_to, switch_due, more, drained;
	bool snapshot_turn; /* a piece comes before the session's own work */
	uint64_t probes_looking,
		probes_looked; /* the latest look, and the last that found no file replaced */
	uint64_t stirred;      /* when its rings last held something, or a subscriber came */
	uint64_t pass_limit, passed, horizon, counted, pass_cost;
	struct cpu_budget cpu_budget;
	struct state_saver saving;
};

static inline const struct tracer_control *control_of(const struct session *session)
{
	return &session->tracer->state->control;
}

void session_info_fill(struct session *session);

/* Asks for its end. The first reason counts. */
void session_end(struct session *session, const char *reason);

/* Begins whatever is due next, unless a job has the tracer, and tells the owner. */
void session_step(struct session *session);

/* `work` gets the tracer to itself, on another thread, and `finish`, if any, follows on the loop. */
void session_begin_job(struct session *session, void (*work)(void *context),
		       void (*finish)(struct session *session));
