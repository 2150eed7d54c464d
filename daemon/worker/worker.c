#include "worker/worker.h"

#include "proto/util/array.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/thread_pool.h"
#include "host/keeper_client.h"
#include "host/threads.h"
#include "privsep/wire.h"
#include "proto/util/json_get.h"
#include "server/methods/dispatch.h"
#include "server/prometheus/http.h"
#include "session/snapshot_store.h"
#include "worker/autostart.h"
#include "worker/check.h"

#include <errno.h>
#include <event2/event.h>
#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/signalfd.h>
#include <unistd.h>

/* Descriptors that no session is charged for: the connections', the keeper's own, and files that are being
 * read. */
#define DESCRIPTORS_RESERVED (CONNECTIONS_MAX + 512U)
#define HANDOVER_PATIENCE (2 * NS_PER_SECOND)
#define FLUSH_PATIENCE (3 * NS_PER_SECOND)
#define PROGRESS_MICROSECONDS 2000

enum worker_phase {
	WORKER_STARTING,
	WORKER_SERVING,
	WORKER_HANDING_OVER,
	WORKER_DRAINING,
	WORKER_FLUSHING,
};

struct worker {
	const struct wire_setup *setup;
	enum worker_phase phase;
	uint64_t deadline;
	struct event_base *base;
	struct thread_pool *jobs;
	struct budget budget;
	struct methods methods;
	struct autostart *autostart;
	uint64_t started; /* the keeper's start, on CLOCK_BOOTTIME */
	struct metrics_server *metrics;
	struct metrics_session viewed[REGISTRY_SESSIONS_MAX];
	const char *failed[REFUSALS_MAX];
	struct event *signals, *heartbeat, *progress;
	int listen_fd, metrics_fd, signal_fd, state_fd;
	char status[96];
};

static void status_report(struct worker *worker)
{
	size_t sessions = registry_count(worker->methods.registry),
	       errors = autostart_error_count(worker->autostart);
	char status[sizeof(worker->status)];
	int size = snprintf(status, sizeof(status), "%zu session%s", sessions, sessions == 1 ? "" : "s");

	if (errors)
		snprintf(status + size, sizeof(status) - (size_t)size, "; %zu could not start, see the log",
			 errors);
	if (strcmp(status, worker->status) != 0)
		keeper_ready(memcpy(worker->status, status, sizeof(status)));
}

static void on_heartbeat(evutil_socket_t fd, short what, void *context)
{
	struct worker *worker = context;

	(void)fd, (void)what;
	keeper_heartbeat();
	if (worker->phase == WORKER_SERVING)
		status_report(worker);
}

static void phase_enter(struct worker *worker, enum worker_phase phase, uint64_t patience)
{
	worker->phase = phase;
	worker->deadline = clock_now() + patience;
	event_add(worker->progress, &(struct timeval){ 0, PROGRESS_MICROSECONDS });
	event_active(worker->progress, 0, 0);
}

/* Each phase but serving waits for the sessions or the clients to get somewhere. */
static void on_progress(evutil_socket_t fd, short what, void *context)
{
	struct worker *worker = context;
	struct connections *connections = worker->methods.connections;
	bool settled = registry_is_settled(worker->methods.registry), late = clock_now() >= worker->deadline;

	(void)fd, (void)what;
	if (worker->phase == WORKER_STARTING && !autostart_is_pending(worker->autostart) &&
	    histories_are_settled(worker->methods.registry->histories)) {
		worker->phase = WORKER_SERVING;
		event_del(worker->progress);
		connections_accept(connections, true);
		status_report(worker);
	} else if (worker->phase == WORKER_HANDING_OVER &&
		   (late || (settled && !connections_are_busy(connections, false)))) {
		/* Nothing needs cleaning up: the next worker takes over from durable memory, as it does after
		 * a crash. */
		_exit(EXIT_SUCCESS);
	} else if (worker->phase == WORKER_DRAINING && settled) {
		phase_enter(worker, WORKER_FLUSHING, FLUSH_PATIENCE);
	} else if (worker->phase == WORKER_FLUSHING && (late || !connections_are_busy(connections, true))) {
		event_base_loopbreak(worker->base);
	}
}

