#include "session/lifecycle.h"

#include "analyze/analysis.h"
#include "base/clock.h"
#include "base/log.h"
#include "session/recorder.h"
#include "session/targets.h"
#include "stream/backlog.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#define PROBES_INTERVAL (2 * NS_PER_SECOND)
#define ATTACH_RETRY_INTERVAL (5 * NS_PER_SECOND)
#define RESUME_WAIT_MAX NS_PER_SECOND

static void job_done(void *context)
{
	struct session *session = context;

	session->busy = false;
	if (session->finish)
		session->finish(session);
	session_step(session);
}

void session_begin_job(struct session *session, void (*work)(void *context),
		       void (*finish)(struct session *session))
{
	session->busy = true;
	session->finish = finish;
	session->job = (struct job){ work, job_done, session };
	thread_pool_run(session->host->jobs, &session->job);
}

static uint64_t counters_due(const struct session *session)
{
	return session->counted + tracer_count_interval(session->tracer);
}

static void pass_work(void *context)
{
	struct session *session = context;
	uint64_t began = session->cpu_budget.share ? clock_read(CLOCK_THREAD_CPUTIME_ID) : 0;

	session->more = tracer_pass(session->tracer, session->pass_limit);
	session->pass_cost = began ? clock_read(CLOCK_THREAD_CPUTIME_ID) - began : 0;
}

static void pass_finish(struct session *session)
{
	/* Looking at quiet rings is not the session's doing, and would keep a small budget spent for ever. */
	if (output_totals(session->tracer->pipeline.output)->samples != session->totals.samples)
		cpu_budget_spend(&session->cpu_budget, session->pass_cost);
	session->drained = session->pass_limit == DRAIN_EVERYTHING && !session->more;
	if (session->more)
		wakeups_after(session->wakeups, 0);
}

static void pass_begin(struct session *session, uint64_t limit)
{
	session->pass_due = false;
	session->pass_limit = limit;
	session->passed = clock_now();
	if (session->tracer->threaded) {
		session_begin_job(session, pass_work, pass_finish);
		return;
	}
	pass_work(session);
	pass_finish(session);
}

static void count_work(void *context)
{
	struct tracer *tracer = ((struct session *)context)->tracer;

	producers_report(&tracer->producers);
	drain_commit(tracer->drain);
}

static void switch_work(void *context)
{
	struct session *session = context;
	const struct tracer *tracer = session->tracer;
	const struct tracer_control *control = control_of(session);

	if (control->armed == ARMED_UNKNOWN)
		session->switch_unsure =
			!switching_run(session->switch_plan, &tracer->producers, session->switch_to);
	if (control->ending[0])
		capture_stop_side_band(tracer->capture);
}

static void switch_done(void *context)
{
	struct session *session = context;

	session->switched = true;
	session_step(session);
}

/* Ends the gap that is open unless it is of this kind, and opens one that is. `where` may be LOSS_NONE. */
static void gap_change(struct session *session, enum loss_kind where, uint64_t now)
{
	struct tracer_control *control = tracer_change(session->tracer);

	if (control->gap_where == where)
		return;
	if (control->gap_where != LOSS_NONE)
		drain_add_gap(session->tracer->drain,
			      &(struct gap){ control->gap_where, -1, control->gap_from, now,
					     session->resumed ? session->resumed : now });
	session->resumed = 0;
	control->gap_where = where;
	control->gap_from = now;
}

/* Brings the control state up to what is wanted, and the events after it. */
static void control_follow(struct session *session, uint64_t now)
{
	const struct tracer_control *was = control_of(session);
	bool over = session->cpu_budget.share &&
		    cpu_budget_is_exceeded(&session->cpu_budget, now, was->over_budget);
	bool ending = session->ending && !was->ending[0];
	bool enabled = !session->ending && !session->paused && !over;
	enum armed armed = enabled ? ARMED_YES : ARMED_NO;
	struct tracer_control *control;

	/* A hardware trace that was stopped for a moment has been enabled like any event: not surely
	 * everywhere. */
	if (producers_take_restart(&session->tracer->producers) && was->armed == ARMED_YES &&
	    session->tracer->spec->pid_count)
		tracer_change(session->tracer)->armed = ARMED_UNKNOWN;
	session->switch_due |= ending || session->paused != was->paused;
	if (!session->switch_due && was->armed == armed)
		return;
	control = tracer_change(session->tracer);
	control->paused = session->paused;
	control->over_budget = over;
	if (ending) {
		snprintf(control->ending, sizeof(control->ending), "%s", session->ending);
		control->ending_at = now;
	}
	session->saving.due |= session->switch_due;
	if (!enabled)
		gap_change(session,
			   session->ending   ? LOSS_NONE
			   : session->paused ? LOSS_PAUSED
					     : LOSS_BUDGET,
			   now);
	else if (control->gap_where != LOSS_NONE)
		session->resumed = now;
	if (control->armed != armed)
		control->armed = ARMED_UNKNOWN;
	/* After the end, only a recorder's rings would mind a thread that goes on writing. */
	session->switch_plan =
		control->armed == ARMED_UNKNOWN && (!session->ending || session->tracer->spec->recorder)
			? switching_prepare(&session->tracer->producers)
			: NULL;
	drain_commit(session->tracer->drain);

	session->switch_to = enabled;
	session->switching = true;
	session->switch_job = (struct job){ switch_work, switch_done, session };
	thread_pool_run(session->host->jobs, &session->switch_job);
}

