#include "session/session.h"

#include "analyze/analysis.h"
#include "session/attach.h"
#include "session/cpu_budget.h"
#include "session/jobs.h"
#include "session/recorder.h"
#include "session/saved.h"
#include "session/wakeups.h"
#include "source/counters.h"
#include "state/clock.h"
#include "state/log.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define TICK_WATCHED (20 * NS_PER_MS)
#define TICK_UNWATCHED (100 * NS_PER_MS)
#define TICK_DORMANT (500 * NS_PER_MS)
/* Without records, a pass still has pairs to expire, metric lines to write and the wall clock to look at. */
#define IDLE_PASS_INTERVAL (100 * NS_PER_MS)
/* Handing a pass to a thread costs more than a few samples do, so those sessions gather more. */
#define THREADED_PASS_INTERVAL (55 * NS_PER_MS)
#define ATTACH_RETRY_INTERVAL (5 * NS_PER_SECOND)

struct session {
	const struct session_host *host;
	void *owner;
	enum session_phase phase;
	struct engine *engine;
	struct wakeups *wakeups;
	struct output_totals totals;

	/* While `busy`, a job has the engine. One that switches the events may run beside the passes. */
	struct job job, switch_job;
	bool busy, switching, switched;
	void (*finish)(struct session *session);
	struct error error;
	int result;

	uint32_t number;
	struct engine_request request;

	/* What is wanted. The engine's control state follows whenever the loop has the engine. */
	bool paused, stopped, attach_due, pass_due;
	const char *ending;
	pid_t leave_out;
	uint64_t reach, attach_retry;
	void (*snapshot_done)(void *context, int fd, const struct error *error);
	void *snapshot_context;

	/* What is done. */
	bool settled, switch_to, save_due, saved, more, drained;
	uint64_t pass_limit, passed, horizon, counted, pass_cost;
	struct cpu_budget cpu_budget;
};

static void session_step(struct session *session);

static const struct engine_control *control_of(const struct session *session)
{
	return &session->engine->state->control;
}

static void job_done(void *context)
{
	struct session *session = context;

	session->busy = false;
	if (session->finish)
		session->finish(session);
	session_step(session);
}

/* `work` gets the engine to itself, on another thread, and `finish`, if any, follows on the loop. */
static void job_begin(struct session *session, void (*work)(void *context),
		      void (*finish)(struct session *session))
{
	session->busy = true;
	session->finish = finish;
	session->job = (struct job){ work, job_done, session };
	jobs_run(session->host->jobs, &session->job);
}

static void counter_read(void *context, size_t event, int fd)
{
	counters_read(context, event, fd);
}

static uint64_t counters_due(const struct session *session)
{
	uint64_t interval = session->engine->spec->interval_ns;

	return session->counted + (interval ? interval : COUNTERS_DEFAULT_INTERVAL_NS);
}

static void counters_report(struct engine *engine)
{
	capture_visit(engine->capture, counter_read, engine->counters);
	counters_write(engine->counters, engine->events, engine->pipeline.output, engine->pipeline.encoder,
		       clock_now());
}

static void pass_work(void *context)
{
	struct session *session = context;
	uint64_t began = session->cpu_budget.share ? clock_read(CLOCK_THREAD_CPUTIME_ID) : 0;

	session->more = engine_pass(session->engine, session->pass_limit);
	session->pass_cost = began ? clock_read(CLOCK_THREAD_CPUTIME_ID) - began : 0;
}

static void pass_finish(struct session *session)
{
	/* Looking at quiet rings is not the session's doing, and would keep a small budget spent for ever. */
	if (output_totals(session->engine->pipeline.output)->samples != session->totals.samples)
		cpu_budget_spend(&session->cpu_budget, session->pass_cost);
	session->drained = session->pass_limit == FEED_EVERYTHING && !session->more;
	if (session->more)
		wakeups_after(session->wakeups, 0);
}

