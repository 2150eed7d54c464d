#include "session/session_internal.h"

#include "analyze/analysis.h"
#include "base/clock.h"
#include "base/log.h"
#include "session/renames.h"
#include "session/status_json.h"
#include "session/trial.h"

#include <stdlib.h>
#include <sys/param.h>

#define TICK_WATCHED (20 * NS_PER_MS)
#define TICK_THREADED (80 * NS_PER_MS)
#define TICK_UNWATCHED (100 * NS_PER_MS)
/* Waking up is nearly all that a quiet session costs, so it soon ticks as if nobody watched. */
#define QUIET_AFTER NS_PER_SECOND
#define TICK_DORMANT NS_PER_SECOND
/* Without records, a pass still has pairs to expire, metric lines to write and the wall clock to look at. */
#define IDLE_PASS_INTERVAL (100 * NS_PER_MS)
/* Handing a pass to a thread costs more than a few samples do, so those sessions gather more. */
#define THREADED_PASS_INTERVAL (55 * NS_PER_MS)

static void session_wake(void *context, enum wake_cause cause)
{
	struct session *session = context;

	session->wishes.pass = true;
	session->wishes.attach |= cause == WAKE_CGROUP && !session->wishes.ending;
	if (cause == WAKE_PROBED_FILE && session->probes_due)
		session->probes_due = clock_now();
	if (!session->busy)
		session_step(session);
}

/* Sets the state and the wishes from durable memory, for a new session and an adopted one alike. */
static void session_load_state(struct session *session)
{
	const struct tracer_control *control = control_of(session);

	session_info_fill(session);
	session->state = control->ended ? LIFE_DRAINED : LIFE_OPENED;
	session->wishes.paused = control->paused;
	session->wishes.stopped |= control->stopped;
	if (control->ending[0])
		session->wishes.ending = control->ending;
	else if (control->stopped)
		session->wishes.ending = "stopped";
	session->counted = session->cpu_budget.paid = clock_now();
	session->cpu_budget.share = session->tracer->spec->cpu_budget / 100;
	for (size_t i = 0; i < session->tracer->event_count; i++)
		if (session->tracer->defs[i].has_files)
			session->probes_due = session->attached = clock_now();
	wakeups_watch(session->wakeups, session->tracer);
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

	session->result = trial_open(session->host, session->number, &session->request, &session->tracer,
				     &session->lacking, &session->error);
}

static void open_finish(struct session *session)
{
	if (session->result == 0) {
		session->request.spec = NULL;
		session_load_state(session);
		return;
	}
	session->state = LIFE_FAILED;
	session->settled = true;
}

void session_request_release(struct session_request *request)
{
	spec_free(request->spec);
	free(request->given);
}

struct session *session_start(const struct session_host *host, uint32_t number,
			      struct session_request *request, void *owner)
{
	struct session *session = session_new(host, owner);

	if (!session) {
		session_request_release(request);
		return NULL;
	}
	session->number = number;
	session->request = *request;
	session->enabling = true;
	session_begin_job(session, open_work, open_finish);
	return session;
}

int session_rehearse(const struct session_host *host, uint32_t number, struct session_request *request,
		     struct charge *charge, struct json_object **status, struct error *error)
{
	struct tracer *tracer;
	uint64_t lacking;

	if (trial_open(host, number, request, &tracer, &lacking, error) < 0)
		return -1;
	request->spec = NULL;
	*charge = tracer->charge;
	*status = status_json_new(tracer, true);
	tracer_free(tracer, true);
	return 0;
}

uint64_t session_lacks_memory(const struct session *session)
{
	return session->state == LIFE_FAILED ? session->lacking : 0;
}

void session_try_again(struct session *session)
{
	session->state = LIFE_OPENING;
	session->lacking = 0;
	session->settled = false;
	session_begin_job(session, open_work, open_finish);
}

void session_give_up_charge(struct session *session)
{
	budget_release(session->host->budget, &session->tracer->charge);
}

struct session *session_adopt(const struct session_host *host, struct keeper_item *items, size_t count,
			      void *owner)
{
	struct session *session;
	struct tracer *tracer;
	struct error error;

	if (tracer_recover(host, items, count, &tracer, &error) < 0)
		log_error("a session could not be taken over, and is closed: %s", error.message);
	session = tracer ? session_new(host, owner) : NULL;
	if (!session) {
		tracer_free(tracer, true);
		return NULL;
	}
	session->tracer = tracer;
	session_load_state(session);
	session_note_progress(session);
	session->wishes.attach = !session->wishes.ending;
	wakeups_after(session->wakeups, 0);
	return session;
}

static void session_destroy(void *context)
{
	struct session *session = context;

	session_request_release(&session->request);
	free(session);
}

static void release_work(void *context)
{
	tracer_free(((struct session *)context)->tracer, true);
}

void session_free(struct session *session, bool release)
{
	wakeups_free(session->wakeups);
	if (!release || !session->tracer) {
		tracer_free(session->tracer, false);
		session_destroy(session);
		return;
	}
	/* Unmapping a large backlog takes a while. */
	session_give_up_charge(session);
	session->job = (struct job){ release_work, session_destroy, session };
	thread_pool_run(session->host->jobs, &session->job);
}