static void switch_conclude(struct session *session)
{
	session->switching = session->switched = session->switch_due = false;
	tracer_change(session->tracer)->armed = session->switch_to ? ARMED_YES : ARMED_NO;
	if (session->switch_to)
		gap_change(session, LOSS_NONE, clock_now());
	if (session->switch_to && session->switch_unsure)
		switching_report_unsure(&session->tracer->producers);
	session->switch_unsure = false;
	drain_commit(session->tracer->drain);
}

/* Passes wait for a resume, so that its `lost` line can both precede the samples and say when the gap ended.
 * Where that would take long or lose samples, the line follows those from within the gap instead. */
static bool resume_holds_passes(struct session *session, uint64_t now)
{
	if (session->resumed &&
	    (now >= session->resumed + RESUME_WAIT_MAX || capture_is_filling(session->tracer->capture)))
		session->resumed = 0;
	return session->resumed != 0;
}

static void attach_work(void *context)
{
	struct session *session = context;

	session->result = targets_reopen(session->tracer, &session->error);
}

static void attach_finish(struct session *session)
{
	wakeups_watch(session->wakeups, session->tracer);
	session->attach_retry = session->result < 0 ? clock_now() + ATTACH_RETRY_INTERVAL : 0;
	if (session->result < 0)
		log_session(LOG_ERR, session->tracer->spec->name,
			    "cannot open the events again, and will retry: %s", session->error.message);
}

static void probes_work(void *context)
{
	struct session *session = context;
	const struct tracer *tracer = session->tracer;

	session->probes_looking = clock_now();
	session->result = -1;
	for (size_t i = 0; i < tracer->event_count && session->result < 0; i++)
		if (catalog_probe_is_outdated(&tracer->defs[i]))
			session->result = (int)i;
}

/* It is said once, as the gap lasts as long as the session. */
static void probes_finish(struct session *session)
{
	struct tracer *tracer = session->tracer;
	char reason[sizeof(tracer->defs->name) + 128];

	session->probes_due = session->result < 0 && !session->ending ? clock_now() + PROBES_INTERVAL : 0;
	if (session->result < 0) {
		session->probes_looked = session->probes_looking;
		return;
	}
	snprintf(reason, sizeof(reason),
		 "the file of %s was replaced, and the probe stays with the old one; start the session again",
		 tracer->defs[session->result].name);
	log_session(LOG_WARNING, tracer->spec->name, "%s", reason);
	pipeline_lost(&tracer->pipeline,
		      &(struct loss){ .where = LOSS_TARGET,
				      .count = LOST_UNKNOWN,
				      .cpu = -1,
				      .ts = MAX(session->probes_looked, tracer->state->started),
				      .reason = reason });
	drain_commit(tracer->drain);
}

static void trigger_work(void *context)
{
	recorder_serve_trigger(((struct session *)context)->tracer);
}

static void snapshot_work(void *context)
{
	struct session *session = context;
	struct snapshot_job *job = session->snapshot_jobs;

	job->result = job->reading ? 0 : recorder_open(session->tracer, &job->reading, &job->error);
	if (job->result == 0)
		job->result = recorder_next(job->reading, &job->error);
	if (job->reading) {
		job->fd = recorder_file(job->reading);
		job->last = recorder_is_done(job->reading);
	}
}

void session_snapshot_release(struct snapshot_job *job)
{
	recorder_close(job->reading);
}

static void snapshot_finish(struct session *session)
{
	struct snapshot_job *job = session->snapshot_jobs;

	session->snapshot_jobs = job->next;
	job->done(job->context);
}

static void stream_end(struct session *session)
{
	struct tracer *tracer = session->tracer;
	const struct tracer_control *control = control_of(session);

	if (!control->ended) {
		producers_report(&tracer->producers);
		if (tracer->pipeline.analysis)
			analysis_finish(tracer->pipeline.analysis, clock_now());
		if (!session->saving.has_file || strcmp(control->ending, "shutdown") != 0)
			output_finish(tracer->pipeline.output, control->ending);
		tracer_change(tracer)->ended = true;
		drain_commit(tracer->drain);
	}
}