static void pass_begin(struct session *session, uint64_t limit)
{
	session->pass_due = false;
	session->pass_limit = limit;
	session->passed = clock_now();
	if (session->engine->threaded) {
		job_begin(session, pass_work, pass_finish);
		return;
	}
	pass_work(session);
	pass_finish(session);
}

static void count_work(void *context)
{
	struct engine *engine = ((struct session *)context)->engine;

	counters_report(engine);
	feed_commit(engine->feed);
}

static void switch_work(void *context)
{
	struct session *session = context;
	const struct engine *engine = session->engine;
	const struct engine_control *control = control_of(session);

	if (control->armed == ARMED_UNKNOWN)
		engine_switch(engine, session->switch_to);
	if (control->ending[0])
		capture_stop_side_band(engine->capture);
	if (!session->save_due || !saved_applies(engine))
		return;
	if (!control->ending[0])
		session->saved = saved_write(engine, control->paused);
	else if (strcmp(control->ending, "shutdown") != 0)
		saved_remove(engine->host->state_fd, engine->spec->name, engine->state->id);
}

static void switch_done(void *context)
{
	struct session *session = context;

	session->switched = true;
	session_step(session);
}

/* Ends the gap that is open unless it is of this kind, and opens one that is. `where` may be empty. */
static void gap_change(struct session *session, const char *where, uint64_t now)
{
	struct engine_control *control = engine_change(session->engine);

	if (strcmp(control->gap_where, where) == 0)
		return;
	if (control->gap_where[0]) {
		struct gap gap = { "", -1, control->gap_from, now, now };

		memcpy(gap.where, control->gap_where, sizeof(gap.where));
		feed_add_gap(session->engine->feed, &gap);
	}
	snprintf(control->gap_where, sizeof(control->gap_where), "%s", where);
	control->gap_from = now;
}

/* Brings the control state up to what is wanted, and the events after it. Returns whether it began a switch.
 */
static bool control_follow(struct session *session, uint64_t now)
{
	const struct engine_control *was = control_of(session);
	bool over = session->cpu_budget.share &&
		    cpu_budget_is_exceeded(&session->cpu_budget, now, was->over_budget);
	bool ending = session->ending && !was->ending[0];
	bool enabled = !session->ending && !session->paused && !over;
	enum armed armed = enabled ? ARMED_YES : ARMED_NO;
	struct engine_control *control;

	session->save_due |= ending || session->paused != was->paused;
	if (!session->save_due && was->armed == armed)
		return false;
	control = engine_change(session->engine);
	control->paused = session->paused;
	control->over_budget = over;
	if (ending)
		snprintf(control->ending, sizeof(control->ending), "%s", session->ending);
	gap_change(session, session->ending || enabled ? "" : session->paused ? "paused" : "budget", now);
	if (control->armed != armed)
		control->armed = ARMED_UNKNOWN;
	feed_commit(session->engine->feed);

	session->switch_to = enabled;
	session->switching = true;
	session->switch_job = (struct job){ switch_work, switch_done, session };
	jobs_run(session->host->jobs, &session->switch_job);
	return true;
}

static void switch_conclude(struct session *session)
{
	session->switching = session->switched = session->save_due = false;
	engine_change(session->engine)->armed = session->switch_to ? ARMED_YES : ARMED_NO;
	feed_commit(session->engine->feed);
}

static void attach_work(void *context)
{
	struct session *session = context;

	session->result = attach_again(session->engine, &session->error);
}

static void attach_finish(struct session *session)
{
	wakeups_watch(session->wakeups, session->engine);
	session->attach_retry = session->result < 0 ? clock_now() + ATTACH_RETRY_INTERVAL : 0;
	if (session->result < 0)
		log_session(LOG_ERR, session->engine->spec->name,
			    "cannot open the events again, and will retry: %s", session->error.message);
}

static void trigger_work(void *context)
{
	recorder_serve_trigger(((struct session *)context)->engine);
}

static void snapshot_work(void *context)
{
	struct session *session = context;

	session->result = recorder_snapshot(session->engine, &session->error);
}