static void on_signal(evutil_socket_t fd, short what, void *context)
{
	struct worker *worker = context;
	struct signalfd_siginfo signal;

	(void)what;
	if (read(fd, &signal, sizeof(signal)) != sizeof(signal) || worker->phase >= WORKER_DRAINING)
		return;
	/* A terminal's Ctrl-C reaches the keeper too, which then says what to do. */
	if (signal.ssi_signo == SIGINT)
		return;
	connections_accept(worker->methods.connections, false);
	/* Only a SIGTERM from the keeper ends the daemon. After any other signal the keeper starts a new
	 * worker, so the sessions stay as they are. */
	if (signal.ssi_signo != SIGTERM || (pid_t)signal.ssi_pid != worker->setup->keeper_pid) {
		phase_enter(worker, WORKER_HANDING_OVER, HANDOVER_PATIENCE);
		return;
	}
	registry_shut_down(worker->methods.registry);
	phase_enter(worker, WORKER_DRAINING, 0);
}

static void worker_describe(void *context, struct json_object *result, bool peer_controls)
{
	const struct worker *worker = context;

	member_set_string(result, "version", PACKAGE_VERSION);
	member_set_unsigned(result, "pid", (uint64_t)worker->setup->keeper_pid);
	member_set_bool(result, "restart_needed", upgrade_is_pending(&worker->setup->keeper_program));
	member_set_unsigned(result, "worker_pid", (uint64_t)getpid());
	member_set_unsigned(result, "worker_restarts", worker->setup->restarts);
	member_set_unsigned(result, "uptime", (clock_read(CLOCK_BOOTTIME) - worker->started) / NS_PER_SECOND);
	json_object_object_add(result, "config_errors",
			       peer_controls ? autostart_errors(worker->autostart) : json_object_new_array());
}

static void metrics_look(void *context, struct metrics_view *view)
{
	struct worker *worker = context;
	struct registry_entry *entry;

	*view = (struct metrics_view){ worker->setup->restarts,
				       connections_count(worker->methods.connections),
				       budget_used(&worker->budget).memory,
				       worker->budget.limit.memory,
				       worker->viewed,
				       .failed = worker->failed,
				       .histories = worker->methods.registry->histories };
	for (struct refusal *refusal = NULL;
	     (refusal = refusals_next(worker->methods.registry->refusals, refusal));)
		worker->failed[view->failed_count++] = refusal->name;
	TAILQ_FOREACH(entry, &worker->methods.registry->entries, link) {
		const struct session_info *info = session_info(entry->session);
		struct metrics_session *session = &worker->viewed[view->session_count];

		if (!info || !entry_is_listed(entry) || view->session_count == REGISTRY_SESSIONS_MAX)
			continue;
		*session = (struct metrics_session){
			.name = entry->name,
			.analysis = info->analysis,
			.paused = session_is_paused(entry->session),
			.age_ns = clock_now() - info->started,
			.samples = info->totals.samples,
			.late = info->totals.late,
			.subscriber_lost = entry->subscriber_lost,
			.subscribers = entry->subscribers,
		};
		memcpy(session->losses, info->totals.losses, sizeof(session->losses));
		view->session_count++;
	}
}

/* Before any thread exists, so that all of them block these. */
static int signals_open(void)
{
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, SIGTERM);
	sigaddset(&set, SIGINT);
	sigaddset(&set, SIGUSR1);
	sigprocmask(SIG_BLOCK, &set, NULL);
	return signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
}

static void limits_divide(struct worker *worker)
{
	uint64_t limit = worker->setup->descriptor_limit, ticks = 0;
	uint64_t reserved = MIN(DESCRIPTORS_RESERVED, MAX(limit * 3 / 8, MIN(limit, 48)));

	pthread_mutex_init(&worker->budget.lock, NULL);
	worker->budget.limit = (struct charge){ worker->setup->memory_budget, limit - reserved };
	worker->budget.descriptors_reserved = reserved;
	worker->methods.connection_limit = reserved * CONNECTIONS_MAX / DESCRIPTORS_RESERVED;
	thread_start_time(worker->setup->keeper_pid, &ticks);
	worker->started = ticks * (NS_PER_SECOND / (uint64_t)sysconf(_SC_CLK_TCK));
}