static void end_work(void *context)
{
	struct session *session = context;
	struct tracer *tracer = session->tracer;

	stream_end(session);
	/* A recorder's rings are what it is for. */
	if (!tracer->spec->recorder)
		tracer_close_events(tracer);
}

static void end_finish(struct session *session)
{
	session->phase = SESSION_ENDED;
}

static void close_work(void *context)
{
	tracer_close_events(((struct session *)context)->tracer);
}

static bool trigger_is_due(const struct session *session)
{
	const struct tracer_control *control = control_of(session);

	return control->trigger_count && (session->drained || control->triggers[0].until <= session->horizon);
}

/* The end of the stream and a trigger's snapshot must tell of a file that was replaced just before. */
static bool probes_are_due(const struct session *session, uint64_t now)
{
	const struct tracer_control *control = control_of(session);

	return session->probes_due && !control->ended &&
	       (session->ending || now >= session->probes_due ||
		(trigger_is_due(session) && session->probes_looked < control->triggers[0].until));
}

/* The events are disabled for good. */
static void step_ending(struct session *session)
{
	if (!session->drained && !control_of(session)->ended) {
		pass_begin(session, DRAIN_EVERYTHING);
		wakeups_after(session->wakeups, 0);
	} else if (trigger_is_due(session)) {
		session_begin_job(session, trigger_work, NULL);
	} else if (state_saver_is_done(&session->saving)) {
		/* Only a threaded session's metrics may change on another thread than the scrapes'. */
		if (!session->tracer->threaded)
			stream_end(session);
		wakeups_unwatch(session->wakeups);
		session_begin_job(session, end_work, end_finish);
	}
}

/* Returns whether nothing that was asked for is left to do. */
static bool step_running(struct session *session)
{
	uint64_t now = clock_now();

	if (!session->ending && control_of(session)->deadline && now >= control_of(session)->deadline)
		session_end(session, "duration");
	if (session->switched)
		switch_conclude(session);
	if (!session->switching)
		control_follow(session, now);
	state_saver_step(session, now);
	if (!session->switching) {
		/* A CPU that came back just now has left a gap, which the stream must show even as it ends.
		 */
		if (session->attach_due) {
			session->attach_due = false;
			session_begin_job(session, attach_work, attach_finish);
		} else if (probes_are_due(session, now)) {
			session_begin_job(session, probes_work, probes_finish);
		} else if (session->ending) {
			step_ending(session);
		} else if (trigger_is_due(session)) {
			session_begin_job(session, trigger_work, NULL);
		} else if (session->tracer->spec->count && now >= counters_due(session)) {
			session->counted = MAX(counters_due(session),
					       now - (counters_due(session) - session->counted) / 2);
			session_begin_job(session, count_work, NULL);
		}
	}
	if (!session->busy && session->pass_due && !session->drained && !resume_holds_passes(session, now))
		pass_begin(session, session->reach);
	return !session->switching && !session->ending && state_saver_is_done(&session->saving);
}

static bool step_ended(struct session *session)
{
	if (session->stopped && session->tracer->capture)
		session_begin_job(session, close_work, NULL);
	return !session->busy;
}

static void session_note_progress(struct session *session)
{
	struct tracer *tracer = session->tracer;

	session->totals = *output_totals(tracer->pipeline.output);
	session->totals_seq = backlog_next_seq(tracer->backlog) - 1;
	session->horizon = drain_horizon(tracer->drain);
	if (session->horizon >= session->reach)
		session->reach = 0;
	else if (!session->more && !session->ending)
		wakeups_after(session->wakeups,
			      MAX(session->reach + DRAIN_SLACK, clock_now() + NS_PER_MS) - clock_now());
}

void session_step(struct session *session)
{
	struct tracer *tracer = session->tracer;

	if (!session->busy && session->phase != SESSION_FAILED) {
		if (session->leave_out || (session->stopped && !control_of(session)->stopped)) {
			if (session->leave_out)
				tracer_add_own(tracer,
					       tracer_change(tracer)->client_pid = session->leave_out);
			tracer_change(tracer)->stopped = session->stopped;
			session->leave_out = 0;
			drain_commit(tracer->drain);
		}
		session_note_progress(session);
		if (!session->snapshot_jobs || !session->snapshot_turn)
			session->settled = session->phase == SESSION_RUNNING ? step_running(session)
									     : step_ended(session);
		if (!session->busy)
			session_note_progress(session);
		session->snapshot_turn = session->busy || !session->snapshot_jobs;
		if (!session->snapshot_turn)
			session_begin_job(session, snapshot_work, snapshot_finish);
	}
	session->enabling &= !session->settled || session->phase == SESSION_FAILED;
	session->host->changed(session->owner);
}