static void snapshot_finish(struct session *session)
{
	void (*done)(void *context, int fd, const struct error *error) = session->snapshot_done;

	session->snapshot_done = NULL;
	done(session->snapshot_context, session->result, &session->error);
}

static void end_work(void *context)
{
	struct session *session = context;
	struct engine *engine = session->engine;
	const struct engine_control *control = control_of(session);

	if (!control->ended) {
		if (engine->counters)
			counters_report(engine);
		if (engine->pipeline.analysis)
			analysis_finish(engine->pipeline.analysis, clock_now());
		if (!session->saved || strcmp(control->ending, "shutdown") != 0)
			output_finish(engine->pipeline.output, control->ending);
		engine_change(engine)->ended = true;
		feed_commit(engine->feed);
	}
	/* A recorder's rings are what it is for. */
	if (!engine->spec->recorder)
		engine_close_events(engine);
}

static void end_finish(struct session *session)
{
	session->phase = SESSION_ENDED;
}

static void close_work(void *context)
{
	engine_close_events(((struct session *)context)->engine);
}

static bool trigger_is_due(const struct session *session)
{
	const struct engine_control *control = control_of(session);

	return control->trigger_count && (session->drained || control->triggers[0].until <= session->horizon);
}

/* The events are disabled for good. */
static void step_ending(struct session *session)
{
	if (!session->drained && !control_of(session)->ended) {
		pass_begin(session, FEED_EVERYTHING);
		wakeups_after(session->wakeups, 0);
	} else if (trigger_is_due(session)) {
		job_begin(session, trigger_work, NULL);
	} else {
		wakeups_unwatch(session->wakeups);
		job_begin(session, end_work, end_finish);
	}
}

/* Returns whether nothing that was asked for is left to do. */
static bool step_running(struct session *session)
{
	uint64_t now = clock_now();

	if (session->switched)
		switch_conclude(session);
	if (!session->switching && !control_follow(session, now)) {
		/* A CPU that came back just now has left a gap, which the stream must show even as it ends.
		 */
		if (session->attach_due) {
			session->attach_due = false;
			job_begin(session, attach_work, attach_finish);
		} else if (session->ending) {
			step_ending(session);
		} else if (trigger_is_due(session)) {
			job_begin(session, trigger_work, NULL);
		} else if (session->engine->counters && now >= counters_due(session)) {
			session->counted = MAX(counters_due(session),
					       now - (counters_due(session) - session->counted) / 2);
			job_begin(session, count_work, NULL);
		}
	}
	if (!session->busy && session->pass_due && !session->drained)
		pass_begin(session, session->reach);
	return !session->switching && !session->ending;
}

static bool step_ended(struct session *session)
{
	if (session->stopped && session->engine->capture)
		job_begin(session, close_work, NULL);
	return !session->busy;
}

static void session_note_progress(struct session *session)
{
	struct engine *engine = session->engine;

	session->totals = *output_totals(engine->pipeline.output);
	session->horizon = feed_horizon(engine->feed);
	if (session->horizon >= session->reach)
		session->reach = 0;
	else if (!session->more && !session->ending)
		wakeups_after(session->wakeups,
			      MAX(session->reach + FEED_SLACK, clock_now() + NS_PER_MS) - clock_now());
}

static void session_step(struct session *session)
{
	struct engine *engine = session->engine;

	if (!session->busy && session->phase != SESSION_FAILED) {
		if (session->leave_out || (session->stopped && !control_of(session)->stopped)) {
			if (session->leave_out)
				engine_add_own(engine, session->leave_out);
			engine_change(engine)->stopped = session->stopped;
			session->leave_out = 0;
			feed_commit(engine->feed);
		}
		session_note_progress(session);
		if (session->snapshot_done)
			job_begin(session, snapshot_work, snapshot_finish);
		else
			session->settled = session->phase == SESSION_RUNNING ? step_running(session)
									     : step_ended(session);
		if (!session->busy)
			session_note_progress(session);
	}
	session->host->changed(session->owner);
}