static bool registry_build(struct worker *worker)
{
	const struct wire_setup *setup = worker->setup;
	struct session_host host = {
		&worker->budget,    setup->locked_limit,  setup->keeper_pid,	worker->state_fd,
		setup->after_crash, .base = worker->base, .jobs = worker->jobs,
	};

	worker->methods.registry = registry_new(&host);
	return worker->methods.registry != NULL;
}

static bool server_build(struct worker *worker)
{
	const struct wire_setup *setup = worker->setup;
	struct methods *methods = &worker->methods;

	methods->describe_worker = worker_describe;
	methods->worker = worker;
	if (!registry_build(worker))
		return false;
	worker->autostart = autostart_new(methods->registry, setup->config_dir[0] ? setup->config_dir : NULL);
	methods->connections = connections_new(&(struct connections_options){
		worker->base, methods->registry, worker->listen_fd, setup->owner, setup->control_group,
		methods->connection_limit, methods_dispatch, methods });
	if (worker->metrics_fd >= 0)
		worker->metrics = metrics_server_new(worker->base, worker->metrics_fd, metrics_look, worker);
	return worker->autostart && methods->connections && (worker->metrics || worker->metrics_fd < 0);
}

static bool worker_build(struct worker *worker)
{
	worker->signal_fd = signals_open();
	worker->state_fd = keeper_open_state();
	worker->base = event_base_new();
	if (worker->signal_fd < 0 || !worker->base)
		return false;
	limits_divide(worker);
	worker->jobs = thread_pool_new(worker->base);
	worker->signals = event_new(worker->base, worker->signal_fd, EV_READ | EV_PERSIST, on_signal, worker);
	worker->heartbeat = event_new(worker->base, -1, EV_PERSIST, on_heartbeat, worker);
	worker->progress = event_new(worker->base, -1, EV_PERSIST, on_progress, worker);
	return worker->jobs && worker->signals && worker->heartbeat && worker->progress &&
	       event_add(worker->signals, NULL) == 0 &&
	       event_add(worker->heartbeat, &(struct timeval){ 1, 0 }) == 0 && server_build(worker);
}

static void worker_free(struct worker *worker)
{
	struct event *events[] = { worker->signals, worker->heartbeat, worker->progress };

	thread_pool_free(worker->jobs);
	if (worker->metrics)
		metrics_server_free(worker->metrics);
	connections_free(worker->methods.connections);
	autostart_free(worker->autostart);
	registry_free(worker->methods.registry);
	for (size_t i = 0; i < ARRAY_LENGTH(events); i++)
		if (events[i])
			event_free(events[i]);
	if (worker->base)
		event_base_free(worker->base);
}

static int serve(struct worker *worker)
{
	const struct wire_setup *setup = worker->setup;
	int result;

	/* Jobs come and go on many threads. A malloc arena for each would keep what they free. */
	mallopt(M_ARENA_MAX, 2);
	result = worker_build(worker) ? registry_recover(worker->methods.registry) : -ENOMEM;
	if (result < 0) {
		log_error("cannot start the worker: %s", strerror(-result));
		return EXIT_FAILURE;
	}
	snapshot_store_sweep(worker->state_fd);
	if (!setup->restarts || setup->reloaded)
		autostart_apply(worker->autostart, !setup->restarts);
	else
		autostart_review(worker->autostart);
	/* The first worker accepts clients only once its sessions have started, so none seems missing. */
	connections_accept(worker->methods.connections, setup->restarts > 0);
	phase_enter(worker, WORKER_STARTING, 0);
	return event_base_dispatch(worker->base) < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int check(struct worker *worker)
{
	/* Sessions ask whether there is a state directory. This stand-in has no files, and takes none. */
	worker->state_fd = worker->setup->has_state_dir ? open("/dev/null", O_PATH | O_CLOEXEC) : -1;
	worker->base = event_base_new();
	limits_divide(worker);
	if (worker->base && registry_build(worker))
		return check_run(worker->setup->config_dir, worker->listen_fd, worker->methods.registry);
	log_error("cannot start the worker: %s", strerror(ENOMEM));
	return EXIT_FAILURE;
}

int worker_run(const struct wire_setup *setup, int listen_fd, int metrics_fd)
{
	struct worker worker = { .setup = setup, .listen_fd = listen_fd, .metrics_fd = metrics_fd };
	int status = setup->check ? check(&worker) : serve(&worker);

	worker_free(&worker);
	return status;
}
