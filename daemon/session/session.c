#include "session/lifecycle.h"

#include "analyze/analysis.h"
#include "base/clock.h"
#include "base/log.h"
#include "proto/json_get.h"
#include "session/renames.h"
#include "session/status_json.h"
#include "stream/backlog.h"

#include <stdlib.h>
#include <string.h>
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

static void session_wake(void *context, bool cgroup_changed)
{
	struct session *session = context;

	session->pass_due = true;
	session->attach_due |= cgroup_changed && !session->ending;
	if (!session->busy)
		session_step(session);
}

/* Takes up the tracer where its control state says it is. */
static void session_take_up(struct session *session)
{
	const struct tracer_control *control = control_of(session);

	session_info_fill(session);
	session->phase = SESSION_RUNNING;
	session->paused = control->paused;
	session->stopped |= control->stopped;
	if (control->ending[0])
		session->ending = control->ending;
	else if (control->stopped)
		session->ending = "stopped";
	session->switch_due = !control->ended;
	session->counted = session->cpu_budget.paid = clock_now();
	session->cpu_budget.share = session->tracer->spec->cpu_budget / 100;
	for (size_t i = 0; i < session->tracer->event_count; i++)
		if (session->tracer->defs[i].probed_inode)
			session->probes_due = clock_now();
	wakeups_watch(session->wakeups, session->tracer);
}

static struct tracer_host tracer_host_of(const struct session_host *host)
{
	return (struct tracer_host){ host->budget,   host->locked_limit, host->keeper_pid,
				     host->state_fd, host->after_crash,	 host->rehearsal };
}

static int request_open(const struct tracer_host *host, uint32_t number, const struct session_request *from,
			struct tracer **tracer, uint64_t *lacking, struct error *error)
{
	struct tracer_request request = { from->given,	json_object_to_json_string(from->spec->json),
					  from->origin, "",
					  from->id,	from->client_pid,
					  from->asker,	from->restarted,
					  from->paused, from->duration_ns };

	memcpy(request.file, from->file, sizeof(request.file));
	return tracer_open(host, number, &request, tracer, lacking, error);
}

static struct session *session_new(const struct session_host *host, void *owner)
{
	struct session *session = calloc(1, sizeof(*session));

	if (!session)
		return NULL;
	session->host = host;
	session->tracer_host = tracer_host_of(host);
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

	session->result = request_open(&session->tracer_host, session->number, &session->request,
				       &session->tracer, &session->lacking, &session->error);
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
	struct tracer_host tracer_host = tracer_host_of(host);
	uint64_t lacking;

	if (request_open(&tracer_host, number, request, &tracer, &lacking, error) < 0)
		return -1;
	*charge = tracer->charge;
	*status = status_json_new(tracer, true);
	tracer_free(tracer, true);
	return 0;
}

uint64_t session_lacks_memory(const struct session *session)
{
	return session->phase == SESSION_FAILED ? session->lacking : 0;
}

void session_try_again(struct session *session)
{
	session->phase = SESSION_STARTING;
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
	struct session *session = session_new(host, owner);
	struct tracer *tracer = NULL;
	struct error error;

	if (!session)
		return NULL;
	if (tracer_recover(&session->tracer_host, items, count, &tracer, &error) < 0)
		log_error("a session could not be taken over, and is closed: %s", error.message);
	if (!tracer) {
		session_free(session, false);
		return NULL;
	}
	session->tracer = tracer;
	session_take_up(session);
	session->totals = *output_totals(tracer->pipeline.output);
	session->totals_seq = backlog_next_seq(tracer->backlog) - 1;
	session->attach_due = !session->ending;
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
	return session->phase;
}

const struct error *session_failure(const struct session *session)
{
	return &session->error;
}

bool session_is_settled(const struct session *session)
{
	return session->settled &&
	       (session->phase == SESSION_RUNNING || (!session->busy && !session->snapshot_jobs));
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

void session_end(struct session *session, const char *reason)
{
	if (!session->ending) {
		session->ending = reason;
		session->attach_due =
			session->phase == SESSION_RUNNING && !tracer_follows_threads(session->tracer);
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
	if (session->stopped)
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
	/* The snapshot must tell of a probed file that was replaced a moment ago, so that is looked at first.
	 */
	if (!job->reading && session->probes_due) {
		session->probes_due = clock_now();
		session->snapshot_turn = false;
	}
	wakeups_after(session->wakeups, 0);
}

/* Whether something in it goes by the clock. */
static bool session_is_punctual(const struct session *session)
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

	if (session->phase != SESSION_RUNNING || session->busy || session->ending)
		return;
	if (tracer_follows_threads(tracer) && capture_threads_exited(tracer->capture))
		session_end(session, "exited");
	if (session->attach_retry && now >= session->attach_retry)
		session->attach_due = true;
	if (since >= (tracer->threaded ? THREADED_PASS_INTERVAL : 0) && tracer_has_work(tracer)) {
		session->stirred = now;
		session->pass_due = true;
	}
	if (since >= (tracer->threaded || !tracer->pipeline.analysis ? 5 : 1) * IDLE_PASS_INTERVAL)
		session->pass_due = true;
	if (session->pass_due || session->attach_due || session_is_punctual(session) ||
	    state_saver_is_due(&session->saving, now) || (session->probes_due && now >= session->probes_due))
		session_step(session);
}

uint64_t session_tick_interval(const struct session *session, bool has_subscribers)
{
	if (session->phase != SESSION_RUNNING)
		return session->phase == SESSION_STARTING ? TICK_UNWATCHED : TICK_DORMANT;
	if (session_is_punctual(session))
		return TICK_WATCHED;
	if (session->tracer->spec->recorder && !session->tracer->pipeline.analysis)
		return TICK_DORMANT;
	if (!has_subscribers || clock_now() - session->stirred > QUIET_AFTER)
		return TICK_UNWATCHED;
	return session->tracer->threaded ? TICK_THREADED : TICK_WATCHED;
}

void session_expect_events(struct session *session)
{
	session->stirred = clock_now();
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

void session_repeat_metrics(struct session *session)
{
	if (session->info.analysis)
		analysis_repeat_series(session->info.analysis);
}
