/* Carries out the steps of a session's life that state_machine.c chooses. A `*_work` function runs on the
 * thread pool, and its `*_finish` follows on the loop. */
#include "session/session_internal.h"

#include "analyze/analysis.h"
#include "base/clock.h"
#include "base/log.h"
#include "session/probe_watch.h"
#include "session/recorder.h"
#include "session/targets.h"
#include "stream/backlog.h"
#include "stream/thinning.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#define PROBES_INTERVAL NS_PER_SECOND
#define PROBES_INTERVAL_MIN (50 * NS_PER_MS)
/* A target of many processes is looked at less often, so that it takes at most this part of a core. */
#define PROBES_COST_FACTOR 200
#define PROBES_HASTE_FACTOR 20 /* the same, while the target is known to run an unprobed file */
#define PROBES_INTERVAL_MAX (10 * NS_PER_SECOND)
#define ATTACH_RETRY_INTERVAL (5 * NS_PER_SECOND)
#define RESUME_WAIT_MAX NS_PER_SECOND

static void step_complete(struct session *session, enum life_step step)
{
	session->state = state_machine_after(session->state, step, control_of(session)->ending[0]);
}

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
	/* A pass that found no sample is not charged: idle passes alone would keep a small `cpu_budget` spent
	 * for ever. */
	if (output_totals(session->tracer->pipeline.output)->samples != session->info.totals.samples)
		cpu_budget_spend(&session->cpu_budget, session->pass_cost);
	if (session->pass_limit == DRAIN_EVERYTHING && !session->more)
		step_complete(session, STEP_DRAIN);
	if (session->more)
		wakeups_after(session->wakeups, 0);
	/* A stream of short-lived containers must not keep the session looking. */
	if (control_of(session)->probes_missed)
		session->probes_due =
			MIN(session->probes_due,
			    session->probes_looked +
				    MAX(PROBES_INTERVAL_MIN, session->probes_cost * PROBES_HASTE_FACTOR));
}

static void pass_begin(struct session *session, uint64_t limit)
{
	session->wishes.pass = false;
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
		producers_stop(&tracer->producers);
}