enum session_phase session_phase(const struct session *session)
{
	switch (session->state) {
	case LIFE_OPENING:
		return SESSION_STARTING;
	case LIFE_FAILED:
		return SESSION_FAILED;
	case LIFE_ENDED:
		return SESSION_ENDED;
	default:
		return SESSION_RUNNING;
	}
}

const struct error *session_failure(const struct session *session)
{
	return &session->error;
}

bool session_is_settled(const struct session *session)
{
	return session->settled &&
	       (session_phase(session) == SESSION_RUNNING || (!session->busy && !session->snapshot_jobs));
}

/* Follows a new wish. The step runs in a later turn of the loop, so that `changed` is never called from
 * inside the caller. */
static void session_want(struct session *session)
{
	session->settled = session->state == LIFE_FAILED;
	wakeups_after(session->wakeups, 0);
}

void session_set_paused(struct session *session, bool paused)
{
	session->wishes.paused = paused;
	session_want(session);
}

void session_end(struct session *session, const char *reason)
{
	if (!session->wishes.ending) {
		session->wishes.ending = reason;
		session->wishes.attach =
			session_phase(session) == SESSION_RUNNING && !tracer_follows_threads(session->tracer);
	}
	session_want(session);
}

void session_stop(struct session *session)
{
	session->wishes.stopped = true;
	session_end(session, "stopped");
}

void session_shut_down(struct session *session)
{
	session->wishes.keep = session->host->state_fd >= 0;
	session_end(session, "shutdown");
}

bool session_has_reached(struct session *session, uint64_t time)
{
	if (session_phase(session) != SESSION_RUNNING || session->published_until >= time)
		return session->state != LIFE_OPENING;
	if (!session->awaited_until) {
		session->awaited_until = time;
		wakeups_after(session->wakeups, DRAIN_SLACK);
	}
	return false;
}

void session_leave_out(struct session *session, pid_t pid)
{
	session->leave_out = pid;
	wakeups_after(session->wakeups, 0);
}

int session_check_snapshot(const struct session *session, struct error *error)
{
	if (!session->tracer->spec->recorder)
		return error_set(
			error, ERROR_STATE,
			"session \"%s\" is no flight recorder; start it with --recorder, or follow it",
			session->tracer->spec->name);
	if (session->wishes.stopped)
		return error_set(error, ERROR_STATE, "session \"%s\" was stopped",
				 session->tracer->spec->name);
	return 0;
}

void session_snapshot(struct session *session, struct snapshot_job *job)
{
	struct snapshot_job **last = &session->snapshot_jobs;

	while (*last)
		last = &(*last)->next;
	job->next = NULL;
	*last = job;
	/* The snapshot must tell of a probed file that was replaced a moment ago, so check that first. */
	if (!job->reading && session->probes_due) {
		session->probes_due = clock_now();
		session->snapshot_turn = false;
	}
	wakeups_after(session->wakeups, 0);
}

/* Whether it has work at set times, and so needs frequent ticks even while its rings are empty. */
static bool session_has_timed_work(const struct session *session)
{
	const struct tracer *tracer = session->tracer;

	return tracer->spec->count || tracer->spec->duration_ns || tracer->spec->cpu_budget > 0 ||
	       renames_are_polled(tracer) ||
	       (tracer->pipeline.analysis && analysis_has_triggers(tracer->pipeline.analysis));
}

void session_tick(struct session *session, uint64_t now)
{
	struct tracer *tracer = session->tracer;
	uint64_t since = now - MIN(session->passed, now);

	if (session_phase(session) != SESSION_RUNNING || session->busy || session->wishes.ending)
		return;
	if (tracer_target_has_exited(tracer))
		session_end(session, "exited");
	if (session->attach_retry && now >= session->attach_retry)
		session->wishes.attach = true;
	if (since >= (tracer->threaded ? THREADED_PASS_INTERVAL : 0) && tracer_has_work(tracer)) {
		session->last_active = now;
		session->wishes.pass = true;
	}
	if (since >= (tracer->threaded || !tracer->pipeline.analysis ? 5 : 1) * IDLE_PASS_INTERVAL)
		session->wishes.pass = true;
	if (session->wishes.pass || session->wishes.attach || session_has_timed_work(session) ||
	    state_saver_is_due(&session->saving, now) || (session->probes_due && now >= session->probes_due))
		session_step(session);
}

uint64_t session_tick_interval(const struct session *session, bool has_subscribers)
{
	if (session_phase(session) != SESSION_RUNNING)
		return session->state == LIFE_OPENING ? TICK_UNWATCHED : TICK_DORMANT;
	if (session_has_timed_work(session))
		return TICK_WATCHED;
	if (session->tracer->spec->recorder && !session->tracer->pipeline.analysis)
		return TICK_DORMANT;
	if (!has_subscribers || clock_now() - session->last_active > QUIET_AFTER)
		return TICK_UNWATCHED;
	return session->tracer->threaded ? TICK_THREADED : TICK_WATCHED;
}

void session_expect_events(struct session *session)
{
	session->last_active = clock_now();
}

void session_host_changed(struct session *session)
{
	session->wishes.attach |= !session->wishes.ending;
}

void session_spend(struct session *session, uint64_t ns)
{
	cpu_budget_spend(&session->cpu_budget, ns);
}

void session_repeat_metrics(struct session *session)
{
	if (session->info.analysis)
		analysis_repeat_series(session->info.analysis);
}