static void session_wake(void *context, bool cgroup_changed)
{
	struct session *session = context;

	session->pass_due = true;
	session->attach_due |= cgroup_changed && !session->ending;
	if (!session->busy)
		session_step(session);
}

/* Takes up the engine where its control state says it is. */
static void session_take_up(struct session *session)
{
	const struct engine_control *control = control_of(session);

	session->phase = SESSION_RUNNING;
	session->paused = control->paused;
	session->stopped |= control->stopped;
	if (control->ending[0])
		session->ending = control->ending;
	session->save_due = !control->ended;
	session->counted = session->cpu_budget.paid = clock_now();
	session->cpu_budget.share = session->engine->spec->cpu_budget / 100;
	wakeups_watch(session->wakeups, session->engine);
}

static struct session *session_new(const struct session_host *host, void *owner)
{
	struct session *session = calloc(1, sizeof(*session));

	if (!session)
		return NULL;
	session->host = host;
	session->owner = owner;
	session->wakeups = wakeups_new(host->base, session_wake, session);
	if (session->wakeups)
		return session;
	free(session);
	return NULL;
}

static void open_work(void *context)
{
	struct session *session = context;

	session->result = engine_open(&session->host->engine, session->number, &session->request,
				      &session->engine, &session->error);
}

static void open_finish(struct session *session)
{
	if (session->result == 0) {
		session_take_up(session);
		return;
	}
	session->phase = SESSION_FAILED;
	session->settled = true;
}

struct session *session_start(const struct session_host *host, uint32_t number,
			      const struct engine_request *request, void *owner)
{
	struct session *session = session_new(host, owner);

	if (!session)
		return NULL;
	session->number = number;
	session->request = *request;
	session->request.given = strdup(request->given);
	session->request.expanded = strdup(request->expanded);
	if (!session->request.given || !session->request.expanded) {
		session_free(session, true);
		return NULL;
	}
	job_begin(session, open_work, open_finish);
	return session;
}

void session_try_again(struct session *session)
{
	session->phase = SESSION_STARTING;
	session->settled = false;
	job_begin(session, open_work, open_finish);
}

void session_give_up_charge(struct session *session)
{
	budget_release(session->host->engine.budget, &session->engine->charge);
}

struct session *session_adopt(const struct session_host *host, struct engine *engine, void *owner)
{
	struct session *session = session_new(host, owner);

	if (!session) {
		engine_free(engine, true);
		return NULL;
	}
	session->engine = engine;
	session_take_up(session);
	session->totals = *output_totals(engine->pipeline.output);
	session->attach_due = !session->ending;
	wakeups_after(session->wakeups, 0);
	return session;
}

static void session_destroy(void *context)
{
	struct session *session = context;

	free((char *)session->request.given);
	free((char *)session->request.expanded);
	free(session);
}

static void release_work(void *context)
{
	engine_free(((struct session *)context)->engine, true);
}

void session_free(struct session *session, bool release)
{
	wakeups_free(session->wakeups);
	if (!release || !session->engine) {
		engine_free(session->engine, false);
		session_destroy(session);
		return;
	}
	/* Unmapping a large backlog takes a while. */
	session_give_up_charge(session);
	session->job = (struct job){ release_work, session_destroy, session };
	jobs_run(session->host->jobs, &session->job);
}

enum session_phase session_phase(const struct session *session)
{
	return session->phase;
}

const struct error *session_failure(const struct session *session)
{
	return &session->error;
}

const struct engine *session_engine(const struct session *session)
{
	return session->phase == SESSION_STARTING ? NULL : session->engine;
}

const struct output_totals *session_totals(const struct session *session)
{
	return &session->totals;
}

bool session_is_paused(const struct session *session)
{
	return session->paused;
}

bool session_is_stopped(const struct session *session)
{
	return session->stopped;
}

bool session_is_saved(const struct session *session)
{
	return session->saved;
}

bool session_is_settled(const struct session *session)
{
	return session->settled &&
	       (session->phase == SESSION_RUNNING || (!session->busy && !session->snapshot_done));
}