static void switch_done(void *context)
{
	struct session *session = context;

	session->switch_done = true;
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

/* Records the wishes first, so that a worker that follows a crash completes the switch. */
static void switch_begin(struct session *session, const struct life_facts *facts, uint64_t now)
{
	struct tracer_control *control = tracer_change(session->tracer);
	bool ending = session->wishes.ending && !facts->ending_recorded;
	bool enabled = state_machine_wants_events(&session->wishes, facts);
	enum armed armed = enabled ? ARMED_YES : ARMED_NO;

	control->paused = session->wishes.paused;
	control->over_budget = facts->over_budget;
	if (ending) {
		snprintf(control->ending, sizeof(control->ending), "%s", session->wishes.ending);
		control->ending_at = now;
	}
	session->saving.due |=
		session->state == LIFE_OPENED || ending || session->wishes.paused != facts->pause_recorded;
	if (!enabled)
		gap_change(session,
			   session->wishes.ending   ? LOSS_NONE
			   : session->wishes.paused ? LOSS_PAUSED
						    : LOSS_BUDGET,
			   now);
	else if (control->gap_where != LOSS_NONE)
		session->resumed = now;
	if (control->armed != armed)
		control->armed = ARMED_UNKNOWN;
	/* A thread that forks during the switch can stay enabled. At the end that matters only to a recorder,
	 * whose rings it would overwrite. */
	session->switch_plan = control->armed == ARMED_UNKNOWN &&
					       (!session->wishes.ending || session->tracer->spec->recorder)
				       ? switching_prepare(&session->tracer->producers)
				       : NULL;
	drain_commit(session->tracer->drain);

	session->switch_to = enabled;
	step_complete(session, STEP_SWITCH);
	session->switch_job = (struct job){ switch_work, switch_done, session };
	thread_pool_run(session->host->jobs, &session->switch_job);
}

static void switch_conclude(struct session *session)
{
	step_complete(session, STEP_CONCLUDE_SWITCH);
	session->switch_done = false;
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
	/* Most calls are for changes to other cgroups. */
	if (session->probes_due && session->attached_cgroup != control_of(session)->cgroup_id)
		session->probes_due = session->attached = clock_now();
	session->attach_retry = session->result < 0 ? clock_now() + ATTACH_RETRY_INTERVAL : 0;
	if (session->result < 0)
		log_session(LOG_ERR, session->tracer->spec->name,
			    "cannot open the events again, and will retry: %s", session->error.message);
}

static void probes_work(void *context)
{
	struct session *session = context;
	uint64_t began = clock_read(CLOCK_THREAD_CPUTIME_ID);

	session->result = probe_watch_look(session->tracer, session->probes_last);
	session->probes_cost = clock_read(CLOCK_THREAD_CPUTIME_ID) - began;
}

/* A target that has just started is about to load its files, so at first the looks follow each other soon. */
static void probes_finish(struct session *session)
{
	uint64_t now = clock_now();
	uint64_t wait = MIN(MAX(now - session->attached, PROBES_INTERVAL_MIN), PROBES_INTERVAL);

	if (now - session->attached > PROBES_INTERVAL)
		wait = MAX(wait, MIN(session->probes_cost * PROBES_COST_FACTOR, PROBES_INTERVAL_MAX));
	session->probes_due = session->probes_last ? 0 : now + wait;
	session->wishes.attach |= session->result == PROBE_WATCH_NEW_CGROUP && !session->attach_retry;
	if (!session->probes_last)
		wakeups_watch(session->wakeups, session->tracer);
}

static void trigger_work(void *context)
{
	recorder_serve_trigger(((struct session *)context)->tracer);
}

static void keep_work(void *context)
{
	recorder_keep(((struct session *)context)->tracer);
}

static void snapshot_work(void *context)
{
	struct session *session = context;
	struct snapshot_job *job = session->snapshot_jobs;

	job->result = recorder_next(session->tracer, &job->reading, &job->fd, &job->last, &job->error);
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
		probe_watch_report_missed(tracer);
		tracer->producers.plan.ended_in_pause = control->paused || control->over_budget;
		producers_report(&tracer->producers);
		if (tracer->pipeline.analysis) {
			analysis_write_unfinished(tracer->pipeline.analysis, control->ending_at);
			analysis_finish(tracer->pipeline.analysis, clock_now());
		}
		thinning_report(tracer->pipeline.thinning, UINT64_MAX);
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
	/* A recorder keeps its rings until it is stopped, so that snapshots can still be taken. */
	if (!tracer->spec->recorder)
		tracer_close_events(tracer);
}

static void end_finish(struct session *session)
{
	step_complete(session, STEP_END);
}

static void close_work(void *context)
{
	tracer_close_events(((struct session *)context)->tracer);
}

void session_note_progress(struct session *session)
{
	struct tracer *tracer = session->tracer;

	session->info.totals = *output_totals(tracer->pipeline.output);
	session->info.totals_seq = backlog_next_seq(tracer->backlog) - 1;
	session->published_until = drain_horizon(tracer->drain);
	if (session->published_until >= session->awaited_until)
		session->awaited_until = 0;
	else if (!session->more && !session->wishes.ending)
		wakeups_after(session->wakeups,
			      MAX(session->awaited_until + DRAIN_SLACK, clock_now() + NS_PER_MS) -
				      clock_now());
}

static struct life_facts facts_gather(struct session *session, uint64_t now)
{
	const struct tracer_control *control = control_of(session);

	return (struct life_facts){
		.enabled = control->armed == ARMED_YES,
		.disabled = control->armed == ARMED_NO,
		.pause_recorded = control->paused,
		.ending_recorded = control->ending[0],
		.stream_ended = control->ended,
		.events_open = session->tracer->capture != NULL,
		.switch_done = session->switch_done,
		.over_budget = session->cpu_budget.share &&
			       cpu_budget_is_exceeded(&session->cpu_budget, now, control->over_budget),
		.saved = state_saver_is_done(&session->saving),
		.passes_held =
			session->wishes.pass && !session->switch_done && resume_holds_passes(session, now),
		.report_due = session->tracer->spec->count && now >= counters_due(session),
		.has_probes = session->probes_due != 0,
		.probes_due = now >= session->probes_due,
		.trigger_waits = control->trigger_count > 0,
		.trigger_covered = control->triggers[0].until <= session->published_until,
		.probes_before_trigger = session->probes_looked < control->triggers[0].until,
		.snapshot_waits = session->snapshot_jobs != NULL,
		.snapshot_turn = session->snapshot_turn,
	};
}

static void step_begin(struct session *session, enum life_step step, const struct life_facts *facts,
		       uint64_t now)
{
	switch (step) {
	case STEP_NONE:
		break;
	case STEP_SWITCH:
		switch_begin(session, facts, now);
		return;
	case STEP_CONCLUDE_SWITCH:
		switch_conclude(session);
		return;
	case STEP_ATTACH:
		session->wishes.attach = false;
		session->attached_cgroup = control_of(session)->cgroup_id;
		session_begin_job(session, attach_work, attach_finish);
		break;
	case STEP_CHECK_PROBES:
		session->probes_looked = now;
		session->probes_last = session->wishes.ending != NULL;
		session_begin_job(session, probes_work, probes_finish);
		break;
	case STEP_TRIGGER:
		session_begin_job(session, trigger_work, NULL);
		break;
	case STEP_REPORT:
		session->counted =
			MAX(counters_due(session), now - (counters_due(session) - session->counted) / 2);
		session_begin_job(session, count_work, NULL);
		break;
	case STEP_PASS:
		pass_begin(session, session->awaited_until);
		break;
	case STEP_DRAIN:
		pass_begin(session, DRAIN_EVERYTHING);
		wakeups_after(session->wakeups, 0);
		break;
	case STEP_END:
		/* Scrapes read metrics on the loop, and only a threaded session locks them. So any other
		 * writes its last lines here, and not in the job. */
		if (!session->tracer->threaded)
			stream_end(session);
		wakeups_unwatch(session->wakeups);
		session_begin_job(session, end_work, end_finish);
		break;
	case STEP_CLOSE:
		session_begin_job(session, close_work, NULL);
		break;
	case STEP_KEEP:
		session->wishes.keep = false;
		session_begin_job(session, keep_work, NULL);
		break;
	case STEP_SNAPSHOT:
		session_begin_job(session, snapshot_work, snapshot_finish);
		break;
	}
	session->snapshot_turn = step != STEP_SNAPSHOT;
}

/* Notes what needs no step of its own. */
static void changes_record(struct session *session, uint64_t now)
{
	struct tracer *tracer = session->tracer;
	const struct tracer_control *control = control_of(session);

	if (session->leave_out || (session->wishes.stopped && !control->stopped)) {
		if (session->leave_out)
			tracer_add_own(tracer, tracer_change(tracer)->client_pid = session->leave_out);
		tracer_change(tracer)->stopped = session->wishes.stopped;
		session->leave_out = 0;
		drain_commit(tracer->drain);
	}
	if (!session->wishes.ending && control->deadline && now >= control->deadline)
		session_end(session, "duration");
	/* The next tick would have noticed. `trace -- CMD` learns from the reason whether children remain. */
	if (session->wishes.stopped && session->state == LIFE_STEADY && !control->ending[0] &&
	    !strcmp(session->wishes.ending, "stopped") && tracer_target_has_exited(tracer))
		session->wishes.ending = "exited";
	/* A hardware trace disables and enables itself to be read. That can miss a thread that forks
	 * meanwhile, so it is followed by a full switch. */
	if (session->state == LIFE_STEADY && producers_take_restart(&session->tracer->producers) &&
	    control_of(session)->armed == ARMED_YES && session->tracer->spec->pid_count)
		tracer_change(tracer)->armed = ARMED_UNKNOWN;
}

/* Takes steps until a job has the tracer or nothing is due. It returns to the loop after one pass. */
static void steps_take(struct session *session)
{
	enum life_step step;

	do {
		uint64_t now = clock_now();
		struct life_facts facts;

		changes_record(session, now);
		state_saver_step(session, now);
		facts = facts_gather(session, now);
		session->settled = state_machine_is_settled(session->state, &session->wishes, &facts);
		step = state_machine_next(session->state, &session->wishes, &facts);
		step_begin(session, step, &facts, now);
		if (!session->busy && step != STEP_NONE)
			session_note_progress(session);
	} while (!session->busy &&
		 (step == STEP_SWITCH || step == STEP_CONCLUDE_SWITCH || session->snapshot_jobs));
}

void session_step(struct session *session)
{
	if (!session->busy && session->state != LIFE_FAILED) {
		session_note_progress(session);
		steps_take(session);
		session->enabling &= !session->settled;
	}
	session->host->changed(session->owner);
}