/* The step comes from the loop, so that no caller is called back while it is still asking. */
static void session_want(struct session *session)
{
	session->settled = session->phase == SESSION_FAILED;
	wakeups_after(session->wakeups, 0);
}

void session_set_paused(struct session *session, bool paused)
{
	session->paused = paused;
	session_want(session);
}

static void session_end(struct session *session, const char *reason)
{
	if (!session->ending) {
		session->ending = reason;
		session->attach_due =
			session->phase == SESSION_RUNNING && !engine_follows_threads(session->engine);
	}
	session_want(session);
}

void session_stop(struct session *session)
{
	session->stopped = true;
	session_end(session, "stopped");
}

void session_shut_down(struct session *session)
{
	session_end(session, "shutdown");
}

bool session_has_reached(struct session *session, uint64_t time)
{
	if (session->phase != SESSION_RUNNING || session->horizon >= time)
		return session->phase != SESSION_STARTING;
	if (!session->reach) {
		session->reach = time;
		wakeups_after(session->wakeups, FEED_SLACK);
	}
	return false;
}

void session_leave_out(struct session *session, pid_t pid)
{
	session->leave_out = pid;
	wakeups_after(session->wakeups, 0);
}

int session_snapshot(struct session *session, void (*done)(void *context, int fd, const struct error *error),
		     void *context, struct error *error)
{
	if (!session->engine->spec->recorder)
		return error_set(
			error, ERROR_STATE,
			"session \"%s\" is no flight recorder; start it with --recorder, or follow it",
			session->engine->spec->name);
	if (session->stopped)
		return error_set(error, ERROR_STATE, "session \"%s\" was stopped",
				 session->engine->spec->name);
	session->snapshot_done = done;
	session->snapshot_context = context;
	wakeups_after(session->wakeups, 0);
	return 0;
}

bool session_is_taking_snapshot(const struct session *session)
{
	return session->snapshot_done != NULL;
}

/* Whether something in it goes by the clock. */
static bool session_is_punctual(const struct session *session)
{
	const struct engine *engine = session->engine;

	return engine->counters || engine->spec->duration_ns || engine->spec->cpu_budget > 0 ||
	       (engine->pipeline.analysis && analysis_has_triggers(engine->pipeline.analysis));
}

void session_tick(struct session *session, uint64_t now)
{
	struct engine *engine = session->engine;
	uint64_t since = now - MIN(session->passed, now);

	if (session->phase != SESSION_RUNNING || session->busy || session->ending)
		return;
	if (control_of(session)->deadline && now >= control_of(session)->deadline)
		session_end(session, "duration");
	else if (engine_follows_threads(engine) && capture_threads_exited(engine->capture))
		session_end(session, "exited");
	if (session->attach_retry && now >= session->attach_retry)
		session->attach_due = true;
	if (since >= (engine->threaded ? 5 : 1) * IDLE_PASS_INTERVAL ||
	    (since >= (engine->threaded ? THREADED_PASS_INTERVAL : 0) && engine_has_work(engine)))
		session->pass_due = true;
	if (session->pass_due || session->attach_due || session_is_punctual(session))
		session_step(session);
}

uint64_t session_tick_interval(const struct session *session, bool has_subscribers)
{
	if (session->phase != SESSION_RUNNING)
		return session->phase == SESSION_STARTING ? TICK_UNWATCHED : TICK_DORMANT;
	if (session_is_punctual(session))
		return TICK_WATCHED;
	if (session->engine->spec->recorder && !session->engine->pipeline.analysis)
		return TICK_DORMANT;
	return has_subscribers ? TICK_WATCHED : TICK_UNWATCHED;
}

void session_host_changed(struct session *session)
{
	session->attach_due |= !session->ending;
}

bool session_has_cpu_budget(const struct session *session)
{
	return session->cpu_budget.share > 0;
}

void session_spend(struct session *session, uint64_t ns)
{
	cpu_budget_spend(&session->cpu_budget, ns);
}
